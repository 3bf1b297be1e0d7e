"""Tests that training batches are the same from every source, and are augmented as described."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from study_folder import write_pets
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import robustlens as rl
from robustlens.datasets import pixels
from robustlens.datasets.own import collection
from robustlens.training.batches.augmentation import padded_crop

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def small_network(side=8, classes=2):
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(2 * (side - 2) ** 2, classes))


def batches_of(images, labels=None, classes=2, **keys):
    seen = []

    def loss(network, images, labels, attack, indices):
        seen.append((images, labels, indices))
        return F.cross_entropy(network(images), labels)

    rl.train(small_network(8, classes), images, labels, loss=loss, **keys)
    return seen


def flat(values):
    """Return one uniform image for each value, so that an image can be recognised by its value."""
    return torch.as_tensor(values).float().view(-1, 1, 1, 1).expand(-1, 3, 8, 8)


def test_memory_the_disk_and_a_dataset_give_the_same_weights(tmp_path, monkeypatch):
    write_pets(tmp_path / "pets")
    held = rl.load_images("pets", 8, "train")
    np.savez("pets.npz", images=held.pixels, labels=held.labels)
    monkeypatch.setattr(pixels, "MOST_HELD", 0)
    on_disk = rl.load_images("pets", 8, "train"), rl.load_images("pets.npz")
    assert all(isinstance(images.stored, pixels.LazyPixels) for images in on_disk)
    start, states = small_network(), []
    for inputs in [(held,), held[:], (TensorDataset(*held[:]),), *zip(on_disk)]:
        keys = {"epochs": 2, "batch_size": 5, "steps": 2, "augment": True, "held_out": 2}
        rl.train(network := copy.deepcopy(start), *inputs, mirror=True, **keys)
        states.append(network.state_dict())
    for state in states[1:]:
        torch.testing.assert_close(state, states[0], rtol=0, atol=0)


def test_a_finished_folder_does_not_decode_its_images_again(tmp_path, monkeypatch):
    write_pets(tmp_path / "pets")
    monkeypatch.setattr(pixels, "MOST_HELD", 0)
    monkeypatch.setattr("robustlens.identity.remembering.COARSEST_CLOCK", 0)
    start, decoded, decode = small_network(), [], collection.decode
    monkeypatch.setattr(
        collection, "decode", lambda *arguments: decoded.append(arguments[0]) or decode(*arguments)
    )

    def train():
        decoded.clear()
        images = rl.load_images("pets", 8, "train")
        rl.train(copy.deepcopy(start), images, loss="standard", epochs=1, folder="run")
        return len(set(decoded))

    assert (train(), train()) == (12, 1)
    write_pets(tmp_path / "pets", seed=1)
    with pytest.raises(rl.RobustlensError, match="Choose another folder"):
        train()


def test_a_loaders_batch_size_yields_only_to_the_calls_own():
    loader = DataLoader(TensorDataset(flat([0.5] * 10), torch.arange(10) % 2), 4)
    sizes = [
        [len(images) for images, _, _ in batches_of(loader, epochs=1, **keys)]
        for keys in ({}, {"batch_size": 5}, {"recipe": "fast", "held_out": 0})
    ]
    assert sizes == [[4, 4, 2], [5, 5], [4, 4, 2]]


@pytest.mark.parametrize("as_loader", [False, True])
def test_extra_images_are_their_share_of_every_batch(as_loader):
    real = TensorDataset(flat(torch.arange(20) / 100), torch.zeros(20))
    generated = TensorDataset(flat(0.5 + torch.arange(40) / 100), torch.ones(40))
    source = DataLoader(real, 10) if as_loader else real
    seen = batches_of(source, extra=(generated, 0.7), batch_size=10, epochs=30)
    assert len(seen) == 2 * 30
    for images, labels, indices in seen:
        assert labels.tolist() == [0] * 3 + [1] * 7
        torch.testing.assert_close(100 * images[:, 0, 0, 0], indices + 30.0 * labels)
    assert len(torch.cat([indices for _, _, indices in seen]).unique()) == 60


@pytest.mark.parametrize("keys", [{"cutmix": True}, {"mixup": 0.8}, {"cutmix": True, "mixup": 1}])
def test_a_mixed_label_is_each_images_share_of_the_pixels(keys):
    values = torch.linspace(0, 1, 6)
    seen = batches_of(flat(values), torch.arange(6), 6, batch_size=6, epochs=20, **keys)
    for images, labels, _ in seen:
        torch.testing.assert_close(images.mean((1, 2, 3)), labels @ values)
        torch.testing.assert_close(labels.sum(1), torch.ones(6))
    has_box = [bool(images.flatten(1).std(1).max() > 1e-4) for images, _, _ in seen]
    assert (any(has_box), sum(has_box) > 15) == ("cutmix" in keys, keys == {"cutmix": True})
    assert min(labels.amax(1).min() for _, labels, _ in seen) < 0.7


def augmented_copies(**keys):
    image = torch.rand(1, 3, 8, 8)
    copies, labels = image.expand(200, -1, -1, -1), torch.arange(200) % 2
    ((seen, _, _),) = batches_of(copies, labels, batch_size=200, epochs=1, **keys)
    return image, seen


def test_erasing_replaces_one_rectangle_in_its_share_of_the_images():
    image, seen = augmented_copies(erasing=0.5)
    changed = (seen != image).any(1)
    assert 75 < changed.flatten(1).any(1).sum() < 125  # Binomial(200, 0.5) has a deviation of 7.
    assert torch.equal(changed, changed.any(2)[:, :, None] & changed.any(1)[:, None])
    assert len(changed.unique(dim=0)) > 30


def test_rand_augment_changes_each_image_in_its_own_way():
    assert len(augmented_copies(rand_augment=9)[1].unique(dim=0)) > 100


def test_reflected_crops_are_the_windows_of_the_reflected_image():
    image = torch.randint(1, 256, (1, 6, 7, 3), dtype=torch.uint8)
    padded = F.pad(image.permute(0, 3, 1, 2) / 255, [4] * 4, "reflect")[0]
    windows = [padded[:, top : top + 6, left : left + 7] for top in range(9) for left in range(9)]
    many, generator = image.expand(2000, -1, -1, -1), torch.Generator().manual_seed(0)
    crops = padded_crop(many, False, generator, padding="reflect")
    assert torch.equal(crops.unique(dim=0), torch.stack(windows).unique(dim=0))


class Stream(IterableDataset):
    def __iter__(self):
        return zip(flat([0.5] * 8), [0, 1] * 4, strict=True)


@pytest.mark.parametrize(
    ("images", "keys", "cause"),
    [
        (Stream(), {}, "asks for `indices`"),
        (Stream(), {"held_out": 2}, "held_out must choose"),
        (TensorDataset(flat([0.5, 2]), torch.arange(2)), {}, r"must lie in \[0, 1\]"),
        (TensorDataset(flat([0.5] * 3), torch.tensor([0, 7, 1])), {}, "Labels go up to 7"),
        (TensorDataset(flat([0.5] * 2), torch.arange(2)), {"recipe": "wang-2023"}, "extra="),
        (TensorDataset(flat([0.5] * 2), torch.arange(2)), {"gpus": 2}, "torchrun"),
        (
            TensorDataset(flat([0.5] * 2), torch.arange(2)),
            {"extra": (TensorDataset(torch.rand(2, 3, 9, 9), torch.arange(2)), 0.5)},
            "Give both one size",
        ),
    ],
)
def test_images_that_cannot_be_dealt_are_refused(images, keys, cause):
    with pytest.raises(rl.RobustlensError, match=cause):
        batches_of(images, epochs=1, **keys)
