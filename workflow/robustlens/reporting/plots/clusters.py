"""Draws a matrix of models by models, with similar models adjacent and a dendrogram above it."""

from itertools import product

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

from robustlens.experiments.layouts import Clusters
from robustlens.reporting.notes import baseline_note, closer_note, pooling_note
from robustlens.reporting.plots import canvas
from robustlens.reporting.plots.canvas import Drawing
from robustlens.reporting.plots.heatmaps import named_colormap
from robustlens.similarity import MEASURES, MeasureKind
from robustlens.similarity.many_models import Closer
from robustlens.storage import open_hdf5

MOST_ANNOTATED = 12  # models; with more, the numbers would not fit their cells


def draw(panel: Clusters, colormap: str) -> Drawing:
    """Draw a stored comparison of many models as a clustered matrix.

    The drawing's numbers have a row for each pair of models, followed by a row for each of the
    panel's `closer` questions.
    """
    with open_hdf5(panel.source.path) as file:
        kind, images, pools = (
            MEASURES[file.attrs["metric"]],
            file.attrs["images"],
            file.attrs["pools"],
        )
        frame = pd.DataFrame(file["values"][:], list(panel.names), list(panel.names))
        baseline = file["baseline"][:] if "baseline" in file else None
        answers = [Closer(*row) for row in file["closer"][:].tolist()]
    figure = Figure(page_size(len(frame)), layout="compressed")
    clustered_matrix(figure.add_subplot(), frame, kind, colormap)
    pairs = pd.DataFrame(product(panel.names, repeat=2), columns=["model", "other"])
    pairs = pairs.assign(measure=kind.label, value=frame.to_numpy().ravel())
    rows = [pairs if baseline is None else pairs.assign(baseline=baseline.ravel())]
    notes = [*canvas.image_note([images]), *pooling_note(pools, True), *baseline_note([baseline])]
    for places, answer in zip(panel.closer, answers, strict=True):
        anchor, first, second = (panel.names[place] for place in places)
        facts = {"model": anchor, "other": first, "measure": "closer", "value": answer.difference}
        rows.append(
            pd.DataFrame([facts | {"than": second, "low": answer.low, "high": answer.high}])
        )
        notes.append(closer_note(anchor, first, second, answer))
    return Drawing(figure, pd.concat(rows), notes)


def page_size(models: int) -> tuple[float, float]:
    """Return the width and height in inches of the figure for this number of models."""
    width = min(canvas.page_width(), canvas.font_scaled(2.6 + 0.3 * models))
    return width, 0.9 * width


def clustered_matrix(axes: Axes, frame: pd.DataFrame, kind: MeasureKind, colormap: str) -> None:
    """Draw the matrix in clustered order, with its dendrogram above it.

    The clustering uses average linkage. A pair whose value is undefined counts as the farthest.
    """
    symmetric = (frame.to_numpy() + frame.to_numpy().T) / 2
    distances = (symmetric if kind.is_distance else -symmetric)[np.triu_indices(len(frame), 1)]
    finite = distances[np.isfinite(distances)] if np.isfinite(distances).any() else np.zeros(1)
    # The nearest pair joins a little above the leaves.
    distances = (
        np.nan_to_num(distances, nan=finite.max()) - finite.min() + (np.ptp(finite) or 1) / 5
    )
    tree = hierarchy.linkage(distances, "average", optimal_ordering=True)
    order = hierarchy.leaves_list(tree)
    names = [canvas.wrapped(str(name), 1.3) for name in frame.index[order]]
    sns.heatmap(
        frame.iloc[order, order],
        vmin=np.nanmin([0, *frame.min()]),
        vmax=kind.highest,
        cmap=named_colormap(colormap),
        annot=len(frame) <= MOST_ANNOTATED,
        fmt=".2f" if kind.highest else ".3g",
        annot_kws={"size": canvas.font_scaled(6.5)},
        square=True,
        xticklabels=names,
        yticklabels=names,
        cbar_kws={"label": canvas.wrapped(kind.axis_label, 2, 8), "pad": 0.02},
        ax=axes,
    )
    axes.set(xlabel="", ylabel="")
    axes.tick_params(axis="x", rotation=90)
    axes.tick_params(axis="y", rotation=0)
    above = axes.inset_axes((0, 1.01, 1, 0.15))
    hierarchy.dendrogram(tree, ax=above, no_labels=True, link_color_func=lambda _: "0.3")
    above.set_axis_off()
