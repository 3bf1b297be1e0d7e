"""Names threat models, datasets and whole experiments as they are printed on figures."""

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

# The labels of the cells in a table's column of attacks that name no single attack.
OTHER_CELLS = {"none": "None", "worst-linf": "Worst ℓ∞", "worst": "Worst of all"}


def attack_label(name: str) -> str:
    """Return the printed label of the attack called `name`."""
    return ATTACKS.find(name).label


def cell_label(text: str) -> str:
    """Return a table's text cell as it is printed: an attack's name becomes its label."""
    return ATTACKS[text].label if text in ATTACKS else OTHER_CELLS.get(text, text)


def budget(attack: Attack, digits: int = 4) -> str:
    """Return the attack's budget as text, in the attack's own unit, such as 8/255."""
    assert attack.eps is not None
    return ATTACKS.find(attack.name).budget_text(attack.eps, digits)


def attack_name(attack: Attack, digits: int = 4) -> str:
    """Return the attack's label, followed by its budget if it has a budget."""
    return attack_label(attack.name) + (
        "" if attack.eps is None else f" ε={budget(attack, digits)}"
    )


def training_name(model: Model, with_budget: bool = False) -> str:
    """Return the label of the model's training attack for PGD training, or else of its loss."""
    attack = model.objective.attack
    if model.objective.name != "pgd" or attack is None:
        return LOSSES.find(model.objective.name).label
    return attack_name(attack) if with_budget else attack_label(attack.name)


def robustness_name(model: Model) -> str:
    """Return the name of a model by its training, such as "Standard", "TRADES" or "JPEG-robust"."""
    return training_name(model) + ("-robust" if model.objective.name == "pgd" else "")


def dataset_name(dataset: Dataset, role: str | None = None) -> str:
    """Return the dataset's label, which says if it is a stand-in, a sample or a subset.

    `role` names the dataset that was asked for, in case generated digits stand in for it.
    """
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
    """Return whether the dataset comes entirely from its official files."""
    return bool(dataset.sources) and all(source.contents == OFFICIAL for source in dataset.sources)


def provenance(
    scale: str, results: Iterable[Result], is_own: bool = False, with_seeds: bool = False
) -> str:
    """Return the footer that states the scale, data, networks and budgets behind `results`.

    The facts are read from the specs themselves, so they cannot disagree with what was computed. A
    user's own figure of real images names no scale, since its epochs and budgets say all that the
    scale would.
    """
    seen: set[Path] = set()
    specs = [spec for result in results for spec in with_upstream(result, seen)]
    networks = [spec for spec in specs if isinstance(spec, Network)]
    attacks = [
        attack for spec in specs if isinstance(spec, Model) for attack in spec.objective.attacks
    ]
    attacks += filter(
        None, (spec.attack for spec in specs if isinstance(spec, Evaluation | Extraction))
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
    """Name a network by its training if it was trained here, and else by name or architecture."""
    return robustness_name(network) if isinstance(network, Model) else _network_name(network)


def _network_name(network: Network) -> str:
    if isinstance(network, Model) and network.start and network.start.factory:
        return network.start.factory.partition(":")[2]
    if isinstance(network, OwnModel):
        return network.name
    return "a pretrained network" if network.arch == OWN else display_name(network.arch)


def _logits_of(network: Network) -> str:
    """Say which logits decide the prediction, for a model that may have classes the data lacks."""
    if not (isinstance(network, OwnModel) and network.dataset.fitting) or network.is_encoder:
        return ""
    kinds = {"": "all", "restricted": "only the dataset's classes", "linear": "a linear probe's"}
    kinds["zero-shot"] = "a zero-shot head's"
    return f"{kinds[network.head]} ({network.name})"


def _budgets(attacks: Iterable[Attack]) -> str:
    """List the budgets of `attacks` in rising order, grouped by the kind of attack."""
    by_name: dict[str, list[Attack]] = {}
    for attack in attacks:
        if attack.eps is not None:
            name = attack_label(attack.name) + (f" ({attack.variant})" if attack.variant else "")
            by_name.setdefault(name, []).append(attack)
    return "; ".join(
        f"{name} {_listed(map(budget, sorted(group, key=attrgetter('eps'))))}"
        for name, group in by_name.items()
    )


def _listed(names: Iterable[str]) -> str:
    """Join the distinct names with commas."""
    return ", ".join(dict.fromkeys(names))
