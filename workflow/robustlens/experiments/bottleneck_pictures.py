"""Kim et al. 2021, Appendices D and E: t-SNE and inversions of the two kinds of channel."""

from collections.abc import Mapping

from robustlens.experiments.bottleneck_study import main_subject
from robustlens.experiments.entries import Grid, figure
from robustlens.experiments.labels import NAMES
from robustlens.experiments.study import CIFAR10, Study
from robustlens.layouts import Scatter, Tiles
from robustlens.specs import Distillation, Embedding, Inversion

ATTACKS = ("fgsm", "pgd", "cw", "nrf")
PARTS = {"All": (1.0, 1.0), "Robust": (1.0, 0.0), "Non-robust": (0.0, 1.0)}
FITTED = "Masks are fitted to the true label."


@figure(
    "t-SNE of attacked images' robust and non-robust channels",
    "A point for each image, from its channels averaged over space. The last row is our control.",
)
def ib_fig1(study: Study) -> Grid:
    subject, images = main_subject(study), study.settings.bottleneck.embedded_images
    return embeddings({NAMES[attack]: subject.distillation(attack) for attack in ATTACKS}, images)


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
    "Inversions from the non-robust channels (0) to the robust ones (1)",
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


def embeddings(sources: Mapping[str, Distillation], images: int) -> Grid:
    """A column for each of `sources`, under its key."""
    rows = {"robust": "Robust", "non_robust": "Non-robust", "wrong_label": "Control"}
    panels = [
        [
            Scatter(title, label, Embedding(source, images), part, source.evaluation.model.dataset)
            for title, source in sources.items()
        ]
        for part, label in rows.items()
    ]
    note = "The control is the robust part of a mask fitted to a wrong label, and coloured by that."
    return Grid(panels, f"{FITTED} {note}")


def _inversions(study: Study, dataset: str) -> Grid:
    subject, steps = main_subject(study, dataset), study.settings.bottleneck.inversion_steps
    attacked = tuple(subject.distillation(attack) for attack in ATTACKS)
    inversion = Inversion(subject.distillation(None), attacked, tuple(PARTS.values()), steps)
    names = tuple(NAMES[attack] for attack in ATTACKS)
    note = f"{FITTED} Each attack shows an image that it fools and one that it does not, if any."
    return Grid([[Tiles(inversion, study.dataset(dataset), names, tuple(PARTS))]], note)
