"""Tests the tables and curves that a user's paper needs, on one small study."""

import contextlib
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from study_folder import code_blocks
from support import ROOT, build

import robustlens as rl
from robustlens.experiments.catalogue import Catalogue
from robustlens.pipeline.stages import job
from robustlens.settings.loading import load_settings
from robustlens.specs import Model, with_upstream
from robustlens.specs.encoding import from_json

pytestmark = pytest.mark.xdist_group("paper tables")

TRAIN = {"epochs": 3, "batch_size": 16, "steps": 1, "augment": False, "validation_images": 8}
MODELS = {
    "plain": {"arch": "wrn-10-1", "train": TRAIN | {"loss": "standard"}},
    "wide": {"arch": ["wrn-10-1", "wrn-10-2"], "train": TRAIN | {"loss": "standard"}},
    "tuned": {"start": "plain", "train": TRAIN | {"epochs": 1, "learning_rate": 1e-9}},
    "noisy": {
        "arch": "wrn-10-1",
        "train": TRAIN | {"loss": "gaussian", "arguments": {"sigma": [0.05, 0.1]}},
    },
}
BUDGETS = {"name": "linf", "eps": [0.02, 0.2], "steps": 2}
AUDIT = {"name": "audit", "eps": 0.02, "effort": "quick"}
MINE = "def stay(model, images, labels, eps):\n    return images\n"


@pytest.fixture(scope="module", autouse=True)
def _in_a_study(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("paper")):
        random, labels = np.random.RandomState(0), np.arange(64) % 2
        for name, axis in (("rows", 1), ("columns", 2)):
            ramp = np.linspace(-0.15, 0.15, 4).reshape(
                [4 if place == axis else 1 for place in range(4)]
            )
            images = (
                0.3 + 0.4 * random.rand(64, 4, 4, 3) + ramp * (2 * labels - 1).reshape(-1, 1, 1, 1)
            )
            parts = {"x_train": images[:48], "x_test": images[48:], "y_train": labels[:48]}
            np.savez(f"{name}.npz", **parts, y_test=labels[48:])
        Path("paper_attack.py").write_text(MINE)
        yield


def layout(name, figure, models=MODELS):
    datasets = {"rows": "rows.npz", "columns": "columns.npz"}
    own = {"datasets": datasets, "models": models, "figures": {name: {"dataset": "rows"} | figure}}
    return Catalogue(load_settings({"own": own})).layout(name)


def numbers(name, figure):
    target = layout(name, figure)
    for need in target.needs:
        build(need)
    job.run(from_json(target.to_json()), config={"scale": "demo"})
    return pd.read_csv(target.path.with_suffix(".csv"))


def network(name, dataset="rows"):
    spec = layout("x", {"kind": "bars", "dataset": dataset, "model": name}).needs[0].model
    return rl.load_model(build(spec).with_name("weights.safetensors")), spec


def test_a_table_of_two_datasets_with_budgets_an_audit_and_its_best_in_bold():
    figure = {"kind": "table", "dataset": ["rows", "columns"], "models": "wide", "best": "bold"}
    table = numbers("main", figure | {"attacks": [BUDGETS, AUDIT]})
    assert table.groupby(["dataset", "arch"]).size().tolist() == [4] * 4
    model, images = network("plain", "columns")[0], rl.load_images("columns.npz")
    attacks = [rl.attacks.make("linf", eps=eps, steps=2) for eps in BUDGETS["eps"]]
    expected = rl.evaluate(model, images, attacks=attacks).to_frame()["accuracy"].tolist()
    expected.append(rl.audit(model, images, eps=0.02, effort="quick").accuracy)
    assert table.query("dataset == 'columns' and arch == 'wrn-10-1'")["mean"].tolist() == expected
    assert expected[1] > expected[2]

    is_best = table["mean"] == table.groupby(["dataset", "attack"])["mean"].transform("max")
    latex = Path("results/tables/main.tex").read_text()
    assert latex.count(r"\textbf") == is_best.sum() < len(table)
    assert Path("results/tables/main.md").read_text().count("**") == 2 * is_best.sum()
    if shutil.which("pdflatex"):
        start = r"\documentclass{article}\usepackage{booktabs}\textwidth=6in\begin{document}"
        Path("paper.tex").write_text(start + latex + r"\end{document}")
        output = subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], text=True)
        assert "Overfull" not in output


