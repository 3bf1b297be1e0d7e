"""Describes a user's own figures and tables, with the same panels as the papers' figures."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from robustlens.errors import RobustlensError
from robustlens.experiments.entries import Entry, Grid, style_of
from robustlens.experiments.layouts import (
    Audits,
    Bar,
    Bars,
    Curves,
    Heatmap,
    Panel,
    Scores,
    Series,
    Statistic,
    Tiles,
)
from robustlens.experiments.own.accuracies import AccuracyLayouts, table_of
from robustlens.experiments.own.audits import audits_of
from robustlens.experiments.own.certificates import certificates_of
from robustlens.experiments.own.naming import Naming
from robustlens.experiments.own.stores import matrix_of, store_of
from robustlens.experiments.own.study import OwnStudy
from robustlens.experiments.own.sweeps import sweep_curves
from robustlens.experiments.panels import FITTED, LEAK_NOTE, PARTS, embeddings, examples
from robustlens.experiments.study import Study
from robustlens.settings import Settings, own
from robustlens.settings.attacks import AttackChoice
from robustlens.similarity import MEASURES
from robustlens.specs import (
    Attack,
    Comparison,
    Distillation,
    Evaluation,
    Extraction,
    Inversion,
    Network,
)

MASKS = ("true_label", "wrong_label", "predicted_label", "random")
MOST_PER_ROW = 3
# The width in inches that each kind of panel needs with 8-point text.
MIN_PANEL_WIDTH = {Heatmap: 1.5, Curves: 1.8, Bars: 2.6}


def own_entries(settings: Settings) -> list[Entry]:
    """Return a target for each figure and table under `own.figures`."""
    with_seed = cache(lambda seed: OwnStudy(settings.with_seed(seed)))

    def entry(name: str, figure: own.AnyFigure) -> Entry:
        def describe(scale: Study) -> Grid | Scores | Audits:
            study = with_seed(scale.settings.training.seed)
            if isinstance(figure, own.AuditEntry):
                return audits_of(name, figure, study)
            if isinstance(figure, own.MatrixEntry):
                return matrix_of(figure, study)
            if isinstance(figure, own.CertifiedEntry):
                return certificates_of(figure, study)
            naming = Naming(study, figure.labels, _attacks_in(figure))
            per_dataset = [
                AccuracyLayouts(study, naming, data, figure.images)
                for data in dict.fromkeys(figure.dataset)
            ]
            if isinstance(figure, own.TableEntry):
                has_footer = settings.plot.footer if figure.footer is None else figure.footer
                return replace(table_of(name, figure, per_dataset), footer=bool(has_footer))
            return _on_each_dataset(per_dataset, figure)

        return Entry(
            name, figure.title or name, isinstance(figure, own.TableEntry), describe, is_own=True
        )

    return [entry(name, figure) for name, figure in settings.own.figures.items()]


def _attacks_in(figure: own.TableEntry | own.WithPanels) -> Iterator[AttackChoice]:
    for panel in [figure] if isinstance(figure, own.TableEntry) else figure.panels:
        if isinstance(panel, own.AttackedPanel):
            yield from (choice for choice in panel.attacks if isinstance(choice, AttackChoice))
        else:
            yield from (side.attack for side in (panel.rows, panel.columns) if side and side.attack)


def _on_each_dataset(per_dataset: Sequence[AccuracyLayouts], figure: own.FigureEntry) -> Grid:
    """Return the figure's grid. With several datasets, every panel is repeated for each dataset."""
    first, *others = builders = [_FigureBuilder(accuracies, figure) for accuracies in per_dataset]
    grid = first.grid()
    if not others:
        return grid
    panels: list[Panel] = []
    for accuracies, builder in zip(per_dataset, builders, strict=True):
        for panel in (panel for row in builder.grid().panels for panel in row if panel):
            if not isinstance(panel, Heatmap | Curves | Bars):
                raise RobustlensError("A figure of this kind shows one dataset. Make one for each.")
            title = ", ".join(filter(None, [accuracies.dataset_label, panel.title]))
            panels.append(replace(panel, title=title))
    return replace(first.in_rows(panels, grid.note), style=grid.style, colormap=grid.colormap)


