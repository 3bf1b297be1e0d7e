"""How threat models, datasets and whole experiments are named on figures."""

import math
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from robustlens.models.names import display_name
from robustlens.specs import (
    OFFICIAL,
    Attack,
    Dataset,
    Distillation,
    Evaluation,
    Extraction,
    Model,
    Network,
    OwnModel,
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
    "autoattack": "AutoAttack",
    **{name: name.upper() for name in ("bim", "pgd", "fab", "cw", "nrf", "nrf2", "rf", "rf2")},
    "worst-linf": "Worst ℓ∞",  # noqa: RUF001
    "worst": "Worst of all",
    "standard": "Standard",
    "trades": "TRADES",
    "mart": "MART",
    "kim-trades": "Kim's TRADES",
    "kim-mart": "Kim's MART",
    "augmix": "AugMix",
    "svhn": "SVHN",
    "tiny-imagenet": "Tiny-ImageNet",
    "cifar10": "CIFAR-10",
    "imagenette": "Imagenette",
    "imagewoof": "Imagewoof",
}
OWN_UNITS = ("l2", "jpeg", "gabor", "snow")  # the other budgets are changes of a pixel


def budget(attack: Attack) -> str:
    assert attack.eps is not None
    levels = attack.eps * 255
    in_levels = attack.name not in OWN_UNITS and math.isclose(levels, round(levels))
    return f"{round(levels)}/255" if in_levels else f"{attack.eps:.4g}"


def attack_name(attack: Attack) -> str:
    return _threat(attack) + ("" if attack.eps is None else f" ε={budget(attack)}")


def training_name(model: Model, with_budget: bool = False) -> str:
    attack = model.objective.attack
    if model.objective.name != "pgd" or attack is None:
        return NAMES[model.objective.name]
    return attack_name(attack) if with_budget else _threat(attack)


def robustness_name(model: Model) -> str:
    return training_name(model) + ("-robust" if model.objective.name == "pgd" else "")


def dataset_name(dataset: Dataset, role: str | None = None) -> str:
    """`role` is the dataset that digits stand in for."""
    if dataset.own:
        return dataset.name
    if dataset.source is None:
        return f"Digits for {NAMES[role]}" if role else "generated digits (a stand-in)"
    return NAMES[dataset.name] + ("" if is_official(dataset) else " (sample)")


def is_official(dataset: Dataset) -> bool:
    sources = filter(None, (dataset.source, dataset.test_source))
    return dataset.source is not None and all(source.contents == OFFICIAL for source in sources)


def provenance(scale: str, results: Iterable[Result]) -> str:
    """Read off the specs themselves, so that it cannot disagree with what was computed."""
    seen: set[Path] = set()
    specs = [spec for result in results for spec in with_upstream(result, seen)]
    networks = [spec for spec in specs if isinstance(spec, Network)]
    attacks = [spec.objective.attack for spec in specs if isinstance(spec, Model)]
    attacks += [spec.attack for spec in specs if isinstance(spec, Evaluation | Extraction)]
    distillations = [spec for spec in specs if isinstance(spec, Distillation)]
    facts = {
        "Scale": scale,
        "Data": _listed(dataset_name(network.dataset) for network in networks),
        "Networks": _listed(map(_network_name, networks)),
        "Epochs": _listed(str(spec.recipe.epochs) for spec in specs if isinstance(spec, Model)),
        "ε": _budgets(filter(None, attacks)),
        "β": _listed(f"{beta:g}" for beta in sorted(spec.beta for spec in distillations)),
    }
    return " ".join(f"{key}: {value}." for key, value in facts.items() if value)


def _threat(attack: Attack) -> str:
    return NAMES.get(attack.name, attack.name)


def _network_name(network: Network) -> str:
    return network.name if isinstance(network, OwnModel) else display_name(network.arch)


def _budgets(attacks: Iterable[Attack]) -> str:
    found: dict[str, list[Attack]] = {}
    for attack in attacks:
        if attack.eps is not None:
            name = _threat(attack) + (f" ({attack.variant})" if attack.variant else "")
            found.setdefault(name, []).append(attack)
    return "; ".join(
        f"{name} {_listed(map(budget, sorted(same, key=attrgetter('eps'))))}"
        for name, same in found.items()
    )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))
