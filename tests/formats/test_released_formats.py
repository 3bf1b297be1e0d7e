"""Tests that every released format still opens, with the same names and the same numbers."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from support import build

import robustlens as rl
from robustlens.datasets.images import read_images
from robustlens.pipeline.staleness.freshness import stored_spec
from robustlens.specs.encoding import from_json
from robustlens.storage import FORMAT_VERSION, read_metadata
from robustlens.training.run.trainer import Trainer


@pytest.fixture(autouse=True, params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path, monkeypatch):
    fixture = Path(__file__).with_name(f"version-{request.param}")
    shutil.copytree(fixture, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def spec_in(pattern):
    (path,) = Path("results").glob(pattern)
    return from_json(stored_spec(path))


def arrays(path, *names):
    with h5py.File(path) as file:
        return [file[name][:] for name in names]


def test_every_result_keeps_its_name():
    paths = [*Path("results").rglob("*.h5"), *Path("results").rglob("receipt.json")]
    assert len(paths) == 5
    assert [from_json(stored_spec(path)).path for path in paths] == paths


def test_the_model_gives_the_losses_that_it_gave():
    evaluation = spec_in("evaluations/*.h5")
    ids, labels, losses = arrays(evaluation.path, "ids", "labels", "final/clean_loss")
    pixels = read_images(evaluation.model.dataset.path, "test").pixels[ids]
    model = rl.load_model(evaluation.model.folder / "weights.safetensors")
    with torch.no_grad():
        logits = model(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    recomputed = torch.nn.functional.cross_entropy(
        logits, torch.from_numpy(labels), reduction="none"
    )
    np.testing.assert_allclose(recomputed, losses, rtol=1e-4)


def test_the_model_is_not_trained_again():
    model = spec_in("models/*/*/*/receipt.json")
    before = (model.folder / "weights.safetensors").read_bytes()
    model.path.unlink()
    assert build(model).exists()
    assert (model.folder / "weights.safetensors").read_bytes() == before


def test_the_store_gives_the_similarities_that_it_gave():
    comparison = spec_in("comparisons/*.h5")
    (before,) = arrays(comparison.path, "values")
    comparison.path.unlink()
    assert np.isfinite(before).mean() > 0.9
    np.testing.assert_allclose(arrays(build(comparison), "values")[0], before, rtol=0, atol=1e-6)


def test_the_unfinished_training_goes_on_from_its_whole_state():
    (state,) = Path("results").rglob("resume.safetensors")
    model, tensors = from_json(read_metadata(state)["spec"]), load_file(state)
    trainer = Trainer(model, read_images(model.dataset.path, "train"), torch.device("cpu"))
    trainer.restore(load_file(state))
    torch.testing.assert_close(trainer.state(), tensors, rtol=0, atol=0, check_stride=False)
    first_epoch = pd.read_csv(state.with_name("metrics.csv"))
    assert build(model).parent == state.parent
    both_epochs = pd.read_csv(state.with_name("metrics.csv"))
    assert both_epochs["epoch"].tolist() == [1, 2]
    pd.testing.assert_frame_equal(both_epochs[:1], first_epoch, check_dtype=False)
