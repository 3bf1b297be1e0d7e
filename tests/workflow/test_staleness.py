"""Tests what Snakemake reruns after each kind of change, on a tiny Figure 31."""

import re
import shutil

import pandas as pd
import pytest
from checkout import Checkout
from safetensors.numpy import load_file

pytestmark = pytest.mark.xdist_group("staleness")  # one worker, so that the figure is built once
FIGURE = "results/figures/fig31.pdf"
# The l2 network under Snow, and under its own attack.
ATTACKED = """
own:
  figures:
    snowed: { kind: bars, dataset: digits, images: 8, panels: { model: l2, attacks: snow } }
    nudged: { kind: bars, dataset: digits, images: 8, panels: { model: l2, attacks: l2 } }
"""
SNOWED, NUDGED = "results/figures/snowed.pdf", "results/figures/nudged.pdf"
ALL = FIGURE, SNOWED, NUDGED
ONE_NEW_MODEL = {"train_model": 1, "extract_activations": 1, "compare_layers": 5, "plot_figure": 1}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("a checkout"))
    (checkout.folder / "config" / "config.yaml").write_text(ATTACKED)
    jobs = checkout.run(*ALL)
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
    diagonals = numbers.query("y_axis == x_axis and y == x")["value"]
    assert diagonals.tolist() == pytest.approx([1] * 125)
    assert numbers.query("y_axis != x_axis and y == x == 'fc'")["value"].max() < 0.9999
    assert read(built, ".pdf").startswith(b"%PDF")
    assert built.run(*ALL) == {}


def test_a_colormap_reruns_only_the_plot(built, original):
    assert built.run(FIGURE, "--config", "plot={colormap: viridis}") == {"plot_figure": 1}
    assert read(built, ".png") != read(original, ".png")
    assert read(built, ".csv") == read(original, ".csv")


def test_snows_budget_trains_only_snow_beside_the_old_model_which_serves_again(built, original):
    before = built.weights()
    assert built.run(FIGURE, "--config", "threats={snow: {eps: 0.1}}") == ONE_NEW_MODEL
    ((new, _),) = built.weights().items() - before.items()
    assert new.name.startswith("snow-")
    assert before.items() < built.weights().items()
    assert read(built, ".csv") != read(original, ".csv")
    assert built.run(FIGURE) == {"plot_figure": 1}
    assert read(built, ".pdf") == read(original, ".pdf")


def test_another_scale_needs_its_own_models(built):
    assert built.due(FIGURE, "--config", "scale=small")["train_model"] == 5


def test_another_figures_sweep_and_a_data_dir_rerun_nothing(built):
    assert built.due(FIGURE, "--config", "sweeps={freeze_epochs: [1]}", "data_dir=.") == {}


def test_an_edit_to_snow_reruns_what_names_snow_and_nothing_else(built):
    built.edit("attacks/threats/snow.py", "0.75 * images + 0.25", "0.5 * images + 0.5")
    assert built.due(FIGURE) == ONE_NEW_MODEL
    assert built.due(SNOWED, NUDGED) == {"evaluate_attack": 1, "plot_figure": 1}
    shutil.rmtree(built.folder / ".snakemake")
    (stored,) = built.folder.glob("results/evaluations/snow-*.h5")
    before = stored.read_bytes()
    assert built.run(SNOWED, NUDGED) == {"evaluate_attack": 1, "plot_figure": 1}
    assert stored.read_bytes() != before
    assert built.due(SNOWED, NUDGED) == {}


def test_comments_and_messages_rerun_nothing(built):
    for module in (
        "similarity/alignment.py",
        "training/run/trainer.py",
        "reporting/plots/heatmaps.py",
    ):
        built.edit(
            module, "\nimport numpy as np", "\n# A remark.\n\nimport numpy as np  # Another."
        )
    built.edit("attacks/threats/snow.py", "`flakes` are", "Reworded: `flakes` are")
    built.edit("storage/records.py", "Upgrade robustlens.", "Please upgrade.")
    built.edit("attacks/search/geometry.py", "Resize them.", "Crop them.")
    built.edit("runtime/reading/checks.py", "The model is random", "This network is random")
    built.edit("models/loading/checkpoints.py", "does not fit", "is not of")
    assert built.due(*ALL) == {}


def test_a_moved_file_reruns_nothing(built):
    package = built.folder / "workflow" / "robustlens"
    for old, new in (
        ("attacks/threats/snow", "attacks/weather"),
        ("similarity/gram", "runtime/triangles"),
    ):
        (package / f"{old}.py").rename(package / f"{new}.py")
        pattern = rf"robustlens\.{old.replace('/', '.')}\b"
        for path in package.rglob("*.py"):
            text = path.read_text(encoding="utf-8")
            path.write_text(re.sub(pattern, f"robustlens.{new.replace('/', '.')}", text), "utf-8")
    assert built.due(*ALL) == {}


