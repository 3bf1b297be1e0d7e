"""Several models under several attacks, over seeds: as a table, or as bars."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.evaluation import checked_shift
from robustlens.experiments.labels import dataset_name
from robustlens.experiments.layouts import Bar, Bars, ScoreRow, Scores, Statistic
from robustlens.experiments.own.naming import CLEAN, Naming, plain
from robustlens.experiments.own.study import OwnStudy, Variant
from robustlens.settings import own
from robustlens.settings.attacks import AttackChoice, AuditChoice
from robustlens.specs import Evaluation, Model, Result
from robustlens.specs.audits import Audit

Column = AttackChoice | AuditChoice | None  # None stands for clean images.

ACCURACY = "Accuracy (%)"


@dataclass(frozen=True)
class AccuracyLayouts:
    study: OwnStudy
    naming: Naming
    dataset: str
    images: int

    @property
    def dataset_label(self) -> str:
        is_own = self.dataset in self.study.settings.own.datasets
        usual = self.dataset if is_own else dataset_name(self.study.dataset(self.dataset))
        return self.naming.of(self.dataset, usual)

    def bars(self, panel: own.AttackedPanel) -> Bars:
        """One model's bars are coloured as clean or attacked, and those of several by the model."""
        variants = self.variants(panel)
        is_alone = len(variants) == 1
        bars = tuple(
            Bar(
                label,
                ("Attacked" if attack else "Clean") if is_alone else model,
                self.accuracy(variant, panel, attack),
            )
            for label, attack in self.columns(panel).items()
            for model, variant in variants.items()
        )
        return Bars(panel.title or (next(iter(variants)) if is_alone else ""), bars, ACCURACY)

    def variants(self, panel: own.AttackedPanel) -> dict[str, Variant]:
        return self.naming.chosen(panel.names, self.dataset, panel.where)

    def columns(self, panel: own.AttackedPanel) -> dict[str, Column]:
        """Return the clean images and each attack or audit, by its label."""
        attacks = [choice for choice in panel.attacks if isinstance(choice, AttackChoice)]
        self.naming.attacks(attacks)  # It refuses two attacks with one label.
        columns: dict[str, Column] = {self.naming.of(CLEAN, "Clean"): None}
        for choice in panel.attacks:
            is_audit = isinstance(choice, AuditChoice)
            label = (
                self.naming.audit(choice)
                if isinstance(choice, AuditChoice)
                else self.naming.attack(choice)
            )
            if columns.setdefault(label, choice) != choice and is_audit:
                raise RobustlensError(f"Two audits have the label '{label}'. Change `labels`.")
        return columns

    def accuracy(self, variant: Variant, panel: own.AttackedPanel, column: Column) -> Statistic:
        """Every evaluation holds the clean answers too, so those are the first attack's."""
        networks = [self.study.classifier(network) for network in variant.networks]
        sources: list[Result]
        if isinstance(column, AuditChoice):
            threat, shift = (
                self.study.audited_threat(column.norm, column.eps),
                checked_shift(column.norm, None),
            )
            sources = [
                Audit(network, self.images, *threat, column.effort, (), shift)
                for network in networks
            ]
            return Statistic("audited_accuracy", tuple(sources), runs=len(sources))
        attacks = (choice for choice in panel.attacks if isinstance(choice, AttackChoice))
        measured = column or next(attacks, None)
        attack = self.study.chosen_attack(measured) if measured else None
        sources = [Evaluation(network, self.images, attack) for network in networks]
        name = "accuracy" if column else "clean_accuracy"
        return Statistic(name, tuple(sources), runs=len(sources))


def table_of(name: str, table: own.TableEntry, each: Sequence[AccuracyLayouts]) -> Scores:
    """`each` is for one of the table's datasets, which each get a group of columns."""
    naming, columns = each[0].naming, each[0].columns(table)
    by_dataset = [list(accuracies.variants(table).values()) for accuracies in each]
    keys = tuple(dict.fromkeys(key for variant in by_dataset[0] for key in variant.swept))

    def row(*on_each: Variant) -> ScoreRow:
        variant = on_each[0]
        values = [value_of(key, variant) for key in keys]
        shown = [
            "" if value is None else naming.value(key, value, variant.networks[0])
            for key, value in zip(keys, values, strict=True)
        ]
        cells = tuple(
            accuracies.accuracy(on_dataset, table, column)
            for accuracies, on_dataset in zip(each, on_each, strict=True)
            for column in columns.values()
        )
        printed = naming.of(variant.name), *shown
        return ScoreRow(variant.name, tuple(map(plain, values)), printed, cells)

    return Scores(
        name,
        table.title or name,
        "",
        keys,
        tuple(naming.attack_key(column) if column else CLEAN for column in columns.values()),
        (naming.of("model", "Model"), *map(naming.of, keys), *columns),
        tuple(map(row, *by_dataset)),
        table.decimals,
        datasets=tuple((accuracies.dataset, accuracies.dataset_label) for accuracies in each)
        if each[1:]
        else (),
        marks_best=bool(table.best),
    )


def value_of(key: str, variant: Variant) -> Any:
    """A key that the model does not sweep has the value that it was trained with, if any."""
    if key in variant.swept:
        return variant.swept[key]
    if not isinstance(model := variant.networks[0], Model):
        return None
    objective, attack = model.objective, model.objective.attack
    known = {"loss": objective.name, "threat": attack and attack.name, "arch": model.arch}
    holders = (attack, model.recipe, objective) if key != "arguments" else ()
    found = (getattr(holder, key) for holder in holders if hasattr(holder, key))
    return known.get(key) or next(found, None)
