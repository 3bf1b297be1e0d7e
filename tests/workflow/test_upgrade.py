"""Tests that upgrading a study from a released version recomputes only the corrected results."""

import compileall
import io
import json
import shutil
import subprocess
import tarfile

import numpy as np
import pandas as pd
import pytest
import yaml
from checkout import Checkout
from study_folder import furnish, write_pets
from support import ROOT, cifar_files, write_folder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("upgrade")]

RELEASE, LATEST = "47f05de", "7444f37"
DRAWING = {"plot_figure", "write_table", "write_report"}
ROBUST = {"model": "robust", "attacks": "pgd"}
UNCORRECTED = {"model": "robust", "attacks": {"name": "cw", "c": 0.1, "steps": 2}}
CONFIG = {
    "data_dir": "data",
    "own": {
        "datasets": {"pets": {"path": "pets", "size": 32}},
        "models": {
            "robust": {"checkpoint": "robust.pt", "arch": "wrn-16-1"},
            "built": {"factory": "cifar_networks:ResNet2b"},
        },
        "figures": {
            "points": {"kind": "scatter", "dataset": "pets", "panels": ROBUST},
            "tiles": {"kind": "inversions", "dataset": "pets", "panels": ROBUST},
            "shapes": {"dataset": "cifar10", "panels": {"rows": "built", "metric": "procrustes"}},
            "sound": {"kind": "bars", "dataset": "pets", "panels": UNCORRECTED},
            "layers": {"dataset": "pets", "panels": {"rows": "robust"}},
        },
    },
}
FIGURE_31 = "results/figures/fig31.pdf"
TARGETS = (
    *(FIGURE_31, "results/tables/table2_snow.csv"),
    *(f"results/figures/{name}.pdf" for name in CONFIG["own"]["figures"]),
)


def made(folder):
    folder.mkdir(exist_ok=True)
    return folder


def released_checkout(folder, commit):
    command = "git", "archive", commit, "Snakefile", "config", "workflow", "tests/tiny.yaml"
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {commit} in the git history")
    checkout = Checkout(made(folder))
    shutil.rmtree(folder / "workflow")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(folder / "workflow", quiet=1)  # Otherwise every job may compile it anew.
    checkout.tiny = folder / "tests" / "tiny.yaml"  # The release refuses newer keys.
    return checkout


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    checkout = released_checkout(folder := tmp_path_factory.mktemp("released"), RELEASE)
    write_folder(furnish(folder) / "data", cifar_files())
    shutil.copy(ROOT / "tests" / "helpers" / "cifar_networks.py", folder)
    (folder / "config" / "config.yaml").write_text(yaml.safe_dump(CONFIG))
    assert checkout.run(*TARGETS).keys() == {
        *("download_dataset", "prepare_dataset", "train_model", "import_model", "evaluate_attack"),
        *("extract_activations", "compare_layers", "distill_features", "invert_features"),
        *("embed_features", "plot_figure", "write_table"),
    }
    return checkout


@pytest.fixture
def upgraded(released, tmp_path):
    """Return a copy of the released version's study, with the current code and scales."""
    checkout = Checkout(tmp_path)
    shutil.copy(released.folder / "config" / "config.yaml", tmp_path / "config")
    code = shutil.ignore_patterns("Snakefile", "config", "workflow")
    shutil.copytree(released.folder, tmp_path, ignore=code, dirs_exist_ok=True)
    return checkout


@pytest.mark.parametrize("with_snakemakes_records", [True, False])
def test_nothing_is_trained_and_only_corrected_results_are_measured_again(
    upgraded, with_snakemakes_records
):
    if not with_snakemakes_records:
        shutil.rmtree(upgraded.folder / ".snakemake")
    sound = FIGURE_31, "results/figures/sound.pdf", "results/figures/layers.pdf"
    assert upgraded.due(*sound).keys() <= DRAWING
    due = upgraded.due(*TARGETS)
    assert not due.keys() & {"download_dataset", "prepare_dataset", "train_model"}
    # Snow is evaluated again on two splits, and PGD on one. The factory's network is imported
    # again, and its activations are extracted again.
    assert (due["evaluate_attack"], due["import_model"], due["extract_activations"]) == (3, 1, 1)


