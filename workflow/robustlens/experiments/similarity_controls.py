"""Our control for Cianfarani et al. 2022: a network that has learnt little is self-similar too."""

from dataclasses import replace

from robustlens.experiments.entries import Grid, figure
from robustlens.experiments.labels import robustness_name
from robustlens.experiments.study import Study
from robustlens.layouts import Curves, Region, Series, Statistic
from robustlens.specs import Comparison, Evaluation, Model

DISTANT = Region(apart=(0.5, 1))
EPOCHS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70)  # closest where accuracy changes fastest


@figure(
    "Long-range CKA against accuracy, over training",
    "Our control. An untrained network's distant layers are alike too, so robust training adds "
    "something only where its curve lies above the standard one at the same accuracy.",
)
def cka_controls(study: Study) -> Grid:
    def series(label: str, model: Model, epochs: tuple[int, ...]) -> Series:
        comparison, evaluation = over_training(study, model)
        accuracy = tuple(Statistic("clean_accuracy", (evaluation,), epoch=one) for one in epochs)
        cka = (Statistic("similarity", (comparison,), epoch=one, region=DISTANT) for one in epochs)
        return Series(label, "statistics", (), x=accuracy, y=tuple(cka))

    models = study.model(), study.model("linf")
    trained = over_training(study, models[0])[1].epochs[1:]
    curves = (
        *(series(robustness_name(model), model, trained) for model in models),
        series("Untrained", models[0], (0,)),
    )
    panel = Curves("", curves, "Clean accuracy (%)", "CKA of layers half the network apart")
    return Grid([[panel]], f"Points, in order: after epochs {', '.join(map(str, trained))}.")


def over_training(study: Study, model: Model) -> tuple[Comparison, Evaluation]:
    """All layers against each other, and the accuracy, from before the first epoch to the last."""
    last = model.recipe.epochs
    epochs = (0, *(epoch for epoch in EPOCHS if epoch < last), last)
    store = replace(study.history(model, ()), layers=None, epochs=epochs)
    return Comparison((store,), (store,)), Evaluation(model, store.images, epochs=epochs)
