"""Several models under several attacks, over seeds: as a table, as bars, or along a sweep."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.experiments.layouts import Bar, Bars, Curves, ScoreRow, Scores, Series, Statistic
from robustlens.experiments.own.naming import CLEAN, Naming, plain
from robustlens.experiments.own.study import OwnStudy, Variant
from robustlens.settings import own
from robustlens.specs import Attack, Evaluation, Model

ACCURACY = "Accuracy (%)"


@dataclass(frozen=True)
class Accuracies:
    study: OwnStudy
    naming: Naming
    dataset: str
    images: int

    def table(self, name: str, table: own.Table) -> Scores:
        variants, attacks = self.variants(table).values(), self._with_clean(table)
        keys = tuple(dict.fromkeys(key for variant in variants for key in variant.swept))
        csv_names = {self.naming.attack(one): self.naming.attack_key(one) for one in table.attacks}

        def row(variant: Variant) -> ScoreRow:
            values = [_value_of(key, variant) for key in keys]
            shown = [
                "" if value is None else self.naming.value(key, value, variant.networks[0])
                for key, value in zip(keys, values, strict=True)
            ]
            cells = tuple(self._accuracy(variant, table, attack) for attack in attacks.values())
            label = self.naming.of(variant.name)
            return ScoreRow(variant.name, tuple(map(plain, values)), (label, *shown), cells)

        return Scores(
            name,
            table.title or name,
            "",
            keys,
            (CLEAN, *csv_names.values()),
            (self.naming.of("model", "Model"), *map(self.naming.of, keys), *attacks),
            tuple(map(row, variants)),
            table.decimals,
        )

    def bars(self, panel: own.AttackedPanel) -> Bars:
        """One model's bars are coloured as clean or attacked, and those of several by the model."""
        variants = self.variants(panel)
        is_alone = len(variants) == 1
        bars = tuple(
            Bar(
                label,
                ("Attacked" if attack else "Clean") if is_alone else model,
                self._accuracy(variant, panel, attack),
            )
            for label, attack in self._with_clean(panel).items()
            for model, variant in variants.items()
        )
        return Bars(panel.title or (next(iter(variants)) if is_alone else ""), bars, ACCURACY)

    def along_sweep(self, panel: own.CurvesPanel, key: str) -> Curves:
        variants = list(self.variants(panel).values())
        if not any(key in variant.swept for variant in variants):
            raise RobustlensError(f"x is {key}, but none of {', '.join(panel.names)} sweeps that.")
        curves: dict[str, list[tuple[Any, Variant]]] = {}
        for variant in variants:
            if (value := _value_of(key, variant)) is None:
                raise RobustlensError(f"{variant.name} has no {key}, so it has no place on x.")
            curves.setdefault(self.naming.variant(variant, without=key), []).append(
                (value, variant)
            )
        points = [point for curve in curves.values() for point in curve]
        ticks = {
            plain(value): self.naming.value(key, value, one.networks[0]) for value, one in points
        }
        is_number = all(isinstance(one, Real) and not isinstance(one, bool) for one in ticks)
        places = {one: float(one if is_number else place) for place, one in enumerate(ticks)}
        series = []
        for model, curve in curves.items():
            curve.sort(key=lambda point: places[plain(point[0])])
            x = tuple(places[plain(value)] for value, _ in curve)
            for label, attack in self._with_clean(panel).items():
                y = tuple(self._accuracy(variant, panel, attack) for _, variant in curve)
                name = f"{model}: {label}" if len(curves) > 1 else label
                series.append(
                    Series(name, "statistics", (), x=x, y=y, group=model if len(curves) > 1 else "")
                )
        return Curves(
            panel.title or ("" if len(curves) > 1 else next(iter(curves))),
            tuple(series),
            self.naming.of(key, f"Training {self.naming.of(key)}".replace("_", " ")),
            ACCURACY,
            top=100,
            ticks=tuple((places[one], text) for one, text in ticks.items()),
        )

    def variants(self, panel: own.AttackedPanel) -> dict[str, Variant]:
        return self.naming.chosen(panel.names, self.dataset, panel.where)

    def _with_clean(self, panel: own.AttackedPanel) -> dict[str, Attack | None]:
        return {self.naming.of(CLEAN, "Clean"): None, **self.naming.attacks(panel.attacks)}

    def _accuracy(
        self, variant: Variant, panel: own.AttackedPanel, attack: Attack | None
    ) -> Statistic:
        """Every evaluation holds the clean answers too, so those are the first attack's."""
        measured = attack or self.study.chosen_attack(panel.attacks[0])
        sources = tuple(
            Evaluation(self.study.classifier(network), self.images, measured)
            for network in variant.networks
        )
        return Statistic("accuracy" if attack else "clean_accuracy", sources, runs=len(sources))


def _value_of(key: str, variant: Variant) -> Any:
    """A key that the model does not sweep has the value that it was trained with, if any."""
    if key in variant.swept:
        return variant.swept[key]
    if not isinstance(model := variant.networks[0], Model):
        return None
    objective, attack = model.objective, model.objective.attack
    known = {"loss": objective.name, "threat": attack and attack.name}
    holders = (attack, model.recipe, objective) if key != "arguments" else ()
    found = (getattr(holder, key) for holder in holders if hasattr(holder, key))
    return known.get(key) or next(found, None)
