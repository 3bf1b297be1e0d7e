"""Declares each attack, and builds an attack from its name and settings."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, Any

from robustlens.bottleneck import BETA, STEPS
from robustlens.registry import Registry
from robustlens.registry.settings import Setting, differing

if TYPE_CHECKING:
    from robustlens.attacks.base import Attack

from robustlens.attacks.kind import PIXELS, AttackKind, two_per_step

BALLS = "linf", "l2", "l1"
# For CIFAR-10. The first three are RobustBench's, and the last is in degrees.
CUSTOMARY_BUDGETS = {"linf": 8 / 255, "l2": 0.5, "l1": 12.0, "l0": 20, "patch": 5, "spatial": 30.0}
CUSTOMARY_SHIFT = 3.0  # pixels, under the spatial threat
MOST_TARGETS = 9


def _sparse_passes(settings: Mapping[str, Any]) -> float:
    usual = 0 if settings["trains"] else MOST_TARGETS
    targets = usual if settings["targets"] is None else settings["targets"]
    return two_per_step({**settings, "targets": min(targets, settings["classes"] - 1)})


def _ensemble_passes(settings: Mapping[str, Any]) -> float:
    """This assumes that half of the images withstand the first run."""
    if settings["version"] == "rand":
        return float(3 * settings["steps"] * (settings["draws"] or 20))
    targeted = (2 + 3) * min(settings["classes"] - 1, MOST_TARGETS)  # APGD-T and FAB-T
    return float((2 + targeted / 2) * settings["steps"] + settings["queries"] / 2)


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
    return AttackKind(
        label, f"robustlens.attacks.threats.sparse:{name}", settings, passes=_sparse_passes
    )


def _of_channels(label: str, name: str) -> AttackKind:
    code = f"robustlens.attacks.distance.carlini_wagner:{name}"
    return AttackKind(label, code, _NRF, replayable=False, may_round=False)


ATTACKS = Registry(
    "attack",
    {
        "linf": AttackKind(
            "ℓ∞",
            "robustlens.attacks.threats.norm_balls:Linf",
            _walk(8 / 255, 20, 0.0078) | _RUNS,
            PIXELS,
            revision=2,
        ),
        "l2": AttackKind(
            "ℓ₂", "robustlens.attacks.threats.norm_balls:L2", _walk(1, 20, 0.1) | _RUNS, revision=2
        ),
        "l1": AttackKind(
            "ℓ₁", "robustlens.attacks.threats.norm_balls:L1", _walk(12, 20, None) | _RUNS
        ),
        "jpeg": AttackKind(
            "JPEG",
            "robustlens.attacks.threats.jpeg:Jpeg",
            _walk(25, 10, 1),
            renders=True,
            revision=2,
        ),
        "snow": AttackKind(
            "Snow",
            "robustlens.attacks.threats.snow:Snow",
            _walk(2, 10, 0.1, scaled=False) | _variant("reference", "projected"),
            renders=True,
            may_round=False,
            revision=2,
        ),
        "gabor": AttackKind(
            "Gabor",
            "robustlens.attacks.threats.gabor:Gabor",
            _walk(75, 10, 0.05, scaled=False) | _variant("reference", "sparse"),
            renders=True,
            may_round=False,
            revision=2,
        ),
        "l0": _sparse("ℓ₀", "L0", CUSTOMARY_BUDGETS["l0"]),
        "patch": _sparse("Patch", "Patch", CUSTOMARY_BUDGETS["patch"]),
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
            passes=lambda given: (
                given["samples"] if given["trains"] else given["angles"] * given["shifts"] ** 2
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
            passes=lambda given: two_per_step({**given, "steps": given["steps"] or 10}),
            revision=2,
        ),
        "pgd": AttackKind(
            "PGD",
            "robustlens.attacks.threats.norm_balls:Pgd",
            _walk(8 / 255, 10, None) | _RUNS,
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
            passes=lambda given: given["queries"],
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
            passes=lambda given: given["queries"],
            replayable=False,
            may_round=False,
        ),
        "fab": AttackKind(
            "FAB",
            "robustlens.attacks.autoattack.ensemble:Fab",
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
