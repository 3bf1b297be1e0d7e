"""What reruns after each kind of change, by the real Snakemake on a real, tiny Figure 31."""

import pandas as pd
import pytest
from checkout import Checkout

pytestmark = pytest.mark.xdist_group("staleness")  # one worker, so that the figure is built once
FIGURE = "results/figures/fig31.pdf"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("a checkout"))
    jobs = checkout.run(FIGURE)
    assert (jobs["train_model"], jobs["extract_activations"], jobs["compare_layers"]) == (5, 5, 15)
    return checkout


@pytest.fixture
def built(original, tmp_path):
    return Checkout(tmp_path, original)


def read(checkout, suffix):
    return (checkout.folder / FIGURE).with_suffix(suffix).read_bytes()


def test_the_figure_holds_every_pair_and_a_second_run_does_nothing(built):
    numbers = pd.read_csv((built.folder / FIGURE).with_suffix(".csv"))
    assert numbers.groupby(["y_axis", "x_axis"]).size().tolist() == [25 * 25] * 15
    assert numbers.query("y_axis == x_axis and y == x")["value"].tolist() == pytest.approx(
        [1] * 125
    )
    assert numbers.query("y_axis != x_axis and y == x == 'fc'")["value"].max() < 0.9999
    assert read(built, ".pdf").startswith(b"%PDF")
    assert built.run(FIGURE) == {}


def test_a_colormap_reruns_only_the_plot(built, original):
    assert built.run(FIGURE, "--config", "plot={colormap: viridis}") == {"plot_figure": 1}
    assert read(built, ".png") != read(original, ".png")
    assert read(built, ".csv") == read(original, ".csv")


def test_snows_budget_retrains_only_snow_and_beside_the_old_model(built):
    before = built.weights()
    jobs = built.run(FIGURE, "--config", "threats={snow: {eps: 0.1}}")
    assert jobs == {
        "train_model": 1,
        "extract_activations": 1,
        "compare_layers": 5,
        "plot_figure": 1,
    }
    ((new, _),) = built.weights().items() - before.items()
    assert new.name.startswith("snow-")
    assert before.items() < built.weights().items()


def test_comments_and_docstrings_rerun_nothing(built):
    for module in ("similarity/alignment.py", "training/trainer.py", "figures/heatmaps.py"):
        built.edit(
            module, "\nimport numpy as np", "\n# A remark.\n\nimport numpy as np  # Another."
        )
    built.edit("similarity/alignment.py", '"""Linear CKA', '"""Reworded: linear CKA')
    assert built.run(FIGURE) == {}


def test_another_figures_sweep_and_a_data_dir_rerun_nothing(built):
    assert built.run(FIGURE, "--config", "sweeps={freeze_epochs: [1]}", "data_dir=.") == {}


def test_ckas_code_reruns_comparisons_but_no_training(built, original):
    built.edit("similarity/alignment.py", "cross / scale", "cross / scale / 2")
    assert built.run(FIGURE) == {"compare_layers": 15, "plot_figure": 1}
    assert read(built, ".csv") != read(original, ".csv")


def test_another_scale_and_back_retrains_nothing(built, original):
    assert built.run(FIGURE, "--config", "scale=small")["train_model"] == 5
    assert read(built, ".csv") != read(original, ".csv")
    assert built.run(FIGURE) == {"plot_figure": 1}
    assert read(built, ".pdf") == read(original, ".pdf")


def test_touching_the_dataset_retrains_nothing(built):
    before = built.weights()
    next(built.folder.glob("results/datasets/*.h5")).touch()
    assert built.run(FIGURE).keys() <= {"plot_figure"}
    assert built.weights() == before


def test_editing_the_loader_retrains_nothing(built):
    before = built.weights()
    built.edit("datasets/digits.py", "opacity", "coverage")
    assert built.run(FIGURE, "--until", "train_model") == {"prepare_dataset": 1, "train_model": 5}
    assert built.weights() == before


def test_a_loader_that_now_gives_other_images_stops_the_run_and_keeps_the_models(built):
    before = built.weights()
    built.edit("datasets/digits.py", "LARGEST_TURN = 12", "LARGEST_TURN = 13")
    failed = built.attempt(FIGURE)
    assert failed.returncode
    assert "was trained on other images" in failed.stdout
    assert built.weights() == before
