"""Cianfarani et al. 2022, Section 7 and Appendix E: threat models against each other."""

from robustlens.experiments.entries import Grid, figure, layer_map, wrapped
from robustlens.experiments.labels import NAMES, budget, training_name
from robustlens.experiments.study import Study
from robustlens.layouts import Heatmap
from robustlens.specs import Comparison, Model


@figure(
    "The l-inf robust network against those of the other threat models",
    "Every layer of the l-inf network against every layer of each other robust network, on clean "
    "images.",
)
def fig7(study: Study) -> Grid:
    others = [study.model(threat) for threat in study.threats if threat != "linf"]
    return Grid(wrapped([_pair(study, study.model("linf"), other) for other in others], 2))


@figure(
    "Budget against budget at the last feature layer",
    "The pooled features of networks trained at different budgets, and with none.",
)
def fig30(study: Study) -> Grid:
    factors = study.settings.sweeps.budget_factors

    def panel(threat: str) -> Heatmap:
        models = [study.model(), *(study.model(threat, factor=factor) for factor in factors)]
        stores = tuple(study.activations(model) for model in models)
        comparison = Comparison(stores, stores, layers=("avgpool",))
        ticks = ("none", *(budget(study.attack(threat, factor)) for factor in factors))
        axis = "Training ε"
        return Heatmap((comparison,), axis, axis, NAMES[threat], "member", ticks, "avgpool")

    return Grid(wrapped([panel(threat) for threat in study.threats], 3))


@figure(
    "All pairs of threat models",
    "Every layer of each robust network against every layer of each other, on clean images.",
)
def fig31(study: Study) -> Grid:
    models = [study.model(threat) for threat in study.threats]
    return Grid(
        [
            [_pair(study, row, column) if j <= i else None for j, column in enumerate(models)]
            for i, row in enumerate(models)
        ]
    )


@figure(
    "l-inf against JPEG, budget by budget",
    "Layer against layer on clean images, with the training budgets growing down and across.",
)
def fig32(study: Study) -> Grid:
    return _budget_grid(study, "linf", "jpeg")


@figure(
    "l-inf against Snow, budget by budget",
    "Layer against layer on clean images, with the training budgets growing down and across.",
)
def fig33(study: Study) -> Grid:
    return _budget_grid(study, "linf", "snow")


@figure(
    "l-inf against Gabor, budget by budget",
    "Layer against layer on clean images, with the training budgets growing down and across.",
)
def fig34(study: Study) -> Grid:
    return _budget_grid(study, "linf", "gabor")


@figure(
    "Snow against JPEG, budget by budget",
    "Layer against layer on clean images, with the training budgets growing down and across.",
)
def fig35(study: Study) -> Grid:
    return _budget_grid(study, "snow", "jpeg")


@figure(
    "Snow against Gabor, budget by budget",
    "Layer against layer on clean images, with the training budgets growing down and across.",
)
def fig36(study: Study) -> Grid:
    return _budget_grid(study, "snow", "gabor")


def _pair(study: Study, row: Model, column: Model, with_budget: bool = False) -> Heatmap:
    names = training_name(row, with_budget), training_name(column, with_budget)
    return layer_map(study.activations(row), study.activations(column), names=names)


def _budget_grid(study: Study, down: str, across: str) -> Grid:
    rows, columns = (
        [study.model(threat, factor=factor) for factor in study.settings.sweeps.budget_factors]
        for threat in (down, across)
    )
    return Grid([[_pair(study, row, column, True) for column in columns] for row in rows])
