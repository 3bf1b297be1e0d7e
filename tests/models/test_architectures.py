"""Tests the built-in architectures against their references, and the loading of their weights."""

import pytest
import torch
import torchvision
from safetensors.torch import save_file

import robustlens as rl
from robustlens.activations.taps import tap
from robustlens.models.networks.building import build


def tap_names(arch):
    return list(tap(build(arch), torch.rand(2, 3, 32, 32), None, len))


@pytest.mark.parametrize(
    ("width", "parameters", "entries"),
    [(1, 369_498, 154), (4, 5_849_050, 155), (5, 9_132_634, 155), (10, 36_479_194, 155)],
)
def test_sizes_are_those_of_the_authors_networks(width, parameters, entries):
    with torch.device("meta"):
        network = build(f"wrn-28-{width}")
    assert sum(weight.numel() for weight in network.parameters()) == parameters
    assert len(network.state_dict()) == entries


def test_taps_are_the_papers_eighty():
    names = tap_names("wrn-28-2")
    assert len(names) == 80
    assert [index for index, name in enumerate(names) if "Shortcut" in name] == [7, 32, 57]
    unit = ["bn1", "relu1", "conv1", "bn2", "relu2", "conv2", "convShortcut"]
    assert names[:8] == ["conv1", *(f"block1.layer.0.{name}" for name in unit)]
    assert names[76:] == ["bn1", "relu", "avgpool", "fc"]
    assert len(tap_names("wrn-28-1")) == 79
    assert len(tap_names("resnet-18")) == 60


@pytest.mark.parametrize("depth", [18, 50])
def test_resnets_compute_what_torchvisions_do(depth):
    reference = torchvision.models.get_model(f"resnet{depth}", num_classes=10).eval()
    network = build(f"resnet-{depth}").eval()
    network.load_state_dict(reference.state_dict())
    images = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(network(images), reference(images))


def test_vgg_computes_what_torchvisions_convolutions_do():
    network, reference = (
        build("vgg-16").eval(),
        torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"], True).eval(),
    )
    reference.load_state_dict(
        dict(zip(reference.state_dict(), network.state_dict().values(), strict=False))
    )
    images = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(
        network(images), network.fc(reference((images - 0.5) / 0.25).mean((2, 3)))
    )


def test_vgg_takes_a_digit_of_28_pixels_as_if_it_had_a_black_border():
    network, digits = build("vgg-16-w4").eval(), torch.rand(2, 3, 28, 28)
    bordered = torch.zeros(2, 3, 32, 32)
    bordered[:, :, 2:30, 2:30] = digits
    assert torch.equal(network(digits), network(bordered))


def test_the_bottleneck_papers_wrn_standardises_and_drops_out():
    bottleneck, plain = build("ib-wrn-10-1").eval(), build("wrn-10-1").eval()
    plain.load_state_dict(bottleneck.state_dict())
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(bottleneck(images), plain((images - 0.5) / 0.25))
    assert not torch.equal(bottleneck.train()(images), bottleneck(images))
    assert torch.equal(plain.train()(images), plain(images))


def test_load_model_is_strict_and_names_what_is_wrong(tmp_path):
    path, network = tmp_path / "weights.safetensors", build("wrn-16-1").eval()
    save_file(network.state_dict(), path)
    images, random_state = torch.rand(2, 3, 32, 32), torch.get_rng_state()
    assert torch.equal(rl.load_model(path, arch="wrn-16-1")(images), network(images))
    assert torch.equal(torch.get_rng_state(), random_state)
    for arch, message in [
        (None, "does not name its architecture"),
        ("wrn-22-1", r"does not fit wrn-22-1.*missing"),
        ("wrn-17-1", "Use a depth of"),
        ("vit", "Unknown architecture"),
    ]:
        with pytest.raises(rl.RobustlensError, match=message):
            rl.load_model(path, arch)
    save_file(network.state_dict(), path, {"arch": "ib-wrn-16-1"})
    with pytest.raises(rl.RobustlensError, match="holds ib-wrn-16-1, not wrn-16-1"):
        rl.load_model(path, "wrn-16-1")
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(rl.RobustlensError, match="Cannot read"):
        rl.load_model(path, "wrn-16-1")


@pytest.mark.parametrize("arch", ["resnet-18-w4", "resnet-18-w12", "resnet-50-w1"])
def test_a_narrow_resnets_shortcut_has_a_plain_convolutions_gradient(arch):
    torch.manual_seed(0)
    shortcut = build(arch).layer2[0].downsample[0]
    images = torch.randn(16, shortcut.in_channels, 32, 32)
    weight = shortcut.weight.detach().double().requires_grad_()
    torch.conv2d(images.double(), weight, stride=2).square().mean().backward()
    shortcut.to(memory_format=torch.channels_last)
    shortcut(images.contiguous(memory_format=torch.channels_last)).square().mean().backward()
    torch.testing.assert_close(shortcut.weight.grad, weight.grad.float())
