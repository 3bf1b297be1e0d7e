"""Tests a user's plug-ins, sweeps and seeds, from the config to printable tables and figures."""

import re
import shutil
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from linear import Linear, write_study
from matplotlib.text import Text
from support import TINY
from typer.testing import CliRunner

import robustlens as rl
from robustlens.cli import app
from robustlens.experiments.catalogue import Catalogue
from robustlens.identity import definitions
from robustlens.pipeline.stages import job
from robustlens.reporting.plots import canvas
from robustlens.settings.loading import load_settings
from robustlens.specs import Model, with_upstream
from robustlens.specs.encoding import from_json

CODE = """
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from robustlens.attacks.base import IterativeAttack, Search

PROGRESS = []


def my_loss(network, images, labels, attack, progress, generator, weights):
    PROGRESS.append(progress)
    return weights[1] * F.cross_entropy(network(attack(images, labels)), labels)


def other_loss(network, images, labels, attack):
    return F.cross_entropy(network(images), labels)


def brighten(model, images, labels, eps, share=1):
    return (images + share * eps * torch.rand(())).clamp(0, 1)


@dataclass(frozen=True)
class Darken(IterativeAttack):
    def search(self, images, generator):
        return Search(images, lambda x: x, lambda x, _: (x - self.eps / self.steps).clamp(0, 1))


def gap(x, y, sign=1):
    return sign * np.abs(x.mean() - y.mean()) + sign


def small(width):
    return nn.Sequential(nn.Flatten(), nn.Linear(108, width), nn.Tanh(), nn.Linear(width, 3))
"""
SMALL = {"factory": "plugins:small", "arguments": {"width": 8}}
BRIEF = {"epochs": 2, "augment": False, "clean_start": 0}
OURS = {"loss": "plugins:my_loss", "arguments": {"weights": {1: 0.5}}} | BRIEF
MODELS = {
    "ours": SMALL | {"train": OURS | {"eps": ["2/255", "4/255"], "seed": [0, 1, 2]}},
    "other_1": SMALL | {"train": BRIEF | {"loss": "plugins:other_loss", "seed": [0, 1]}},
    "given": {"checkpoint": "right.pt", "factory": "flat:build"},
}
SHOWN = {
    "dataset": "set",
    "models": list(MODELS),
    "attacks": ["fgsm", {"name": "linf", "eps": "2/255"}],
}


@pytest.fixture(autouse=True)
def _study(in_empty_folder):
    write_study("{}")
    task = Linear(3)
    np.savez(
        "set.npz", x_train=task.images, y_train=task.labels, x_test=task.images, y_test=task.labels
    )
    rewrite(CODE)
    yield
    for name in ("plugins", "flat"):
        sys.modules.pop(name, None)


def rewrite(code):
    Path("plugins.py").write_text(code)
    for cached in (definitions.definition_hash, definitions._places, definitions._source):
        cached.cache_clear()


def layout(figure, models=MODELS, **config):
    own = {"datasets": {"set": "set.npz"}, "models": models, "figures": {"mine": figure}}
    settings = load_settings(yaml.safe_load(TINY.read_bytes()), config | {"own": own})
    return Catalogue(settings).layout("mine")


def build(result):
    for need in result.needs:
        if not need.path.exists():
            build(need)
    job.run(from_json(result.to_json()))
    return result.path


def numbers(figure, models=MODELS):
    return pd.read_csv(build(layout(figure, models)).with_suffix(".csv"))


def trainings(models=MODELS):
    table = layout(SHOWN | {"kind": "table", "models": list(models)}, models)
    return {spec.path for spec in with_upstream(table, set()) if isinstance(spec, Model)}


