"""Tests fine-tuning a pretrained model on classes that it does not know."""

import contextlib
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import build
from tiny_pretrained import LABELS, save_models_and_images

import robustlens as rl
from robustlens.experiments.catalogue import Catalogue
from robustlens.settings.loading import load_settings
from robustlens.storage import read_metadata

pytestmark = pytest.mark.xdist_group("fine-tuning")


@pytest.fixture(scope="module", autouse=True)
def _in_a_study(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("fine-tuning")):
        save_models_and_images()
        yield


def with_other_classes():
    """Write images of classes that no model here knows, which differ in stripes and not colour."""
    if not Path("others").exists():
        random, wave = np.random.RandomState(0), 80 * np.sin(np.arange(40) * 2 * np.pi / 10)
        stripes = {"across": wave[:, None, None], "down": wave[:, None], "none": 0}
        for split, name in itertools.product(("train", "val"), stripes):
            (folder := Path("others", split, name)).mkdir(parents=True)
            for number in range(15):
                pixels = 128 + stripes[name] + 10 * random.randn(40, 40, 3)
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
    return "others"


def fine_tuned(folder, **train):
    """Return the weights' file of a training that starts from the model in `folder`."""
    own = {"datasets": {"others": with_other_classes()}}
    train |= {"loss": "standard", "optimiser": "adamw", "augment": False}
    own["models"] = {"tuned": {"checkpoint": folder, "train": train}}
    own["figures"] = {"t": {"kind": "table", "dataset": "others", "models": "tuned"}}
    model = Catalogue(load_settings({"own": own})).layout("t").needs[0].model
    return build(model).with_name("weights.safetensors")


@pytest.mark.parametrize("folder", ["cnn", "vit", "dino"])
def test_fine_tuning_starts_from_the_pretrained_weights(folder):
    """No weight moves at this learning rate, so only a new last layer may be missing or differ."""
    tuned = rl.load_model(fine_tuned(folder, learning_rate=1e-9, epochs=1))
    pretrained = list(rl.load_model(folder).parameters())
    changed = [
        before.shape
        for before in pretrained
        if not any(
            after.shape == before.shape and torch.allclose(after, before, atol=1e-6)
            for after in tuned.parameters()
        )
    ]
    assert [shape[0] for shape in changed] == ([] if folder == "dino" else [len(LABELS)] * 2)


@pytest.mark.parametrize("folder", ["cnn", "vit", "dino"])
def test_a_model_is_fine_tuned_on_other_classes_by_its_name_and_at_its_size(folder):
    weights = fine_tuned(folder, learning_rate=0.01, epochs=15, batch_size=15)
    images = rl.load_images("others", model=(tuned := rl.load_model(weights)))
    assert (read_metadata(weights)["image_shape"], tuned(images[:2][0]).shape) == (
        "[32, 32]",
        (2, 3),
    )
    assert rl.evaluate(tuned, images, attacks="fgsm").to_frame()["accuracy"][0] > 90


def test_a_call_replaces_the_last_layer_only_for_classes_that_the_model_lacks():
    for path, outputs in (("things", 5), (with_other_classes(), 3)):
        images = rl.load_images(path, split="train", model=(model := rl.load_model("cnn")))
        first = model.conv1[0].weight.clone()
        rl.train(model, images, loss="standard", epochs=1, learning_rate=1e-4)
        assert model(images[:2][0]).shape == (2, outputs)
        torch.testing.assert_close(model.conv1[0].weight, first, rtol=0, atol=1e-3)
