"""Tests that a killed training ends with an unbroken one's weights, or says that it cannot."""

import copy
import itertools
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
import trainings
from torch import nn
from torch.utils.data import DataLoader, Sampler, TensorDataset

import robustlens as rl
from robustlens.datasets import pixels
from robustlens.training.step.update import Step

pytestmark = pytest.mark.usefixtures("in_empty_folder")
DATA = TensorDataset(trainings.IMAGES, trainings.LABELS)


@pytest.mark.parametrize("scenario", ["stateful", "streamed"])
@pytest.mark.filterwarnings("error:.*starts over")
def test_a_killed_script_resumes_to_the_same_bits(scenario, monkeypatch):
    # `trainings.train` changes this constant, so monkeypatch must restore it afterwards.
    monkeypatch.setattr(pixels, "MOST_HELD", pixels.MOST_HELD)
    command = sys.executable, trainings.__file__, "cut", scenario
    killed = subprocess.run(command, env=os.environ | {"KILL_AT": "0.6", "OMP_NUM_THREADS": "1"})
    assert (killed.returncode, Path("cut", scenario, "resume.safetensors").exists()) == (-9, True)
    whole, resumed, loaded = (trainings.train(Path(name), scenario) for name in ("a", "cut", "cut"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    torch.testing.assert_close(loaded, whole, rtol=0, atol=0)


def in_a_closure():
    mean = torch.zeros(3)

    def loss(network, images, labels, attack):
        mean.lerp_((logits := network(images)).detach().mean(0) + torch.arange(3), 0.5)
        return F.cross_entropy(logits + mean, labels)

    return {"loss": loss}


def in_a_counter():
    calls = itertools.count(1)
    return {"loss": lambda network, x, y, attack: F.cross_entropy(network(x), y) / next(calls)}


def on_the_network():
    def loss(network, images, labels, attack):
        network.calls = getattr(network, "calls", 0) + 1
        return F.cross_entropy(network(images), labels) / network.calls

    return {"loss": loss}


def in_a_plain_attribute():
    class Lazy(nn.Module):
        def forward(self, network, images, labels, attack):
            if not hasattr(self, "teacher"):
                self.teacher = copy.deepcopy(network).requires_grad_(False)
            logits = network(images)
            return F.cross_entropy(logits, labels) + F.mse_loss(logits, self.teacher(images))

    return {"loss": Lazy()}


def in_an_attack():
    last = {}

    def attack(model, images, labels):
        last["noise"] = (last.get("noise", 0) + 0.01 * torch.rand(images.shape)).clamp(0, 0.1)
        return (images + last["noise"]).clamp(0, 1)

    return {"attack": attack}


def in_a_sampler():
    class Rotating(Sampler):
        turns = 0

        def __len__(self):
            return len(DATA)

        def __iter__(self):
            self.turns += 1
            return iter(torch.arange(len(DATA)).roll(self.turns).tolist())

    return {"images": DataLoader(DATA, 7, sampler=Rotating()), "loss": "standard"}


def trained(keys, folder, steps=None):
    """Train, and return the weights and the step count. Interrupt after `steps` steps if given."""
    call, count, network = Step.__call__, itertools.count(), trainings.network(False)

    def step(*arguments):
        if next(count) == steps:
            raise KeyboardInterrupt
        call(*arguments)

    with patch.object(Step, "__call__", step):
        rl.train(network, **{"images": DATA} | keys, epochs=3, batch_size=7, folder=folder)
    return network.state_dict(), next(count)


@pytest.mark.parametrize(
    "keys",
    [in_a_closure, in_a_counter, on_the_network, in_a_plain_attribute, in_an_attack, in_a_sampler],
)
def test_state_that_cannot_be_saved_makes_the_training_start_over(keys):
    with pytest.raises(KeyboardInterrupt):
        trained(keys(), "cut", steps=7)
    with pytest.warns(UserWarning, match="starts over.*cannot be saved"):
        resumed = trained(keys(), "cut")
    torch.testing.assert_close(resumed, trained(keys(), "whole"), rtol=0, atol=0)


def test_state_that_has_moved_on_since_the_interruption_is_refused():
    with pytest.raises(KeyboardInterrupt):
        trained(keys := in_a_closure(), "cut", steps=7)
    with pytest.raises(rl.RobustlensError, match=r"cannot be saved|another"):
        trained(keys, "cut")


def test_a_module_whose_extra_state_is_in_its_state_dict_resumes():
    class Counting(nn.Module):
        calls = 0

        def get_extra_state(self):
            return {"calls": self.calls}

        def set_extra_state(self, state):
            self.calls = state["calls"]

        def forward(self, network, images, labels, attack):
            self.calls += 1
            return F.cross_entropy(network(images), labels) / self.calls

    with pytest.raises(KeyboardInterrupt):
        trained({"loss": Counting()}, "cut", steps=7)
    weights, steps = trained({"loss": Counting()}, "cut")
    assert steps == 3
    torch.testing.assert_close(weights, trained({"loss": Counting()}, "whole")[0], rtol=0, atol=0)
