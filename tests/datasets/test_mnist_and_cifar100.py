"""Tests the reading of MNIST and CIFAR-100, and the networks that go with them."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
from support import build, cifar100_files, mnist_files, write_archive, write_folder

import robustlens as rl
from robustlens.experiments.labels import is_official
from robustlens.experiments.own.study import OwnStudy
from robustlens.models.networks import building
from robustlens.settings.loading import load_settings

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def prepared(name, folder):
    dataset = OwnStudy(load_settings({"data_dir": folder})).dataset(name)
    return dataset, rl.load_images(build(dataset, folder))


def test_cifar100_has_its_fine_labels():
    files = {f"cifar-100-binary/{name}": content for name, content in cifar100_files().items()}
    write_archive(Path("cifar-100-binary.tar.gz"), files)
    _, images = prepared("CIFAR-100", Path())
    assert (images.labels.tolist(), images.classes[99]) == ([99, 98, 97, 96, 95], "class_99")
    assert images.pixels[0, 0, 1, 2] == files["cifar-100-binary/test.bin"][2 + 2 * 1024 + 1]


def test_mnist_is_one_dataset_packed_or_not():
    files = mnist_files()
    write_folder(Path("a"), {name: gzip.compress(content) for name, content in files.items()})
    write_folder(
        Path("b/MNIST/raw"), {name.removesuffix(".gz"): content for name, content in files.items()}
    )
    (first, images), (second, _) = (prepared("mnist", Path(folder)) for folder in "ab")
    assert first == second
    assert np.asarray(images.pixels[..., 1]).tobytes() == files["t10k-images-idx3-ubyte.gz"][16:]


def test_the_published_mnist_network_has_its_published_accuracy(real_data):
    dataset, images = prepared("mnist", real_data)
    model = rl.load_model(real_data / "checkpoints" / "mnist_fgsm.safetensors", "mnist-net")
    assert is_official(dataset)
    assert rl.evaluate(model, images, attacks=[]).to_frame()["accuracy"][0] == pytest.approx(98.50)


def test_the_two_preact_resnets_have_the_published_size_and_differ_in_their_shortcuts():
    usual, fast = (building.build(name).eval() for name in ("preact-resnet-18", "fast-resnet-18"))
    assert sum(map(torch.numel, usual.parameters())) == 11_172_170
    fast.load_state_dict(usual.state_dict())
    features, unit = torch.randn(2, 64, 8, 8), usual.layer2[0]
    difference = unit.shortcut(unit.bn1(features).relu() - features)
    torch.testing.assert_close(unit(features) - fast.layer2[0](features), difference)