def test_a_table_has_the_mean_and_sd_of_each_models_runs():
    table = numbers(SHOWN | {"kind": "table"})
    assert list(table) == ["model", "eps", "attack", "mean", "sd", "runs"]
    assert table["attack"][:3].tolist() == ["none", "fgsm", "linf eps=2/255"]
    assert table["runs"][::3].tolist() == [3, 3, 2, 1]
    np.testing.assert_allclose(255 * table["eps"][::3], [2, 4, 8, np.nan], rtol=1e-6)
    task, evaluations = (
        Linear(3),
        rl.evaluations().query("attack == 'fgsm' and loss_weights.notna()"),
    )
    for (eps, runs), row in zip(evaluations.groupby("train_eps"), (1, 4), strict=True):
        paths = (
            next(Path("results/models").glob(f"*/*/{name}/weights*")) for name in runs["model"]
        )
        models = (rl.load_model(path, **SMALL) for path in paths)
        shares = [100 * task.withstanding(model, "fgsm").numpy().mean() for model in models]
        assert runs["accuracy"].tolist() == pytest.approx(shares)
        expected = eps, np.mean(shares), np.std(shares, ddof=1)
        assert tuple(table.loc[row, ["eps", "mean", "sd"]]) == pytest.approx(expected)
        assert table["sd"][row] > 0
    assert sys.modules["plugins"].PROGRESS[:4] == pytest.approx([0, 1 / 3, 2 / 3, 1])

    assert rl.evaluations()["current"].all()
    rewrite(CODE.replace("weights[1] *", "weights[1] +"))
    stale = rl.evaluations(Path("results").absolute()).query("not current")
    assert (set(stale["loss"]), len(stale)) == ({"plugins:my_loss"}, 12)


def test_only_an_edited_loss_or_a_new_seed_is_trained():
    before = trainings()
    rewrite(CODE.replace("    PROGRESS.append", "    # A comment.\n    PROGRESS.append"))
    assert trainings() == before
    rewrite(CODE.replace("network(images), labels)", "network(images), labels) / 2"))
    assert sorted(path.parent.name[:10] for path in trainings() - before) == ["other_loss"] * 2
    rewrite(CODE.replace("nn.Tanh", "nn.ReLU"))
    assert not trainings() & before
    rewrite(CODE)
    more = SMALL | {"train": MODELS["other_1"]["train"] | {"seed": [5, 1, 0]}}
    assert len(trainings({"ours": MODELS["ours"], "renamed": more}) - before) == 1


def test_training_starts_from_a_checkpoint_or_from_each_seeds_own_weights():
    models = {
        "tuned": MODELS["given"] | {"mean": 0.5, "train": BRIEF},
        "fresh": {"factory": "flat:build", "train": BRIEF | {"seed": [0, 1]}},
    }
    table = layout(SHOWN | {"kind": "table", "models": list(models), "attacks": "fgsm"}, models)
    paths = (
        build(need.model).with_name("epochs") for need in table.needs if build(need.model.dataset)
    )
    tuned, first, second = (
        rl.load_model(folder / "000.safetensors", factory="flat:build") for folder in paths
    )
    task = Linear(3)
    torch.testing.assert_close(tuned(task.images), task.network(task.images - 0.5))
    assert not torch.equal(first[1].weight, second[1].weight)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_and_names_stay_text():
    labels = {"ours": "50% of_a & b", "given": r"[x] \bad{ #1 $ ~^ <λ>", "fgsm": "*one|step"}
    path = build(layout(SHOWN | {"kind": "table", "title": "A & B_2: 5%", "labels": labels}))
    body = rf"\usepackage{{booktabs}}\begin{{document}}\input{{{path.with_suffix('.tex')}}}"
    Path("paper.tex").write_text(rf"\documentclass{{article}}{body}\end{{document}}")
    command = "pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"
    assert subprocess.run(command, capture_output=True).returncode == 0, Path(
        "paper.log"
    ).read_text()
    assert r"50\% of\_a \& b & 2/255 & " in path.with_suffix(".tex").read_text()
    rows = path.with_suffix(".md").read_text().splitlines()
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {7}


