"""Tests the losses, schedules and crops of a training step against their formulas."""

import copy

import pytest
import support
import torch
import torch.nn.functional as F
from support import networks_of, noise_images, tiny_model
from torch import nn

from robustlens.activations.reductions import gram_triangle
from robustlens.activations.taps import tap
from robustlens.specs import Attack, Dataset, Objective, Recipe
from robustlens.training import schedules
from robustlens.training.batches.augmentation import padded_crop, resized_crop
from robustlens.training.objectives import attacks_of
from robustlens.training.run.trainer import Trainer

CPU = torch.device("cpu")


def seeded():
    return torch.Generator().manual_seed(0)


def scored(objective, network, images, labels):
    scores = support.scored(objective, network, images, labels)
    return scores.loss, scores.logits


@pytest.fixture
def batch():
    network = nn.Sequential(nn.Flatten(), nn.Linear(3072, 10))
    return network, torch.rand(8, 3, 32, 32), torch.arange(8)


def test_the_papers_schedule_and_update_are_torchs_cosine_and_sgd():
    recipe = Recipe(5, 16, "cosine", 0.1, 0.9, 1e-4, 8)
    trainer = Trainer(tiny_model(recipe=recipe), noise_images(16), CPU)
    twin = copy.deepcopy(trainer.network)
    sgd = torch.optim.SGD(twin.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, T_max=5, eta_min=1e-4)
    images, labels = torch.rand(4, 3, 32, 32), torch.arange(4)
    for step in range(5):
        assert 0.1 * schedules.cosine(step, 5) == pytest.approx(cosine.get_last_lr()[0])
        names, weights = zip(*trainer.network.named_parameters(), strict=True)
        loss = F.cross_entropy(trainer.network(images), labels)
        trainer._optimiser.follow_schedule(schedules.cosine(step, 5))
        trainer._optimiser.step(dict(zip(names, torch.autograd.grad(loss, weights), strict=True)))
        sgd.zero_grad()
        F.cross_entropy(twin(images), labels).backward()
        sgd.step(), cosine.step()
    torch.testing.assert_close(
        trainer.network.state_dict(), twin.state_dict(), atol=1e-4, rtol=1e-3
    )


def test_the_adversarial_loss_is_the_mean_of_two_cross_entropies(batch):
    network, images, labels = batch
    objective = Objective("pgd", Attack("linf", 0.03, 2), clean_weight=0.5)
    adversarial = attacks_of(objective)[0](*batch, seeded())
    expected = sum(F.cross_entropy(network(side), labels) for side in (images, adversarial)) / 2
    torch.testing.assert_close(scored(objective, *batch)[0], expected)


def test_trades_adds_beta_times_the_divergence_that_its_attack_raised(batch):
    network, images, labels = batch

    def extra_loss(steps):
        objective = Objective("trades", Attack("linf", 0.03, steps), divergence_weight=6)
        loss, logits = scored(objective, *batch)
        p, q = network(images).softmax(1), logits.softmax(1)
        extra = loss - F.cross_entropy(network(images), labels)
        torch.testing.assert_close(extra, 6 * (p * (p / q).log()).sum(1).mean())
        return extra

    assert extra_loss(5) > 100 * extra_loss(0)


@pytest.mark.parametrize(("name", "weight"), [("mart", 6), ("kim-mart", 0.5), ("kim-trades", 0.5)])
def test_mart_and_the_bottleneck_papers_variants(batch, name, weight):
    network, images, labels = batch
    objective = Objective(name, Attack("pgd", 0.03, 2), divergence_weight=weight)
    loss, logits = scored(objective, *batch)
    expected = 0
    for p, q, label in zip(network(images).softmax(1), logits.softmax(1), labels, strict=True):
        divergence = (p * (p / q).log()).sum()
        expected -= q[label].log()
        if name == "kim-trades":
            expected += weight * divergence
        else:
            rival = max(share for other, share in enumerate(q) if other != label)
            expected += weight * (1 - p[label]) * divergence - (1.0001 - rival).log()
    torch.testing.assert_close(loss, expected / 8)
    assert F.cross_entropy(logits, labels) > F.cross_entropy(network(images), labels) + 0.5


