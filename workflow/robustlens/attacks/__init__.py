"""Attacks by name. Each takes float images (N, 3, H, W) in [0, 1].

This file only declares them, and does not import torch.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from robustlens.bottleneck import BETA, STEPS
from robustlens.registry import Component, Registry
from robustlens.registry.settings import Setting, differing
from robustlens.runtime.plugins import keywords_of, takes

if TYPE_CHECKING:
    from robustlens.attacks.base import Attack

__all__ = ["ATTACKS", "Attack", "AttackKind", "make"]

PIXELS = "the largest change of a value in [0, 1]"
BALLS = "linf", "l2", "l1"
# For CIFAR-10. The first three are RobustBench's, and the last is in degrees.
CUSTOMARY_BUDGETS = {"linf": 8 / 255, "l2": 0.5, "l1": 12.0, "l0": 20, "patch": 5, "spatial": 30.0}
CUSTOMARY_SHIFT = 3.0  # pixels, under the spatial threat
MOST_TARGETS = 9


def in_levels(change: float, digits: int = 4) -> str:
    """Grey levels read as a fraction, such as 8/255 or 0.5/255, unless a short decimal says it."""
    quarters = 4 * 255 * change
    if math.isclose(quarters, round(quarters)) and not math.isclose(change, round(change, 3)):
        return f"{round(quarters) / 4:g}/255"
    return f"{change:.{digits}g}"


def _two_per_step(settings: Mapping[str, Any]) -> float:
    keys = "steps", "restarts", "targets", "draws"
    return 2.0 * math.prod(settings.get(key) or 1 for key in keys)


def _sparse_passes(settings: Mapping[str, Any]) -> float:
    usual = 0 if settings["trains"] else MOST_TARGETS
    targets = usual if settings["targets"] is None else settings["targets"]
    return _two_per_step({**settings, "targets": min(targets, settings["classes"] - 1)})


def _ensemble_passes(settings: Mapping[str, Any]) -> float:
    """This assumes that half of the images withstand the first run."""
    if settings["version"] == "rand":
        return float(3 * settings["steps"] * (settings["draws"] or 20))
    targeted = (2 + 3) * min(settings["classes"] - 1, MOST_TARGETS)  # APGD-T and FAB-T
    return float((2 + targeted / 2) * settings["steps"] + settings["queries"] / 2)


@dataclass(frozen=True)
class AttackKind(Component):
    """`code` is a dataclass that derives from `base.Attack`, with a field for each setting."""

    unit: str = ""  # what eps measures, if other attacks measure it too
    # The cost: how often an image passes through the network, forward or backward. It is given
    # the settings, the number of `classes`, and whether it `trains` a network.
    passes: Callable[[Mapping[str, Any]], float] = _two_per_step
    may_round: bool = field(default=True, kw_only=True)  # as its class has it, for the cost
    renders: bool = False  # whether the attack's own arithmetic adds noticeably to that
    replayable: bool = True  # whether it never waits for the device, as a CUDA graph requires
    # Training runs only `perturb`. Raise this with `revision` if the numbers of that change too.
    training_revision: int = field(default=1, kw_only=True)
    # An earlier revision, which still holds wherever its setting is given.
    unrevised: Mapping[str, int] = field(default_factory=dict, kw_only=True)

    @cached_property
    def in_training(self) -> "AttackKind":
        return replace(self, kind="training attack", revision=self.training_revision)

    def with_settings(self, given: Mapping[str, Any]) -> "AttackKind":
        earlier = [revision for key, revision in self.unrevised.items() if key in given]
        return replace(self, revision=min(earlier)) if earlier else self

    def with_keywords(self, keywords: Mapping[str, Any]) -> "Attack":
        from robustlens.attacks.functions import plugin_attack

        return plugin_attack(self.load(), self.name, keywords)

    def build(self, given: Mapping[str, Any]) -> "Attack":
        if self.is_plugin:
            return self.with_keywords(keywords_of(given))
        attack: Attack = self.load()(**self.completed(given), name=self.name)
        return attack

    @property
    def has_budget(self) -> bool:
        return "eps" in self.settings

    @property
    def is_for_training(self) -> bool:
        """Whether its changes are bounded, so that a network can be trained against it."""
        return self.has_budget or "degrees" in self.settings

    def takes(self, setting: str) -> bool:
        """Whether it has that setting or, if it is a plug-in, a parameter of that name."""
        if not self.is_plugin:
            return setting in self.settings
        return takes(self.load(), setting)

    def unit_with(self, settings: Mapping[str, Any]) -> str:
        """What eps measures. Attacks can share a budget only if this is the same."""
        norm = settings.get("norm") if "norm" in self.settings else None
        return str(norm) if norm and norm != "linf" else self.unit or self.name

    def budget_text(self, eps: float, digits: int = 4) -> str:
        return (
            in_levels(eps, digits) if self.unit == PIXELS or self.is_plugin else f"{eps:.{digits}g}"
        )


def _from_class(name: str, attack: Any) -> AttackKind:
    """The class's fields are the settings, and their defaults say their types."""
    defaults = {one.name: one.default for one in fields(attack) if one.name != "name"}
    settings = {
        key: Setting(float) if default in (None, MISSING) else Setting(type(default), default)
        for key, default in defaults.items()
    }
    return AttackKind(name, attack, settings, may_round=attack.may_round)