class _FigureBuilder:
    """Builds the panels of one of the user's figures on one dataset."""

    def __init__(self, accuracies: AccuracyLayouts, figure: own.FigureEntry) -> None:
        self._accuracies, self._figure = accuracies, figure
        self._study, self._naming = accuracies.study, accuracies.naming
        self._plot = figure.over(self._study.settings.plot)

    def grid(self) -> Grid:
        """Return the figure's panels, with its style and colormap."""
        style = replace(style_of(self._plot), titled=self._figure.title != "")
        return replace(self._panels(), style=style, colormap=self._plot.colormap)

    def _panels(self) -> Grid:
        match figure := self._figure:
            case own.HeatmapsEntry():
                return self.in_rows([self._heatmap(panel) for panel in figure.panels])
            case own.CurvesEntry():
                return self.in_rows([self._curves(panel) for panel in figure.panels])
            case own.AccuraciesEntry(kind="bars"):
                return self.in_rows([self._accuracies.bars(panel) for panel in figure.panels])
            case own.AccuraciesEntry(kind="examples"):
                return Grid([examples(self._evaluations(figure.panels[0]))])
            case own.ChannelsEntry(kind="channels"):
                charts = [chart for panel in figure.panels for chart in self._channels(panel)]
                return self.in_rows(charts, LEAK_NOTE)
            case own.ChannelsEntry(kind="scatter"):
                return embeddings(self._distillations(figure.panels[0]), figure.images)
            case own.ChannelsEntry(kind="inversions"):
                return self._inversions(figure.panels[0])
        raise NotImplementedError(figure)

    def in_rows(self, panels: Sequence[Panel], note: str = "") -> Grid:
        """Arrange the panels in rows, by default as many as fit the figure's width."""
        panel_width = MIN_PANEL_WIDTH.get(type(panels[0]), 1) * (self._plot.font_size or 8) / 8
        per_row = min(max(int((self._plot.width or 5.5) / panel_width), 1), MOST_PER_ROW)
        return Grid.of(dict(enumerate(panels)), self._figure.per_row or per_row, note)

    def _heatmap(self, panel: own.HeatmapPanel) -> Heatmap:
        stores, names = [], []
        for side in (panel.rows, panel.columns or panel.rows):
            network = self._study.network(side.model, self._accuracies.dataset, side.where)
            (variant,) = self._study.variants(side.model, self._accuracies.dataset, side.where)
            attack = self._study.chosen_attack(side.attack) if side.attack else None
            stores.append(self._store(network, attack, side.layers, panel.pool, panel.metric))
            seed = [] if side.where.seed is None else [f"seed {side.where.seed}"]
            attacked = [self._naming.attack(side.attack)] if side.attack else []
            names.append(", ".join([self._naming.variant(variant), *seed, *attacked]))
        settings = json.dumps(
            MEASURES[panel.metric].from_arguments(panel.arguments), sort_keys=True
        )
        source = Comparison((stores[0],), (stores[1],), panel.metric, settings=settings)
        return Heatmap((source,), names[0], names[1], panel.title or "")

    def _curves(self, panel: own.CurvesPanel) -> Curves:
        """Return accuracy against the panel's `x`, or else clean-to-attacked CKA by layer."""
        if panel.x:
            return sweep_curves(self._accuracies, panel, panel.x)
        variants, series = self._accuracies.variants(panel), []
        has_one_model = len(variants) == 1
        for model, variant in variants.items():
            for label, attack in self._naming.attacks(panel.plain_attacks).items():
                sources = tuple(
                    Comparison(
                        (self._store(network, None, panel.layers, panel.pool),),
                        (self._store(network, attack, panel.layers, panel.pool),),
                    )
                    for network in variant.networks
                )
                name, group = (label, "") if has_one_model else (f"{model}: {label}", model)
                series.append(Series(name, "diagonal", sources, group=group, runs=len(sources)))
        title = panel.title or (next(iter(variants)) if has_one_model else "")
        return Curves(title, tuple(series), "Layers", "CKA, clean to attacked")

    def _channels(self, panel: own.ChannelsPanel) -> list[Bars]:
        """Return a bar chart for each attack: accuracy from masked channels, with the controls."""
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
                f"{panel.title or self._naming.of(panel.names[0])}\n{attack}",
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
        steps = self._study.settings.bottleneck.inversion_steps
        inversion = Inversion(clean, tuple(attacked.values()), tuple(PARTS.values()), steps)
        dataset, names = (
            clean.evaluation.model.dataset,
            [label.replace(" ", "\n") for label in attacked],
        )
        return Grid([[Tiles(inversion, dataset, tuple(names), tuple(PARTS))]], FITTED)

    def _evaluations(self, panel: own.AttackedPanel) -> dict[str, Evaluation]:
        attacks = self._naming.attacks(panel.plain_attacks).items()
        return {label: self._evaluation(panel, attack) for label, attack in attacks}

    def _evaluation(self, panel: own.AttackedPanel, attack: Attack | None) -> Evaluation:
        if panel.names[1:]:
            raise RobustlensError(
                f"A panel of this kind shows one model, not {', '.join(panel.names)}."
            )
        network = self._study.network(panel.names[0], self._accuracies.dataset, panel.where)
        return Evaluation(self._study.classifier(network), self._figure.images, attack)

    def _store(
        self,
        network: Network,
        attack: Attack | None,
        layers: tuple[str, ...] | None,
        pool: str,
        metric: str = "cka",
    ) -> Extraction:
        return store_of(
            self._study, network, self._figure.images, MEASURES[metric], layers, pool, attack
        )

    def _distillations(self, panel: own.ChannelsPanel) -> dict[str, Distillation]:
        attacks = self._naming.attacks(panel.plain_attacks).items()
        return {label: self._distillation(panel, attack) for label, attack in attacks}

    def _distillation(self, panel: own.ChannelsPanel, attack: Attack | None) -> Distillation:
        steps = self._study.settings.bottleneck.steps
        return Distillation(
            self._evaluation(panel, attack), panel.beta, steps, MASKS, layer=panel.layer
        )
