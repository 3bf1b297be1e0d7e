"""Reproduces the accuracies in Tables 2 and 3 of Cianfarani et al. 2022, whole or row by row."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product, zip_longest

from robustlens.experiments.claims import (
    BETTER,
    MATCHES,
    about,
    as_published,
    claim,
    too_narrow,
    training_method,
)
from robustlens.experiments.entries import Cells, Entry, Rows, table
from robustlens.experiments.labels import attack_label
from robustlens.experiments.layouts import Claim, Quantity, Statistic
from robustlens.experiments.study import Study
from robustlens.settings.loading import shipped
from robustlens.specs import Evaluation, Model

COLUMNS = {
    "clean_train": "clean train",
    "clean_val": "clean val.",
    "adv_train": "adv. train",
    "adv_val": "adv. val.",
}
TRAININGS = {"standard": None, "robust": "linf"}
PUBLISHED = "Published values (in brackets) are for a WRN-28 after 100 epochs on CIFAR-10."
INPUTS = {"clean_val": "clean", "adv_val": "attacked"}


@table(
    "Accuracy of each threat model's network, clean and under its own attack",
    "In percent; val is the test set. The published columns are the paper's, for a WRN-28-10.",
)
def table2(study: Study) -> Rows:
    return _by_threat(study, ["none", *study.threats])


@about(table2)
def table2_claims(study: Study) -> Iterator[Claim]:
    paper = as_published()
    for threat in ("none", *study.threats):
        our_cells, paper_cells = (_of_threat(source, threat) for source in (study, paper))
        network = "standard" if threat == "none" else attack_label(threat)
        yield from _reproduced(f"table2_{threat}", f"The {network} network", our_cells, paper_cells)


@table(
    "Accuracy of standard and ℓ∞-robust networks by width",
    "In percent; val is the test set. The published columns are the paper's, at depth 28.",
)
def table3(study: Study) -> Rows:
    return _by_width(study, study.networks.all_widths, list(TRAININGS))


@about(table3)
def table3_claims(study: Study) -> Iterator[Claim]:
    paper, widths = as_published(), study.networks.all_widths
    for width in widths:
        for kind in TRAININGS:
            our_cells, paper_cells = (_of_width(source, width, kind) for source in (study, paper))
            network = f"The {kind} network of width {width}"
            yield from _reproduced(f"table3_{width}_{kind}", network, our_cells, paper_cells)
    wide, narrow = (_of_width(study, widths[end], "robust")["adv_val"] for end in (-1, 0))
    yield claim(
        "width_helps",
        "A wider robust network is more accurate under attack.",
        "Attacked accuracy, widest minus narrowest",
        Quantity(((1, wide), (-1, narrow))),
        above=BETTER,
        published=wide.published - narrow.published
        if wide.published and narrow.published
        else None,
        obstacle=too_narrow(widths),
    )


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
    """Yield a target for each row of Tables 2 and 3.

    A row of Table 3 has a standard and a robust network, and each network gets a target too.
    """
    for threat in ("none", *study.threats):
        describe = partial(_by_threat, threats=[threat])
        yield Entry(f"table2_{threat}", f"Table 2's row {threat}", True, describe, table2.caption)
    for width, kind in product(study.networks.all_widths, ["", *TRAININGS]):
        name, title = f"table3_{width}_{kind}".strip("_"), f"Table 3's width {width} {kind}".strip()
        describe = partial(_by_width, widths=[width], kinds=[kind] if kind else list(TRAININGS))
        yield Entry(name, title, True, describe, table3.caption)


def _of_threat(study: Study, threat: str) -> dict[str, Statistic]:
    """Return the cells of Table 2's row for `threat`, by column."""
    published = shipped("published")["table2"].get(threat, ())
    return _accuracies(study, None if threat == "none" else threat, study.wrn(), published)


def _of_width(study: Study, width: int, kind: str) -> dict[str, Statistic]:
    """Return Table 3's cells for the standard or the robust network of `width`, by column."""
    published = shipped("published")["table3"].get(width, {}).get(kind, ())
    return _accuracies(study, TRAININGS[kind], study.wrn(width), published)


def _by_threat(study: Study, threats: Sequence[str]) -> Rows:
    headings = {key: heading.capitalize() for key, heading in COLUMNS.items()}
    rows: list[Cells] = [
        [threat, *map(_of_threat(study, threat).get, COLUMNS)] for threat in threats
    ]
    return Rows({"threat": "Threat model"} | headings, rows, PUBLISHED)


def _by_width(study: Study, widths: Sequence[int], kinds: Sequence[str]) -> Rows:
    headings = {
        f"{kind}_{key}": f"{kind.capitalize()} {COLUMNS[key].removeprefix('clean ')}"
        for kind in kinds
        for key in _of_width(study, widths[0], kind)
    }
    rows: list[Cells] = [
        [str(width), *(cell for kind in kinds for cell in _of_width(study, width, kind).values())]
        for width in widths
    ]
    return Rows({"width": "Width"} | headings, rows, PUBLISHED)


def _accuracies(
    study: Study, threat: str | None, arch: str, published: Sequence[float]
) -> dict[str, Statistic]:
    """Return one network's accuracies, by the names in `COLUMNS`.

    The first two are on clean training and test images. With a `threat`, two more are on the same
    images under its attack. `published` holds the paper's values in the same order.
    """
    model, attack = study.model(threat, arch), study.attack(threat) if threat else None
    cells = product(("clean_accuracy", "accuracy")[: 2 if threat else 1], ("train", "test"))
    statistics = (
        Statistic(name, (study.evaluation(model, attack, split),), published=value)
        for (name, split), value in zip_longest(cells, published)
    )
    return dict(zip(COLUMNS, statistics, strict=False))


def _reproduced(
    row: str, network: str, our_cells: Mapping[str, Statistic], paper_cells: Mapping[str, Statistic]
) -> Iterator[Claim]:
    """Yield the claims that a network's clean and attacked test accuracies match the paper's.

    `our_cells` holds the network's cells in this study, and `paper_cells` its cells at the `paper`
    scale. A claim has an obstacle if the two differ in their training or attack.
    """
    for column, inputs in INPUTS.items():
        if (cell := our_cells.get(column)) and cell.published:
            differs = _method(cell) != _method(paper_cells[column])
            yield claim(
                f"{row}_{inputs}",
                f"{network} has the published accuracy on {inputs} images.",
                "Test accuracy in percent",
                Quantity(((1, cell),)),
                above=cell.published - MATCHES,
                below=cell.published + MATCHES,
                published=cell.published,
                obstacle="Not the paper's network, recipe or attack." * differs,
            )


def _method(cell: Statistic) -> tuple[object, ...]:
    """Return the training method and the attack behind a cell."""
    (evaluation,) = cell.sources
    assert isinstance(evaluation, Evaluation)
    assert isinstance(evaluation.model, Model)
    return training_method(evaluation.model), evaluation.attack
