"""Labels the models, swept values and attacks in a user's own figures and tables."""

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
    """A `Naming` chooses the printed labels within one figure or table.

    `labels` are the user's own labels, keyed by the name of a model, an attack, a loss or a swept
    key. They take precedence over `own.labels`. `attacks` are all the figure's attacks.
    """

    def __init__(
        self, study: OwnStudy, labels: Mapping[str, str], attacks: Iterable[AttackChoice]
    ) -> None:
        self._study, self._labels = study, study.settings.own.labels | dict(labels)
        self._choices = list(attacks)
        budgets = {study.chosen_attack(choice).eps or 0 for choice in self._choices}
        # Print the fewest significant digits, from 4 up, that tell the figure's budgets apart.
        self._digits = min(range(4, 13), key=lambda n: -len({f"{eps:.{n}g}" for eps in budgets}))

    def of(self, name: str, default: str | None = None) -> str:
        """Return the user's label for `name`, or else `default`, or else its symbol or itself."""
        return self._labels.get(name, SYMBOLS.get(name, name) if default is None else default)

    def variant(self, variant: Variant, without: str | None = None) -> str:
        """Return a variant's label: its model, and its swept values except the one in `without`."""
        values = (
            self.value(key, value, variant.networks[0])
            if key in ("loss", "threat", "threats", "arguments", "recipe", "arch")
            else f"{self.of(key)}={self.value(key, value, variant.networks[0])}"
            for key, value in variant.swept.items()
            if key != without
        )
        return ", ".join([self.of(variant.name), *values])

    def value(self, key: str, value: Any, network: Network) -> str:
        """Return a value of the `train` key `key` as it is printed."""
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
            return " + ".join(self.value(key, item, network) for item in value)
        return str(csv_value(value))

    def attack(self, choice: AttackChoice) -> str:
        """Return an attack's label, with enough of its settings to tell it from other attacks."""
        attack, changes = self._study.chosen_attack(choice), self._study.changes_in(choice)
        if (full_key := self.attack_key(choice)) in self._labels and changes:
            return self._labels[full_key]
        if choice.name not in self._labels:
            changes.pop("eps", None)
            return attack_name(attack, self._digits) + _listed(choice.name, changes)
        namesakes = {
            self._study.chosen_attack(other) for other in self._choices if other.name == choice.name
        }
        if len(namesakes) == 1:
            return self._labels[choice.name]
        changes.pop("eps", None)
        budget = attack_name(attack, self._digits).removeprefix(ATTACKS[choice.name].label)
        return self._labels[choice.name] + budget + _listed(choice.name, changes)

    def attack_key(self, choice: AttackChoice | AuditChoice) -> str:
        """Return the name of an attack or audit in a table's CSV, with its changed settings."""
        if isinstance(choice, AuditChoice):
            return choice.name + _listed(choice.norm, choice.settings, self._digits)
        return choice.name + _listed(choice.name, self._study.changes_in(choice), self._digits)

    def attacks(self, choices: Iterable[AttackChoice]) -> dict[str, Attack]:
        """Return the attacks by their labels, and refuse two attacks with the same label."""
        by_label: dict[str, Attack] = {}
        for choice in choices:
            label, attack = self.attack(choice), self._study.chosen_attack(choice)
            if by_label.setdefault(label, attack) != attack:
                raise RobustlensError(f"Two attacks have the label '{label}'. Change `labels`.")
        return by_label

    def audit(self, choice: AuditChoice) -> str:
        """Return an audit's label, which by default states its effort, norm and budget."""
        norm, eps = self._study.audited_threat(choice.norm, choice.eps)
        name = self.of(choice.name, "Quick audit" if choice.effort == "quick" else "Audit")
        budget = f"{eps:g}°" if norm == "spatial" else ATTACKS[norm].budget_text(eps, self._digits)
        return self.of(self.attack_key(choice), "") * bool(choice.settings) or (
            f"{name}, {ATTACKS[norm].label} ε={budget}"
        )

    def variants(self, variants: Iterable[Variant]) -> dict[str, Variant]:
        """Return the variants by their labels, and refuse two variants with the same label."""
        by_label: dict[str, Variant] = {}
        for variant in variants:
            if by_label.setdefault(label := self.variant(variant), variant) != variant:
                raise RobustlensError(f"Two models have the label '{label}'. Change `labels`.")
        return by_label

    def chosen(self, names: Iterable[str], dataset: str, where: Where) -> dict[str, Variant]:
        """Return the variants of the models in `names` that match `where`, by their labels."""
        per_model = (self._study.variants(name, dataset, where) for name in names)
        by_label = self.variants(variant for variants in per_model for variant in variants)
        self._study.check_where(
            [*dict.fromkeys(variant.name for variant in by_label.values())], where
        )
        return by_label

    def networks(self, names: Iterable[str], dataset: str, where: Where) -> dict[str, Network]:
        """Return every matching network by its label, with its seed if a variant has several."""
        return {
            f"{label}, seed {network.seed}"
            if isinstance(network, Model) and variant.networks[1:]
            else label: network
            for label, variant in self.chosen(names, dataset, where).items()
            for network in variant.networks
        }


def csv_value(value: Any) -> Any:
    """Return a swept value as a CSV holds it: a number as itself, and anything else as text."""
    if isinstance(value, AttackChoice):
        return value.name + _listed(value.name, value.settings)
    if isinstance(value, tuple):
        return "+".join(map(csv_value, value))
    if isinstance(value, Extra):
        return f"{value.share:g} {value.dataset or ''}".strip()
    if isinstance(value, Mapping):
        return " ".join(f"{key}={item}" for key, item in value.items())
    return value


def _listed(attack: str, settings: Mapping[str, Any], digits: int = 4) -> str:
    """Return an attack's settings as " key=value" pairs, to be appended to its name."""
    others = {key: value for key, value in settings.items() if key != "arguments"}
    in_pixels = ATTACKS[attack].unit == PIXELS or ATTACKS[attack].is_plugin

    def text(key: str, value: Any) -> str:
        if key in ("eps", "step_size") and isinstance(value, float):
            return in_levels(value, digits) if in_pixels else f"{value:.{digits}g}"
        return str(value)

    all_settings = others | from_text(settings.get("arguments", "{}"))
    return "".join(f" {key}={text(key, value)}" for key, value in all_settings.items())
