"""Adds our control for Cianfarani et al. 2022: CKA between distant layers at equal accuracy.

A network that has learnt little also has distant layers that are alike, so a robust network might
be self-similar only because it is less accurate.
"""

from collections.abc import Iterator
from dataclasses import replace

from robustlens.experiments.cianfarani2022.regions import (
    DISTANT,
    GAP,
)
from robustlens.experiments.claims import (
    CLEARLY,
    CONTROL,
    about,
    claim,
    measured,
)
from robustlens.experiments.entries import Grid, figure
from robustlens.experiments.labels import robustness_name
from robustlens.experiments.layouts import Claim, Curves, Series, Statistic
from robustlens.experiments.study import Study
from robustlens.specs import Comparison, Evaluation, Model

EPOCHS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70)  # densest where accuracy changes fastest


@figure(
    "Long-range CKA against accuracy, over training",
    "Our control. An untrained network's distant layers are alike too, so robust training adds "
    "something only where its curve lies above the standard one at the same accuracy.",
)
def cka_controls(study: Study) -> Grid:
    def series(label: str, model: Model, epochs: tuple[int, ...]) -> Series:
        comparison, evaluation = _over_training(study, model)
        accuracy = tuple(
            Statistic("clean_accuracy", (evaluation,), epoch=epoch) for epoch in epochs
        )
        cka = (
            Statistic("similarity", (comparison,), epoch=epoch, region=DISTANT) for epoch in epochs
        )
        return Series(label, "statistics", (), x=accuracy, y=tuple(cka))

    models = study.model(), study.model("linf")
    trained = _over_training(study, models[0])[1].epochs[1:]
    curves = (
        *(series(robustness_name(model), model, trained) for model in models),
        series("Untrained", models[0], (0,)),
    )
    panel = Curves("", curves, "Clean accuracy (%)", "CKA of layers half the network apart")
    return Grid([[panel]], f"Points, in order: after epochs {', '.join(map(str, trained))}.")


@about(cka_controls)
def cka_controls_claims(study: Study) -> Iterator[Claim]:
    (standard, accuracy), (robust, target) = (
        _over_training(study, study.model(threat)) for threat in (None, "linf")
    )
    final = measured("similarity", robust, epoch=target.epochs[-1], region=DISTANT)
    matched = measured("at_matched_accuracy", standard, accuracy, target, region=DISTANT)
    yield claim(
        "long_range_matched",
        "The robust network is more alike across distant layers than a standard one that is as "
        "accurate.",
        f"{GAP} at the epoch of nearest clean accuracy",
        final - matched,
        above=CLEARLY,
        origin=CONTROL,
    )
    yield claim(
        "long_range_untrained",
        "The robust network is more alike across distant layers than an untrained one.",
        GAP.replace("standard", "untrained"),
        final - measured("similarity", standard, epoch=0, region=DISTANT),
        above=CLEARLY,
        origin=CONTROL,
    )


def _over_training(study: Study, model: Model) -> tuple[Comparison, Evaluation]:
    """Return the comparison of all of a model's layers, and its evaluation, at several epochs.

    The epochs run from 0, which is before any training, to the last.
    """
    last = model.recipe.epochs
    epochs = (0, *(epoch for epoch in EPOCHS if epoch < last), last)
    store = replace(study.history(model, ()), layers=None, epochs=epochs)
    return Comparison((store,), (store,)), Evaluation(model, store.images, epochs=epochs)
