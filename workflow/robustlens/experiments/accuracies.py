"""Cianfarani et al. 2022, Tables 2 and 3: accuracies, whole or a row at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product, zip_longest

from robustlens.configuration import shipped
from robustlens.experiments.entries import Cells, Entry, Rows, table
from robustlens.experiments.study import Study
from robustlens.layouts import Statistic
from robustlens.specs import Model

COLUMNS = {
    "clean_train": "clean train",
    "clean_val": "clean val.",
    "adv_train": "adv. train",
    "adv_val": "adv. val.",
}
TRAININGS = {"standard": None, "robust": "linf"}
PUBLISHED = "Published values (in brackets) are for a WRN-28 after 100 epochs on CIFAR-10."


@table(
    "Accuracy of each threat model's network, clean and under its own attack",
    "In percent; val is the test set. The published columns are the paper's, for a WRN-28-10.",
)
def table2(study: Study) -> Rows:
    return _by_threat(study, ["none", *study.threats])


@table(
    "Accuracy of standard and l-inf robust networks by width",
    "In percent; val is the test set. The published columns are the paper's, at depth 28.",
)
def table3(study: Study) -> Rows:
    return _by_width(study, study.networks.all_widths, list(TRAININGS))


@table(
    "What robust training gains: accuracy under each attack, with and without it",
    "Test accuracy in percent. This table is not in the paper.",
)
def robustness_gain(study: Study) -> Rows:
    columns = {"threat": "Attack", "standard_adv_val": "Standard", "robust_adv_val": "Robust"}

    def attacked(model: Model, threat: str) -> Statistic:
        return Statistic("accuracy", (study.evaluation(model, study.attack(threat)),))

    rows: list[Cells] = [
        [threat, attacked(study.model(), threat), attacked(study.model(threat), threat)]
        for threat in study.threats
    ]
    return Rows(columns, rows)


def single_rows(study: Study) -> Iterator[Entry]:
    """A row of Table 3 has two networks, and either is a target as well."""
    for threat in ("none", *study.threats):
        describe = partial(_by_threat, threats=[threat])
        yield Entry(f"table2_{threat}", f"Table 2's row {threat}", True, describe, table2.caption)
    for width, kind in product(study.networks.all_widths, ["", *TRAININGS]):
        name, title = f"table3_{width}_{kind}".strip("_"), f"Table 3's width {width} {kind}".strip()
        describe = partial(_by_width, widths=[width], kinds=[kind] if kind else list(TRAININGS))
        yield Entry(name, title, True, describe, table3.caption)


def of_threat(study: Study, threat: str) -> dict[str, Statistic]:
    published = shipped("published")["table2"].get(threat, ())
    return _accuracies(study, None if threat == "none" else threat, study.wrn(), published)


def of_width(study: Study, width: int, kind: str) -> dict[str, Statistic]:
    published = shipped("published")["table3"].get(width, {}).get(kind, ())
    return _accuracies(study, TRAININGS[kind], study.wrn(width), published)


def _by_threat(study: Study, threats: Sequence[str]) -> Rows:
    headings = {key: heading.capitalize() for key, heading in COLUMNS.items()}
    rows: list[Cells] = [[one, *map(of_threat(study, one).get, COLUMNS)] for one in threats]
    return Rows({"threat": "Threat model"} | headings, rows, PUBLISHED)


def _by_width(study: Study, widths: Sequence[int], kinds: Sequence[str]) -> Rows:
    headings = {
        f"{kind}_{key}": f"{kind.capitalize()} {COLUMNS[key].removeprefix('clean ')}"
        for kind in kinds
        for key in of_width(study, widths[0], kind)
    }
    rows: list[Cells] = [
        [str(width), *(one for kind in kinds for one in of_width(study, width, kind).values())]
        for width in widths
    ]
    return Rows({"width": "Width"} | headings, rows, PUBLISHED)


def _accuracies(
    study: Study, threat: str | None, arch: str, published: Sequence[float]
) -> dict[str, Statistic]:
    """By column: clean on the training and test images; then, with a threat, the same under it."""
    model, attack = study.model(threat, arch), study.attack(threat) if threat else None
    cells = product(("clean_accuracy", "accuracy")[: 2 if threat else 1], ("train", "test"))
    statistics = (
        Statistic(name, (study.evaluation(model, attack, split),), published=value)
        for (name, split), value in zip_longest(cells, published)
    )
    return dict(zip(COLUMNS, statistics, strict=False))
