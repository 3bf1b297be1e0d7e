"""Reproduces Section 4 of Kim et al. 2021: NRF beside other attacks.

Our controls also compare NRF with CW at equal distortion.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from robustlens.experiments.claims import (
    BETTER,
    CONTROL,
    about,
    claim,
    mean,
    measured,
    panels,
)
from robustlens.experiments.entries import Cells, Grid, Rows, figure, table
from robustlens.experiments.kim2021.subjects import L2_ATTACKS, LINF_ATTACKS, main_subject, subjects
from robustlens.experiments.layouts import Claim, Curves, Quantity, Series, Statistic
from robustlens.experiments.study import Study
from robustlens.specs import Evaluation

PAPER_RMS = 0.01  # our reading of the paper's "L2 distance of 0.01"
EXTRAS = "autoattack", "nrf2", "rf", "rf2"  # attacks that the paper's table lacks
RMS_LIMITS = tuple(step / 500 for step in range(21))
# The attacks that are compared at equal distortion: each label has an attack's name and variant.
COMPARED_ATTACKS = {
    "CW": ("cw", None),
    "NRF": ("nrf", None),
    "NRF, random mask": ("nrf", "random-mask"),
    "NRF, all channels": ("nrf", "all-channels"),
}


@table(
    "Accuracy and distortion under each attack",
    "Accuracy in percent with intervals. CW and the NRF family have no budget, so read them "
    "beside their RMS change.",
)
def ib_attacks(study: Study) -> Rows:
    settings = study.settings.bottleneck
    columns = {
        "dataset": "Data",
        "network": "Network",
        "training": "Training",
        "attack": "Attack",
        "accuracy": "Accuracy",
        "accuracy_within_rms": f"RMS ≤ {PAPER_RMS}",
        "rms": "RMS",
        "linf": "Largest change",
        "attacks_run": "Attacks run",
    }

    rows: list[Cells] = []
    extra_images = min(settings.extra_images, settings.attack_images)
    for subject in (
        replace(base, method=name) for base in subjects(study) for name in settings.methods
    ):
        results = {
            attack: subject.evaluation(
                attack, extra_images if attack in EXTRAS else settings.attack_images
            )
            for attack in (*LINF_ATTACKS, *L2_ATTACKS)
        }
        clean = Statistic("clean_accuracy", (results["fgsm"],))
        rows.append([*subject.names, "none", clean, None, None, None, None])
        rows += [
            [*subject.names, attack, *_measured(attack, result)]
            for attack, result in results.items()
        ]
        for name, attacks in (("worst-linf", LINF_ATTACKS), ("worst", results)):
            worst = Statistic("accuracy", tuple(results[attack] for attack in attacks))
            rows.append([*subject.names, name, worst, None, None, None, None])
    chosen = settings.attacks
    note = (
        f"Steps: PGD {chosen.pgd_steps}; APGD and FAB {chosen.auto_steps}; Square "
        f"{chosen.square_queries}; CW and the NRF family {chosen.cw_steps}, with c = {chosen.c:g}. "
        "RMS pools all images, and a failure of CW or the NRF family counts as zero."
    )
    if extra_images < settings.attack_images:
        note += (
            f" AutoAttack, NRF2, RF, RF2 and the worst cases are on {extra_images:,} of the images."
        )
    return Rows(columns, rows, note, intervals=True)


@about(ib_attacks)
def ib_attacks_claims(study: Study) -> Iterator[Claim]:
    settings = study.settings.bottleneck
    nrf, cw = (
        {
            ", ".join(subject.names): subject.evaluation(attack, settings.attack_images)
            for method in settings.methods
            for subject in subjects(study, method)
        }
        for attack in ("nrf", "cw")
    )
    under_nrf = {name: measured("accuracy", evaluation) for name, evaluation in nrf.items()}
    yield claim(
        "nrf_breaks",
        "NRF fools robust networks on most of the images that they get right.",
        "Accuracy under NRF minus half the clean accuracy",
        {name: under_nrf[name] - measured("clean_accuracy", nrf[name]) * 0.5 for name in nrf},
        below=0,
    )
    yield claim(
        "nrf_beats_cw",
        "NRF beats CW at the same c, whatever the distortion.",
        "Accuracy under CW minus NRF",
        {name: measured("accuracy", cw[name]) - under_nrf[name] for name in nrf},
        above=BETTER,
    )


@figure(
    "NRF against CW at equal distortion",
    "Accuracy against the size of the change. An attack is better only where its curve lies lower.",
)
def ib_nrf(study: Study) -> Grid:
    settings, subject = study.settings.bottleneck, main_subject(study)
    by_weight, by_limit = [], []
    for label, (name, variant) in COMPARED_ATTACKS.items():
        sweep = tuple(
            subject.evaluation(name, settings.attack_images, c=c, variant=variant)
            for c in settings.attacks.c_sweep
        )
        rms, accuracy = (
            tuple(Statistic(key, (evaluation,)) for evaluation in sweep)
            for key in ("rms", "accuracy")
        )
        by_weight.append(Series(label, "statistics", (), x=rms, y=accuracy))
        by_limit.append(_by_limit(study, label, sweep))
    panel = partial(Curves, y_label="Accuracy (%)", top=None)
    names = tuple(f"{c:g}" for c in settings.attacks.c_sweep)
    shown = {
        "by weight": panel(
            "One point for each c", tuple(by_weight), "RMS change, pooled", point_names=names
        ),
        "by limit": panel("Each image's closest success", tuple(by_limit), "RMS change allowed"),
    }
    note = f"The numbers above CW's points are c. Steps: {settings.attacks.cw_steps}."
    return Grid.of(shown, note=f"{note} Lower is stronger.")


@about(ib_nrf)
def ib_nrf_claims(study: Study) -> Iterator[Claim]:
    accuracy = _averaged(study, panels(ib_nrf, study)["by limit"])
    yield claim(
        "nrf_at_equal_distortion",
        "With the authors' step size, NRF beats CW at equal distortion.",
        f"{_averaged_name(study)}, CW minus NRF",
        accuracy["CW"] - accuracy["NRF"],
        above=BETTER,
        origin=CONTROL,
    )
    yield claim(
        "nrf_needs_its_mask",
        "With the authors' step size, NRF beats NRF with a random mask at equal distortion.",
        f"{_averaged_name(study)}, random minus fitted mask",
        accuracy["NRF, random mask"] - accuracy["NRF"],
        above=BETTER,
        origin=CONTROL,
    )


@figure(
    "NRF against CW at equal distortion, with both converged",
    "Our control. The authors' step is so long that either attack overshoots the nearest image "
    "that fools the network. Here the steps are short, and the dashed curves show what half of "
    "them give.",
)
def ib_nrf_converged(study: Study) -> Grid:
    settings, subject = study.settings.bottleneck, main_subject(study)
    converged, images = settings.converged, min(settings.extra_images, settings.attack_images)
    runs = [(label, converged.steps) for label in ("CW", "NRF", "NRF, random mask")]
    runs += [(label, converged.steps // 2) for label in ("CW", "NRF")]
    series = []
    for label, steps in runs:
        name, variant = COMPARED_ATTACKS[label]
        search = {"variant": variant, "steps": steps, "step_size": converged.step_size}
        sweep = tuple(subject.evaluation(name, images, c=c, **search) for c in converged.c_sweep)
        shown = label if steps == converged.steps else f"{label}, half the steps"
        series.append(replace(_by_limit(study, shown, sweep), group=label))
    panel = Curves("", tuple(series), "RMS change allowed", "Accuracy (%)", top=None)
    note = (
        f"Steps: {converged.steps} of {converged.step_size:g}. "
        "Each image counts with its closest success at "
        f"c = {', '.join(f'{c:g}' for c in converged.c_sweep)}. Lower is stronger."
    )
    return Grid.of({"by limit": panel}, note=note)


@about(ib_nrf_converged)
def ib_nrf_converged_claims(study: Study) -> Iterator[Claim]:
    accuracy = _averaged(study, panels(ib_nrf_converged, study)["by limit"])
    yield claim(
        "attacks_converged",
        "With short steps, CW and NRF have converged.",
        f"{_averaged_name(study)}, after half the steps minus after all",
        {name: accuracy[f"{name}, half the steps"] - accuracy[name] for name in ("CW", "NRF")},
        within=BETTER,
        origin=CONTROL,
    )
    yield claim(
        "nrf_converged",
        "With both converged, NRF beats CW at equal distortion.",
        f"{_averaged_name(study)}, CW minus NRF",
        accuracy["CW"] - accuracy["NRF"],
        above=BETTER,
        origin=CONTROL,
    )
    yield claim(
        "nrf_converged_needs_its_mask",
        "With both converged, NRF beats NRF with a random mask at equal distortion.",
        f"{_averaged_name(study)}, random minus fitted mask",
        accuracy["NRF, random mask"] - accuracy["NRF"],
        above=BETTER,
        origin=CONTROL,
    )


def _by_limit(study: Study, label: str, sweep: tuple[Evaluation, ...]) -> Series:
    """Return a curve of accuracy against the largest RMS perturbation allowed.

    An image counts as fooled if any evaluation in `sweep` fools it within the limit.
    """
    limits = tuple(study.distortion_factor * limit for limit in RMS_LIMITS)
    within = tuple(Statistic("accuracy", sweep, limit=limit) for limit in limits)
    return Series(label, "statistics", (), x=limits, y=within)


def _largest_averaged(study: Study) -> float:
    """Return the largest RMS limit that the claims average over."""
    return study.distortion_factor * (2 * PAPER_RMS)


def _averaged_name(study: Study) -> str:
    return f"Accuracy averaged over RMS limits up to {_largest_averaged(study):g}"


def _averaged(study: Study, panel: Curves) -> dict[str, Quantity]:
    """Return each curve's mean accuracy over the positive RMS limits up to `_largest_averaged`."""
    largest = _largest_averaged(study)
    return {
        series.label: mean(
            Quantity(((1, cell),)) for cell in series.y if 0 < (cell.limit or 0) <= largest
        )
        for series in panel.series
    }


def _measured(attack: str, result: Evaluation) -> Cells:
    """Return the numbers in an attack's row of the table `ib_attacks`."""
    # An l-inf attack spends its whole budget, so a limit on its RMS would say nothing.
    within = Statistic("accuracy", (result,), limit=PAPER_RMS) if attack in L2_ATTACKS else None
    rest = (Statistic(name, (result,)) for name in ("rms", "linf", "attacks_run"))
    return [Statistic("accuracy", (result,)), within, *rest]
