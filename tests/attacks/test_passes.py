"""Tests that an image's result does not depend on how images are grouped into passes."""

import pytest
import torch
from torch import nn

import robustlens as rl
from robustlens.attacks.threats import norms
from robustlens.evaluation import pools
from robustlens.models.fast_copies import choosing
from robustlens.runtime.hardware import passes

SETTINGS = {
    "linf": {"eps": 0.003, "steps": 3, "restarts": 3, "targets": 2},
    "l2": {"eps": 0.04, "steps": 2, "restarts": 4},
    "l1": {"eps": 0.3, "steps": 3, "restarts": 2},
    "apgd-ce": {"eps": 0.003, "steps": 3, "restarts": 3},
    "apgd-t": {"norm": "l1", "eps": 0.3, "steps": 5, "targets": 3},
    "square": {"eps": 0.01, "queries": 25},
    "autoattack": {"norm": "l2", "eps": 0.04, "steps": 2, "queries": 15},
    "l0": {"eps": 1, "steps": 1, "targets": 1, "restarts": 2},
    "spatial": {"degrees": 1, "pixels": 0.01, "angles": 3, "shifts": 3},
    "sparse-rs": {"norm": "patch", "eps": 1, "queries": 5},
    "cw": {"steps": 5, "c": 0.1, "step_size": 0.004},
}


@pytest.fixture
def task():
    layers = nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Flatten(), nn.Linear(512, 10)
    model, images = nn.Sequential(*layers).double().eval(), torch.rand(40, 3, 10, 10).double()
    model[3].bias.data -= model(images).mean(0)
    return model, images, model(images).argmax(1)


def fill_as_a_gpu_does(monkeypatch):
    """Pool the batches, put runs side by side, and drop fooled images only every tenth step."""
    monkeypatch.setattr(pools, "device_of", lambda *_: torch.device("cuda"))
    monkeypatch.setattr(passes.Passes, "size", lambda *_: 100)
    for module in ("search.successes", "autoattack.square", "threats.spatial"):
        place = f"robustlens.attacks.{module}.should_drop_fooled"
        monkeypatch.setattr(place, lambda steps, _: steps % 10 == 2)


@pytest.mark.parametrize("name", SETTINGS)
def test_each_image_gets_the_same_result_however_passes_are_filled(name, task, monkeypatch):
    attack = rl.attacks.make(name, **SETTINGS[name])
    monkeypatch.setattr(passes, "CPU_IMAGES", (1, 3))
    apart = rl.evaluate(*task, attack, batch_size=16).per_image.query("attack == @name")
    fill_as_a_gpu_does(monkeypatch)
    together = rl.evaluate(*task, attack, batch_size=16).per_image.query("attack == @name")
    assert 1 < (apart["prediction"] == apart["label"]).sum() < 37
    assert apart["prediction"].equals(together["prediction"])
    assert apart["l2"].tolist() == pytest.approx(together["l2"].tolist(), rel=1e-6)


def test_an_audit_does_too(task, monkeypatch):
    apart = rl.audit(*task, eps=0.003, effort="quick", batch_size=16).record
    fill_as_a_gpu_does(monkeypatch)
    together = rl.audit(*task, eps=0.003, effort="quick", batch_size=16).record
    assert 3 < apart.worst.sum() < 37
    assert together.distances == pytest.approx(apart.distances, rel=1e-4)


def test_the_fast_copy_is_built_once_for_all_batches_and_attacks(task, monkeypatch):
    built, build = [], choosing.fastest_copy
    monkeypatch.setattr(
        choosing, "fastest_copy", lambda *arguments: built.append(1) or build(*arguments)
    )
    rl.evaluate(*task, ["linf", "l2"], batch_size=8)
    assert len(built) == 1


def test_no_pass_exceeds_the_batch_size(task):
    model, sizes = task[0], []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    rl.evaluate(*task, rl.attacks.make("linf", eps=1e-4, steps=1, restarts=9), batch_size=8)
    assert max(sizes) == 8


@pytest.mark.parametrize("count", [1, 17, 130, 256, 300, 930, 2047])
def test_a_gpus_passes_have_few_sizes_and_little_padding(count):
    sizes = list(passes.fixed_sizes(count, 256))
    assert set(sizes) <= {16, 32, 64, 128, 256}
    assert sum(sizes[:-1]) < count <= sum(sizes) <= max(1.2 * count, count + 15)


@pytest.mark.parametrize("total", [0, 0.01, 1, 1e3])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_sorting_finds_the_amounts_that_newtons_method_does(norm, total):
    weights, room = torch.rand(2, 6, 3, 5, 5).double().sub(0.1).clamp_min(0)
    speeds = weights if norm == "l2" else weights.new_ones(())
    problem = weights, room, torch.full((6, 1, 1, 1), total).double(), speeds
    actual, expected = norms._fill_by_sorting(*problem), norms._fill_evenly(*problem)
    torch.testing.assert_close(weights * actual, weights * expected, atol=1e-5, rtol=0)
