"""Tests the basic attacks on a linear model, and every attack's repeatability and side effects."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import quick_attack
from torch import nn

from robustlens import RobustlensError, attacks
from robustlens.models.networks.building import build


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.fixture
def linear():
    """Return a linear model of two classes, images, labels and the direction of the best attack.

    With two classes, that direction is the difference of the two weight vectors.
    """
    model = nn.Sequential(nn.Flatten(), nn.Linear(3072, 2))
    images, labels = 0.25 + 0.5 * torch.rand(8, 3, 32, 32), torch.arange(8) % 2
    weights = model[1].weight.detach()
    return model, images, labels, (weights[1 - labels] - weights[labels]).view_as(images)


@pytest.mark.parametrize("name", ["linf", "fgsm"])
def test_linf_attacks_find_the_optimal_corner(linear, name):
    model, images, labels, ascent = linear
    adversarial = attacks.make(name, eps=0.01)(model, images, labels)
    torch.testing.assert_close(adversarial, images + 0.01 * ascent.sign())


def test_l2_finds_the_optimal_direction(linear):
    model, images, labels, ascent = linear
    adversarial = attacks.make("l2", eps=0.5, steps=40, step_size=0.25)(model, images, labels)
    best = 0.5 * F.normalize(ascent.flatten(1))
    torch.testing.assert_close((adversarial - images).flatten(1), best, atol=1e-5, rtol=0)


def test_apgd_returns_its_highest_loss_where_it_cannot_fool(linear):
    model, images, _, _ = linear
    model[1].bias.data = torch.tensor([3.0, 0.0])
    labels = torch.zeros(8, dtype=torch.long)
    adversarial = attacks.make("apgd-ce", eps=0.001, steps=10)(model, images, labels)
    assert (model(adversarial).argmax(1) == labels).all()
    ascent = (model[1].weight[1] - model[1].weight[0]).detach().view(3, 32, 32)
    torch.testing.assert_close(adversarial, images + 0.001 * ascent.sign())


@pytest.mark.parametrize("name", ["jpeg", "gabor", "snow"])
def test_steps_raise_the_loss_above_the_random_start(linear, name):
    model, images, labels, _ = linear
    start, end = (
        attacks.make(name, steps=steps)(model, images, labels, seeded()) for steps in (0, 10)
    )
    assert F.cross_entropy(model(end), labels) > F.cross_entropy(model(start), labels) + 0.1


@pytest.mark.parametrize("name", ["snow", "gabor"])
def test_the_variant_differs_only_once_steps_are_taken(linear, name):
    other = {"snow": "projected", "gabor": "sparse"}[name]
    for steps, same in ((0, True), (2, False)):
        first, second = (
            attacks.make(name, steps=steps, variant=variant)(*linear[:3], seeded())
            for variant in ("reference", other)
        )
        assert torch.equal(first, second) is same


@pytest.mark.parametrize("name", attacks.ATTACKS)
def test_an_attack_is_repeatable_and_leaves_everything_as_found(name):
    model = build("wrn-10-1").train()
    model.bn1.eval()
    before = copy.deepcopy(model.state_dict())
    images = torch.rand(4, 3, 32, 32)
    labels = copy.deepcopy(model).eval()(images).argmax(1)
    original, random_state = images.clone(), torch.get_rng_state()
    attack = quick_attack(name)

    with torch.no_grad():
        adversarial = attack(model, images, labels, seeded())
    assert torch.equal(adversarial, attack(model, images, labels, seeded()))
    attack(model, images, labels)

    assert 0 <= adversarial.min() <= adversarial.max() <= 1
    assert not adversarial.requires_grad
    assert torch.equal(images, original)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (model.training, model.bn1.training) == (True, False)
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["linf", "l2", "jpeg", "gabor", "snow"])
def test_a_zero_gradient_gives_no_nan(linear, name):
    model, images, labels, _ = linear
    nn.init.zeros_(model[1].weight)
    assert attacks.make(name, steps=2)(model, images, labels).isfinite().all()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("lnf", {}, "Did you mean 'linf'"),
        ("linf", {"eps": 8}, "Did you mean 8/255"),
        ("l2", {"eps": -1}, "at least 0"),
        ("linf", {"alpha": 0.1}, "no setting 'alpha'"),
        ("snow", {"variant": "light"}, "Snow variant"),
    ],
)
def test_bad_settings_are_named(name, settings, message):
    with pytest.raises(RobustlensError, match=message):
        attacks.make(name, **settings)


def test_numpy_numbers_and_arrays_are_taken(linear):
    model, images, labels, ascent = linear
    attack = attacks.make("linf", eps=np.float32(0.01), steps=np.int64(20))
    torch.testing.assert_close(
        attack(model, images.numpy(), labels.numpy()), images + 0.01 * ascent.sign()
    )


def test_bad_inputs_are_named(linear):
    model, images, labels, _ = linear
    attack = attacks.make("linf")
    with pytest.raises(RobustlensError, match=r"must lie in \[0, 1\]"):
        attack(model, 4 * images - 2, labels)
    with pytest.raises(RobustlensError, match=r"classes are 0\.\.1"):
        attack(model, images, labels + 1)
    with pytest.raises(RobustlensError, match="16"):
        attacks.make("jpeg")(nn.Flatten(), images[..., :24, :24], labels)