def test_accuracy_by_epoch_is_that_of_each_snapshot():
    curves = numbers(
        "overfitting", {"kind": "curves", "models": "plain", "x": "epoch", "attacks": "fgsm"}
    )
    assert curves.groupby("series").size().tolist() == [3] * 3
    folder, attack = network("plain")[1].folder, rl.attacks.make("fgsm")
    for series, split in (("FGSM eps=8/255", "test"), ("FGSM eps=8/255, training images", "train")):
        images = rl.load_images("rows.npz", split=split)
        expected = [
            rl.evaluate(rl.load_model(path), images, attacks=attack).to_frame()["accuracy"][1]
            for path in sorted(folder.glob("epochs/*"))[-3:]
        ]
        assert curves[curves["series"] == series]["value"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("keys", "ticks"),
    [
        ({"models": "noisy", "x": "sigma", "attacks": "fgsm"}, ["0.05", "0.1"]),
        ({"models": "plain", "x": "eps", "attacks": BUDGETS}, ["0.02", "0.2"]),
        ({"models": "wide", "x": "arch", "attacks": BUDGETS}, ["WRN-10-1", "WRN-10-2"]),
    ],
)
def test_x_may_be_a_losss_argument_an_attacks_setting_or_the_architecture(keys, ticks):
    curves = numbers(f"by_{keys['x']}", {"kind": "curves"} | keys)
    assert curves["tick"].astype(str).tolist() == ticks * curves["series"].nunique()


def test_a_model_starts_from_the_final_weights_of_another():
    (plain, parent), (tuned, child) = network("plain"), network("tuned")
    assert [spec for spec in with_upstream(child, set()) if isinstance(spec, Model)] == [
        child,
        parent,
    ]
    torch.testing.assert_close(tuned.fc.weight, plain.fc.weight)


def test_certificates_are_at_each_models_own_noise_and_open_as_the_calls():
    figure = {"kind": "certified", "models": "noisy", "samples": 100, "images": 4, "first": True}
    curves, stored = numbers("certified", figure), layout("certified", figure).needs[1]
    assert curves.groupby("series", sort=False)["x"].max().tolist() == [0.2, 0.2, 0.4, 0.4]
    model = rl.load_model(stored.model.folder / "weights.safetensors")
    called = rl.certify(
        model, rl.load_images("rows.npz", count=4, first=True), sigma=0.1, samples=100
    )
    np.testing.assert_array_equal(rl.open_result(stored.path).radii, called.radii)
    assert called.radii.any()


def test_an_audit_in_the_config_takes_an_own_attack_and_names_its_command():
    figure = {"kind": "audit", "models": "plain", "norm": "l0", "eps": 1, "effort": "quick"}
    figure |= {"attacks": "paper_attack:stay", "images": 4, "first": True}
    table = numbers("checked", figure).set_index("name")["evidence"]
    assert table["Command"] == "robustlens run checked --config scale=demo"
    assert (table["Image ids"], "own stay" in table) == ("0-3", True)
    with h5py.File(layout("checked", figure).needs[0].path) as file:
        assert file.attrs["weights"] == table["Weights (SHA-256)"]


@pytest.mark.parametrize(
    ("figure", "models", "message"),
    [
        ({"kind": "examples", "attacks": "audit"}, {}, "An audit gives only an accuracy"),
        ({"kind": "curves", "x": "eps"}, {}, "none of plain sweeps that"),
        ({"kind": "curves", "x": "epochh"}, {}, "Did you mean 'epoch'"),
        ({"kind": "bars"}, {"plain": {"start": "tuned", "train": "pgd"}}, "cannot start from"),
        ({"kind": "bars"}, {"plain": {"start": "wide", "train": "pgd"}}, "which is a sweep"),
        ({"kind": "bars", "model": "Standard2"}, {}, "Unknown model"),
        ({"kind": "bars", "model": "Carmon2019Unlabeled"}, {}, "is for the dataset cifar10"),
    ],
)
def test_what_cannot_be_shown_is_refused(figure, models, message):
    with pytest.raises(rl.RobustlensError, match=message):
        layout("refused", {"model": "plain"} | figure, MODELS | models)


def test_the_manuals_table_and_plot_of_overfitting_can_be_built():
    page = (ROOT / "docs" / "own-figures.md").read_text(encoding="utf-8")
    (text,) = (text for _, text in code_blocks(page) if "best: bold" in text)
    catalogue = Catalogue(load_settings(yaml.safe_load(text)))
    assert [len(row.cells) for row in catalogue.layout("main").rows] == [8] * 3
    assert len(catalogue.layout("overfitting").panels[0][0].series) == 6
