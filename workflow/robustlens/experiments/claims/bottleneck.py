"""Kim et al. 2021: the claims of its abstract and appendix, and our controls for the label."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from robustlens.experiments import bottleneck_attacks as attacks
from robustlens.experiments import bottleneck_channels as channels
from robustlens.experiments import bottleneck_pictures as pictures
from robustlens.experiments.bottleneck_study import subjects
from robustlens.experiments.claims.wording import (
    BETTER,
    BY_EYE,
    CONTROL,
    FAR_BETTER,
    Topic,
    about,
    claim,
    mean,
    measured,
    panels,
)
from robustlens.experiments.entries import Entry
from robustlens.experiments.labels import NAMES
from robustlens.experiments.study import Study
from robustlens.layouts import Claim, Quantity
from robustlens.specs import Distillation

ATTACKS = ("fgsm", "pgd", "cw")


def of_mask(
    source: Distillation, name: str = "robust_accuracy", mask: str = "true_label"
) -> Quantity:
    return measured(name, source, mask=mask)


def lead(source: Distillation) -> Quantity:
    return of_mask(source) - of_mask(source, "non_robust_accuracy")


def each(
    study: Study, quantity: Callable[[Distillation], Quantity], under: Sequence[str] = ("pgd",)
) -> dict[str, Quantity]:
    return {
        ", ".join([*subject.names[:2], NAMES[attack]]): quantity(subject.distillation(attack))
        for subject in subjects(study)
        for attack in under
    }


@about(channels.ib_features)
def ib_features(study: Study) -> Iterator[Claim]:
    def ahead_of(name: str, mask: str) -> dict[str, Quantity]:
        return each(study, lambda one: of_mask(one) - of_mask(one, name, mask))

    yield claim(
        "robust_channels_win",
        "Robust channels classify attacked images far better than non-robust ones.",
        "Accuracy from robust minus non-robust channels",
        each(study, lead, ATTACKS),
        above=FAR_BETTER,
    )
    controls = {
        "wrong_label": ("a mask fitted to a wrong label yields that label", "follows_target"),
        "largest_weights": ("the label's largest weights do, with no fit", "robust_accuracy"),
        "random": ("a random mask of their size does", "robust_accuracy"),
    }
    for mask, (control, name) in controls.items():
        yield claim(
            f"beats_{mask}",
            f"Robust channels yield the true label far more often than {control}.",
            "Accuracy from robust channels minus the control's",
            ahead_of(name, mask),
            above=FAR_BETTER,
            origin=CONTROL,
        )
    yield claim(
        "helps_without_label",
        "Fitted to the network's own answer, robust channels beat all channels.",
        "Accuracy from that mask minus all channels",
        each(
            study,
            lambda one: of_mask(one, mask="predicted_label") - of_mask(one, "accuracy_of_all"),
        ),
        above=BETTER,
        origin=CONTROL,
    )


@about(channels.ib_controls)
def ib_controls(study: Study) -> Iterator[Claim]:
    def over_untrained(one: Distillation) -> Quantity:
        return of_mask(one) - of_mask(replace(one, masks=("true_label",), untrained=True))

    yield claim(
        "beats_untrained",
        "Robust channels do far better in the trained network than in an untrained one.",
        "Accuracy from robust channels, trained minus untrained",
        each(study, over_untrained),
        above=FAR_BETTER,
        origin=CONTROL,
    )


@about(channels.ib_agreement)
def ib_agreement(study: Study) -> Iterator[Claim]:
    yield claim(
        "non_robust_agree",
        "Non-robust channels mostly give the attack's answer.",
        "Their agreement on fooled images, in percent",
        each(study, lambda one: of_mask(one, "agreement_fooled"), ATTACKS),
        above=50,
    )


@about(attacks.ib_attacks)
def ib_attacks(study: Study) -> Iterator[Claim]:
    settings = study.settings.bottleneck
    nrf, cw = (
        {
            ", ".join(subject.names): subject.evaluation(attack, settings.attack_images)
            for method in settings.methods
            for subject in subjects(study, method)
        }
        for attack in ("nrf", "cw")
    )
    left = {name: measured("accuracy", one) for name, one in nrf.items()}
    yield claim(
        "nrf_breaks",
        "NRF fools robust networks on most of the images that they get right.",
        "Accuracy under NRF minus half the clean accuracy",
        {name: left[name] - measured("clean_accuracy", nrf[name]) * 0.5 for name in nrf},
        below=0,
    )
    yield claim(
        "nrf_beats_cw",
        "NRF beats CW at the same c, whatever the distortion.",
        "Accuracy under CW minus NRF",
        {name: measured("accuracy", cw[name]) - left[name] for name in nrf},
        above=BETTER,
    )


@about(attacks.ib_nrf)
def ib_nrf(study: Study) -> Iterator[Claim]:
    largest = 2 * attacks.PAPER_RMS
    cw, nrf, random_mask, _ = (
        mean(Quantity(((1, one),)) for one in series.y if 0 < one.limit <= largest)
        for series in panels(attacks.ib_nrf, study)[1].series
    )
    statistic = f"Accuracy averaged over RMS limits up to {largest:g}"
    yield claim(
        "nrf_at_equal_distortion",
        "NRF beats CW at equal distortion.",
        f"{statistic}, CW minus NRF",
        cw - nrf,
        above=BETTER,
        origin=CONTROL,
    )
    yield claim(
        "nrf_needs_its_mask",
        "NRF beats NRF with a random mask at equal distortion.",
        f"{statistic}, random minus fitted mask",
        random_mask - nrf,
        above=BETTER,
        origin=CONTROL,
    )


def _over_betas(
    study: Study, method: str, attack: str | None, quantity: Callable[[Distillation], Quantity]
) -> dict[str, Quantity]:
    return {
        ", ".join(subject.names[:2]): mean(map(quantity, channels.at_each_beta(subject, attack)))
        for subject in subjects(study, method)
    }


@about(channels.ib_beta)
def ib_beta(study: Study) -> Iterator[Claim]:
    yield claim(
        "robust_lead_over_betas",
        "After adversarial training, robust channels beat non-robust ones across betas.",
        "Accuracy under PGD, robust minus non-robust, averaged over betas",
        _over_betas(study, "pgd", "pgd", lead),
        above=BETTER,
    )


@about(channels.ib_fig2)
def ib_fig2(study: Study) -> Iterator[Claim]:
    def surplus(one: Distillation) -> Quantity:
        return of_mask(one, "robust_channels") - of_mask(one, "non_robust_channels")

    yield claim(
        "standard_reverses",
        "After standard training, non-robust channels classify better.",
        "Clean accuracy, robust minus non-robust, averaged over betas",
        _over_betas(study, "standard", None, lead),
        below=-BETTER,
    )
    yield claim(
        "standard_has_few",
        "After standard training, fewer channels are robust than not.",
        "Robust minus non-robust channels, averaged over betas",
        _over_betas(study, "standard", None, surplus),
        below=0,
    )


@about(pictures.ib_fig1)
def ib_fig1(study: Study) -> Iterator[Claim]:
    sources = {one.title: one.source for one in panels(pictures.ib_fig1, study)}

    def ahead_of(part: str) -> dict[str, Quantity]:
        return {
            title: measured("clustered", one, mask="robust") - measured("clustered", one, mask=part)
            for title, one in sources.items()
        }

    statistic = "Points whose nearest neighbour has their class, in percent, robust minus"
    yield claim(
        "robust_cluster",
        "In t-SNE, robust channels cluster by class far better than non-robust ones.",
        f"{statistic} non-robust",
        ahead_of("non_robust"),
        above=FAR_BETTER,
    )
    yield claim(
        "clusters_need_true_label",
        "Robust channels cluster far better than wrong-label masks do by their labels.",
        f"{statistic} the control",
        ahead_of("wrong_label"),
        above=FAR_BETTER,
        origin=CONTROL,
    )


@about(channels.ib_taylor)
def ib_taylor(study: Study) -> Iterator[Claim]:
    errors = {
        panel.title: measured("first_order_error", source)
        - measured("zero_order_error", source) * 0.5
        for panel in panels(channels.ib_taylor, study)
        for source in panel.series[0].sources
    }
    yield claim(
        "taylor_holds",
        "Equation 11 accounts for most of the effect of the non-robust noise.",
        "Error of the logits with its first-order term, minus half that without",
        errors,
        below=0,
    )


def _by_eye(entry: Entry, statement: str) -> Topic:
    return about(entry)(lambda _: iter([claim(entry.name, statement, "", {}, obstacle=BY_EYE)]))


ib_fig3, ib_fig4, ib_fig5 = (
    _by_eye(entry, f"{entry.title}. They show recognisable objects.")
    for entry in (pictures.ib_fig3, pictures.ib_fig4, pictures.ib_fig5)
)
ib_fig6 = _by_eye(pictures.ib_fig6, "Blends change smoothly from the true class to the attack's.")
