"""Tests that plots and tables show the numbers and labels that they are given."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from support import tiny_model

from robustlens.experiments.layouts import Curves, Heatmap, Series, Statistic, Stored, Table
from robustlens.models.tensor_files import write_tensors
from robustlens.pipeline.stages import write_table
from robustlens.reporting import page, text, tidy
from robustlens.reporting.plots import bars, canvas, curves, heatmaps
from robustlens.reporting.plots.blocks import mark_blocks
from robustlens.similarity import MEASURES
from robustlens.storage import WEIGHTS, create_hdf5

pytestmark = pytest.mark.usefixtures("in_empty_folder")
LAYERS = ["conv1", "block1.a", "block1.b", "block2.a", "fc"]


def matrix(name, values, layers=LAYERS, epochs=None, members=None):
    with h5py.File(name, "w") as file:
        file["values"] = values
        file.attrs.update(metric="cka", images=100)
        for axis in ("rows", "columns"):
            file[f"{axis}/layer"] = layers
            file[f"{axis}/epoch"] = epochs or [-1] * len(layers)
            file[f"{axis}/member"] = members or [0] * len(layers)
    return Stored(name)


def test_rows_go_up_the_y_axis_in_the_picture_and_in_the_csv():
    values = np.arange(25).reshape(5, 5) / 25
    panel = Heatmap((matrix("a", values),), "First", "Second")
    drawing = heatmaps.draw({(0, 0): panel, (0, 1): panel}, "viridis")
    axes, _, _colour_bar = drawing.figure.axes
    np.testing.assert_array_equal(axes.images[0].get_array(), values)
    assert (axes.images[0].get_cmap().name, axes.images[0].get_clim()) == ("viridis", (0, 1))
    assert (axes.get_ylabel(), axes.get_xlabel()) == ("First layers", "Second layers")
    assert [line.get_xdata()[0] for line in axes.lines[3:]] == [0.5, 2.5, 3.5]
    cell = drawing.numbers.query("panel_column == 1 and y == 'block1.a' and x == 'fc'")
    assert cell[["y_axis", "value"]].to_numpy().tolist() == [["First", values[1, 4]]]


def test_an_undefined_layer_is_named_and_left_empty():
    values = np.full((5, 5), 0.5)
    values[2] = np.nan
    drawing = heatmaps.draw({(0, 0): Heatmap((matrix("a", values),), "First", "Second")}, "inferno")
    assert "Undefined, because these layers are constant: block1.b (First)." in drawing.notes
    assert "block1.b,fc,CKA,\n" in text.to_csv(drawing.numbers)


def test_several_sources_give_the_sample_standard_deviation():
    sources = tuple(matrix(str(value), np.full((5, 5), value)) for value in (0.1, 0.2, 0.3))
    np.testing.assert_allclose(tidy.heatmap_cells(Heatmap(sources, "", "")).frame, 0.1)


def test_one_layer_is_picked_out_across_members_or_epochs():
    values = np.arange(16.0).reshape(4, 4)
    source = matrix("a", values, ["x", "y", "x", "y"], [1, 1, 2, 2], [0, 0, 1, 1])
    frame = tidy.heatmap_cells(Heatmap((source,), "", "", "", "member", ("p", "q"), "y")).frame
    assert frame.to_dict("index") == {"p": {"p": 5, "q": 7}, "q": {"p": 13, "q": 15}}
    panel = Curves("", (Series("x", "to_final", (source,), "x"),), "Epoch", "CKA")
    assert curves.draw({(0, 0): panel}).numbers[["x", "value"]].to_numpy().tolist() == [
        [1, 2],
        [2, 10],
    ]


def test_named_points_keep_their_order_on_a_curve_that_doubles_back(monkeypatch):
    points = tidy.Points(pd.Series([30.0, 20.0, 10.0], [0.2, 0.1, 0.3]))
    monkeypatch.setitem(tidy.READERS, "given", lambda _: points)
    series = Series("CW", "given", ()), Series("NRF", "given", ())
    panel = Curves("", series, "RMS", "Accuracy", top=None, point_names=("a", "b", "c"))
    drawing = curves.draw({(0, 0): panel})
    named = [(name.get_text(), *name.xy) for name in drawing.figure.axes[0].texts]
    assert named == [("a", 0.2, 30), ("b", 0.1, 20), ("c", 0.3, 10)]
    assert list(drawing.numbers[["point", "x", "value"]].itertuples(index=False)) == named * 2


def test_a_frozen_run_gets_no_credit_for_the_epochs_before_it_froze():
    pd.DataFrame({"epoch": [1, 2, 3, 4], "score": [10, 50, 30, 20]}).to_csv("metrics.csv")
    model = tiny_model()
    write_tensors(Path(WEIGHTS), {"w": torch.ones(1)}, {"spec": model.to_json()})
    with create_hdf5(model.dataset.path, "{}") as file:
        file["test/labels"] = np.zeros(500)
    points = tidy.series_points(Series("", "best", (Stored("receipt.json"),) * 2, "score", (1, 2)))
    assert points.values.to_dict() == {1: 50, 2: 30}
    # Wilson's interval for 4 of the model's 8 validation images.
    assert points.intervals[0] == pytest.approx((21.52, 78.48), abs=0.01)


def test_a_table_counts_correct_images_and_keeps_text_as_text():
    with h5py.File("a", "w") as file:
        file.attrs["split"] = "test"
        file["labels"] = [0, 1, 2, 3]
        file["final/clean_prediction"], file["final/adversarial_prediction"] = [0, 1, 2, 9], [0] * 4
    row = (
        "a_b & 5%",
        Statistic("clean_accuracy", (Stored("a"),)),
        Statistic("accuracy", (Stored("a"),)),
        None,
    )
    table = Table("t", "Title", r"\input{x}", tuple("abcd"), tuple("ABCD"), (row,))
    write_table.run(table)
    assert table.path.read_text() == "a,b,c,d\na_b & 5%,75.00,25.00,\n"
    latex = table.path.with_suffix(".tex").read_text()
    assert r"a\_b \& 5\% & 75.00 & 25.00 & -- \\" in latex
    assert r"\textbackslash{}input\{x\} Images: 4 test." in latex


def test_a_reader_gets_each_interval_beside_its_value():
    with h5py.File("a", "w") as file:
        file.attrs["split"] = "test"
        file["labels"], file["final/clean_prediction"] = [0, 1, 2, 3], [0, 1, 2, 9]
    row = "a_b", Statistic("clean_accuracy", (Stored("a"),))
    table = Table("t", "Title", "", ("name", "clean"), ("Name", "Clean"), (row,), intervals=True)
    write_table.run(table)
    # Wilson's interval for three of four is 30.06% to 95.44%.
    assert table.path.with_suffix(".md").read_text().splitlines() == [
        "| Name | Clean |",
        "|---|---:|",
        r"| a\_b | 75.00 (30.1 to 95.4) |",
    ]
    in_report = page._with_intervals_folded(pd.read_csv(table.path, dtype=str))
    assert in_report.to_dict("list") == {"name": ["a_b"], "clean": ["75.00 (30.06 to 95.44)"]}


def test_a_curve_is_not_drawn_across_an_undefined_point(monkeypatch):
    points = tidy.Points(pd.Series([0.1, 0.2, np.nan, 0.4, 0.5]))
    monkeypatch.setitem(tidy.READERS, "given", lambda _: points)
    drawing = curves.draw({(0, 0): Curves("", (Series("CKA", "given", ()),), "Layer", "CKA")})
    assert [list(line.get_xdata()) for line in drawing.figure.axes[0].lines] == [[0, 1], [3, 4]]


def test_bars_of_one_name_stay_apart_and_an_undefined_one_keeps_its_row():
    tidy_bars = pd.DataFrame({"bar": list("aab"), "group": list("xyx"), "value": [10, 30, np.nan]})
    axes = Figure().add_subplot()
    bars.plot(axes, tidy_bars.assign(low=0, high=50), {"x": "red", "y": "blue"})
    drawn = sorted((bar.get_center()[1], bar.get_width()) for bar in axes.patches)
    assert drawn == [(0, 10), (1, 30)]
    assert [(label.get_text(), label.get_position()[1]) for label in axes.get_yticklabels()] == [
        ("a", 0.5),
        ("b", 2.5),
    ]


def test_a_footer_breaks_only_between_values():
    networks = [f"Dropout WRN-16-{width} (narrow)" for width in range(9)]
    figure = Figure((2.5, 2))
    canvas.caption(figure, "", f"Scale: demo. Networks: {', '.join(networks)}. ε: ℓ∞ 8/255.")
    footer = figure.get_supxlabel()
    assert footer.count("\n") > 3
    assert all(value in footer for value in (*networks, "ε: ℓ∞ 8/255"))


@pytest.mark.parametrize(("side", "texts"), [(2, [".85", "1", "-.03", "0"]), (40, [])])
def test_a_heatmap_prints_its_values_where_they_fit(side, texts):
    axes, frame = (
        Figure().add_subplot(),
        pd.DataFrame(np.resize([0.849, 1, -0.03, 0.001], (side, side))),
    )
    names = [f"tap{number}" for number in range(side)]
    heatmaps.single_heatmap(
        axes, frame.set_axis(names).set_axis(names, axis=1), MEASURES["cka"], "inferno", ("", "")
    )
    assert [text.get_text() for text in axes.texts] == texts


def test_blocks_that_would_shorten_alike_keep_their_names():
    axes, layers = Figure().add_subplot(), ["image.layers.0", "text.layers.0"]
    mark_blocks(axes.xaxis, layers, "0.5")
    assert [label.get_text() for label in axes.get_xticklabels()] == layers
