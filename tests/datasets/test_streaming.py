"""Tests that datasets which stay on the disk give what they would give from memory."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from study_folder import write_pets
from support import build
from torch import nn

import robustlens as rl
from robustlens.datasets import pixels
from robustlens.datasets.images import read_images
from robustlens.datasets.own.collection import open_images
from robustlens.experiments.own.study import OwnStudy
from robustlens.settings.loading import load_settings

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture(autouse=True)
def _in_small_pieces(monkeypatch):
    monkeypatch.setattr(pixels, "MOST_HELD", 0)
    monkeypatch.setattr(pixels, "CHUNK_VALUES", 5000)


def prepared(path):
    return build(OwnStudy(load_settings({"own": {"datasets": {"set": path}}})).dataset("set"))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_an_npz_file_is_read_by_rows(save, order):
    values = np.random.RandomState(0).rand(30, 3, 12, 12).astype(np.float32, order=order)
    values[:20] = values[:20].round()  # Alone, these rows would pass for bytes.
    save("set.npz", images=values, labels=np.arange(30) % 2)
    for images in (rl.load_images("set.npz"), rl.load_images(prepared("set.npz"))):
        assert isinstance(images.stored, pixels.LazyPixels)
        np.testing.assert_array_equal(images[[29, 3, 4]][0], values[[29, 3, 4]])
        np.testing.assert_array_equal(images[7][0], values[7])


def test_a_late_16_bit_image_makes_the_whole_prepared_set_floats():
    for number in range(9):
        (folder := Path("set", "ab"[number > 3])).mkdir(parents=True, exist_ok=True)
        values = np.full((20, 20), 40_001 if number == 8 else 51, "u2" if number == 8 else "u1")
        Image.fromarray(values).save(folder / f"{number}.png")
    stored = read_images(prepared("set"), "test").pixels[:]
    np.testing.assert_allclose(stored[:, 0, 0, 0], [0.2] * 8 + [40_001 / 65_535], rtol=1e-6)


def test_hashing_preparing_and_evaluating_hold_only_a_part_of_the_images():
    values = np.random.RandomState(0).randint(0, 256, (4000, 32, 32, 3), np.uint8)
    np.savez("set.npz", images=values, labels=np.arange(4000) % 2)
    network = nn.Sequential(nn.Flatten(), nn.Linear(3072, 2))
    answers = network(torch.from_numpy(values).permute(0, 3, 1, 2) / 255).argmax(1)
    # A first call does the imports, whose memory must not be counted.
    rl.evaluate(network, rl.load_images(prepared("set.npz"), count=4), attacks="fgsm")
    tracemalloc.start()
    table = rl.evaluate(network, rl.load_images(prepared("set.npz")), attacks="fgsm").to_frame()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table["accuracy"][0] == pytest.approx(
        100 * (answers == torch.arange(4000) % 2).sum() / 4000
    )
    assert peak < values.nbytes / 2


def test_unchanged_files_are_not_hashed_again_and_a_disguised_edit_is(tmp_path, monkeypatch):
    monkeypatch.setattr("robustlens.identity.remembering.COARSEST_CLOCK", 0)
    write_pets(tmp_path / "pets")
    Path(".snakemake").mkdir()
    first, read = open_images(Path("pets")).checksum(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", None)
    assert open_images(Path("pets")).checksum() == first
    monkeypatch.setattr(Path, "read_bytes", read)
    status = (file := Path("pets/test/cat/0.png")).stat()
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert open_images(Path("pets")).checksum() != first
