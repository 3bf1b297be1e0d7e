"""Cianfarani et al. 2022: claims about the course of training."""

from collections.abc import Iterator

from robustlens.experiments import dynamics as figures
from robustlens.experiments.claims.wording import (
    BETTER,
    CLEARLY,
    MATCHES,
    about,
    claim,
    matrices,
    measured,
    panels,
    similarity,
    too_narrow,
    too_short,
)
from robustlens.experiments.study import Study
from robustlens.layouts import Claim, Quantity, Region
from robustlens.specs import Comparison

DIP = "The largest fall of CKA to the final epoch"
ELBOW = 0.2  # share of the run: epoch 20 of 100


def dip(source: Comparison, layer: str = "block3", until: float = 1) -> Quantity:
    return measured("dip", source, layer=layer, region=Region(rows=(0, until)))


@about(figures.fig6)
def fig6(study: Study) -> Iterator[Claim]:
    _, pgd, trades = matrices(figures.fig6, study)
    yield claim(
        "trades_is_steadier",
        "Late layers are unsettled by PGD training, and less by TRADES.",
        f"{DIP} in block 3, PGD minus TRADES",
        dip(pgd) - dip(trades),
        above=CLEARLY,
        obstacle=too_short(study),
    )


@about(figures.fig25)
def fig25(study: Study) -> Iterator[Claim]:
    widths = study.networks.shown_widths
    dips = [dip(source, "avgpool") for source in matrices(figures.fig25, study)]
    standard, clean, attacked = (dips[row * len(widths) :][: len(widths)] for row in range(3))
    statistic, obstacle = f"{DIP} at the last feature layer", too_short(study) or too_narrow(widths)
    yield claim(
        "wide_robust_dips",
        "A wide robust network strays from its final features in mid-training.",
        statistic,
        {"clean": clean[-1], "attacked": attacked[-1]},
        above=CLEARLY,
        obstacle=obstacle,
    )
    yield claim(
        "others_are_steady",
        "A narrow robust network and a wide standard one converge steadily.",
        statistic,
        {"narrow robust": clean[0], "wide standard": standard[-1]},
        below=CLEARLY,
        obstacle=obstacle,
    )


@about(figures.fig26)
def fig26(study: Study) -> Iterator[Claim]:
    count, factors = len(study.networks.shown_widths), study.settings.sweeps.budget_factors
    _, *widest = matrices(figures.fig26, study)[count - 1 :: count]
    usual = widest[min(range(len(factors)), key=lambda index: abs(factors[index] - 1))]
    obstacle = too_short(study) or too_narrow(study.networks.shown_widths)
    yield claim(
        "late_layers_unsettle",
        "In a wide robust network, late layers are unsettled more than early ones.",
        f"{DIP}, block 3 minus block 1",
        dip(usual) - dip(usual, "block1"),
        above=CLEARLY,
        obstacle=obstacle,
    )
    yield claim(
        "unsettled_after_overfitting",
        "A wide robust network is unsettled once it overfits.",
        f"{DIP} in block 3, after the lowest adversarial validation loss minus before it",
        measured("dip_after_overfitting", usual, usual.left[0].model, layer="block3"),
        above=CLEARLY,
        obstacle=obstacle,
    )
    yield claim(
        "large_budgets_unsettle_early",
        "The largest budget unsettles earlier layers too.",
        f"{DIP} in block 2, largest budget minus the usual one",
        dip(widest[-1], "block2") - dip(usual, "block2"),
        above=CLEARLY,
        obstacle=obstacle,
    )
    yield claim(
        "large_budgets_unsettle_sooner",
        "The largest budget unsettles a wide network sooner.",
        f"{DIP} in block 3 within a fifth of training, largest budget minus the usual one",
        dip(widest[-1], until=ELBOW) - dip(usual, until=ELBOW),
        above=CLEARLY,
        obstacle=obstacle,
    )
    narrowest = zip(factors, matrices(figures.fig26, study)[count::count], strict=True)
    yield claim(
        "narrow_is_steady",
        "The narrowest robust network converges steadily at every budget.",
        f"{DIP} in block 3",
        {f"{factor:g} times eps": dip(source) for factor, source in narrowest},
        below=CLEARLY,
        obstacle=obstacle,
    )


@about(figures.fig27)
def fig27(study: Study) -> Iterator[Claim]:
    linf, jpeg, gabor = matrices(figures.fig27, study)
    order = {"JPEG minus l-inf": dip(jpeg) - dip(linf), "l-inf minus Gabor": dip(linf) - dip(gabor)}
    yield claim(
        "gabor_is_mildest",
        "Block 3 is unsettled most by JPEG training and least by Gabor training.",
        f"{DIP} in block 3",
        order,
        above=CLEARLY,
        obstacle=too_short(study),
    )
    sources = {"l-inf": linf, "JPEG": jpeg, "Gabor": gabor}
    yield claim(
        "early_layers_steadier",
        "Under every threat model, early layers are unsettled less than late ones.",
        f"{DIP}, block 3 minus block 1",
        {name: dip(source) - dip(source, "block1") for name, source in sources.items()},
        above=CLEARLY,
        obstacle=too_short(study),
    )


@about(figures.fig28)
def fig28(study: Study) -> Iterator[Claim]:
    (panel,), epochs = panels(figures.fig28, study), study.settings.training.epochs

    def to_final(source: Comparison, layer: str, epoch: int) -> Quantity:
        position = (max(epoch, 1) - 1) / max(epochs - 1, 1)
        return similarity(source, Region(rows=(position, position), columns=(1, 1)), layer)

    bends = {}
    for series in panel.series[1:]:
        first, elbow, last = (
            to_final(series.sources[0], series.key, one)
            for one in (1, round(ELBOW * epochs), epochs)
        )
        bends[series.key] = (elbow - first) - (last - elbow)
    yield claim(
        "early_elbow",
        "Block 1's convolutions, but for the first, settle within a fifth of training.",
        "Rise of CKA to the final epoch, in the first fifth minus the rest",
        bends,
        above=CLEARLY,
        obstacle=too_short(study),
    )


@about(figures.fig29)
def fig29(study: Study) -> Iterator[Claim]:
    (panel,), elbow = panels(figures.fig29, study), ELBOW * study.settings.training.epochs
    runs = dict(zip(panel.series[0].x, panel.series[0].sources, strict=True))
    middle = min(runs, key=lambda epoch: abs(epoch - elbow))

    def gain(before: int, after: int) -> Quantity:
        return measured("freezing_gain", runs[after], runs[before])

    statistic = "Best adversarial validation accuracy after the freeze"
    yield claim(
        "early_freezing_hurts",
        "Freezing block 1 at the start costs accuracy.",
        f"{statistic}, at a fifth of training minus the earliest",
        gain(min(runs), middle),
        above=BETTER,
        obstacle=too_short(study),
    )
    yield claim(
        "later_freezing_is_free",
        "After a fifth of training, freezing it later gains no more.",
        f"{statistic}, the latest minus at a fifth of training",
        gain(middle, max(runs)),
        within=MATCHES,
        obstacle=too_short(study),
    )
