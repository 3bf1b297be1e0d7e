"""Draws a figure."""

from collections.abc import Mapping
from typing import Any

import matplotlib.style

from robustlens.errors import RobustlensError
from robustlens.experiments.layouts import (
    Audits,
    Bars,
    Clusters,
    Curves,
    Examples,
    Figure,
    Heatmap,
    Scatter,
    Tiles,
)
from robustlens.reporting.audits.accuracies import Audited
from robustlens.reporting.audits.page import AuditPage
from robustlens.reporting.page import command
from robustlens.reporting.plots import bars, canvas, clusters, curves, gallery, heatmaps, scatter
from robustlens.reporting.text import to_csv
from robustlens.storage import read_array, write_text


def run(spec: Figure | Audits, config: Mapping[str, Any] | None = None) -> None:
    """Write the figure as PDF and PNG, and its numbers as CSV. Audits also get an HTML page."""
    with matplotlib.style.context("default"), canvas.styled(spec.style):
        if isinstance(spec, Audits):
            page = _page_of(spec).made_by(command(spec.name, config or {}))
            for suffix in (".html", ".csv", ".png", ".pdf"):
                page.write(spec.path.with_suffix(suffix))
            return
        drawing = _draw(spec)
        canvas.caption(drawing.figure, spec.title, " ".join([spec.provenance, *drawing.notes]))
        write_text(spec.path.with_suffix(".csv"), to_csv(drawing.numbers))
        for suffix in (".png", ".pdf"):
            canvas.save(drawing.figure, spec.path.with_suffix(suffix))


def _page_of(spec: Audits) -> AuditPage:
    audits = (Audited.stored_in(result.path) for result in spec.audits)
    return AuditPage.of(
        spec.title,
        spec.provenance,
        dict(zip(spec.labels, audits, strict=True)),
        read_array(spec.transfer.path, "shares") if spec.transfer else None,
        [read_array(result.path, "correct") for result in spec.corruptions],
    )


def _draw(spec: Figure) -> canvas.Drawing:
    if maps := canvas.panels_by_place(spec.panels, Heatmap):
        return heatmaps.draw(maps, spec.colormap)
    if matrices := canvas.panels_by_place(spec.panels, Clusters):
        return clusters.draw(matrices[0, 0], spec.colormap)
    if plots := canvas.panels_by_place(spec.panels, Curves):
        return curves.draw(plots)
    if charts := canvas.panels_by_place(spec.panels, Bars):
        return bars.draw(charts)
    if clouds := canvas.panels_by_place(spec.panels, Scatter):
        return scatter.draw(clouds)
    if sheets := canvas.panels_by_place(spec.panels, Tiles):
        return gallery.draw_inversions(sheets[0, 0])
    if columns := canvas.panels_by_place(spec.panels, Examples):
        return gallery.draw_examples(columns)
    raise RobustlensError(
        f"{spec.name} has no panel that can be drawn. Give it one of `layouts.Panel`."
    )
