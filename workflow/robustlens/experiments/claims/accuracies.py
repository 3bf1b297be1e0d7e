"""Cianfarani et al. 2022: the published accuracies on the test set."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from robustlens.configuration import load_settings
from robustlens.experiments import accuracies as tables
from robustlens.experiments.claims.wording import BETTER, MATCHES, about, claim, too_narrow
from robustlens.experiments.labels import NAMES
from robustlens.experiments.study import Study
from robustlens.layouts import Claim, Quantity, Statistic
from robustlens.specs import Evaluation, Model

INPUTS = {"clean_val": "clean", "adv_val": "attacked"}


@about(tables.table2)
def table2(study: Study) -> Iterator[Claim]:
    paper = _as_published()
    for threat in ("none", *study.threats):
        ours, theirs = (tables.of_threat(one, threat) for one in (study, paper))
        network = "standard" if threat == "none" else NAMES[threat]
        yield from _reproduced(f"table2_{threat}", f"The {network} network", ours, theirs)


@about(tables.table3)
def table3(study: Study) -> Iterator[Claim]:
    paper, widths = _as_published(), study.networks.all_widths
    for width in widths:
        for kind in tables.TRAININGS:
            ours, theirs = (tables.of_width(one, width, kind) for one in (study, paper))
            network = f"The {kind} network of width {width}"
            yield from _reproduced(f"table3_{width}_{kind}", network, ours, theirs)
    wide, narrow = (tables.of_width(study, widths[end], "robust")["adv_val"] for end in (-1, 0))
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


def _as_published() -> Study:
    """Only its recipes and attacks are read, so it needs no dataset."""
    return Study(load_settings({"scale": "paper", "datasets": {"digits": 1}}))


def _reproduced(
    row: str, network: str, ours: Mapping[str, Statistic], theirs: Mapping[str, Statistic]
) -> Iterator[Claim]:
    for column, inputs in INPUTS.items():
        if (cell := ours.get(column)) and cell.published:
            differs = _method(cell) != _method(theirs[column])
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
    (evaluation,) = cell.sources
    assert isinstance(evaluation, Evaluation)
    model = evaluation.model
    assert isinstance(model, Model)
    recipe = replace(model.recipe, validation_images=0)
    return model.arch, recipe.digest, model.objective.digest, evaluation.attack
