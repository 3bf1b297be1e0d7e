"""The figures of a user's config, from the same panels as the papers' figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from robustlens.experiments.entries import Entry, Grid
from robustlens.experiments.labels import attack_name
from robustlens.experiments.layouts import (
    Bar,
    Bars,
    Curves,
    Heatmap,
    Panel,
    Series,
    Statistic,
    Tiles,
)
from robustlens.experiments.own.study import OwnStudy
from robustlens.experiments.panels import FITTED, LEAK, PARTS, embeddings, examples, layer_map
from robustlens.settings import Settings, own
from robustlens.similarity import MEASURES
from robustlens.specs import Attack, Comparison, Distillation, Evaluation, Extraction, Inversion

MASKS = ("true_label", "wrong_label", "predicted_label", "random")


def own_entries(settings: Settings) -> list[Entry]:
    study = cache(lambda: OwnStudy(settings))

    def entry(name: str, figure: own.AnyFigure) -> Entry:
        return Entry(name, figure.title or name, False, lambda _: _Drafter(study(), figure).grid())

    return [entry(name, figure) for name, figure in settings.own.figures.items()]


@dataclass(frozen=True)
class _Drafter:
    study: OwnStudy
    figure: own.AnyFigure

    def grid(self) -> Grid:
        match figure := self.figure:
            case own.Heatmaps():
                return self._wrapped([self._heatmap(panel) for panel in figure.panels])
            case own.Curves():
                return self._wrapped([self._curves(panel) for panel in figure.panels])
            case own.Accuracies(kind="bars"):
                return self._wrapped([self._bars(one) for one in figure.panels], "95% intervals.")
            case own.Accuracies(kind="examples"):
                return Grid([examples(self._evaluations(figure.panels[0]))])
            case own.Channels(kind="channels"):
                charts = [chart for one in figure.panels for chart in self._channels(one)]
                return self._wrapped(charts, f"95% intervals. {LEAK}")
            case own.Channels(kind="scatter"):
                return embeddings(self._distillations(figure.panels[0]), figure.images)
            case own.Channels(kind="inversions"):
                return self._inversions(figure.panels[0])
        raise NotImplementedError(figure.kind)

    def _wrapped(self, panels: Sequence[Panel], note: str = "") -> Grid:
        return Grid.of(dict(enumerate(panels)), self.figure.per_row, note)

    def _heatmap(self, panel: own.HeatmapPanel) -> Heatmap:
        stores, names = [], []
        for side in (panel.rows, panel.columns or panel.rows):
            attack = self.study.chosen_attack(side.attack) if side.attack else None
            stores.append(self._store(side.model, attack, side.layers, panel.metric))
            names.append(f"{side.model}, {self._label(side.attack)}" if side.attack else side.model)
        return layer_map(
            stores[0], stores[1], panel.title or "", (names[0], names[1]), panel.metric
        )

    def _curves(self, panel: own.CurvesPanel) -> Curves:
        clean = self._store(panel.model, None, panel.layers)
        series = []
        for label, attack in self._attacks(panel).items():
            attacked = self._store(panel.model, attack, panel.layers)
            source = Comparison((clean,), (attacked,))
            series.append(Series(label, "diagonal", (source,)))
        return Curves(panel.title or panel.model, tuple(series), "Layers", "CKA, clean to attacked")

    def _bars(self, panel: own.AttackedPanel) -> Bars:
        attacked = self._evaluations(panel)
        clean = Statistic("clean_accuracy", (next(iter(attacked.values())),))
        bars = [Bar("Clean", "Clean", clean)] + [
            Bar(label, "Attacked", Statistic("accuracy", (evaluation,)))
            for label, evaluation in attacked.items()
        ]
        return Bars(panel.title or panel.model, tuple(bars), "Accuracy (%)")

    def _channels(self, panel: own.ChannelsPanel) -> list[Bars]:
        paper, leaky, blind = "The paper's", "Control given a label", "Control given no test label"
        rows = [
            ("All channels", paper, "accuracy_of_all", "true_label"),
            ("Robust channels", paper, "robust_accuracy", "true_label"),
            ("Non-robust channels", paper, "non_robust_accuracy", "true_label"),
            ("Empty masks", paper, "empty", "true_label"),
            ("Wrong label is followed", leaky, "follows_target", "wrong_label"),
            ("Fitted to the prediction", blind, "robust_accuracy", "predicted_label"),
            ("Random, equal size", blind, "robust_accuracy", "random"),
        ]
        return [
            Bars(
                f"{panel.title or panel.model}\n{attack}",
                tuple(
                    Bar(label, group, Statistic(name, (source,), mask))
                    for label, group, name, mask in rows
                ),
                "Percent",
            )
            for attack, source in self._distillations(panel).items()
        ]

    def _inversions(self, panel: own.ChannelsPanel) -> Grid:
        attacked, clean = self._distillations(panel), self._distillation(panel, None)
        steps = self.study.settings.bottleneck.inversion_steps
        inversion = Inversion(clean, tuple(attacked.values()), tuple(PARTS.values()), steps)
        dataset, names = (
            clean.evaluation.model.dataset,
            [one.replace(" ", "\n") for one in attacked],
        )
        return Grid([[Tiles(inversion, dataset, tuple(names), tuple(PARTS))]], FITTED)

    def _attacks(self, panel: own.AttackedPanel) -> dict[str, Attack]:
        return {self._label(one): self.study.chosen_attack(one) for one in panel.attacks}

    def _label(self, choice: own.AttackChoice) -> str:
        """With all that the user changed, so that no two attacks share one."""
        attack, changes = self.study.chosen_attack(choice), self.study.changes_in(choice)
        changes.pop("eps", None)
        name = attack_name(attack, self._budget_digits)
        return " ".join([name, *(f"{key}={value}" for key, value in changes.items())])

    @cached_property
    def _budget_digits(self) -> int:
        """As few as tell the figure's budgets apart."""
        sides = (
            getattr(one, side, None) for one in self.figure.panels for side in ("rows", "columns")
        )
        choices = [side.attack for side in sides if side and side.attack]
        choices += [choice for one in self.figure.panels for choice in getattr(one, "attacks", ())]
        budgets = {self.study.chosen_attack(choice).eps or 0 for choice in choices}
        return min(range(4, 13), key=lambda digits: -len({f"{eps:.{digits}g}" for eps in budgets}))

    def _evaluations(self, panel: own.AttackedPanel) -> dict[str, Evaluation]:
        attacks = self._attacks(panel).items()
        return {label: self._evaluation(panel.model, attack) for label, attack in attacks}

    def _evaluation(self, model: str, attack: Attack | None) -> Evaluation:
        return Evaluation(
            self.study.classifier(model, self.figure.dataset), self.figure.images, attack
        )

    def _store(
        self, model: str, attack: Attack | None, layers: tuple[str, ...] | None, metric: str = "cka"
    ) -> Extraction:
        find = self.study.classifier if attack else self.study.network
        network, similarity = find(model, self.figure.dataset), self.study.settings.similarity
        features = MEASURES[metric].features
        return Extraction(
            network,
            self.figure.images,
            similarity.batch_size,
            1 if features else similarity.passes,
            attack=attack,
            layers=layers,
            activations=features,
        )

    def _distillations(self, panel: own.ChannelsPanel) -> dict[str, Distillation]:
        attacks = self._attacks(panel).items()
        return {label: self._distillation(panel, attack) for label, attack in attacks}

    def _distillation(self, panel: own.ChannelsPanel, attack: Attack | None) -> Distillation:
        steps = self.study.settings.bottleneck.steps
        evaluation = self._evaluation(panel.model, attack)
        return Distillation(evaluation, panel.beta, steps, MASKS, layer=panel.layer)
