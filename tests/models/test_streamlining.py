"""Tests that a network's fast copy (folded, channels-last or in bfloat16) answers as it does."""

import threading

import pytest
import torch
import torchvision
from masks import Around
from torch import nn

import robustlens as rl
from robustlens.attacks.search.randomness import BatchGenerators
from robustlens.attacks.search.victim import Victim
from robustlens.models.fast_copies import choosing
from robustlens.models.fast_copies.choosing import fastest_copy
from robustlens.models.fast_copies.streamlining import streamlined
from robustlens.models.networks.building import build


def with_trained_norms(arch):
    model = build(arch).double()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean):
                nn.init.normal_(tensor, std=0.5)
            nn.init.uniform_(module.running_var, 0.5, 2)
    return model


def norms_in(model):
    return sum(isinstance(module, nn.BatchNorm2d) for module in model.modules())


@pytest.mark.parametrize(
    ("arch", "norms_left"),
    [
        ("wrn-10-2", 3),
        ("dm-wrn-10-1", 4),
        ("ib-wrn-10-1", 4),
        ("vgg-16-w4", 0),
        ("resnet-50-w4", 0),
    ],
)
def test_a_folded_copy_has_the_same_logits_and_gradient(arch, norms_left):
    model, images = with_trained_norms(arch), torch.rand(3, 3, 32, 32).double().requires_grad_()
    before, twin = norms_in(model), fastest_copy(model.eval(), images).network
    assert (norms_in(model), norms_in(twin)) == (before, norms_left)
    expected, actual = model.eval()(images), twin(images)
    torch.testing.assert_close(actual, expected)
    gradients = (
        torch.autograd.grad(logits.square().sum(), images) for logits in (actual, expected)
    )
    torch.testing.assert_close(*gradients)


def test_nothing_is_folded_across_a_shared_relu():
    model, images = with_trained_norms("vgg-16-w4").eval(), torch.rand(3, 3, 32, 32).double()
    first, norm, relu, second, last, _, pool = model.block1
    model.block1 = nn.Sequential(first, relu, norm, second, relu, last, pool)
    twin = fastest_copy(model, images).network
    assert twin is not model
    torch.testing.assert_close(twin.block1(images), model.block1(images))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.block1.layer[0].conv1.register_forward_hook(lambda *_: None),
        lambda model: model.block1.layer[0].bn2.register_forward_pre_hook(lambda *_: None),
        lambda model: setattr(model, "relu", nn.GELU()),
        lambda model: setattr(model.block1, "forward", lambda features: features),
    ],
)
def test_a_network_that_its_user_changed_is_used_as_it_is(change):
    change(model := build("wrn-10-1"))
    assert streamlined(model) is model


@pytest.mark.parametrize(
    "attack",
    [
        rl.attacks.make("l2", steps=3),
        rl.attacks.make("cw", steps=8, c=10),
        rl.attacks.make("nrf", steps=8, c=10, mask_steps=3, layer="block3.layer.0.conv1"),
    ],
)
def test_an_attack_on_the_copy_finds_what_it_finds_on_the_network(attack):
    model, images = with_trained_norms("wrn-10-1").eval(), torch.rand(4, 3, 32, 32).double()
    nn.init.normal_(model.fc.weight)
    model.fc.bias.data -= model(images).mean(0)
    labels = model(images).argmax(1)
    fast = attack(model, images, labels, torch.Generator().manual_seed(0))
    plain = attack(uncopyable(model), images, labels, torch.Generator().manual_seed(0))
    assert not torch.equal(plain, images)
    torch.testing.assert_close(fast, plain)


def uncopyable(model):
    model.register_forward_hook(lambda *_: None)
    model.lock = threading.Lock()
    return model


def is_channels_last(model):
    weight = next(parameter for parameter in model.parameters() if parameter.ndim == 4)
    return weight.is_contiguous(memory_format=torch.channels_last)


