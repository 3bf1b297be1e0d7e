"""Declares each loss, learning-rate schedule and optimiser."""

from dataclasses import dataclass
from typing import Any

from robustlens.evaluation import SIGMA
from robustlens.registry import Component, Registry
from robustlens.registry.settings import Setting
from robustlens.specs import Objective


@dataclass(frozen=True)
class LossKind(Component):
    """A `LossKind` declares a training loss, with its cost and what it needs from the trainer.

    `code` is a function `(network, images, labels, attack, **settings)`, as in losses.py.
    """

    attacked: bool = True  # whether it calls `attack`
    views: int = 2  # the cost: how many versions of each image pass through the network
    replayable: bool = False  # whether it never waits for the device, as a CUDA graph requires
    searches_ball: bool = False  # whether it searches the l-inf or l2 ball itself
    attack_mode: str = "train"  # the network's mode during the attack, in the authors' code
    joint: bool = False  # whether it takes several attacks
    attack_steps: int | None = None  # the cost: its own number of steps, if not the attack's
    weight_perturbation: float = 0.0  # the default of the config key of this name

    def passes_held(self, objective: Objective) -> int:
        """Return how many forward passes of a batch are in memory before the backward pass."""
        return self.views + bool(objective.clean_weight) + len(objective.more_attacks)


def _weight(default: float) -> dict[str, Setting]:
    return {"divergence_weight": Setting(float, default)}


_ONE_STEP: dict[str, Any] = {
    "views": 1,
    "replayable": True,
    "searches_ball": True,
    "attack_steps": 1,
}
_IN_EVALUATION: dict[str, Any] = {"replayable": True, "attack_mode": "eval"}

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
            "TRADES",
            "robustlens.training.losses:trades",
            _weight(6) | {"start": Setting(str, "near", ("near", "anywhere"))},
            searches_ball=True,
            **_IN_EVALUATION,
        ),
        "mart": LossKind(
            "MART",
            "robustlens.training.losses:mart",
            _weight(6),
            searches_ball=True,
            **_IN_EVALUATION,
        ),
        "kim-trades": LossKind(
            "Kim's TRADES", "robustlens.training.losses:kim_trades", _weight(0.5), **_IN_EVALUATION
        ),
        "kim-mart": LossKind(
            "Kim's MART", "robustlens.training.losses:kim_mart", _weight(0.5), **_IN_EVALUATION
        ),
        "fast": LossKind(
            "Fast",
            "robustlens.training.losses:fgsm_random_start",
            {"clamp_start": Setting(bool, False)},
            **_ONE_STEP,
        ),
        "n-fgsm": LossKind(
            "N-FGSM",
            "robustlens.training.losses:noise_fgsm",
            {"noise": Setting(float, 2)},
            **_ONE_STEP,
        ),
        "apgd": LossKind(
            "APGD",
            "robustlens.training.losses:apgd",
            views=1,
            searches_ball=True,
            attack_mode="eval",
        ),
        "awp": LossKind(
            "AWP",
            "robustlens.training.losses:pgd",
            {"clean_weight": Setting(float, 0.0)},
            views=2,
            weight_perturbation=0.01,
        ),
        "joint-mean": LossKind(
            "Joint (mean)",
            "robustlens.training.losses:joint_mean",
            views=3,
            replayable=True,
            joint=True,
        ),
        "joint-worst": LossKind(
            "Joint (worst)", "robustlens.training.losses:joint_worst", replayable=True, joint=True
        ),
        "gaussian": LossKind(
            "Gaussian",
            "robustlens.training.losses:gaussian",
            {"sigma": Setting(float, SIGMA)},
            attacked=False,
            views=1,
            replayable=True,
        ),
        "augmix": LossKind(
            "AugMix",
            "robustlens.training.losses:augmix_consistency",
            _weight(12),
            attacked=False,
            views=3,
        ),
    },
    plugin=LossKind,
)

# A schedule's code is a function `(step, steps)` that gives a share of the learning rate.
SCHEDULES = Registry(
    "schedule",
    {
        "cosine": Component("Cosine", "robustlens.training.schedules:cosine"),
        "one-cycle": Component("One cycle", "robustlens.training.schedules:one_cycle"),
        "thirds": Component("Thirds", "robustlens.training.schedules:thirds"),
        "constant": Component("Constant", "robustlens.training.schedules:constant"),
        "tenths": Component("Tenths", "robustlens.training.schedules:tenths"),
        "triangle": Component("Triangle", "robustlens.training.schedules:triangle"),
        "early-triangle": Component(
            "Early triangle", "robustlens.training.schedules:early_triangle"
        ),
        "cosine-cycle": Component("Cosine cycle", "robustlens.training.schedules:cosine_cycle"),
    },
    plugin=Component,
)

OPTIMISERS = Registry(
    "optimiser",
    {
        "sgd": Component("SGD", "robustlens.training.optimisers:Sgd"),
        "adam": Component("Adam", "robustlens.training.optimisers:Adam"),
        "adamw": Component("AdamW", "robustlens.training.optimisers:AdamW"),
    },
)

# The trainer's revision is `specs.TRAINING_REVISION`, which every model's spec holds.
TRAINER = Component(
    "Trainer", "robustlens.training.run.loop:train", kind="stage", name="train_model"
)