def _walk(
    eps: float, steps: int, step_size: float | None, scaled: bool = True
) -> dict[str, Setting]:
    """A `scaled` step is the default only at the default eps and steps, and else follows them."""
    step = Setting(float, step_size, follows=("eps", "steps") if scaled else ())
    return {"eps": Setting(float, eps), "steps": Setting(int, steps), "step_size": step}


def _variant(*names: str) -> dict[str, Setting]:
    return {"variant": Setting(str, names[0], choices=names)}


_RESTARTS, _TARGETS, _DRAWS = ({key: Setting(int)} for key in ("restarts", "targets", "draws"))
_OBJECTIVE = {"objective": Setting(str, choices=("labels", "features"))}
_TARGET = {"target": Setting(int)}
_RUNS = _RESTARTS | _TARGETS | _DRAWS | _OBJECTIVE | _TARGET
_OPEN = {"eps": Setting(float), "steps": Setting(int), "step_size": Setting(float)}
_LINF = {"eps": Setting(float, 8 / 255)}
_NORM = {"norm": Setting(str, "linf", choices=BALLS)}
_BALL = {"eps": Setting(float, 8 / 255, follows=("norm",))} | _NORM
_AUTO = _BALL | {"steps": Setting(int, 100)}
_APGD = _AUTO | _RESTARTS | _DRAWS
_QUERIES = {"queries": Setting(int, 5000)}
_CW = {"steps": Setting(int, 200), "step_size": Setting(float, 0.1), "c": Setting(float)}
_NRF = _CW | {
    "c": Setting(float, 0.1),
    "push": Setting(float, 0.1),
    "beta": Setting(float, BETA),
    "mask_steps": Setting(int, STEPS),
    "layer": Setting(str),
    **_variant("per-image", "coupled", "random-mask", "all-channels"),
}


def _sparse(label: str, name: str, eps: float) -> AttackKind:
    settings = {"eps": Setting(int, eps), "steps": Setting(int, 20)} | _RUNS
    return AttackKind(label, f"robustlens.attacks.sparse:{name}", settings, passes=_sparse_passes)


def _of_channels(label: str, name: str) -> AttackKind:
    code = f"robustlens.attacks.carlini_wagner:{name}"
    return AttackKind(label, code, _NRF, replayable=False, may_round=False)


