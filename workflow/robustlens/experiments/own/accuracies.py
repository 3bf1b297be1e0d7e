"""Describes the accuracy of several models under several attacks, as a table or as bars.

Each accuracy is averaged over the model's seeds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.evaluation import checked_shift
from robustlens.experiments.labels import dataset_name
from robustlens.experiments.layouts import Bar, Bars, ScoreRow, Scores, Statistic
from robustlens.experiments.own.naming import CLEAN, Naming, csv_value
from robustlens.experiments.own.study import OwnStudy, Variant
from robustlens.settings import own
from robustlens.settings.attacks import AttackChoice, AuditChoice
from robustlens.specs import Evaluation, Model, Result
from robustlens.specs.audits import Audit

Column = AttackChoice | AuditChoice | None  # None stands for clean images.

ACCURACY = "Accuracy (%)"


@dataclass(frozen=True)
class AccuracyLayouts:
    """Builds the accuracies that one figure or table shows on one dataset."""

    study: OwnStudy
    naming: Naming
    dataset: str
    images: int

    @property
    def dataset_label(self) -> str:
        """The user's label for the dataset, or else its usual printed name."""
        is_own = self.dataset in self.study.settings.own.datasets
        default = self.dataset if is_own else dataset_name(self.study.dataset(self.dataset))
        return self.naming.of(self.dataset, default)

    def bars(self, panel: own.AttackedPanel) -> Bars:
        """Return a bar for each model, on clean images and under each attack.

        With a single model, the colours tell clean from attacked. With several models, each model
        has a colour.
        """
        variants = self.variants(panel)
        has_one_model = len(variants) == 1
        bars = tuple(
            Bar(
                label,
                ("Attacked" if attack else "Clean") if has_one_model else model,
                self.accuracy(variant, panel, attack),
            )
            for label, attack in self.columns(panel).items()
            for model, variant in variants.items()
        )
        return Bars(panel.title or (next(iter(variants)) if has_one_model else ""), bars, ACCURACY)

    def variants(self, panel: own.AttackedPanel) -> dict[str, Variant]:
        """Return the variants that the panel shows, by their labels."""
        return self.naming.chosen(panel.names, self.dataset, panel.where)

    def columns(self, panel: own.AttackedPanel) -> dict[str, Column]:
        """Return the panel's columns by their labels: clean images, then each attack or audit."""
        attacks = [choice for choice in panel.attacks if isinstance(choice, AttackChoice)]
        self.naming.attacks(attacks)  # called only to refuse two attacks with the same label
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
        """Return the variant's accuracy in `column`, averaged over its seeds.

        Every evaluation also stores the clean predictions, so the clean accuracy is read from the
        evaluation of the panel's first attack.
        """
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


def table_of(name: str, table: own.TableEntry, per_dataset: Sequence[AccuracyLayouts]) -> Scores:
    """Return the layout of a table of accuracies, with a row for each variant.

    `per_dataset` has an item for each of the table's datasets, and every dataset gets its own group
    of columns.
    """
    naming, columns = per_dataset[0].naming, per_dataset[0].columns(table)
    variants_by_dataset = [list(accuracies.variants(table).values()) for accuracies in per_dataset]
    keys = tuple(dict.fromkeys(key for variant in variants_by_dataset[0] for key in variant.swept))

    def row(*variants: Variant) -> ScoreRow:
        variant = variants[0]
        values = [value_of(key, variant) for key in keys]
        shown = [
            "" if value is None else naming.value(key, value, variant.networks[0])
            for key, value in zip(keys, values, strict=True)
        ]
        cells = tuple(
            accuracies.accuracy(on_dataset, table, column)
            for accuracies, on_dataset in zip(per_dataset, variants, strict=True)
            for column in columns.values()
        )
        printed = naming.of(variant.name), *shown
        return ScoreRow(variant.name, tuple(map(csv_value, values)), printed, cells)

    return Scores(
        name,
        table.title or name,
        "",
        keys,
        tuple(naming.attack_key(column) if column else CLEAN for column in columns.values()),
        (naming.of("model", "Model"), *map(naming.of, keys), *columns),
        tuple(map(row, *variants_by_dataset)),
        table.decimals,
        datasets=tuple((accuracies.dataset, accuracies.dataset_label) for accuracies in per_dataset)
        if per_dataset[1:]
        else (),
        marks_best=bool(table.best),
    )


def value_of(key: str, variant: Variant) -> Any:
    """Return the variant's value of the `train` key `key`.

    If the model does not sweep the key, the result is the value that it was trained with, or None
    if there is no such value.
    """
    if key in variant.swept:
        return variant.swept[key]
    if not isinstance(model := variant.networks[0], Model):
        return None
    objective, attack = model.objective, model.objective.attack
    known = {"loss": objective.name, "threat": attack and attack.name, "arch": model.arch}
    holders = (attack, model.recipe, objective) if key != "arguments" else ()
    values = (getattr(holder, key) for holder in holders if hasattr(holder, key))
    return known.get(key) or next(values, None)
