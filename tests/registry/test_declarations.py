"""Tests that one declaration adds a component to the library, the commands and the config."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from study_folder import furnish
from support import TINY, build, scored
from torch import nn
from typer.testing import CliRunner

import robustlens as rl
from robustlens import RobustlensError
from robustlens.attacks import ATTACKS, AttackKind
from robustlens.cli import app
from robustlens.experiments.catalogue import Catalogue
from robustlens.experiments.study import objective_of
from robustlens.models import ARCHITECTURES, Family
from robustlens.pipeline.planning.costs import cost_of
from robustlens.registry import Component
from robustlens.registry.settings import Setting
from robustlens.settings.loading import load_settings
from robustlens.settings.schema import schema_text
from robustlens.similarity import MEASURES, MeasureKind
from robustlens.specs import Attack, Model, with_upstream
from robustlens.training import LOSSES, SCHEDULES, LossKind

CODE = """
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import nn

from robustlens.attacks.base import IterativeAttack, Search


@dataclass(frozen=True)
class Dim(IterativeAttack):
    eps: float = 0.25
    steps: int = 1
    times: int = 1
    budget_norm = None

    def search(self, images, generator):
        return Search(images, lambda x: x, lambda x, _: x * (1 - self.eps) ** self.times)


def halved(network, images, labels, attack, share):
    return share * F.cross_entropy(network(attack(images, labels)), labels)


def first_gap(x, y):
    return np.exp(-abs(x[0].mean() - y[0].mean()))


def constant(step, steps):
    return 0.5


class Flat(nn.Module):
    def __init__(self, classes, standardize, side):
        super().__init__()
        self.pool, self.fc = nn.AdaptiveAvgPool2d(side), nn.Linear(3 * side**2, classes)

    def forward(self, images):
        return self.fc(self.pool(images).flatten(1))
"""
ROBUST = "robust.pt --arch wrn-16-1 --images pets --size 32"


@pytest.fixture(autouse=True)
def _declared(in_empty_folder, monkeypatch):
    furnish(Path())
    Path("declared.py").write_text(CODE)
    settings = {"eps": Setting(float, 0.5), "steps": Setting(int, 1), "times": Setting(int, 1)}
    for registry, name, declaration in [
        (ATTACKS, "dim", AttackKind("Dimming", "declared:Dim", settings)),
        (LOSSES, "halved", LossKind("Halved", "declared:halved", {"share": Setting(float, 0.5)})),
        (MEASURES, "first-gap", MeasureKind("First gap", "declared:first_gap")),
        (SCHEDULES, "constant", Component("Constant", "declared:constant")),
        (ARCHITECTURES, "flat", Family("Flat", "declared:Flat", sizes=r"-(?P<side>\d+)")),
    ]:
        monkeypatch.setitem(registry, name, declaration)
    yield
    sys.modules.pop("declared", None)


@pytest.fixture
def model():
    return rl.load_model("robust.pt", "wrn-16-1")


def command(words):
    CliRunner().invoke(app, words, catch_exceptions=False)
    return pd.read_csv(f"{words.split()[0]}.csv")


def figure(kind, panel, *config, **models):
    own = {
        "datasets": {"pets": {"path": "pets", "size": 32}},
        "models": {"robust": {"checkpoint": "robust.pt", "arch": "wrn-16-1"}} | models,
        "figures": {"mine": {"kind": kind, "dataset": "pets", "panels": panel}},
    }
    settings = load_settings(yaml.safe_load(TINY.read_bytes()), {"own": own}, *config)
    layout = Catalogue(settings).layout("mine")
    return layout, pd.read_csv(build(layout).with_suffix(".csv"))


def test_an_attack(model):
    pets = rl.load_images("pets", 32)
    largest = pets[:][0].max().item()
    called = rl.evaluate(model, pets, attacks=["dim", rl.attacks.make("Dim", times=2)]).to_frame()
    assert called["linf"].tolist() == pytest.approx([0, largest / 2, 3 * largest / 4])
    assert command(f"evaluate {ROBUST} --attack dim:times=2")["linf"][1] == pytest.approx(
        3 * largest / 4
    )
    layout, drawn = figure("examples", {"model": "robust", "attacks": {"name": "dim", "times": 2}})
    assert drawn["panel"].unique().tolist() == ["Clean", "Dimming eps=0.5 times=2"]
    np.testing.assert_allclose(drawn["linf"][4:], 0.75 * pets[:4][0].amax((1, 2, 3)), rtol=1e-6)
    assert cost_of(layout.needs[0]).work


def test_an_attacks_class_alone_declares_it(model, monkeypatch):
    monkeypatch.setitem(ATTACKS, "bare", ATTACKS["dim"].load())
    images, labels = rl.load_images("pets", 32)[:]
    torch.testing.assert_close(rl.attacks.make("bare")(model, images, labels), 0.75 * images)
    layout, _ = figure("bars", {"model": "bare", "attacks": "bare"})
    assert layout.needs[0].model.objective.attack == Attack("bare", 0.25)


def test_a_measure(model):
    pets = rl.load_images("pets", 32)
    called = rl.compare(model, model, pets, layers=["conv1", "fc"], metric="first-gap").values
    with torch.no_grad():
        gap = float(model.conv1(pets[:1][0]).mean() - model(pets[:1][0]).mean())
    np.testing.assert_allclose(called, [[1, np.exp(-abs(gap))], [np.exp(-abs(gap)), 1]], rtol=1e-5)
    typed = command(f"compare {ROBUST} --layer conv1 --layer fc --metric first-gap")
    np.testing.assert_allclose(typed[["conv1", "fc"]], called, rtol=1e-6)
    side = {"model": "robust", "layers": ["conv1", "fc"]}
    _, drawn = figure("heatmap", {"rows": side, "metric": "first-gap"})
    np.testing.assert_allclose(drawn["value"], called.ravel(), rtol=1e-6)
    assert set(drawn["measure"]) == {"First gap"}


def test_a_loss_a_schedule_and_an_architecture(model):
    images, labels = rl.load_images("pets", 32)[:]
    loss = scored(objective_of("halved", {}, Attack("dim"), 0), model, images, labels).loss
    expected = nn.functional.cross_entropy(model(images / 2), labels) / 2
    torch.testing.assert_close(loss, expected)

    own_model, schedule = (
        {"train": "halved", "arch": "Flat4"},
        {"training": {"schedule": "constant"}},
    )
    layout, _ = figure("bars", {"model": "mine"}, schedule, mine=own_model)
    (trained,) = (spec for spec in with_upstream(layout, set()) if isinstance(spec, Model))
    assert trained.folder.match("flat-4/halved-*")
    assert "Networks: Flat-4." in layout.provenance
    assert pd.read_csv(trained.folder / "metrics.csv")["learning_rate"].tolist() == [0.05] * 3
    assert cost_of(layout.needs[0]).device_memory > 0
    weights = trained.folder / "weights.safetensors"
    assert command(f"layers {weights} --out layers")["values"].tolist() == [48, 2]


def test_editors_learn_of_them():
    assert all(
        f'"{name}"' in schema_text() for name in ("dim", "times", "halved", "first-gap", "constant")
    )


@pytest.mark.parametrize(
    "registry", [ATTACKS, LOSSES, MEASURES, SCHEDULES], ids=lambda registry: registry.kind
)
def test_an_unknown_name_is_never_taken_for_a_known_one(registry):
    with pytest.raises(RobustlensError, match=f"Unknown {registry.kind} 'zzz'"):
        registry.find("zzz")
