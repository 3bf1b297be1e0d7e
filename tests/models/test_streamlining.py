import pytest
import torch
from torch import nn

import robustlens as rl
from robustlens.models.architectures import build
from robustlens.models.streamlining import streamlined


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
        ("wrn-10-2", 4),
        ("dm-wrn-10-1", 4),
        ("ib-wrn-10-1", 4),
        ("vgg-16-w4", 0),
        ("resnet-50-w4", 0),
    ],
)
def test_a_folded_copy_has_the_same_logits_and_gradient(arch, norms_left):
    model, images = with_trained_norms(arch), torch.rand(3, 3, 32, 32).double().requires_grad_()
    before, twin = norms_in(model), streamlined(model, fold=True)
    assert (model.training, norms_in(model), norms_in(twin)) == (True, before, norms_left)
    expected, found = model.eval()(images), twin(images)
    torch.testing.assert_close(found, expected)
    slopes = (torch.autograd.grad(one.square().sum(), images) for one in (found, expected))
    torch.testing.assert_close(*slopes)


def test_nothing_is_folded_across_a_shared_relu():
    model, images = with_trained_norms("vgg-16-w4").eval(), torch.rand(3, 3, 32, 32).double()
    first, norm, relu, second, last, _, pool = model.block1
    model.block1 = nn.Sequential(first, relu, norm, second, relu, last, pool)
    twin = streamlined(model, fold=True)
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
    assert streamlined(model, fold=True) is model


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
    plain = attack(hooked(model), images, labels, torch.Generator().manual_seed(0))
    assert not torch.equal(plain, images)
    torch.testing.assert_close(fast, plain)


def hooked(model):
    model.register_forward_hook(lambda *_: None)
    return model
