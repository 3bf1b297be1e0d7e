"""Tests that a folder of `robustlens.train` is reused only by the training that wrote it."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

import robustlens as rl

pytestmark = pytest.mark.usefixtures("in_empty_folder")

IMAGES = torch.rand(48, 3, 4, 4, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(48) % 2
WEIGHTS = {"of the loss": 1.0}


def network(seed=0, activation=nn.ReLU, is_frozen=False):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 4), activation(), nn.Linear(4, 2))
    model[1].requires_grad_(not is_frozen)
    return model


def weighted(network, images, labels, attack):
    weight = WEIGHTS["of the loss"] * float(Path("weight.txt").read_text())
    return weight * F.cross_entropy(network(images), labels)


def train(model=None, held_out=slice(32, 40)):
    model, validation = model or network(), (IMAGES[held_out], LABELS[held_out])
    keys = {"epochs": 2, "batch_size": 16, "folder": "run", "validation": validation}
    rl.train(model, IMAGES[:32], LABELS[:32], weighted, **keys)
    return model.state_dict()


@pytest.fixture(autouse=True)
def first(in_empty_folder):
    Path("weight.txt").write_text("1")
    return train()


def test_the_same_training_gets_its_weights(first):
    stamp = Path("run/weights.safetensors").stat().st_mtime_ns
    torch.testing.assert_close(train(), first, rtol=0, atol=0)
    assert Path("run/weights.safetensors").stat().st_mtime_ns == stamp


@pytest.mark.parametrize(
    ("cause", "other"),
    [
        ("starting weights", lambda: train(network(seed=1))),
        ("layers", lambda: train(network(activation=nn.Tanh))),
        ("frozen parts", lambda: train(network(is_frozen=True))),
        ("validation images", lambda: train(held_out=slice(40, 48))),
        ("loss", lambda: (WEIGHTS.update({"of the loss": 2.0}), train())),
        ("file weight.txt", lambda: (Path("weight.txt").write_text("2.0"), train())),
    ],
)
def test_another_training_is_refused_with_what_differs(cause, other, monkeypatch):
    monkeypatch.setitem(WEIGHTS, "of the loss", 1.0)
    with pytest.raises(rl.RobustlensError, match=f"differs in its {cause}\\. Choose another"):
        other()


def test_the_advice_for_an_unseeded_start_works(first):
    with pytest.raises(rl.RobustlensError, match=r"torch\.manual_seed") as refusal:
        train(model := network(seed=1))
    model.load_state_dict(load_file(re.search(r"first load (\S+) into", str(refusal.value))[1]))
    torch.testing.assert_close(train(model), first, rtol=0, atol=0)
