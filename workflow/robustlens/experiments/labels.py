"""How threat models, datasets and whole experiments are named on figures."""

from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from robustlens.attacks import ATTACKS
from robustlens.datasets import DATASETS
from robustlens.models import display_name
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
from robustlens.training import LOSSES

# What a table's cell may name beside an attack.
OTHER_CELLS = {"none": "None", "worst-linf": "Worst ℓ∞", "worst": "Worst of all"}  # noqa: RUF001


def attack_label(name: str) -> str:
    return ATTACKS.find(name).label


def cell_label(text: str) -> str:
    return ATTACKS[text].label if text in ATTACKS else OTHER_CELLS.get(text, text)


def budget(attack: Attack, digits: int = 4) -> str:
    assert attack.eps is not None
    return ATTACKS.find(attack.name).budget_text(attack.eps, digits)


def attack_name(attack: Attack, digits: int = 4) -> str:
    return attack_label(attack.name) + (
        "" if attack.eps is None else f" ε={budget(attack, digits)}"
    )


def training_name(model: Model, with_budget: bool = False) -> str:
    attack = model.objective.attack
    if model.objective.name != "pgd" or attack is None:
        return LOSSES.find(model.objective.name).label
    return attack_name(attack) if with_budget else attack_label(attack.name)


def robustness_name(model: Model) -> str:
    return training_name(model) + ("-robust" if model.objective.name == "pgd" else "")


def dataset_name(dataset: Dataset, role: str | None = None) -> str:
    """`role` is the dataset that digits stand in for."""
    if dataset.own:
        return dataset.name
    if role and role != dataset.name:
        return f"Digits for {DATASETS[role].label}"
    is_sample = dataset.source and not is_official(dataset)
    return DATASETS.find(dataset.name).label + (" (sample)" if is_sample else "")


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


def _network_name(network: Network) -> str:
    return network.name if isinstance(network, OwnModel) else display_name(network.arch)


def _budgets(attacks: Iterable[Attack]) -> str:
    found: dict[str, list[Attack]] = {}
    for attack in attacks:
        if attack.eps is not None:
            name = attack_label(attack.name) + (f" ({attack.variant})" if attack.variant else "")
            found.setdefault(name, []).append(attack)
    return "; ".join(
        f"{name} {_listed(map(budget, sorted(same, key=attrgetter('eps'))))}"
        for name, same in found.items()
    )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))
