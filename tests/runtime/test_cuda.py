"""Tests the GPU's code paths against the CPU's, or against eager steps on the GPU."""

import copy

import numpy as np
import pytest
import torch
from support import OBJECTIVES, noise_images, quick_attack, tiny_model

import robustlens as rl
from robustlens.models.networks.building import build
from robustlens.specs import Objective
from robustlens.training.run import trainer as trainers

pytestmark = pytest.mark.cuda
GPU = torch.device("cuda", 0)


def trained(objective):
    trainer = trainers.Trainer(tiny_model(objective), noise_images(128), GPU)
    return trainer, [trainer.train_epoch(epoch, lambda: None)["train_loss"] for epoch in (1, 2)]


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_replayed_graph_trains_as_eager_steps_do(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    replayed, losses = trained(OBJECTIVES[name])
    monkeypatch.setattr(trainers, "ReplayedStep", lambda step: step)
    eager, eager_losses = trained(OBJECTIVES[name])
    assert losses == pytest.approx(eager_losses, rel=1e-3)
    torch.testing.assert_close(
        replayed.network.fc.weight, eager.network.fc.weight, rtol=0, atol=2e-3
    )


def test_the_compiled_network_trains_as_the_plain_one_does(monkeypatch):
    _, plain = trained(OBJECTIVES["linf"])
    monkeypatch.setattr(trainers, "COMPILE_FROM_STEPS", 0)
    assert trained(OBJECTIVES["linf"])[1] == pytest.approx(plain, rel=0.01)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_replayed_step_never_waits_for_the_device(name):
    trainer, _ = trained(OBJECTIVES[name])
    before = trainer.network.fc.weight.clone()
    batch = next(trainer.batches.epoch(1, torch.cuda.default_generators[0]))
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer._main_step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(trainer.network.fc.weight, before)


def test_augmix_trains():
    _, (first, second) = trained(Objective("augmix", divergence_weight=12))
    assert second < first


@pytest.mark.parametrize(("metric", "tolerance"), [("cka", 1e-6), ("procrustes", 1e-5)])
def test_similarity_is_the_cpus(metric, tolerance):
    model, images = build("wrn-10-2"), torch.rand(64, 3, 32, 32)
    on_gpu = copy.deepcopy(model).to(GPU)
    expected = rl.compare(model, model, images, metric=metric).values
    actual = rl.compare(on_gpu, on_gpu, images, metric=metric).values
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", rl.attacks.ATTACKS)
def test_an_attack_reaches_the_cpus_loss(name):
    model, images = build("wrn-10-1").eval(), torch.rand(16, 3, 32, 32)
    labels, attack = model(images).argmax(1), quick_attack(name)

    def loss(inputs):
        return torch.nn.functional.cross_entropy(model(inputs), labels).item()

    on_cpu, on_gpu = (
        loss(attack(network, images, labels, torch.Generator().manual_seed(0))) - loss(images)
        for network in (model, copy.deepcopy(model).to(GPU))
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.25, abs=1e-4)
