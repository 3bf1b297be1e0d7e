"""Tests the attacks against a closed form, against torchattacks, and on a published network."""

import copy
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cifar_networks import STANDARDS
from support import quick_attack
from torch import nn

from robustlens import attacks, load_model
from robustlens.attacks.distance import carlini_wagner

BOUNDED = [name for name, kind in attacks.ATTACKS.items() if kind.unit == attacks.PIXELS]


def seeded():
    return torch.Generator().manual_seed(0)


def correct(model, images, labels):
    return model(images).argmax(1) == labels


@pytest.fixture
def torchattacks():
    return pytest.importorskip("torchattacks")


@pytest.fixture
def task():
    """Return a task whose logits are positive, since torchattacks' CW floors them at zero."""
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Softplus(), nn.Flatten(), nn.Linear(288, 10)
    model, images = nn.Sequential(*layers).eval(), 0.01 + 0.98 * torch.rand(24, 3, 8, 8)
    model[1].weight.data *= 4
    model[4].weight.data *= 10
    model[4].bias.data += 100 - model(images).detach().mean(0)
    return model, images, model(images).argmax(1)


@pytest.mark.parametrize(
    ("classes", "parts"),
    [
        (2, "apgd-ce, fab-t, square"),
        (3, "apgd-ce, apgd-dlr, fab-t, square"),
        (8, "apgd-ce, apgd-t, fab-t, square"),
        (10, "apgd-ce, apgd-t, fab-t, square"),
    ],
)
def test_autoattack_finds_exactly_the_robust_images_of_a_linear_classifier(classes, parts):
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, classes))
    images, eps = (1.4 * torch.rand(120, 3, 4, 4) - 0.2).clamp(0, 1), 0.02
    weights = model[1].weight.detach()
    model[1].bias.data = -weights.sum(1) / 2
    labels = model(images).argmax(1)
    labels[:10] = (labels[:10] + 1) % classes
    gaps = weights[labels, None] - weights
    worst = (images.flatten(1)[:, None] - eps * gaps.sign()).clamp(0, 1)
    margins = (gaps * worst).sum(2) + model[1].bias[labels, None] - model[1].bias
    robust = (margins >= 0).all(1)
    assert 10 < robust.sum() < 100

    attack = attacks.make("autoattack", eps=eps, queries=50)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        adversarial = attack(model, images, labels, seeded())
    assert torch.equal(correct(model, adversarial, labels), robust)
    assert ", ".join(attack.parts(classes)) == parts
    assert any(parts in str(warning.message) for warning in raised) == (classes < 4)
    assert (adversarial - images)[robust].flatten(1).abs().amax(
        1
    ).min() > eps / 2  # never the clean image


@pytest.mark.parametrize("name", BOUNDED)
@pytest.mark.parametrize("eps", [0.002, 0.03])
def test_every_image_stays_within_the_budget_and_the_range(task, name, eps):
    model, images, _ = task
    images = (1.5 * images - 0.25).clamp(0, 1)
    adversarial = quick_attack(name, eps=eps)(model, images, model(images).argmax(1), seeded())
    assert eps / 3 < (adversarial - images).abs().max() <= eps + 1e-7
    assert 0 <= adversarial.min() <= adversarial.max() <= 1


def test_fgsm_and_bim_are_torchattacks(task, torchattacks):
    model, images, labels = task
    oracles = {
        "fgsm": torchattacks.FGSM(model, 0.03),
        "bim": torchattacks.BIM(model, 0.03, 1 / 255, 0),
    }
    assert oracles["bim"].steps == 9
    for name, oracle in oracles.items():
        torch.testing.assert_close(attacks.make(name, eps=0.03)(*task), oracle(images, labels))


def test_pgd_is_torchattacks_from_the_same_start(task, torchattacks):
    model, images, labels = task
    torch.manual_seed(0)
    expected = torchattacks.PGD(model, 0.03, 0.0069, 10)(images, labels)
    torch.testing.assert_close(attacks.make("pgd", eps=0.03)(*task, seeded()), expected)