def test_a_new_component_and_an_edit_to_an_unused_one_rerun_nothing(built):
    built.edit(
        "attacks/threats/norm_balls.py", "class Bim(", "class Tint(Linf):\n    pass\n\n\nclass Bim("
    )
    tint = '"tint": AttackKind("Tint", "robustlens.attacks.threats.norm_balls:Tint", {}),'
    built.edit("attacks/declarations.py", '"fgsm": ', f'{tint} "fgsm": ')
    built.edit("attacks/threats/norm_balls.py", "2.3 * self.eps", "2.4 * self.eps")
    built.edit("training/losses.py", "START_NOISE = 0.001", "START_NOISE = 0.01")
    built.edit("similarity/subspaces.py", "return min(2 *", "return min(3 *")
    built.edit("models/networks/vgg.py", "std=0.01", "std=0.02")
    assert built.due(*ALL) == {}


def test_an_edited_loss_makes_new_models_beside_the_old_from_the_same_start(built, original):
    before, edit = (
        built.weights(),
        ("attack(images, labels), labels)\n    if", "images, labels)\n    if"),
    )
    built.edit("training/losses.py", *edit)
    assert built.due(FIGURE)["train_model"] == 5
    assert built.run(NUDGED) == {"train_model": 1, "evaluate_attack": 1, "plot_figure": 1}
    assert before.items() < built.weights().items()
    first, last = (
        [
            load_file(path)["fc.weight"]
            for path in built.folder.glob(f"results/models/*/*/l2-*/{name}")
        ]
        for name in ("epochs/000.safetensors", "weights.safetensors")
    )
    assert (first[0] == first[1]).all()
    assert (last[0] != last[1]).all()
    shutil.copytree(original.folder / "workflow", built.folder / "workflow", dirs_exist_ok=True)
    assert built.due(*ALL) == {"plot_figure": 1}


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("similarity/alignment.py", "cross / scale", "cross / scale / 2", {"compare_layers": 15}),
        (
            "activations/reductions.py",
            "ANCHOR_ROWS = 16",
            "ANCHOR_ROWS = 8",
            {"extract_activations": 5, "compare_layers": 15},
        ),
        (
            "attacks/base.py",
            "images[rows].clone(), labels",
            "images[rows] * 0, labels",
            {"evaluate_attack": 2, "plot_figure": 2},
        ),
        (
            "attacks/declarations.py",
            'norm_balls:L2",',
            'norm_balls:Linf",',
            ONE_NEW_MODEL | {"evaluate_attack": 2, "plot_figure": 3},
        ),
        ("reporting/plots/heatmaps.py", "#00b8d4", "#ffffff", {"plot_figure": 3}),
    ],
)
def test_other_code_reruns_its_own_stage_and_what_follows(built, module, old, new, expected):
    built.edit(module, old, new)
    assert built.due(*ALL) == {"plot_figure": 1} | expected


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [
        ("training/batches/augmentation.py", "PADDING = 4", "PADDING = 2"),
        ("training/schedules.py", "PEAK = 0.2", "PEAK = 0.3"),
        ("models/networks/wide_resnet.py", "shortcut + residual", "shortcut - residual"),
        ("specs/networks.py", "TRAINING_REVISION = 1", "TRAINING_REVISION = 2"),
    ],
)
def test_whatever_else_changes_a_training_asks_for_new_models(built, module, old, new):
    built.edit(module, old, new)
    assert built.due(FIGURE)["train_model"] == 5


def test_a_raised_revision_reruns_only_what_names_its_component(built):
    built.edit("similarity/declarations.py", 'alignment:Cka",', 'alignment:Cka", revision=2,')
    assert built.due(*ALL) == {"compare_layers": 15, "plot_figure": 1}


def test_touching_the_dataset_retrains_nothing(built):
    next(built.folder.glob("results/datasets/*.h5")).touch()
    assert built.due(FIGURE).keys() <= {"plot_figure"}


def test_editing_the_loader_retrains_nothing(built):
    before = built.weights()
    built.edit("datasets/public/digits.py", "opacity", "coverage")
    assert built.run(FIGURE, "--until", "train_model") == {"prepare_dataset": 1, "train_model": 5}
    assert built.weights() == before


def test_a_loader_that_now_gives_other_images_stops_the_run_and_keeps_the_models(built):
    before = built.weights()
    built.edit("datasets/public/digits.py", "LARGEST_TURN = 12", "LARGEST_TURN = 13")
    failed = built.attempt(FIGURE)
    assert failed.returncode
    assert "was trained on other images" in failed.stdout
    assert built.weights() == before