def test_plugin_attacks_and_measures_agree_in_the_library_the_command_and_the_config():
    task, inputs = Linear(3), "right.pt --factory flat:build --images set.npz"
    attacks = [
        {"name": "plugins:brighten", "eps": 0.25, "arguments": {"share": 0.5}},
        {"name": "plugins:Darken", "eps": 0.25, "steps": 2},
    ]
    stored = numbers({"kind": "bars", "dataset": "set", "model": "given", "attacks": attacks})
    texts = "--attack plugins:brighten:eps=0.25,share=0.5 --attack plugins:Darken:eps=0.25,steps=2"
    for command in (f"evaluate {inputs} {texts}", f"compare {inputs} --metric plugins:gap:sign=-1"):
        CliRunner().invoke(app, command.split(), catch_exceptions=False)
    plugins = sys.modules["plugins"]
    attack_objects = rl.attacks.make(plugins.brighten, eps=0.25, share=0.5), plugins.Darken(0.25, 2)
    called = rl.evaluate(task.network, task.images, task.labels, attack_objects).to_frame()
    assert called["attack"].tolist() == ["none", "brighten", "Darken"]
    assert called["accuracy"][2] < 100
    for values in (stored["value"], pd.read_csv("evaluate.csv")["accuracy"]):
        np.testing.assert_allclose(values, called["accuracy"], rtol=1e-6)

    measure = {"metric": "plugins:gap", "arguments": {"sign": -1}}
    figure = layout({"dataset": "set", "rows": "given"} | measure)
    build(figure)
    expected = rl.compare(
        task.network, task.network, task.images, metric=plugins.gap, arguments={"sign": -1}
    )
    assert expected.values.diagonal() == pytest.approx(-1)
    for values in (
        rl.open_result(figure.needs[0].path).to_frame(),
        pd.read_csv("compare.csv", index_col=0),
    ):
        np.testing.assert_allclose(values, expected.values, rtol=1e-5)


def test_another_librarys_attack_takes_two_lines():
    torchattacks, task = pytest.importorskip("torchattacks"), Linear()

    def pgd(model, images, labels):
        return torchattacks.PGD(model, task.budget(), task.budget() / 2)(images, labels)

    assert torch.equal(task.withstanding(task.network, pgd), task.distances(1) > task.budget())
    history = rl.train(task.network, task.images, task.labels, attack=pgd, epochs=1, clean_weight=0)
    assert history.to_frame()["train_accuracy"][0] == pytest.approx(50, abs=8)


def test_a_stored_result_opens_as_the_calls_own():
    task, figure = (
        Linear(3),
        layout({"kind": "bars", "dataset": "set", "model": "given", "attacks": "l2"}),
    )
    build(figure)
    attack = rl.attacks.make("l2", **figure.needs[0].attack.settings)
    expected = rl.evaluate(task.network, task.images, task.labels, attack).per_image
    stored = rl.open_result(figure.needs[0].path).per_image
    # The library call stops attacking an image once it is fooled, and the stage does not. So
    # only the images that withstand the attack have the same results in both.
    withstood = [rows[rows["prediction"] == rows["label"]] for rows in (stored, expected)]
    pd.testing.assert_frame_equal(*withstood, atol=1e-5)
    assert rl.open_result(figure.path).to_frame()["value"][0] == 100
    assert "Scale" not in figure.provenance
    with pytest.raises(rl.RobustlensError, match="load_images"):
        rl.open_result(figure.needs[0].model.dataset.path)


@pytest.mark.parametrize(
    ("figure", "train", "cause"),
    [
        ({"rows": "net"}, {"seed": [0, 1]}, "where: {seed: ...}"),
        ({"rows": {"model": "net", "where": {"seed": 5}}}, {"seed": [0, 1]}, "No run of net"),
        ({"rows": {"model": "net", "where": {"seed": 5}}}, {"seed": 0}, "net does not sweep"),
        ({"rows": "net"}, {"seed": [0, 0]}, "none twice"),
        ({"rows": "net"}, {"epoch": 3}, "Did you mean 'epochs'"),
        ({"rows": "net"}, {"loss": "plugins:missing"}, "no source code for plugins:missing"),
        ({"kind": "curves", "model": "net", "x": "eps"}, {"seed": [0, 1]}, "sweeps that"),
        (
            {"rows": "net"},
            {"seed": [*range(1000)], "epochs": [*range(1, 1001)]},
            "1,000,000 trainings",
        ),
    ],
)
def test_a_slip_in_a_study_is_named(figure, train, cause):
    with pytest.raises(rl.RobustlensError, match=re.escape(cause)):
        layout({"dataset": "set"} | figure, {"net": {"train": train}})


