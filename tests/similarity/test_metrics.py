"""Tests CKA, the CCA family and Procrustes against reference values and their invariances."""

from functools import partial

import numpy as np
import pytest
import torch
from support import plain_cka

from robustlens import RobustlensError, similarity
from robustlens.similarity import subspaces

METRICS = {
    "cka": similarity.cka,
    "debiased": partial(similarity.cka, debiased=True),
    "online": partial(similarity.online_cka, batch_size=20),
    "cca": similarity.cca,
    "svcca": similarity.svcca,
    "svcca by variance": partial(similarity.svcca, variance=0.5),
    "pwcca": similarity.pwcca,
    "procrustes": similarity.procrustes,
}
every_metric = pytest.mark.parametrize("name", METRICS)


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def pair(random):
    x = random.normal(size=(120, 24)) * np.linspace(0.5, 3, 24)
    return x, np.tanh(x @ random.normal(size=(24, 22)) / 5) + 0.3 * random.normal(size=(120, 22))


def rotation(random, size):
    return np.linalg.qr(random.normal(size=(size, size)))[0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cka", 0.408729),
        ("debiased", 0.368622),
        ("online", 0.404693),
        ("cca", 0.694393),
        ("svcca", 0.646827),
        ("procrustes", 2 - 0.898577),
        ("pwcca", 0.665603),
    ],
)
def test_reference_vector(name, expected):
    """The values come from the authors' functions, or for online CKA and PWCCA from definitions."""
    i, j = np.arange(1, 61)[:, None], np.arange(1, 25)
    x = np.sin(0.1 * i**2 * j) / j
    y = np.tanh(3 * x + np.cos(0.37 * i * j))[:, :22]
    assert METRICS[name](x, y) == pytest.approx(expected, abs=1e-6)
    tensors = (torch.tensor(side, dtype=torch.float32, requires_grad=True) for side in (x, y))
    assert METRICS[name](*tensors) == pytest.approx(expected, abs=1e-5)


@every_metric
def test_rotation(name, pair, random):
    x, y = pair
    # PWCCA weighs by the narrower side's own columns, so only the wider side may be rotated.
    turned = y if name == "pwcca" else y @ rotation(random, 22)
    assert METRICS[name](x @ rotation(random, 24), turned) == pytest.approx(METRICS[name](x, y))


@every_metric
def test_scale(name, pair):
    x, y = pair
    assert METRICS[name](1e-6 * x, 1e5 * y) == pytest.approx(METRICS[name](x, y))


@every_metric
def test_shift(name, pair, random):
    x, y = pair
    shifted = x + 1000 * random.normal(size=24)
    assert METRICS[name](shifted, y - 50) == pytest.approx(METRICS[name](x, y))


@every_metric
def test_symmetry(name, pair):
    assert METRICS[name](*pair) == pytest.approx(METRICS[name](*reversed(pair)))


@every_metric
def test_sample_order(name, pair, random):
    x, y = pair
    order = random.permutation(120)
    if name == "online":  # which samples share a batch is part of the estimate
        order = random.permuted(np.arange(120).reshape(6, 20)[::-1], axis=1).ravel()
    assert METRICS[name](x[order], y[order]) == pytest.approx(METRICS[name](x, y))


@every_metric
def test_a_layer_is_identical_to_itself(name, pair):
    assert METRICS[name](pair[0], pair[0]) == pytest.approx(2 if name == "procrustes" else 1)


@every_metric
@pytest.mark.parametrize("value", [0, 0.7])
def test_a_constant_side_is_undefined(name, value):
    x = np.random.default_rng(0).normal(size=(120, 8))
    with pytest.warns(UserWarning, match="undefined"):
        assert np.isnan(METRICS[name](x, np.full((120, 5), value, np.float32)))


@every_metric
def test_the_sample_space_form_agrees_with_the_feature_space_form(name, pair):
    x, y = pair
    wide = np.hstack([x, np.zeros((120, 200))])
    assert METRICS[name](wide, y) == pytest.approx(METRICS[name](x, y))


def test_debiased_cka_of_wide_float32_features_matches_the_plain_formula(random):
    x = random.normal(size=(64, 9000)).astype(np.float32)
    y = np.maximum(x + random.normal(size=x.shape), 0).astype(np.float32)
    expected = plain_cka(x, y, [np.arange(64)])
    assert similarity.cka(x, y, debiased=True) == pytest.approx(expected, abs=1e-6)


def test_cca_is_blind_to_any_invertible_map(pair, random):
    x, y = pair
    assert similarity.cca(x @ random.normal(size=(24, 24)), y) == pytest.approx(
        similarity.cca(x, y)
    )


def test_a_variance_share_keeps_the_fewest_components_that_reach_it(random):
    centred = random.normal(size=(50, 4))
    x = np.linalg.qr(centred - centred.mean(0))[0] * np.sqrt([0.6, 0.25, 0.1, 0.05])
    components = [subspaces.Svcca(20, v).prepare(x).basis.shape[1] for v in (0.5, 0.9, 1)]
    assert components == [1, 3, 4]


@pytest.mark.parametrize("metric", [similarity.cca, similarity.pwcca, similarity.svcca])
def test_trivially_perfect_correlations_are_refused(metric, random):
    with pytest.raises(RobustlensError, match=r"too few samples.*trivially 1"):
        metric(random.normal(size=(16, 40)), random.normal(size=(16, 30)))


def test_same_class_share_matches_its_definition_and_invariances(pair, random):
    x, labels = pair[0], random.integers(0, 4, 120)
    centred = x - x.mean(0)
    products = (centred @ centred.T) ** 2
    expected = products[labels[:, None] == labels].sum() / products.sum()
    assert similarity.same_class_share(x, labels) == pytest.approx(expected)
    order = random.permutation(120)
    moved = (7 * x @ rotation(random, 24) + 100)[order]
    assert similarity.same_class_share(moved, labels[order]) == pytest.approx(expected)


def test_bad_inputs_are_named():
    with pytest.raises(RobustlensError, match="got 10 and 9"):
        similarity.cka(np.eye(10), np.eye(9))
    with pytest.raises(RobustlensError, match="NaN"):
        similarity.cka(np.eye(10), np.full((10, 2), np.nan))
