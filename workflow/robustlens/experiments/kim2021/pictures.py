"""Reproduces Appendices D and E of Kim et al. 2021: t-SNE and inversions of the channels."""

from collections.abc import Iterator

from robustlens.experiments.claims import (
    BY_EYE,
    CONTROL,
    FAR_BETTER,
    Topic,
    about,
    claim,
    measured,
    panels,
)
from robustlens.experiments.entries import Entry, Grid, figure
from robustlens.experiments.kim2021.subjects import main_subject
from robustlens.experiments.labels import attack_label, dataset_name
from robustlens.experiments.layouts import Claim, Quantity, Tiles
from robustlens.experiments.panels import FITTED, PARTS, embeddings
from robustlens.experiments.study import CIFAR10, Study
from robustlens.specs import Inversion

ATTACKS = ("fgsm", "pgd", "cw", "nrf")


@figure(
    "t-SNE of attacked images' robust and non-robust channels",
    "A point for each image, from its channels averaged over space. The last row is our control.",
)
def ib_fig1(study: Study) -> Grid:
    subject, images = main_subject(study), study.settings.bottleneck.embedded_images
    return embeddings(
        {attack_label(attack): subject.distillation(attack) for attack in ATTACKS}, images
    )


@about(ib_fig1)
def ib_fig1_claims(study: Study) -> Iterator[Claim]:
    sources = {panel.title: panel.source for panel in panels(ib_fig1, study).values()}

    def ahead_of(part: str) -> dict[str, Quantity]:
        return {
            title: measured("clustered", source, mask="robust")
            - measured("clustered", source, mask=part)
            for title, source in sources.items()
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
        "Robust channels cluster by the true label far better than a wrong label's channels "
        "cluster by that wrong label.",
        f"{statistic} the control",
        ahead_of("wrong_label"),
        above=FAR_BETTER,
        origin=CONTROL,
    )


@figure(
    "Inversions of robust and non-robust channels: CIFAR-10",
    "Images that excite all, the robust and the non-robust channels of a clean image and of its "
    "attacked form.",
)
def ib_fig3(study: Study) -> Grid:
    return _inversions(study, CIFAR10)


@figure(
    "Inversions of robust and non-robust channels: SVHN",
    "Images that excite all, the robust and the non-robust channels of a clean image and of its "
    "attacked form.",
)
def ib_fig4(study: Study) -> Grid:
    return _inversions(study, "svhn")


@figure(
    "Inversions of robust and non-robust channels: Tiny-ImageNet",
    "Images that excite all, the robust and the non-robust channels of a clean image and of its "
    "attacked form.",
)
def ib_fig5(study: Study) -> Grid:
    return _inversions(study, "tiny-imagenet")


@figure(
    "Inversions from non-robust (0) to robust channels (1)",
    "Images that excite a blend of the two kinds of channel: clean above, attacked below.",
)
def ib_fig6(study: Study) -> Grid:
    subject, steps = main_subject(study), study.settings.bottleneck.inversion_steps
    shares = [tenths / 10 for tenths in range(11)]
    blends = tuple((share, 1 - share) for share in shares)
    sources = subject.distillation(None), (subject.distillation("pgd"),)
    inversion = Inversion(*sources, blends, steps, failures=False)
    titles = tuple(f"{share:g}" for share in shares)
    return Grid([[Tiles(inversion, study.dataset(), ("PGD",), titles, stacked=True)]], FITTED)


def _inversions(study: Study, dataset: str) -> Grid:
    """Return the sheet of inversions from all, robust and non-robust channels on `dataset`."""
    subject, steps = main_subject(study, dataset), study.settings.bottleneck.inversion_steps
    attacked = tuple(subject.distillation(attack) for attack in ATTACKS)
    inversion = Inversion(subject.distillation(None), attacked, tuple(PARTS.values()), steps)
    names = tuple(attack_label(attack) for attack in ATTACKS)
    note = f"{FITTED} Each attack shows an image that it fools and one that it does not, if any."
    data = study.dataset(dataset)
    title = f"Inversions of robust and non-robust channels: {dataset_name(data)}"
    return Grid([[Tiles(inversion, data, names, tuple(PARTS))]], note, title=title)


def _by_eye(entry: Entry, statement: str) -> Topic:
    """Return a topic with a single claim that only a person looking at the figure can judge."""
    return about(entry)(lambda _: iter([claim(entry.name, statement, "", {}, obstacle=BY_EYE)]))


ib_fig3_claims, ib_fig4_claims, ib_fig5_claims = (
    _by_eye(entry, f"{entry.title}. They show recognisable objects.")
    for entry in (ib_fig3, ib_fig4, ib_fig5)
)


ib_fig6_claims = _by_eye(ib_fig6, "Blends change smoothly from the true class to the attack's.")
