"""What a figure or table of the user's own calls its models, swept values and attacks."""

from collections.abc import Iterable, Mapping
from typing import Any

from robustlens.attacks import ATTACKS, PIXELS, in_levels
from robustlens.errors import RobustlensError
from robustlens.experiments.labels import attack_name
from robustlens.experiments.own.study import OwnStudy, Variant
from robustlens.models import display_name
from robustlens.settings.attacks import AttackChoice, AuditChoice
from robustlens.settings.trainings import Extra, Where
from robustlens.specs import Attack, Model, Network
from robustlens.specs.arguments import from_text
from robustlens.training import LOSSES

CLEAN = "none"
SYMBOLS = {"eps": "ε", "arch": "Network"}


class Naming:
    """`labels` are the user's own, by the name of a model, an attack, a loss or a swept key."""

    def __init__(
        self, study: OwnStudy, labels: Mapping[str, str], attacks: Iterable[AttackChoice]
    ) -> None:
        self._study, self._labels = study, study.settings.own.labels | dict(labels)
        self._choices = list(attacks)
        budgets = {study.chosen_attack(choice).eps or 0 for choice in self._choices}
        # As few as tell the figure's budgets apart.
        self._digits = min(range(4, 13), key=lambda n: -len({f"{eps:.{n}g}" for eps in budgets}))

    def of(self, name: str, default: str | None = None) -> str:
        return self._labels.get(name, SYMBOLS.get(name, name) if default is None else default)

    def variant(self, variant: Variant, without: str | None = None) -> str:
        values = (
            self.value(key, value, variant.networks[0])
            if key in ("loss", "threat", "threats", "arguments", "recipe", "arch")
            else f"{self.of(key)}={self.value(key, value, variant.networks[0])}"
            for key, value in variant.swept.items()
            if key != without
        )
        return ", ".join([self.of(variant.name), *values])

    def value(self, key: str, value: Any, network: Network) -> str:
        """Of a key of `train`, as it is printed."""
        attack = network.objective.attack if isinstance(network, Model) else None
        if key in ("eps", "step_size") and attack:
            return ATTACKS[attack.name].budget_text(value)
        if key == "arch":
            return self.of(value, display_name(value))
        if key == "loss":
            return self.of(value, LOSSES[value].label)
        if isinstance(value, AttackChoice):
            return self.of(value.name, ATTACKS[value.name].label) + _listed(
                value.name, value.settings
            )
        if isinstance(value, tuple):
            return " + ".join(self.value(key, one, network) for one in value)
        return str(plain(value))

    def attack(self, choice: AttackChoice) -> str:
        """With all that the user changed, so that no two attacks share one."""
        attack, changes = self._study.chosen_attack(choice), self._study.changes_in(choice)
        if (full := self.attack_key(choice)) in self._labels and changes:
            return self._labels[full]
        if choice.name not in self._labels:
            changes.pop("eps", None)
            return attack_name(attack, self._digits) + _listed(choice.name, changes)
        alike = {self._study.chosen_attack(one) for one in self._choices if one.name == choice.name}
        if len(alike) == 1:
            return self._labels[choice.name]
        changes.pop("eps", None)
        budget = attack_name(attack, self._digits).removeprefix(ATTACKS[choice.name].label)
        return self._labels[choice.name] + budget + _listed(choice.name, changes)

    def attack_key(self, choice: AttackChoice | AuditChoice) -> str:
        """As a table's CSV has it."""
        if isinstance(choice, AuditChoice):
            return choice.name + _listed(choice.norm, choice.settings, self._digits)
        return choice.name + _listed(choice.name, self._study.changes_in(choice), self._digits)

    def attacks(self, choices: Iterable[AttackChoice]) -> dict[str, Attack]:
        found: dict[str, Attack] = {}
        for choice in choices:
            label, attack = self.attack(choice), self._study.chosen_attack(choice)
            if found.setdefault(label, attack) != attack:
                raise RobustlensError(f"Two attacks have the label '{label}'. Change `labels`.")
        return found

    def audit(self, choice: AuditChoice) -> str:
        norm, eps = self._study.audited_threat(choice.norm, choice.eps)
        name = self.of(choice.name, "Quick audit" if choice.effort == "quick" else "Audit")
        budget = f"{eps:g}°" if norm == "spatial" else ATTACKS[norm].budget_text(eps, self._digits)
        return self.of(self.attack_key(choice), "") * bool(choice.settings) or (
            f"{name}, {ATTACKS[norm].label} ε={budget}"
        )

    def variants(self, variants: Iterable[Variant]) -> dict[str, Variant]:
        found: dict[str, Variant] = {}
        for variant in variants:
            if found.setdefault(label := self.variant(variant), variant) != variant:
                raise RobustlensError(f"Two models have the label '{label}'. Change `labels`.")
        return found

    def chosen(self, names: Iterable[str], dataset: str, where: Where) -> dict[str, Variant]:
        each = (self._study.variants(name, dataset, where) for name in names)
        found = self.variants(variant for variants in each for variant in variants)
        self._study.check_where([*dict.fromkeys(one.name for one in found.values())], where)
        return found

    def networks(self, names: Iterable[str], dataset: str, where: Where) -> dict[str, Network]:
        """Every run by itself, with its seed in its label where there are several."""
        return {
            f"{label}, seed {network.seed}"
            if isinstance(network, Model) and variant.networks[1:]
            else label: network
            for label, variant in self.chosen(names, dataset, where).items()
            for network in variant.networks
        }


def plain(value: Any) -> Any:
    """A swept value as a CSV has it: a number as itself, and anything else as text."""
    if isinstance(value, AttackChoice):
        return value.name + _listed(value.name, value.settings)
    if isinstance(value, tuple):
        return "+".join(map(plain, value))
    if isinstance(value, Extra):
        return f"{value.share:g} {value.dataset or ''}".strip()
    if isinstance(value, Mapping):
        return " ".join(f"{key}={one}" for key, one in value.items())
    return value


def _listed(attack: str, settings: Mapping[str, Any], digits: int = 4) -> str:
    others = {key: value for key, value in settings.items() if key != "arguments"}
    in_pixels = ATTACKS[attack].unit == PIXELS or ATTACKS[attack].is_plugin

    def text(key: str, value: Any) -> str:
        if key in ("eps", "step_size") and isinstance(value, float):
            return in_levels(value, digits) if in_pixels else f"{value:.{digits}g}"
        return str(value)

    given = others | from_text(settings.get("arguments", "{}"))
    return "".join(f" {key}={text(key, value)}" for key, value in given.items())
