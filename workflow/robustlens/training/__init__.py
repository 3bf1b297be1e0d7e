"""Standard and robust training. This file declares its parts, and does not import torch."""

from dataclasses import dataclass, replace

from robustlens.attacks import ATTACKS
from robustlens.models import family_of
from robustlens.registry import Component, Registry, changes
from robustlens.registry.settings import Setting
from robustlens.specs import Model


@dataclass(frozen=True)
class LossKind(Component):
    """`code` is a function `(network, images, labels, attack, **settings)`, as in losses.py."""

    attacked: bool = True  # whether it calls `attack`
    views: int = 2  # the cost: how many forms of each image pass through the network
    replayable: bool = False  # whether it never waits for the device, as a CUDA graph requires


def _weight(default: float) -> dict[str, Setting]:
    return {"divergence_weight": Setting(float, default)}


LOSSES = Registry(
    "loss",
    {
        "standard": LossKind(
            "Standard",
            "robustlens.training.losses:standard",
            attacked=False,
            views=1,
            replayable=True,
        ),
        "pgd": LossKind(
            "PGD",
            "robustlens.training.losses:pgd",
            {"clean_weight": Setting(float, 0.0)},
            views=1,
            replayable=True,
        ),
        "trades": LossKind(
            "TRADES", "robustlens.training.losses:trades", _weight(6), replayable=True
        ),
        "mart": LossKind("MART", "robustlens.training.losses:mart", _weight(6), replayable=True),
        "kim-trades": LossKind(
            "Kim's TRADES", "robustlens.training.losses:kim_trades", _weight(0.5), replayable=True
        ),
        "kim-mart": LossKind(
            "Kim's MART", "robustlens.training.losses:kim_mart", _weight(0.5), replayable=True
        ),
        "augmix": LossKind(
            "AugMix",
            "robustlens.training.losses:augmix_consistency",
            _weight(12),
            attacked=False,
            views=3,
        ),
    },
)

# A schedule's code is a function `(step, steps)` that gives a share of the learning rate.
SCHEDULES = Registry(
    "schedule",
    {
        "cosine": Component("Cosine", "robustlens.training.schedules:cosine"),
        "one-cycle": Component("One cycle", "robustlens.training.schedules:one_cycle"),
        "thirds": Component("Thirds", "robustlens.training.schedules:thirds"),
    },
)

# Its revision is `specs.TRAINING_REVISION`, which every model's spec holds.
TRAINER = Component(
    "Trainer", "robustlens.training.trainer:Trainer", kind="stage", name="train_model"
)


def training_components(model: Model) -> list[Component]:
    objective = model.objective
    attacks = [ATTACKS.find(objective.attack.name).in_training] if objective.attack else []
    loss, schedule = LOSSES.find(objective.name), SCHEDULES.find(model.recipe.schedule)
    return [TRAINER, family_of(model.arch), loss, schedule, *attacks]


def with_current_code(model: Model) -> Model:
    """The model that today's code would train by this spec."""
    return replace(model, code=changes(training_components(model)))
