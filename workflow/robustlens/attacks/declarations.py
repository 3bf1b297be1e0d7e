"""Declares each attack, and builds an attack from its name and settings."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, Any

from robustlens.bottleneck import BETA, STEPS
from robustlens.registry import Registry
from robustlens.registry.settings import Setting, changed_settings

if TYPE_CHECKING:
    from robustlens.attacks.base import Attack

from robustlens.attacks.kind import PIXELS, AttackKind, two_per_step

BALLS = "linf", "l2", "l1"
# The usual budgets for CIFAR-10. The first two are RobustBench's, and "spatial" is in degrees.
CUSTOMARY_BUDGETS = {"linf": 8 / 255, "l2": 0.5, "l1": 12.0, "l0": 20, "patch": 5, "spatial": 30.0}
CUSTOMARY_SHIFT = 3.0  # pixels, under the spatial threat
MOST_TARGETS = 9  # the number of wrong classes that targeted runs try, as in AutoAttack


def _sparse_passes(settings: Mapping[str, Any]) -> float:
    """Estimate the cost of an l0 or patch attack. By default it is targeted, except in training."""
    usual = 0 if settings["trains"] else MOST_TARGETS
    targets = usual if settings["targets"] is None else settings["targets"]
    return two_per_step({**settings, "targets": min(targets, settings["classes"] - 1)})


def _ensemble_passes(settings: Mapping[str, Any]) -> float:
    """Estimate the cost of AutoAttack, assuming that half of the images withstand the first run."""
    if settings["version"] == "rand":
        return float(3 * settings["steps"] * (settings["draws"] or 20))
    targeted = (2 + 3) * min(settings["classes"] - 1, MOST_TARGETS)  # APGD-T and FAB-T
    return float((2 + targeted / 2) * settings["steps"] + settings["queries"] / 2)


def _from_class(name: str, attack: Any) -> AttackKind:
    """Declare an attack from its dataclass: each field is a setting, typed by its default."""
    defaults = {field.name: field.default for field in fields(attack) if field.name != "name"}
    settings = {
        key: Setting(float) if default in (None, MISSING) else Setting(type(default), default)
        for key, default in defaults.items()
    }
    return AttackKind(name, attack, settings, may_round=attack.may_round)


def _iteration_settings(
    eps: float, steps: int, step_size: float | None, scaled: bool = True
) -> dict[str, Setting]:
    """Return the settings of an iterative attack: `eps`, `steps` and `step_size`.

    If `scaled`, the default `step_size` applies only at the default eps and steps. Once either is
    changed, the attack derives its step size from them.
    """
    step = Setting(float, step_size, follows=("eps", "steps") if scaled else ())
    return {"eps": Setting(float, eps), "steps": Setting(int, steps), "step_size": step}


def _variant(*names: str) -> dict[str, Setting]:
    """Return a `variant` setting that chooses among `names`. The first name is the default."""
    return {"variant": Setting(str, names[0], choices=names)}


_RESTARTS, _TARGETS, _DRAWS = ({key: Setting(int)} for key in ("restarts", "targets", "draws"))
_OBJECTIVE = {"objective": Setting(str, choices=("labels", "features"))}
_TARGET = {"target": Setting(int)}
_RUNS = _RESTARTS | _TARGETS | _DRAWS | _OBJECTIVE | _TARGET
_PLUGIN_SETTINGS = {"eps": Setting(float), "steps": Setting(int), "step_size": Setting(float)}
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


def _sparse_attack(label: str, name: str, eps: float) -> AttackKind:
    """Declare the l0 or the patch attack. `name` is the name of its class."""
    settings = {"eps": Setting(int, eps), "steps": Setting(int, 20)} | _RUNS
    return AttackKind(
        label, f"robustlens.attacks.threats.sparse:{name}", settings, passes=_sparse_passes
    )


def _channel_attack(label: str, name: str) -> AttackKind:
    """Declare an attack of the NRF family. `name` is the name of its class."""
    code = f"robustlens.attacks.distance.carlini_wagner:{name}"
    return AttackKind(label, code, _NRF, replayable=False, may_round=False)


ATTACKS = Registry(
    "attack",
    {
        "linf": AttackKind(
            "ℓ∞",
            "robustlens.attacks.threats.norm_balls:Linf",
            _iteration_settings(8 / 255, 20, 0.0078) | _RUNS,
            PIXELS,
            revision=2,
        ),
        "l2": AttackKind(
            "ℓ₂",
            "robustlens.attacks.threats.norm_balls:L2",
            _iteration_settings(1, 20, 0.1) | _RUNS,
            revision=2,
        ),
        "l1": AttackKind(
            "ℓ₁",
            "robustlens.attacks.threats.norm_balls:L1",
            _iteration_settings(12, 20, None) | _RUNS,
        ),
        "jpeg": AttackKind(
            "JPEG",
            "robustlens.attacks.threats.jpeg:Jpeg",
            _iteration_settings(25, 10, 1),
            renders=True,
            revision=2,
        ),
        "snow": AttackKind(
            "Snow",
            "robustlens.attacks.threats.snow:Snow",
            _iteration_settings(2, 10, 0.1, scaled=False) | _variant("reference", "projected"),
            renders=True,
            may_round=False,
            revision=2,
        ),
        "gabor": AttackKind(
            "Gabor",
            "robustlens.attacks.threats.gabor:Gabor",
            _iteration_settings(75, 10, 0.05, scaled=False) | _variant("reference", "sparse"),
            renders=True,
            may_round=False,
            revision=2,
        ),
        "l0": _sparse_attack("ℓ₀", "L0", CUSTOMARY_BUDGETS["l0"]),
        "patch": _sparse_attack("Patch", "Patch", CUSTOMARY_BUDGETS["patch"]),
        "spatial": AttackKind(
            "Spatial",
            "robustlens.attacks.threats.spatial:Spatial",
            {
                "degrees": Setting(float, CUSTOMARY_BUDGETS["spatial"]),
                "pixels": Setting(float, CUSTOMARY_SHIFT),
                "angles": Setting(int, 31),
                "shifts": Setting(int, 5),
                "samples": Setting(int, 10),
            }
            | _DRAWS,
            passes=lambda settings: (
                settings["samples"]
                if settings["trains"]
                else settings["angles"] * settings["shifts"] ** 2
            ),
            replayable=False,
            may_round=False,
        ),
        "fgsm": AttackKind(
            "FGSM",
            "robustlens.attacks.threats.norm_balls:Fgsm",
            _LINF | _TARGETS | _DRAWS | _TARGET,
            PIXELS,
            revision=2,
        ),
        "bim": AttackKind(
            "BIM",
            "robustlens.attacks.threats.norm_balls:Bim",
            _LINF
            | {"steps": Setting(int), "step_size": Setting(float)}
            | _TARGETS
            | _DRAWS
            | _TARGET,
            PIXELS,
            passes=lambda settings: two_per_step({**settings, "steps": settings["steps"] or 10}),
            revision=2,
        ),
        "pgd": AttackKind(
            "PGD",
            "robustlens.attacks.threats.norm_balls:Pgd",
            _iteration_settings(8 / 255, 10, None) | _RUNS,
            PIXELS,
            revision=2,
        ),
        "apgd-ce": AttackKind(
            "APGD-CE",
            "robustlens.attacks.autoattack.ensemble:ApgdCe",
            _APGD | _TARGET,
            PIXELS,
            replayable=False,
            revision=2,
        ),
        "apgd-dlr": AttackKind(
            "APGD-DLR",
            "robustlens.attacks.autoattack.ensemble:ApgdDlr",
            _APGD,
            PIXELS,
            replayable=False,
        ),
        "apgd-t": AttackKind(
            "APGD-T",
            "robustlens.attacks.autoattack.ensemble:ApgdT",
            _APGD | {"targets": Setting(int, MOST_TARGETS)},
            PIXELS,
            replayable=False,
        ),
        "square": AttackKind(
            "Square",
            "robustlens.attacks.autoattack.ensemble:Square",
            _BALL | _QUERIES | _TARGET,
            PIXELS,
            passes=lambda settings: settings["queries"],
            replayable=False,
            may_round=False,
        ),
        "sparse-rs": AttackKind(
            "Sparse-RS",
            "robustlens.attacks.threats.sparse_rs:SparseRs",
            {
                "eps": Setting(int, CUSTOMARY_BUDGETS["l0"], follows=("norm",)),
                "norm": Setting(str, "l0", choices=("l0", "patch")),
                "queries": Setting(int, 10_000),
            },
            passes=lambda settings: settings["queries"],
            replayable=False,
            may_round=False,
        ),
        "fab": AttackKind(
            "FAB",
            "robustlens.attacks.autoattack.ensemble:Fab",
            _AUTO | _TARGETS,
            PIXELS,
            # Without targets, a step takes a backward pass for each wrong class.
            passes=lambda settings: (
                settings["steps"] * (3 * (settings["targets"] or 0) or settings["classes"] + 1)
            ),
            replayable=False,
            revision=2,
        ),
        "autoattack": AttackKind(
            "AutoAttack",
            "robustlens.attacks.autoattack.ensemble:AutoAttack",
            _AUTO | _QUERIES | _DRAWS | {"version": Setting(str, "standard", ("standard", "rand"))},
            PIXELS,
            passes=_ensemble_passes,
            revision=2,
            replayable=False,
        ),
        "cw": AttackKind(
            "CW",
            "robustlens.attacks.distance.carlini_wagner:CarliniWagner",
            _CW,
            passes=lambda settings: (2 if settings["c"] else 8) * settings["steps"],
            replayable=False,
            revision=2,
            earlier_revisions={"c": 1},
            may_round=False,
        ),
        "nrf": _channel_attack("NRF", "Nrf"),
        "nrf2": _channel_attack("NRF2", "Nrf2"),
        "rf": _channel_attack("RF", "Rf"),
        "rf2": _channel_attack("RF2", "Rf2"),
    },
    describe=_from_class,
    plugin=lambda label, code: AttackKind(
        label, code, _PLUGIN_SETTINGS, replayable=False, may_round=False
    ),
)


def make(name: str | Callable[..., Any], **settings: Any) -> "Attack":
    """Build an attack, which is then called as `attack(model, images, labels, generator=None)`.

    docs/attacks.md explains the settings. A setting that is left out, or is None, takes its
    default. `name` may also be a plug-in, given as "module:name" or as a function `(model, images,
    labels)`. A plug-in takes its own keyword arguments.
    """
    kind = ATTACKS.find(name)
    if kind.is_plugin:  # A plug-in's arguments may be any objects here, since nothing stores them.
        common_settings = kind.checked({key: settings.pop(key, None) for key in _PLUGIN_SETTINGS})
        keywords = dict(settings.pop("arguments", None) or {}) | settings | common_settings
        return kind.with_keywords(keywords)
    defaults = {
        key: setting.default for key, setting in kind.settings.items() if not setting.follows
    }
    return kind.build(changed_settings(kind.checked(settings), defaults))