def test_cw_is_torchattacks_up_to_the_step_at_which_that_stops(task, torchattacks):
    model, images, labels = task
    passes = []
    with model.register_forward_hook(lambda *_: passes.append(1)):
        expected = torchattacks.CW(model, c=0.1, steps=200, lr=0.1)(images, labels)
    assert (~correct(model, expected, labels)).sum() > 12
    adversarial = attacks.make("cw", c=0.1, steps=len(passes))(*task)
    torch.testing.assert_close(adversarial, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["nrf", "nrf2", "rf", "rf2"])
def test_without_its_push_the_nrf_family_is_cw(task, name):
    adversarial = attacks.make(name, layer="1", steps=20, push=0, mask_steps=2)(*task)
    torch.testing.assert_close(adversarial, attacks.make("cw", c=0.1, steps=20)(*task))


@pytest.mark.parametrize(
    ("name", "sign", "robust"), [("nrf", 1, 0), ("nrf2", -1, 0), ("rf", 1, 1), ("rf2", -1, 1)]
)
def test_the_nrf_family_reweighs_its_channels_in_cws_gradient(
    task, name, sign, robust, monkeypatch
):
    """The weight on the chosen channels goes from c to c + sign * push / |their gradient|."""
    model, images, labels = (part[:1] if isinstance(part, torch.Tensor) else part for part in task)
    fitted = SimpleNamespace(robust=torch.arange(8)[None] < 3)
    monkeypatch.setattr(carlini_wagner, "distill", lambda *_, **__: fitted)
    mask = (fitted.robust == robust)[..., None, None]
    images = images.clone().requires_grad_()
    features = model[:2](images)
    first, second = model[2:](features).topk(2).values[0]
    (gradient,) = torch.autograd.grad(first - second, features, retain_graph=True)
    weight = 0.1 + sign * 0.3 * mask / (mask * gradient).norm()
    cost = attacks.make(name, layer="1", push=0.3, mask_steps=20)._cost(model, images, labels)
    torch.testing.assert_close(
        torch.autograd.grad(cost(images)[1], images),
        torch.autograd.grad(features, images, weight * gradient),
    )


@pytest.mark.parametrize(
    ("name", "settings"), [("cw", {}), ("nrf", {"layer": "1", "mask_steps": 20})]
)
def test_cw_and_nrf_do_not_depend_on_the_batch(task, name, settings):
    model, images, labels = copy.deepcopy(task[0]).double(), task[1].double(), task[2]
    attack, order = attacks.make(name, steps=30, **settings), torch.tensor([9, 2, 17])
    whole = attack(model, images, labels)
    assert not correct(model, whole, labels)[order].all()
    torch.testing.assert_close(attack(model, images[order], labels[order]), whole[order])


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("linf", {"steps": 10}, 276),
        pytest.param("autoattack", {}, 267, marks=pytest.mark.manual),
    ],
)
def test_robust_counts_of_resnet2b(real_data, name, settings, expected):
    weights = real_data / "checkpoints" / "resnet2b_adv.safetensors"
    model = load_model(weights, factory="cifar_networks:ResNet2b", **STANDARDS["resnet2b"])
    records = np.fromfile(
        real_data / "cifar-10-batches-bin" / "test_batch.bin", np.uint8, 500 * 3073
    )
    records = torch.from_numpy(records).view(500, 3073)
    images, labels = records[:, 1:].reshape(500, 3, 32, 32) / 255, records[:, 0].long()
    assert correct(model, images, labels).sum() == 345
    adversarial = attacks.make(name, eps=2 / 255, **settings)(model, images, labels, seeded())
    count = int(correct(model, adversarial, labels).sum())
    print(f"{name}: {count} of 500 are robust")
    assert abs(count - expected) <= 3
