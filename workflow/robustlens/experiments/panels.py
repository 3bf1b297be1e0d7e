"""Builds the panels that both the papers' figures and a user's own figures are made of."""

from collections.abc import Mapping

from robustlens.experiments.entries import Grid
from robustlens.experiments.labels import robustness_name
from robustlens.experiments.layouts import Examples, Heatmap, Scatter
from robustlens.specs import Comparison, Distillation, Embedding, Evaluation, Extraction, Model

EXAMPLE_IMAGES = 4
# The weights of the robust and the non-robust channels in each inversion.
PARTS = {"All": (1.0, 1.0), "Robust": (1.0, 0.0), "Non-robust": (0.0, 1.0)}
# These notes are printed on figures and tables that show masks.
FITTED = "Masks are fitted to the true label."
LEAK_NOTE = "Masks are fitted to a label, so accuracy from them is no measure of a defence."


def layer_map(
    rows: Extraction,
    columns: Extraction | None = None,
    title: str = "",
    names: tuple[str, str] | None = None,
    metric: str = "cka",
) -> Heatmap:
    """Return a heatmap of every layer of the store `rows` against every layer of `columns`.

    Without `columns`, the store is compared with itself. `names` label the two axes.
    """
    if names is None:
        names = ("", "") if columns is None else (_side_name(rows), _side_name(columns))
    return Heatmap((Comparison((rows,), (columns or rows,), metric),), *names, title)


def examples(attacked: Mapping[str, Evaluation]) -> list[Examples]:
    """Return a column of clean images, then a column for each of `attacked`, titled by its key."""
    first = next(iter(attacked.values()))
    data = first.model.dataset
    columns = [
        Examples(title, evaluation, data, EXAMPLE_IMAGES) for title, evaluation in attacked.items()
    ]
    return [Examples("Clean", first, data, EXAMPLE_IMAGES, attacked=False), *columns]


def embeddings(sources: Mapping[str, Distillation], images: int) -> Grid:
    """Return a grid of t-SNE plots, with a column for each of `sources`, titled by its key.

    The rows show the robust channels, the non-robust channels and the wrong-label control.
    """
    rows = {"robust": "Robust", "non_robust": "Non-robust", "wrong_label": "Control"}
    shown = {
        (part, title): Scatter(
            title, label, Embedding(source, images), part, source.evaluation.model.dataset
        )
        for part, label in rows.items()
        for title, source in sources.items()
    }
    note = "The control's mask is fitted to a wrong label, which also gives each point its colour."
    return Grid.of(shown, len(sources), f"{FITTED} {note}")


def _side_name(side: Extraction) -> str:
    assert isinstance(side.model, Model)
    return robustness_name(side.model)