def block():
    norm = nn.BatchNorm2d(4)
    nn.init.normal_(norm.running_mean)
    nn.init.constant_(norm.running_var, 4)
    return nn.Sequential(nn.Conv2d(3, 4, 3), norm, nn.Linear(4 * 36, 5)).eval()


def test_anyones_network_is_folded_and_channels_last():
    model = torchvision.models.resnet18(num_classes=5).eval()
    twin = fastest_copy(model, torch.rand(2, 3, 32, 32)).network
    assert (norms_in(twin), norms_in(model)) == (0, 20)
    assert (is_channels_last(twin), is_channels_last(model)) == (True, False)


@pytest.mark.parametrize(
    ("call", "norms_left", "turned"),
    [
        (lambda net, x: net[2](net[1](net[0](x)).view(len(x), -1)), 0, False),
        (lambda net, x: net[2]((net[1](y := net[0](x)) + y).flatten(1)), 1, True),
        (lambda net, x: net[2]((net[1](net[0](x)) + net[0](1 - x)).flatten(1)), 1, True),
        (lambda net, x: net[2](net[1](net[0](x).relu_()).flatten(1)), 1, True),
        (lambda net, x: net[2](net[1](net[0](x)).flatten(1)) + net[0].weight.sum(), 1, False),
    ],
    ids=["view", "shortcut", "called twice", "in place", "reads its weights"],
)
def test_what_a_network_does_not_survive_is_left_out(call, norms_left, turned):
    model, images = Around(block(), call), torch.rand(6, 3, 8, 8)
    twin = fastest_copy(model, images).network
    assert (norms_in(twin), is_channels_last(twin)) == (norms_left, turned)
    torch.testing.assert_close(twin(images), model(images))


def test_a_copy_that_strays_on_attacked_images_is_given_up():
    def call(net, x):
        is_clean = (x == x.round()).all()
        return net[2]((net[1](net[0](x)) if is_clean else net[0](x)).flatten(1))

    model, images = Around(block(), call), torch.rand(6, 3, 8, 8).round()
    assert norms_in(fastest_copy(model, images).network) == 0
    attack, labels = rl.attacks.make("bim", steps=3), model(images).argmax(1)
    actual, expected = (
        attack.run(Victim(model, fast_copy), images, labels, BatchGenerators.seeded([0], [6]))
        for fast_copy in (fastest_copy(model, images), None)
    )
    assert not torch.equal(actual, images)
    withstood = model(actual).argmax(1) == labels
    assert withstood.any()
    assert torch.equal(actual[withstood], expected[withstood])


def test_a_search_in_bfloat16_is_as_strong_and_the_original_gives_the_verdicts(monkeypatch):
    """Torch emulates bfloat16 on a CPU that lacks it."""
    monkeypatch.setattr(choosing, "LEAST_FLOPS", 0)
    images = torch.rand(24, 3, 32, 32)
    layers = nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 8, 3, 2), nn.ReLU(), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(392, 5)).eval()
    labels, attack, accuracies = model(images).argmax(1), rl.attacks.make("linf", eps=0.004), []
    for is_native in (False, True):
        monkeypatch.setattr(choosing, "has_bfloat16", lambda _, is_native=is_native: is_native)
        accuracies.append(rl.evaluate(model, images, labels, attack).to_frame()["accuracy"][1])
    assert 10 < accuracies[0] < 90
    assert accuracies[1] == accuracies[0]
    fast_copy = fastest_copy(model, images, may_round=True)
    assert torch.bfloat16 in {weight.dtype for weight in fast_copy.network.parameters()}
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    ties = rl.attacks.make("cw", steps=20)(model, images, labels)
    assert not torch.equal(fast_copy.network(ties).argmax(1), model(ties).argmax(1))
    assert torch.equal(Victim(model, fast_copy)(ties).argmax(1), model(ties).argmax(1))