ATTACKS = Registry(
    "attack",
    {
        "linf": AttackKind(
            "ℓ∞",
            "robustlens.attacks.norm_balls:Linf",
            _walk(8 / 255, 20, 0.0078) | _RUNS,
            PIXELS,
            revision=2,
        ),
        "l2": AttackKind(
            "ℓ₂", "robustlens.attacks.norm_balls:L2", _walk(1, 20, 0.1) | _RUNS, revision=2
        ),
        "l1": AttackKind("ℓ₁", "robustlens.attacks.norm_balls:L1", _walk(12, 20, None) | _RUNS),
        "jpeg": AttackKind(
            "JPEG", "robustlens.attacks.jpeg:Jpeg", _walk(25, 10, 1), renders=True, revision=2
        ),
        "snow": AttackKind(
            "Snow",
            "robustlens.attacks.snow:Snow",
            _walk(2, 10, 0.1, scaled=False) | _variant("reference", "projected"),
            renders=True,
            may_round=False,
            revision=2,
        ),
        "gabor": AttackKind(
            "Gabor",
            "robustlens.attacks.gabor:Gabor",
            _walk(75, 10, 0.05, scaled=False) | _variant("reference", "sparse"),
            renders=True,
            may_round=False,
            revision=2,
        ),
        "l0": _sparse("ℓ₀", "L0", CUSTOMARY_BUDGETS["l0"]),
        "patch": _sparse("Patch", "Patch", CUSTOMARY_BUDGETS["patch"]),
        "spatial": AttackKind(
            "Spatial",
            "robustlens.attacks.spatial:Spatial",
            {
                "degrees": Setting(float, CUSTOMARY_BUDGETS["spatial"]),
                "pixels": Setting(float, CUSTOMARY_SHIFT),
                "angles": Setting(int, 31),
                "shifts": Setting(int, 5),
                "samples": Setting(int, 10),
            }
            | _DRAWS,
            passes=lambda given: (
                given["samples"] if given["trains"] else given["angles"] * given["shifts"] ** 2
            ),
            replayable=False,
            may_round=False,
        ),
        "fgsm": AttackKind(
            "FGSM",
            "robustlens.attacks.norm_balls:Fgsm",
            _LINF | _TARGETS | _DRAWS | _TARGET,
            PIXELS,
            revision=2,
        ),
        "bim": AttackKind(
            "BIM",
            "robustlens.attacks.norm_balls:Bim",
            _LINF
            | {"steps": Setting(int), "step_size": Setting(float)}
            | _TARGETS
            | _DRAWS
            | _TARGET,
            PIXELS,
            passes=lambda given: _two_per_step({**given, "steps": given["steps"] or 10}),
            revision=2,
        ),
        "pgd": AttackKind(
            "PGD",
            "robustlens.attacks.norm_balls:Pgd",
            _walk(8 / 255, 10, None) | _RUNS,
            PIXELS,
            revision=2,
        ),
        "apgd-ce": AttackKind(
            "APGD-CE",
            "robustlens.attacks.autoattack:ApgdCe",
            _APGD | _TARGET,
            PIXELS,
            replayable=False,
            revision=2,
        ),
        "apgd-dlr": AttackKind(
            "APGD-DLR", "robustlens.attacks.autoattack:ApgdDlr", _APGD, PIXELS, replayable=False
        ),
        "apgd-t": AttackKind(
            "APGD-T",
            "robustlens.attacks.autoattack:ApgdT",
            _APGD | {"targets": Setting(int, MOST_TARGETS)},
            PIXELS,
            replayable=False,
        ),
        "square": AttackKind(
            "Square",
            "robustlens.attacks.autoattack:Square",
            _BALL | _QUERIES | _TARGET,
            PIXELS,
            passes=lambda given: given["queries"],
            replayable=False,
            may_round=False,
        ),
        "sparse-rs": AttackKind(
            "Sparse-RS",
            "robustlens.attacks.sparse_rs:SparseRs",
            {
                "eps": Setting(int, CUSTOMARY_BUDGETS["l0"], follows=("norm",)),
                "norm": Setting(str, "l0", choices=("l0", "patch")),
                "queries": Setting(int, 10_000),
            },
            passes=lambda given: given["queries"],
            replayable=False,
            may_round=False,
        ),
        "fab": AttackKind(
            "FAB",
            "robustlens.attacks.autoattack:Fab",
            _AUTO | _TARGETS,
            PIXELS,
            # Without targets, a step takes a backward pass for each wrong class.
            passes=lambda given: (
                given["steps"] * (3 * (given["targets"] or 0) or given["classes"] + 1)
            ),
            replayable=False,
            revision=2,
        ),
        "autoattack": AttackKind(
            "AutoAttack",
            "robustlens.attacks.autoattack:AutoAttack",
            _AUTO | _QUERIES | _DRAWS | {"version": Setting(str, "standard", ("standard", "rand"))},
            PIXELS,
            passes=_ensemble_passes,
            revision=2,
            replayable=False,
        ),
        "cw": AttackKind(
            "CW",
            "robustlens.attacks.carlini_wagner:CarliniWagner",
            _CW,
            passes=lambda given: (2 if given["c"] else 8) * given["steps"],
            replayable=False,
            revision=2,
            unrevised={"c": 1},
            may_round=False,
        ),
        "nrf": _of_channels("NRF", "Nrf"),
        "nrf2": _of_channels("NRF2", "Nrf2"),
        "rf": _of_channels("RF", "Rf"),
        "rf2": _of_channels("RF2", "Rf2"),
    },
    describe=_from_class,
    plugin=lambda label, code: AttackKind(label, code, _OPEN, replayable=False, may_round=False),
)


def make(name: str | Callable[..., Any], **settings: Any) -> "Attack":
    """An attack, called as `attack(model, images, labels, generator=None)`.

    docs/attacks.md explains the settings. One that is left out, or None, takes its default.
    A plug-in is "module:name", or a function `(model, images, labels)`, and takes its own.
    """
    kind = ATTACKS.find(name)
    if kind.is_plugin:  # Here its arguments may be any objects, since nothing stores them.
        known = kind.checked({key: settings.pop(key, None) for key in _OPEN})
        keywords = dict(settings.pop("arguments", None) or {}) | settings | known
        return kind.with_keywords(keywords)
    defaults = {key: one.default for key, one in kind.settings.items() if not one.follows}
    return kind.build(differing(kind.checked(settings), defaults))


def __getattr__(name: str) -> Any:
    if name == "Attack":
        return import_module("robustlens.attacks.base").Attack
    raise AttributeError(f"module 'robustlens.attacks' has no attribute '{name}'")
