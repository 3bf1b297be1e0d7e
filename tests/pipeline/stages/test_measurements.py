"""Tests the files of evaluations, extractions and comparisons against plain computations."""

import tracemalloc
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from support import DIGITS, build, plain_cka, tiny_model

import robustlens as rl
from robustlens.activations.matrices import read_matrix
from robustlens.activations.taps import tap
from robustlens.datasets.images import read_images
from robustlens.evaluation.accuracy import evaluate_batches
from robustlens.pipeline.stages import evaluate_attack
from robustlens.runtime.hardware.devices import to_float_images
from robustlens.runtime.sampling import deal_batches
from robustlens.specs import Attack, Comparison, Evaluation, Extraction, Freeze
from robustlens.storage import snapshot_path

MODEL, OTHER = tiny_model(), tiny_model(seed=1)
ATTACK = Attack("linf", 8 / 255, 2)
CLEAN = Extraction(MODEL, images=40, batch_size=16, passes=2)


@pytest.fixture(scope="module", autouse=True)
def _in_one_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("stages"))
        build(MODEL), build(OTHER)
        yield


def network(model, epoch=None):
    return rl.load_model(snapshot_path(model.folder, epoch))


def clean_images(count=40):
    return to_float_images(torch.from_numpy(read_images(DIGITS.path, "test", count).pixels))


def stored_images(evaluation):
    with h5py.File(evaluation.path) as file:
        return torch.from_numpy(file["final/images"][:]).permute(0, 3, 1, 2)


def compared(left, right, **options):
    return read_matrix(build(Comparison((left,), (right,), **options)))


def test_a_frozen_run_does_not_outlive_its_parents_training():
    parent = replace(MODEL, seed=2)
    frozen = replace(parent, freeze=Freeze("block1", 1))
    build(frozen), build(frozen)
    parent.folder.rename("moved away")
    with pytest.raises(rl.RobustlensError, match="continues an earlier training"):
        build(frozen)


def test_an_evaluation_holds_each_images_own_result():
    evaluation = Evaluation(MODEL, 40, ATTACK)
    with h5py.File(build(evaluation)) as file:
        columns = {name: column[:] for name, column in file["final"].items()}
    for kind, images in (("clean", clean_images()), ("adversarial", stored_images(evaluation))):
        predictions = network(MODEL)(images).argmax(1)
        np.testing.assert_array_equal(columns[f"{kind}_prediction"], predictions)
    change = (stored_images(evaluation) - clean_images()).flatten(1)
    np.testing.assert_allclose(columns["linf"], 8 / 255, rtol=1e-5)
    np.testing.assert_allclose(columns["l2"], change.norm(dim=1), rtol=1e-5)


def test_an_interrupted_evaluation_resumes_to_the_same_result(monkeypatch):
    evaluation, starts, interrupted = Evaluation(MODEL, 300, Attack("snow", 1, 1)), [], [256]
    with h5py.File(build(evaluation)) as file:
        expected = file["final/images"][:]
    evaluation.path.unlink()

    def counted(*arguments, start, **options):
        for batch in evaluate_batches(*arguments, start=start, **options):
            if start in interrupted:
                raise KeyboardInterrupt
            starts.append(start)
            yield batch
            start += 256

    monkeypatch.setattr(evaluate_attack, "evaluate_batches", counted)
    with pytest.raises(KeyboardInterrupt):
        build(evaluation)
    assert not evaluation.path.exists()
    interrupted.clear()
    build(replace(evaluation, attack=Attack("snow", 2, 1)))
    assert starts == [0, 0, 256]  # The other budget did not resume the interrupted evaluation.
    with h5py.File(build(evaluation)) as file:
        np.testing.assert_array_equal(file["final/images"], expected)
    assert starts[3:] == [256]
    assert not list(evaluation.path.parent.glob("*.unfinished"))


def test_cka_through_the_stores_is_within_a_millionth_of_plain_float64():
    attacked = replace(CLEAN, model=OTHER, attack=ATTACK)
    matrix = compared(CLEAN, attacked)
    rows, columns = (
        tap(network(model).double(), images.double(), None, lambda output: output.numpy().copy())
        for model, images in ((MODEL, clean_images()), (OTHER, stored_images(attacked.adversarial)))
    )
    assert list(matrix.rows["layer"]) == list(rows)
    batches = deal_batches(40, 16, 2, seed=0)
    expected = [[plain_cka(x, y, batches) for y in columns.values()] for x in rows.values()]
    np.testing.assert_allclose(matrix.values, expected, rtol=0, atol=1e-6)


def test_epochs_are_compared_by_their_own_snapshots():
    history = Extraction(MODEL, 40, 40, layers=("avgpool",), epochs=(1, 2))
    matrix = compared(history, history)
    direct = rl.compare(network(MODEL, 1), network(MODEL), clean_images(), layers=["avgpool"])
    assert matrix.rows["epoch"].tolist() == [1, 2]
    assert matrix.values[0, 1] == pytest.approx(direct.values.item(), abs=1e-6)
    assert matrix.values[0, 1] < 0.9999


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (replace(CLEAN, images=36), "different images"),
        (replace(CLEAN, seed=1), "different batches"),
        (replace(CLEAN, model=tiny_model(dataset=replace(DIGITS, seed=1))), "different datasets"),
    ],
)
def test_stores_that_do_not_match_are_refused(other, message):
    with pytest.raises(rl.RobustlensError, match=message):
        compared(CLEAN, other)


def test_memory_does_not_grow_with_the_number_of_images():
    def peak(images):
        store = Extraction(MODEL, images, 50, activations="raw", layers=("conv1", "block1"))
        tracemalloc.start()
        build(store)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert peak(500) < 1.2 * peak(100)


def test_a_truncated_or_newer_store_is_named():
    store = replace(CLEAN, seed=7)
    with h5py.File(build(store), "r+") as file:
        file.attrs["format_version"] = "99"
    with pytest.raises(rl.RobustlensError, match="Upgrade robustlens"):
        compared(store, store)
    store.path.write_bytes(store.path.read_bytes()[:5000])
    with pytest.raises(rl.RobustlensError, match=f"Cannot read {store.path}"):
        compared(store, store)
