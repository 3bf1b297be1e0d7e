"""Targets as data: their parts, and the results that each part reads."""

from robustlens.experiments.layouts.base import Layout, Region, Statistic, Stored, results_in
from robustlens.experiments.layouts.evidence import REPORT, Claim, Claims, Exhibit, Quantity, Report
from robustlens.experiments.layouts.figures import (
    Bar,
    Bars,
    Curves,
    Examples,
    Figure,
    Heatmap,
    Panel,
    Scatter,
    ScoreRow,
    Scores,
    Series,
    Style,
    Table,
    Tiles,
)

__all__ = [
    "REPORT",
    "Bar",
    "Bars",
    "Claim",
    "Claims",
    "Curves",
    "Examples",
    "Exhibit",
    "Figure",
    "Heatmap",
    "Layout",
    "Panel",
    "Quantity",
    "Region",
    "Report",
    "Scatter",
    "ScoreRow",
    "Scores",
    "Series",
    "Statistic",
    "Stored",
    "Style",
    "Table",
    "Tiles",
    "results_in",
]
