"""Tests the loading of checkpoints as common training frameworks write them."""

import argparse
import collections
import datetime
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import robustlens as rl
from robustlens.models.networks.building import build
from robustlens.models.networks.layers import Standardize

pytestmark = pytest.mark.usefixtures("in_empty_folder")
MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]
BUILDERS = [
    {"arch": "wrn-10-1"},
    {"factory": "robustlens.models.networks.building:build", "arguments": {"arch": "wrn-10-1"}},
]


@pytest.fixture
def network():
    return build("wrn-10-1").eval()


def wrapped(**parts):
    return nn.ModuleDict(parts).state_dict()


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize(
    "save",
    [
        lambda net: {"net": net.state_dict(), "args": argparse.Namespace(out=Path("runs"))},
        lambda net: {"net": net.state_dict(), "acc": np.float32(0.9), "curve": np.arange(3.0)},
        lambda net: {"net": net.state_dict(), "log": collections.defaultdict(list, loss=[1])},
        lambda net: {"state": {"model": net.state_dict()}, "at": datetime.datetime(2020, 1, 1)},
        lambda net: {**net.state_dict(), "epoch": 3},
        lambda net: (3, net.state_dict()),
        lambda net: {"states": [net.state_dict(), {"lr": 0.1}]},
        lambda net: torch.optim.swa_utils.AveragedModel(net).state_dict(),
        lambda net: {"state_dict": wrapped(backbone=net, loss_fn=nn.NLLLoss(torch.ones(10)))},
        lambda net: {
            name.replace("block1.", "block1._orig_mod."): tensor
            for name, tensor in net.state_dict().items()
        },
    ],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_the_network_is_found_among_the_trainers_state(network, save, builder, zipped):
    torch.save(save(network), "net.pt", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(
        rl.load_model("net.pt", **builder).state_dict(), network.state_dict()
    )


@pytest.mark.parametrize("builder", BUILDERS)
def test_a_wrappers_standardisation_is_applied_once(network, builder):
    state = wrapped(model=network, attacker=nn.ModuleDict({"model": network}))
    state |= {"normalizer.new_mean": torch.tensor(MEAN), "normalizer.new_std": torch.tensor(STD)}
    torch.save(state, "net.pt")
    images = torch.rand(2, 3, 32, 32)
    expected = network(Standardize(MEAN, STD).apply_to(images))
    for options in ({}, {"mean": MEAN, "std": STD}):
        torch.testing.assert_close(rl.load_model("net.pt", **builder, **options)(images), expected)
    with pytest.raises(rl.RobustlensError, match="has a mean of its own"):
        rl.load_model("net.pt", **builder, mean=[0.1])


def test_what_may_change_the_answers_is_not_dropped(network):
    torch.save(wrapped(backbone=network, head=nn.Linear(10, 2)), "net.pt")
    with pytest.raises(rl.RobustlensError, match=r"2 unexpected \(head\.bias"):
        rl.load_model("net.pt", "wrn-10-1")
    torch.save(wrapped(student=network, teacher=build("wrn-10-1")), "net.pt")
    with pytest.raises(rl.RobustlensError, match=r"several sets of weights \(student"):
        rl.load_model("net.pt", "wrn-10-1")


def test_a_width_that_would_fill_the_memory_is_refused_unbuilt(network):
    torch.save(network.state_dict(), "net.pt")
    with pytest.raises(rl.RobustlensError, match="of another shape"):
        rl.load_model("net.pt", "wrn-10-1000")
