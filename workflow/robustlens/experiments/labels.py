"""How threat models, datasets and whole experiments are named on figures."""

import math
from collections.abc import Iterable
from pathlib import Path

from robustlens.models.names import display_name
from robustlens.specs import (
    OFFICIAL,
    Attack,
    Dataset,
    Evaluation,
    Extraction,
    Model,
    Network,
    Result,
    with_upstream,
)

NAMES = {
    "none": "None",
    "linf": "ℓ∞",  # noqa: RUF001
    "l2": "ℓ₂",
    "jpeg": "JPEG",
    "gabor": "Gabor",
    "snow": "Snow",
    "fgsm": "FGSM",
    "apgd-ce": "APGD-CE",
    "cifar10": "CIFAR-10",
    "imagenette": "Imagenette",
    "imagewoof": "Imagewoof",
}


def budget(attack: Attack) -> str:
    levels = attack.eps * 255
    in_levels = attack.name in ("linf", "fgsm", "apgd-ce") and math.isclose(levels, round(levels))
    return f"{round(levels)}/255" if in_levels else f"{attack.eps:.4g}"


def training_name(model: Model, with_budget: bool = False) -> str:
    attack = model.objective.attack
    if model.objective.name != "pgd" or attack is None:
        return {"trades": "TRADES", "augmix": "AugMix"}.get(model.objective.name, "Standard")
    return f"{NAMES[attack.name]} ε={budget(attack)}" if with_budget else NAMES[attack.name]


def robustness_name(model: Model) -> str:
    return training_name(model) + ("-robust" if model.objective.name == "pgd" else "")


def dataset_name(dataset: Dataset, role: str | None = None) -> str:
    """`role` is the dataset that digits stand in for."""
    if dataset.source is None:
        return f"Digits for {NAMES[role]}" if role else "generated digits (a stand-in)"
    return NAMES[dataset.name] + ("" if dataset.source.contents == OFFICIAL else " (sample)")


def provenance(scale: str, results: Iterable[Result]) -> str:
    """Read off the specs themselves, so that it cannot disagree with what was computed."""
    seen: set[Path] = set()
    specs = [spec for result in results for spec in with_upstream(result, seen)]
    networks = [spec for spec in specs if isinstance(spec, Network)]
    attacks = [spec.objective.attack for spec in specs if isinstance(spec, Model)]
    attacks += [spec.attack for spec in specs if isinstance(spec, Evaluation | Extraction)]
    budgets: dict[str, set[Attack]] = {}
    for attack in filter(None, attacks):
        name = NAMES[attack.name] + (f" ({attack.variant})" if attack.variant else "")
        budgets.setdefault(name, set()).add(attack)
    facts = {
        "Scale": scale,
        "Data": _listed(dataset_name(network.dataset) for network in networks),
        "Networks": _listed(display_name(network.arch) for network in networks),
        "Epochs": _listed(str(spec.recipe.epochs) for spec in specs if isinstance(spec, Model)),
        "ε": "; ".join(
            f"{name} {_listed(map(budget, sorted(found, key=lambda attack: attack.eps)))}"
            for name, found in budgets.items()
        ),
    }
    return " ".join(f"{key}: {value}." for key, value in facts.items() if value)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))
