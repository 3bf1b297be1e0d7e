"""Tests, without a GPU, how a run copes with a host's drivers, precision and limited memory."""

import sys

import pytest
import torch
import yaml
from linear import Linear
from support import ROOT, quick_attack
from torch import nn
from typer.testing import CliRunner

import robustlens as rl
from robustlens.attacks import ATTACKS
from robustlens.cli import app
from robustlens.models.networks.building import build
from robustlens.pipeline.stages import job
from robustlens.runtime.hardware.footprint import footprint, recomputing
from robustlens.runtime.hardware.passes import Passes
from robustlens.runtime.modes import measuring


def test_the_conda_environment_takes_torch_from_pip():
    *from_conda, from_pip = yaml.safe_load((ROOT / "envs/robustlens.yaml").read_bytes())[
        "dependencies"
    ]
    assert not [name for name in from_conda if "torch" in name]
    assert {name.partition(">")[0] for name in from_pip["pip"]} >= {"torch", "torchvision"}


@pytest.mark.parametrize(
    ("build_for", "driver", "cause"),
    [(None, ["580.1"], "has no CUDA"), ("13.0", ["470.2"], "470.2"), ("13.0", [], "partition")],
)
def test_a_job_without_a_gpu_names_the_cause(monkeypatch, build_for, driver, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", build_for)
    monkeypatch.setattr("robustlens.runtime.hardware.devices.query_gpus", lambda _: driver)
    with pytest.raises(rl.RobustlensError, match=cause):
        job._require_gpu()
    result = CliRunner().invoke(app, "doctor --config device=cuda")
    assert (result.exit_code, cause in result.output) == (1, True)


def test_doctor_finds_this_host_sound():
    result = CliRunner().invoke(app, "doctor", catch_exceptions=False)
    assert (result.exit_code, result.output.count("agrees with") >= 4) == (0, True), result.output


@pytest.mark.parametrize("name", ["apgd-ce", "fab", "autoattack"])
def test_an_attack_on_the_cpu_never_touches_a_card(monkeypatch, name):
    """NVML counts a GPU even if its driver is too old for torch."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda *_: sys.exit("The driver is too old."))
    task = Linear(10)
    assert not task.withstanding(task.network, quick_attack(name, eps=0.2)).any()


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_the_older_switch_for_tf32_can_be_read_while_measuring(precision):
    torch.set_float32_matmul_precision(precision)
    try:
        with measuring(nn.Identity()):
            assert not torch.backends.cuda.matmul.allow_tf32
        assert torch.backends.cuda.matmul.allow_tf32
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_footprint_is_what_autograd_keeps():
    """Autograd keeps the network's input, and each ReLU's output, which the next layer shares."""

    class Block(nn.Sequential): ...

    blocks = (Block(nn.Linear(8, 20), nn.ReLU(), nn.Linear(20, 8), nn.ReLU()) for _ in range(3))
    network = nn.Sequential(*blocks)
    sizes = footprint(network, network, torch.rand(1, 8))
    assert (sizes.whole, sizes.between, sizes.block) == (4 * (8 + 3 * 28), 4 * 3 * 8, 4 * 36)


def test_recomputing_keeps_what_its_footprint_says():
    network, images, saved = build("resnet-50-w8"), torch.rand(4, 3, 64, 64), {}
    expected = footprint(network, network, images)

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.nbytes * (tensor.shape[:1] == (4,))
        return tensor

    with (
        torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
        recomputing(network),
    ):
        logits = network(images)
    assert logits.requires_grad
    assert sum(saved.values()) / 4 <= 1.05 * expected.between < 0.5 * expected.whole


@pytest.mark.parametrize("name", ["l2", "apgd-t", "fab", "cw"])
def test_an_attack_in_pieces_finds_the_same_images(monkeypatch, name):
    layers = nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(144, 5)
    network, images = nn.Sequential(*layers).double().eval(), torch.rand(11, 3, 8, 8).double()
    task, attack = (network, images, network(images).argmax(1)), quick_attack(name)
    whole, sizes = attack(*task, torch.Generator().manual_seed(0)), set()
    monkeypatch.setattr(Passes, "size", lambda *_: 3)
    monkeypatch.setattr(Passes, "most_awaiting_backward", lambda *_: 3)
    network[1].register_forward_hook(lambda _, __, z: sizes.add(len(z) * z.requires_grad))
    torch.testing.assert_close(attack(*task, torch.Generator().manual_seed(0)), whole)
    assert (3 in sizes, 11 in sizes) == (True, False)


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_is_costed_in_the_precision_that_it_searches_in(name):
    assert ATTACKS[name].may_round == rl.attacks.make(name).may_round
