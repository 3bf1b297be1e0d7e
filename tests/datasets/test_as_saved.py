"""Tests the reading of folder layouts, class orders, bit depths and floats as people save them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import build

import robustlens as rl
from robustlens.experiments.own.study import OwnStudy
from robustlens.settings.loading import load_settings

pytestmark = pytest.mark.usefixtures("in_empty_folder")
GREY = np.random.RandomState(0).randint(0, 256, (2, 8, 8))
GREY[:, 0, 0] = 255


def save(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(path)


def study(**models):
    return OwnStudy(load_settings({"own": {"datasets": {"set": "set"}, "models": models}}))


@pytest.mark.parametrize(
    "layout",
    [
        "set/archive/{split}/{name}",
        "set/{split}/{split}/{name}",
        "set/seg_{split}/seg_{split}/{name}",
        "set/{split}set/images/{name}",
        "set/{name}/{split}",
    ],
)
def test_a_layout_gives_what_the_tidy_one_does(layout):
    for number, name in enumerate(("ant", "bee")):
        for split, values in (("test", GREY), ("train", 255 - GREY)):
            save(f"{layout.format(split=split, name=name)}/0.png", np.uint8(values[number]))
    for split, values in (("test", GREY), ("train", 255 - GREY)):
        images = rl.load_images("set", split=split)
        assert (images.classes, images.labels.tolist()) == (("ant", "bee"), [0, 1])
        assert np.array_equal(images.pixels[..., 0], values)


@pytest.mark.parametrize("pattern", ["{}", "class_{}"])
def test_numbered_classes_need_their_order_only_for_anothers_classifier(pattern):
    names = [pattern.format(number) for number in (1, 2, 10)]
    for name in names:
        for split in ("train", "test"):
            save(f"set/{split}/{name}/0.png", np.uint8(GREY[0]))
    with pytest.raises(rl.RobustlensError, match="order of their numbers"):
        rl.load_images("set")
    assert rl.load_images("set", classes=names).labels.tolist() == [0, 2, 1]
    own = study(theirs={"factory": "torch.nn:Flatten"})
    trained, imported = (own.network(name, "set") for name in ("standard", "theirs"))
    assert own.classifier(trained).dataset == imported.dataset
    with pytest.raises(rl.RobustlensError, match="order of their numbers"):
        own.classifier(imported)


@pytest.mark.parametrize("suffix", ["png", "tif", "npz"])
@pytest.mark.parametrize(("factor", "white"), [(1, 255), (257, 65535), (200, 65535), (16, None)])
def test_16_bits_are_kept_or_their_scale_is_asked_for(suffix, factor, white):
    values, path = np.uint16(factor * GREY), "set.npz" if suffix == "npz" else "set"
    values[0] //= 100  # One dark image must not decide the scale.
    np.savez("set.npz", images=values, labels=[0, 1])
    for number, image in enumerate(values if path == "set" else ()):
        save(f"set/{number}/0.{suffix}", image)
    if white:
        np.testing.assert_allclose(rl.load_images(path)[:][0][:, 0], values / white, atol=1e-6)
    else:
        with pytest.raises(rl.RobustlensError, match="reach only 4,080 of 65,535"):
            rl.load_images(path)


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (GREY / 256, GREY / 256),
        (GREY * 0.9, GREY * 0.9 / 255),
        (GREY > 99, GREY > 99),
        (np.uint8(GREY > 99), GREY > 99),
        (GREY / 255 * 1.000001, GREY / 255),
    ],
)
def test_an_array_keeps_its_values_through_the_pipelines_store(saved, expected):
    np.savez("set.npz", images=saved, labels=[0, 1])
    dataset = OwnStudy(load_settings({"own": {"datasets": {"set": "set.npz"}}})).dataset("set")
    for path in ("set.npz", build(dataset)):
        np.testing.assert_allclose(rl.load_images(path)[:][0][:, 0], expected, atol=1e-6)


def test_floats_are_resized_as_bytes_are():
    np.savez("bytes.npz", images=np.uint8(GREY), labels=[0, 1])
    np.savez("floats.npz", images=GREY / 255.01, labels=[0, 1])
    first, second = (rl.load_images(path, size=5)[:][0] for path in ("bytes.npz", "floats.npz"))
    torch.testing.assert_close(first, second, atol=1.1 / 255, rtol=0)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": GREY / 16, "labels": [0, 1]}, "scale is unclear"),
        ({"images": GREY, "x": GREY[::-1], "y": [0, 1]}, "both images and x"),
        ({"x": GREY, "y": [0, 1], "labels": [1, 0]}, "both y and labels"),
    ],
)
def test_an_ambiguous_file_is_refused(arrays, cause):
    np.savez("set.npz", **arrays)
    with pytest.raises(rl.RobustlensError, match=cause):
        rl.load_images("set.npz")


@pytest.mark.parametrize(("size", "cause"), [(5000, "from 1 to 4,096"), (4000, "would need")])
def test_images_that_are_too_large_are_refused(size, cause, monkeypatch):
    monkeypatch.setattr("robustlens.runtime.hardware.memory.memory_limit", lambda: 10**7)
    np.savez("set.npz", images=GREY, labels=[0, 1])
    with pytest.raises(rl.RobustlensError, match=cause):
        rl.load_images("set.npz", size)


@pytest.mark.parametrize(("present", "chosen"), [(None, 160), (160, 160), (320, 320)])
def test_demo_scale_takes_the_imagenette_that_is_in_use(present, chosen):
    Path("results/downloads").mkdir(parents=True)
    Path(f"results/downloads/imagenette2-{present}-0123456789.json").touch()
    assert study().dataset("imagenette").source.name == f"imagenette2-{chosen}"
