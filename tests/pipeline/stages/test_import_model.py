"""Tests the import of RobustBench's checkpoints against independently written forward passes."""

from contextlib import nullcontext
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import DIGITS, build

import robustlens as rl
from robustlens.datasets.images import read_images
from robustlens.models.loading import robustbench
from robustlens.pipeline.stages import import_model
from robustlens.runtime.hardware.devices import to_float_images
from robustlens.settings.loading import shipped
from robustlens.specs import ImportedModel

pytestmark = pytest.mark.usefixtures("in_empty_folder")

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)
PLAIN = "conv1 block{next}.layer.0 bn1 conv1 bn2 conv2 convShortcut bn1 fc"
DEEPMIND = (
    "init_conv layer.{this}.block.0 batchnorm_0 conv_0 batchnorm_1 conv_1 shortcut batchnorm logits"
)


def forward(images, deepmind):
    """Return the logits of a WRN-10-2 that standardises its input, and its random weights."""
    names = (DEEPMIND if deepmind else PLAIN).split()
    stem, unit, norm_1, conv_1, norm_2, conv_2, shortcut, last_norm, head = names
    weights = {}

    def drawn(key, tensor):
        weights[key] = tensor
        return tensor

    def convolve(x, name, channels, size=3, stride=1):
        kernel = torch.randn(channels, x.shape[1], size, size) / (size * x.shape[1] ** 0.5)
        edges = (0, 1, 0, 1) if deepmind and (size, stride) == (3, 2) else [size // 2] * 4
        return F.conv2d(F.pad(x, edges), drawn(f"{name}.weight", kernel), stride=stride)

    def activate(x, name):
        parts = ("running_mean", "running_var", "weight", "bias")
        values = (
            torch.rand(x.shape[1]) + (part in ("running_var", "weight")) / 2 for part in parts
        )
        x = F.batch_norm(x, *map(drawn, (f"{name}.{part}" for part in parts), values))
        return F.silu(x) if deepmind else F.relu(x)

    x = convolve(
        (images - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None], stem, 16
    )
    for block, (channels, stride) in enumerate([(32, 1), (64, 2), (128, 2)]):
        prefix = unit.format(this=block, next=block + 1)
        entry = activate(x, f"{prefix}.{norm_1}")
        inner = convolve(entry, f"{prefix}.{conv_1}", channels, stride=stride)
        inner = convolve(activate(inner, f"{prefix}.{norm_2}"), f"{prefix}.{conv_2}", channels)
        x = inner + convolve(entry, f"{prefix}.{shortcut}", channels, 1, stride)
    pooled = activate(x, last_norm).mean((2, 3))
    classifier = (
        drawn(f"{head}.weight", torch.randn(10, 128)),
        drawn(f"{head}.bias", torch.randn(10)),
    )
    return F.linear(pooled, *classifier), weights


@pytest.fixture
def checkpoint(tmp_path):
    def write(deepmind=False, alter=lambda weights: weights):
        test = read_images(build(DIGITS), "test")
        images = to_float_images(torch.from_numpy(test.pixels))
        logits, weights = forward(images, deepmind)
        accuracy = 100 * float((logits.argmax(1).numpy() == test.labels).mean())
        path = tmp_path / "models" / "cifar10" / "Linf" / "Key.pt"
        path.parent.mkdir(parents=True)
        torch.save(alter(weights), path)
        arch, standardize = ("dm-wrn-10-2", ()) if deepmind else ("wrn-10-2", (MEAN, STD))
        spec = ImportedModel(DIGITS, arch, "Key", "Linf", accuracy, *standardize, drive_id="id")
        return spec, path, images, logits

    return write


def wrapped(weights):
    unused = {"sub_block1.layer.0.conv1.weight": torch.zeros(1)}
    return {
        "state_dict": {f"module.model.{key}": value for key, value in (weights | unused).items()}
    }


@pytest.mark.parametrize(("deepmind", "alter"), [(False, dict), (False, wrapped), (True, dict)])
def test_an_imported_network_gives_the_checkpoints_logits(checkpoint, tmp_path, deepmind, alter):
    spec, _, images, logits = checkpoint(deepmind, alter)
    import_model.run(spec, tmp_path)
    imported_logits = rl.load_model(spec.folder / "weights.safetensors")(images[:16])
    torch.testing.assert_close(imported_logits, logits[:16], atol=1e-3, rtol=1e-4)


def test_a_network_that_misses_its_published_accuracy_is_not_stored(checkpoint, tmp_path):
    spec = checkpoint()[0]
    spec = replace(spec, clean_accuracy=spec.clean_accuracy + 1)
    with pytest.raises(rl.RobustlensError, match="published at"):
        import_model.run(spec, tmp_path)
    assert not spec.folder.exists()


def test_a_stray_tensor_or_a_web_page_is_refused(checkpoint, tmp_path):
    spec, path, _, _ = checkpoint(alter=lambda weights: weights | {"extra": torch.zeros(1)})
    with pytest.raises(rl.RobustlensError, match=r"1 unexpected \(extra\)"):
        import_model.run(spec, tmp_path)
    path.write_text("<!DOCTYPE html><p>Quota exceeded")
    with pytest.raises(rl.RobustlensError, match="web page"):
        import_model.run(spec, tmp_path)


def test_an_absent_checkpoint_is_downloaded_by_its_id(checkpoint, server, monkeypatch):
    spec, path, _, _ = checkpoint()
    monkeypatch.setattr(robustbench, "DRIVE_URL", server.url + "/{}")
    (server.folder / "id").write_text("<!DOCTYPE html><p>Quota exceeded")
    with pytest.raises(rl.RobustlensError, match=r"/id sent no .*web page.*DIR/models/"):
        import_model.run(spec, None)
    path.rename(server.folder / "id")
    import_model.run(spec, None)
    assert spec.path.exists()


@pytest.mark.parametrize("extra", [np.float64(0.9), Fraction(1, 3)], ids=["NumPy", "an object"])
def test_a_whole_checkpoint_is_kept_whatever_else_it_holds(checkpoint, server, monkeypatch, extra):
    spec, path, _, _ = checkpoint(alter=lambda weights: {"state_dict": weights, "best": extra})
    monkeypatch.setattr(robustbench, "DRIVE_URL", server.url + "/{}")
    path.rename(server.folder / "id")
    is_inert = isinstance(extra, np.float64)
    with nullcontext() if is_inert else pytest.raises(rl.RobustlensError, match="Python objects"):
        import_model.run(spec, None)
    assert list(Path("results/downloads").rglob("*.pt"))


def test_load_model_takes_a_name_of_robustbench(checkpoint, server, monkeypatch):
    spec, path, images, logits = checkpoint()
    entry = shipped("robustbench")["robustbench"]["models"]["Standard"]
    for key in ("arch", "mean", "std"):
        monkeypatch.setitem(entry, key, getattr(spec, key))
    monkeypatch.setattr(robustbench, "DRIVE_URL", server.url + "/{}")
    path.rename(server.folder / entry["drive_id"])
    torch.testing.assert_close(rl.load_model("Standard")(images[:4]), logits[:4], atol=1e-3, rtol=0)
    assert Path("models/cifar10/Linf/Standard.pt").exists()
    with pytest.raises(rl.RobustlensError, match="Give its name alone"):
        rl.load_model("Standard", "wrn-16-1")
