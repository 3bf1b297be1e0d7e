"""Tests the l0, patch, spatial and targeted attacks against closed forms and plain loops."""

from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from linear import Linear
from scipy import ndimage
from torch import nn

import robustlens as rl
from robustlens.attacks import make


def sparse_task(norm, classes):
    """Return a linear model, images, labels, a budget, and which of the images are robust.

    Robustness is worked out exactly, from the most that each pixel can take off a margin.
    """
    model = nn.Sequential(nn.Flatten(), nn.Linear(300, classes))
    weights = model[1].weight.detach()
    strengths = torch.linspace(0, 0.45, 200).view(-1, 1)  # how far each image leans to its class
    leaning = 0.5 + strengths * weights[torch.arange(200) % classes].sign()
    images = (leaning + 0.1 * torch.randn(200, 300)).clamp(0, 1).view(200, 3, 10, 10)
    model[1].bias.data = -weights.sum(1) / 2
    logits = model(images).detach()
    labels, eps = logits.argmax(1), {"l0": 8, "patch": 4}[norm]
    gradients = (weights[labels, None] - weights).view(200, classes, 3, 10, 10)
    gains = torch.maximum(gradients * images[:, None], gradients * (images[:, None] - 1)).sum(2)
    if norm == "l0":
        lost = gains.flatten(2).topk(eps).values.sum(2)
    else:
        lost = gains.unfold(2, eps, 1).unfold(3, eps, 1).sum((4, 5)).amax((2, 3))
    robust = (logits.gather(1, labels[:, None]) - logits - lost >= 0).all(1)
    assert 20 < robust.sum() < 180
    return model, images, labels, eps, robust


def changes(attacked, images, norm):
    changed = (attacked != images).any(1)
    if norm == "l0":
        return changed.sum((1, 2))
    return torch.tensor(
        [
            np.ptp(np.argwhere(mask), axis=0).max() + 1 if mask.any() else 0
            for mask in changed.numpy()
        ]
    )


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("norm", ["l0", "patch"])
def test_exactly_the_robust_images_of_a_linear_model_withstand(norm, classes):
    model, images, labels, eps, robust = sparse_task(norm, classes)
    attacked = make(norm, eps=eps)(model, images, labels)
    assert torch.equal(model(attacked).argmax(1) == labels, robust)
    assert changes(attacked, images, norm).max() == eps


@pytest.mark.parametrize("norm", ["l0", "patch"])
def test_sparse_rs_comes_close_without_a_gradient(norm):
    model, images, labels, eps, robust = sparse_task(norm, 2)
    attack = make("sparse-rs", norm=norm, eps=eps, queries=1500)
    attacked = attack(model, images, labels, torch.Generator().manual_seed(0))
    withstood = model(attacked).argmax(1) == labels
    assert withstood[robust].all()
    assert withstood.sum() - robust.sum() <= 0.3 * (~robust).sum()
    assert changes(attacked, images, norm).max() == eps


@pytest.mark.parametrize("norm", ["l0", "patch"])
def test_an_audit_is_exact_too(norm):
    model, images, labels, eps, robust = sparse_task(norm, 2)
    audit = rl.audit(model, images, labels, norm, eps, "quick")
    np.testing.assert_array_equal(audit.record.worst, robust)
    assert (audit.flags, "sparse-rs" in audit.record.attacks) == ([], True)


def test_spatial_is_a_plain_loop_over_its_grid():
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 9 * 12, 3))
    images = F.interpolate(torch.rand(40, 3, 2, 2), (9, 12), mode="bilinear") * F.pad(
        torch.ones(5, 8), (2,) * 4
    )
    model[1].bias.data -= model(images).detach().mean(0)
    labels, least = model(images).argmax(1), torch.full((40,), torch.inf)
    options = {"order": 1, "mode": "grid-constant"}
    for degrees, right, down in product([-6, -3, 0, 3, 6], *[[-0.3, 0, 0.3]] * 2):
        turned = ndimage.rotate(images.numpy(), degrees, (2, 3), reshape=False, **options)
        logits = model(torch.from_numpy(ndimage.shift(turned, (0, 0, down, right), **options)))
        rivals = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
        least = least.minimum(logits[range(40), labels] - rivals)
    assert 4 < (least > 0).sum() < 36
    attack = make("spatial", degrees=6, pixels=0.3, angles=5, shifts=3)
    logits = model(attack(model, images, labels))
    margins = logits[range(40), labels] - logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    torch.testing.assert_close(margins, least, atol=1e-5, rtol=0)
    rows = rl.evaluate(model, images, labels, attack).per_image.query("attack == 'spatial'")
    np.testing.assert_array_equal(rows["prediction"] == rows["label"], least > 0)
    audit = rl.audit(model, images, labels, "spatial", 6, pixels=0.3)
    assert 0 < audit.accuracy <= 100 * (least > 0).double().mean()
    assert "rotations of 6° and shifts of 0.3 pixels" in audit.summary()


@pytest.mark.parametrize("name", ["l0", "patch", "spatial"])
def test_training_against_a_threat_raises_the_loss_that_it_trains_on(name):
    task, losses = Linear(3), []
    for keys in ({"loss": "standard"}, {"attack": name, "clean_weight": 0}):
        history = rl.train(
            task.network,
            task.images,
            task.labels,
            epochs=1,
            learning_rate=1e-9,
            augment=False,
            **keys,
        )
        losses.append(history.to_frame()["train_loss"][0])
    assert losses[1] > 1.5 * losses[0]


def test_an_attack_towards_a_class_takes_torchattacks_steps():
    torchattacks, task = pytest.importorskip("torchattacks"), Linear(5)
    oracle = torchattacks.BIM(task.network, 0.01, 0.002, 8)
    oracle.set_mode_targeted_by_label(quiet=True)
    expected = oracle(task.images, torch.full_like(task.labels, 3))
    attack = make("bim", eps=0.01, steps=8, step_size=0.002, target=3)
    torch.testing.assert_close(attack(task.network, task.images, task.labels), expected)


@pytest.mark.parametrize("name", ["linf", "l2", "l0", "patch", "apgd-ce", "square"])
def test_evaluate_reports_how_many_images_reach_the_target(name):
    task, eps = Linear(5), {"l2": 3, "l0": 30, "patch": 5}.get(name, 0.25)
    result = rl.evaluate(task.network, task.images, task.labels, make(name, eps=eps, target=0))
    assert result.to_frame()["reached"][1] == 100
    with pytest.raises(rl.RobustlensError, match=r"class 5, but the model's classes are 0\.\.4"):
        make(name, eps=eps, target=5)(task.network, task.images, task.labels)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("l0", {"eps": 2.5}, "whole number"),
        ("patch", {"eps": 7}, "does not fit into images of 6x6"),
    ],
)
def test_an_impossible_budget_is_refused(name, settings, message):
    task = Linear()
    with pytest.raises(rl.RobustlensError, match=message):
        make(name, **settings)(task.network, task.images, task.labels)
