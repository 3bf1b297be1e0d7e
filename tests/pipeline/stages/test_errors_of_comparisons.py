"""Tests a comparison's sampling error against a plain recomputation."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from support import plain_cka

import robustlens as rl
from robustlens.activations.cross import StoredSides, compare_sides
from robustlens.activations.store import FINAL, Store, StoreWriter
from robustlens.runtime.sampling import deal_batches
from robustlens.similarity.gram import triangle_of


def compared(images, batches, metric):
    random = np.random.default_rng(0)
    x = random.normal(size=(images, 6)).astype(np.float32)
    y = np.tanh(x) + random.normal(size=x.shape).astype(np.float32)
    with h5py.File("store", "w", driver="core", backing_store=False) as file:
        writer = StoreWriter(file, np.arange(images), np.arange(images) % 2, "", batches, [FINAL])
        for number, rows in enumerate(batches):
            writer.add_triangles(
                FINAL, number, {"x": triangle_of(x[rows]), "y": triangle_of(y[rows])}
            )
            writer.add_features(FINAL, number, {"x": x[rows], "y": y[rows]})
        stores = [Store(file)]
        similarity = compare_sides(
            StoredSides(stores, stores), rl.similarity.MEASURES[metric].make()
        ).similarity
    return x, y, replace(similarity, deviations=np.linalg.norm(similarity.deviations[:, 0, 1]))


def test_cka_has_the_jackknifes_error():
    x, y, similarity = compared(100, batches := deal_batches(100, 20, 1, seed=0), "cka")
    left_out = [plain_cka(x, y, batches[:index] + batches[index + 1 :]) for index in range(5)]
    assert (similarity.deviations, similarity.freedom) == (
        pytest.approx(2 * np.std(left_out), rel=1e-4),
        4,
    )


def test_passes_over_the_same_images_do_not_shrink_the_error():
    batches = deal_batches(400, 20, 1, seed=0)
    once, thrice = (compared(400, batches * passes, "cka")[2] for passes in (1, 3))
    assert (thrice.deviations, thrice.freedom) == (pytest.approx(once.deviations, rel=0.03), 19)
    assert compared(20, deal_batches(20, 20, 3, seed=0), "cka")[2].freedom == 0


def test_procrustes_has_the_error_of_its_quarters():
    x, y, similarity = compared(512, deal_batches(512, 512, 1, seed=0), "procrustes")
    quarters = [rl.similarity.procrustes(x[n::4], y[n::4]) for n in range(4)]
    assert (similarity.deviations, similarity.freedom) == (
        pytest.approx(np.std(quarters, ddof=1) / 2),
        3,
    )