@pytest.mark.parametrize(("evaluation_mode", "updates"), [(True, 1), (False, 3)])
def test_attacks_update_batch_norm_only_in_training_mode(batch, evaluation_mode, updates):
    network = nn.Sequential(nn.BatchNorm2d(3), batch[0])
    objective = Objective("pgd", Attack("pgd", 0.03, 2), evaluation_mode=evaluation_mode)
    scored(objective, network, *batch[1:])
    assert network[0].num_batches_tracked == updates


def test_the_bottleneck_papers_rate_falls_after_epochs_20_and_40():
    rates = [0.01 * schedules.thirds(step, 60 * 500) for step in (9999, 10000, 19999, 20000, 29999)]
    assert rates == pytest.approx([0.01, 0.002, 0.002, 0.0004, 0.0004])


def test_augmix_adds_the_jensen_shannon_divergence_of_three_views(batch):
    network, images, labels = batch
    seen = []
    network.register_forward_hook(lambda _module, _inputs, logits: seen.append(logits))
    objective = Objective("augmix", divergence_weight=12)
    loss, _ = scored(objective, *batch)
    views = seen[0].softmax(1).view(3, 8, 10)
    divergence = (views * (views / views.mean(0)).log()).sum(2).mean()
    assert divergence > 1e-4
    torch.testing.assert_close(loss, F.cross_entropy(network(images), labels) + 12 * divergence)


@pytest.mark.parametrize("mirror", [False, True])
def test_crops_are_all_the_windows_of_the_padded_image_and_no_others(mirror):
    pixels = torch.randint(1, 256, (1, 8, 8, 3), dtype=torch.uint8)
    padded = F.pad(pixels[0].permute(2, 0, 1) / 255, [4] * 4)
    windows = [padded[:, top : top + 8, left : left + 8] for top in range(9) for left in range(9)]
    windows += [window.flip(2) for window in windows if mirror]
    crops = padded_crop(pixels.expand(3000, -1, -1, -1), mirror, seeded())
    assert torch.equal(crops.unique(dim=0), torch.stack(windows).unique(dim=0))


def test_resized_crops_cover_the_usual_areas_and_half_are_mirrored():
    ramp = torch.arange(0, 256, 4, dtype=torch.uint8).expand(64, 64)
    pixels = torch.stack([ramp, ramp.T, ramp], dim=2).expand(1000, -1, -1, -1)
    crops = resized_crop(pixels, 32, True, seeded())
    widths, heights = crops[:, 0, 0, -1] - crops[:, 0, 0, 0], crops[:, 1, -1, 0] - crops[:, 1, 0, 0]
    areas = widths.abs() * heights
    assert 0.07 < areas.min() < 0.09
    assert 0.88 < areas.max() <= 1
    assert 0.45 < (widths < 0).float().mean() < 0.55


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "size"), networks_of({"scale": "paper"}))
def test_each_paper_size_network_takes_a_training_step_and_an_extraction(arch, size):
    recipe, robust = (
        Recipe(1, 4, "cosine", 0.1, 0.9, 0, 4),
        Objective("pgd", Attack("linf", 0.03, 1)),
    )
    spec = tiny_model(robust, arch=arch, dataset=Dataset("noise", size=size), recipe=recipe)
    trainer = Trainer(spec, noise_images(4, 255 if size == 224 else size), CPU)
    first = next(trainer.network.parameters()).detach().clone()
    assert 0 < trainer.train_epoch(1, lambda: None)["train_loss"] < 20
    assert not torch.equal(next(trainer.network.parameters()), first)
    triangles = tap(trainer.network, torch.rand(4, 3, size, size), None, gram_triangle)
    assert len(triangles) >= 46
    assert all(triangle.shape == (10,) and triangle[0] > 0 for triangle in triangles.values())