def test_the_limit_on_trainings_can_be_raised():
    models = {"net": {"train": {"seed": [*range(1001)]}}}
    figure = {"dataset": "set", "rows": {"model": "net", "where": {"seed": 1000}}}
    assert layout(figure, models, limits={"trainings": 1001}).needs[0].left[0].model.seed == 1000


def collisions(figure):
    """Return the texts that run off the page, and the pairs of texts that overlap."""
    figure.draw_without_rendering()
    hidden = {
        label
        for axes in figure.axes
        for axis in (axes.xaxis, axes.yaxis)
        for tick in (*axis.majorTicks, *axis.minorTicks)
        for label in (tick.label1, tick.label2)
        if not (axes.axison and tick in axis._update_ticks())
    }
    texts = [
        text
        for text in set(figure.findobj(Text)) - hidden
        if text.get_visible() and text.get_text()
    ]
    boxes = {text: text.get_window_extent().padded(-0.5) for text in texts}
    outside = [text for text, box in boxes.items() if box.x0 < 0 or box.x1 > figure.bbox.x1]
    return outside + [
        pair for pair in combinations(boxes, 2) if boxes[pair[0]].overlaps(boxes[pair[1]])
    ]


WORDY = {"name": "linf", "eps": "0.5/255", "steps": 3, "restarts": 2}
PRINTED = {
    "bars": SHOWN | {"kind": "bars", "attacks": ["fgsm", WORDY]},
    "panels": {
        "kind": "bars",
        "panels": [{"model": "given", "attacks": ["fgsm", "l2", WORDY]}] * 3,
    },
    "sweep": SHOWN | {"kind": "curves", "x": "eps", "models": ["ours", "other_1"]},
    "layers": SHOWN | {"kind": "curves", "models": "ours", "attacks": "fgsm"},
    "heatmaps": {"panels": [{"rows": "given", "columns": {"model": "given", "attack": WORDY}}] * 2},
}


@pytest.mark.parametrize("name", PRINTED)
def test_nothing_collides_in_one_column(name, monkeypatch):
    drawn, save = [], canvas.save
    monkeypatch.setattr(
        canvas,
        "save",
        lambda *arguments: drawn.append(collisions(arguments[0])) or save(*arguments),
    )
    title = "A rather long title, as papers have them, for a narrow column"
    path = build(layout({"dataset": "set", "width": "icml", "title": title} | PRINTED[name]))
    assert drawn == [[], []]
    assert re.search(rb"MediaBox \[ 0 0 234 ", path.read_bytes())  # 3.25 inches, in points


def test_a_curve_along_a_sweep_has_the_tables_numbers():
    table = (
        numbers(SHOWN | {"kind": "table"})
        .query("model == 'ours'")
        .sort_values("attack", kind="stable")
    )
    curves = numbers(SHOWN | {"kind": "curves", "x": "eps", "models": "ours"})
    assert curves["tick"][:2].tolist() == ["2/255", "4/255"]
    points = curves.set_index("series").loc[["FGSM eps=8/255", "linf eps=2/255", "Clean"]]
    np.testing.assert_allclose(points[["x", "value", "sd"]], table[["eps", "mean", "sd"]])


def test_a_result_draws_on_a_users_axes_or_in_a_users_style():
    task, (figure, (left, right)) = Linear(), plt.subplots(1, 2)
    result = rl.evaluate(task.network, task.images, task.labels, ["fgsm", "linf"])
    assert result.plot(ax=left, labels={"linf": "PGD-20"}, colours=["red"]) is figure
    names = [label.get_text() for label in left.get_yticklabels()]
    assert names == ["Clean", "FGSM ε=8/255", "PGD-20"]
    assert left.patches[0].get_facecolor() == (1, 0, 0, 1)
    rl.compare(task.network, task.network, task.images, names=("a", "b")).plot(ax=right)
    assert (right.get_ylabel(), figure.texts) == ("a layers", [])
    plt.close(figure)
    bare = result.plot(width=3.25, font_size=10, title="", footer=False)
    assert (bare.get_figwidth(), bare.texts, bare.axes[0].xaxis.label.get_size()) == (3.25, [], 10)
    assert not collisions(bare)
