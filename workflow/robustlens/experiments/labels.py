"""How threat models, datasets and whole experiments are named on figures."""

from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from robustlens.attacks import ATTACKS
from robustlens.datasets import DATASETS, DIGITS
from robustlens.models import OWN, display_name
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
OTHER_CELLS = {"none": "None", "worst-linf": "Worst ℓ∞", "worst": "Worst of all"}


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
    if role and dataset.name == DIGITS != role:
        return f"Digits for {DATASETS[role].label}"
    is_sample = dataset.source and not is_official(dataset)
    label = DATASETS.find(dataset.name).label
    if is_sample:
        return f"{label} (sample)"
    is_part = dataset.source and dataset.train_images
    return f"{label} ({dataset.train_images:,} training images)" if is_part else label


def is_official(dataset: Dataset) -> bool:
    return bool(dataset.sources) and all(one.contents == OFFICIAL for one in dataset.sources)


def provenance(
    scale: str, results: Iterable[Result], is_own: bool = False, with_seeds: bool = False
) -> str:
    """Read off the specs themselves, so that it cannot disagree with what was computed.

    A user's own figure of real images is of no scale: its epochs and budgets say all.
    """
    seen: set[Path] = set()
    specs = [spec for result in results for spec in with_upstream(result, seen)]
    networks = [spec for spec in specs if isinstance(spec, Network)]
    attacks = [one for spec in specs if isinstance(spec, Model) for one in spec.objective.attacks]
    attacks += filter(
        None, (one.attack for one in specs if isinstance(one, Evaluation | Extraction))
    )
    is_real = all(network.dataset.own or network.dataset.sources for network in networks)
    distillations = [spec for spec in specs if isinstance(spec, Distillation)]
    seeds = sorted({spec.seed for spec in specs if isinstance(spec, Model)})
    facts = {
        "Scale": "" if is_own and is_real else scale,
        "Data": _listed(dataset_name(network.dataset) for network in networks),
        "Networks": _listed(map(_network_name, networks)),
        "Logits": _listed(filter(None, map(_logits_of, networks))),
        "Epochs": _listed(str(spec.recipe.epochs) for spec in specs if isinstance(spec, Model)),
        "Seeds": _listed(map(str, seeds)) if with_seeds or seeds[1:] else "",
        "ε": _budgets(attacks),
        "β": _listed(f"{beta:g}" for beta in sorted(spec.beta for spec in distillations)),
    }
    return " ".join(f"{key}: {value}." for key, value in facts.items() if value)


def network_name(network: Network) -> str:
    """By its training, if it was trained here."""
    return robustness_name(network) if isinstance(network, Model) else _network_name(network)


def _network_name(network: Network) -> str:
    if isinstance(network, Model) and network.start and network.start.factory:
        return network.start.factory.partition(":")[2]
    if isinstance(network, OwnModel):
        return network.name
    return "a pretrained network" if network.arch == OWN else display_name(network.arch)


def _logits_of(network: Network) -> str:
    """Which of them compete, where a model has more classes than the dataset may have."""
    if not (isinstance(network, OwnModel) and network.dataset.fitting) or network.is_encoder:
        return ""
    kinds = {"": "all", "restricted": "only the dataset's classes", "linear": "a linear probe's"}
    kinds["zero-shot"] = "a zero-shot head's"
    return f"{kinds[network.head]} ({network.name})"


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