def test_figure_31_from_the_released_stores_is_the_released_figure(upgraded, released):
    for folder in ("comparisons", "figures"):
        shutil.rmtree(upgraded.folder / "results" / folder)
    assert upgraded.run(FIGURE_31) == {"compare_layers": 15, "plot_figure": 1}
    new, old = (
        pd.read_csv(checkout.folder / "results/figures/fig31.csv")
        for checkout in (upgraded, released)
    )
    pd.testing.assert_frame_equal(new.drop(columns="value"), old.drop(columns="value"))
    np.testing.assert_allclose(new["value"], old["value"], rtol=0, atol=1e-5)


TRAININGS = {
    "kept": {
        "pgd": {},
        "fast": {"loss": "fast"},
        "awp": {"loss": "awp", "optimiser": "adam", "averaging": 0.9},
        "plugin": {"loss": "mine:loss", "clean_start": 0},
    },
    "corrected": {
        **{loss: {"loss": loss} for loss in ("trades", "mart", "kim-trades", "kim-mart")},
        **{f"by-{name}": {"recipe": name} for name in ("fast", "n-fgsm", "fast-mnist", "awp")},
        "skipped": {"loss": "mine:loss"},
    },
}
MODELS_OF_EACH_TARGET = """
import json
from robustlens.experiments.catalogue import Catalogue
from robustlens.settings.loading import SCALES, load_settings, read_layers
from robustlens.specs import Model, with_upstream

names = {}
for scale in SCALES:
    catalogue = Catalogue(load_settings(*read_layers([], [f"scale={scale}"])))
    for name in catalogue.targets.keys() - {"pretrained"}:
        results = with_upstream(catalogue.layout(name), set())
        models = (result for result in results if isinstance(result, Model))
        names[f"{scale} {name}"] = sorted(str(model.path) for model in models)
print(json.dumps(names))
"""
MINE = """
import torch.nn.functional as F
def loss(network, images, labels, attack):
    return F.cross_entropy(network(attack(images, labels)), labels)
"""


def test_every_model_of_the_latest_release_keeps_its_name_unless_it_is_corrected(tmp_path):
    """A finished model is found by its name, so only a new name schedules a training."""
    old, new = released_checkout(tmp_path / "old", LATEST), Checkout(made(tmp_path / "new"))
    models = {name: {"train": keys} for group in TRAININGS.values() for name, keys in group.items()}
    models["built"] = {"factory": "cifar_networks:ResNet2b", "train": "linf"}
    datasets = {"pets": {"path": "pets", "size": 32, "mirror": True}}
    datasets["set"] = {"path": "set.npz", "mirror": True}
    figures = {name: {"dataset": "digits", "models": name} for name in models}
    figures |= {f"on-{name}": {"dataset": name, "models": "pgd"} for name in datasets}
    figures = {name: {"kind": "table"} | figure for name, figure in figures.items()}
    config = {"own": {"datasets": datasets, "models": models, "figures": figures}}
    names = []
    for checkout in (old, new):
        write_pets(checkout.folder / "pets")
        values = np.linspace(0, 1, 4 * 32 * 32).reshape(4, 32, 32)
        splits = {"x_train": values, "x_test": values, "y_train": range(4), "y_test": range(4)}
        np.savez(checkout.folder / "set.npz", **splits)
        shutil.copy(ROOT / "tests" / "helpers" / "cifar_networks.py", checkout.folder)
        (checkout.folder / "mine.py").write_text(MINE)
        (checkout.folder / "config" / "config.yaml").write_text(yaml.safe_dump(config))
        names.append(json.loads(checkout.python(MODELS_OF_EACH_TARGET)))
    changed = {key.partition(" ")[2] for key in names[0] if names[0][key] != names[1][key]}
    assert len(names[0]) > 200
    assert {name for name in changed if not name.startswith("fast_")} == {*TRAININGS["corrected"]}
