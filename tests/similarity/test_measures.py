"""Tests every measure against ReSi's values, its declaration, and a second way to compute it."""

import tracemalloc

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group, spearmanr
from support import plain_cka
from torch import nn
from torch.overrides import TorchFunctionMode

import robustlens as rl
from robustlens.similarity import MEASURES, measure, measures
from robustlens.similarity.geometry import Geometry
from robustlens.similarity.many_models import Representations


def narrow_pair():
    i, j = np.arange(1, 61)[:, None], np.arange(1, 25)
    x = np.sin(0.1 * i**2 * j) / j
    return x, np.tanh(3 * x + np.cos(0.37 * i * j))[:, :22]


def wide_pair():
    i, j = np.arange(1, 41)[:, None], np.arange(1, 97)
    x = (1 + np.sin(0.1 * i**2 * j)) / j
    return x, (np.maximum(0, 2 * x + np.cos(0.37 * i * j)) / np.sqrt(j))[:, :80]


# Each row has a measure, its settings, and its values for the narrow and the wide pair. The values
# come from the code of Klabunde et al. 2025 and Huh et al. 2024, or from their formulas where that
# code is random or at fault. `None` means that the measure must refuse the pair, since it would
# give the same value for any layers that wide.
REFERENCE = [
    ("jaccard", {}, 0.224770, 0.376844),
    ("distance-correlation", {}, 0.658596, 0.899216),
    ("distance-correlation-unbiased", {}, 0.316523, 0.771428),
    ("angular-shape", {}, 0.987580, 0.634046),
    ("aligned-cosine", {}, 0.555197, 0.907363),
    ("second-order-cosine", {}, 0.505336, 0.752131),
    ("orthogonal-procrustes", {}, 0.947933, 0.623479),
    ("rank-similarity", {}, 0.123061, 0.215902),
    ("cka-biased", {}, 0.408729, 0.806462),
    ("linear-regression", {}, 0.937790, None),
    ("size-and-shape", {}, 18.572787, 8.305597),
    ("gulp", {}, 20.894144, None),
    ("gulp", {"ridge": 0.01}, 6.965526, 5.082209),
    ("rsa", {}, 0.576049, 0.736700),
    ("eigenspace-overlap", {}, 0.496240, None),
    ("rsm-difference", {}, 158.914246, 54.997150),
    ("imd", {}, 72.954814, 149.274337),
    ("permutation-procrustes", {}, 20.136087, 12.010006),
    ("hard-correlation", {}, 0.396510, 0.342653),
    ("soft-correlation", {}, 0.405278, 0.372420),
    ("magnitude-difference", {}, 0.654161, 1.244361),
    ("concentricity-difference", {}, 0.135428, 0.039540),
    ("uniformity-difference", {}, 2.213928, 1.529224),
    ("mutual-knn", {}, 0.355000, 0.515000),
    ("cknna", {}, 0.232362, 0.567210),
    ("svcca", {"variance": 0.99}, 0.699588, 0.655704),
    ("disagreement", {}, 0.400000, 0.225000),
    ("jsd", {}, 0.037350, 0.087738),
]


@pytest.mark.parametrize(("name", "settings", "narrow", "wide"), REFERENCE)
def test_the_reference_values(name, settings, narrow, wide):
    for pair, expected in ((narrow_pair(), narrow), (wide_pair(), wide)):
        x, y = (layer[:, :10] if MEASURES[name].of_logits else layer for layer in pair)
        if expected is None:
            with pytest.raises(rl.RobustlensError, match="the same for any data"):
                measure(name, x, y, **settings)
        else:
            assert measure(name, x, y, **settings) == pytest.approx(expected, abs=1e-6)


def test_every_measure_has_a_reference_here_or_among_the_released_ones():
    released = {"cka", "cca", "pwcca", "procrustes", "same-class"}
    assert {name for name, *_ in REFERENCE} | released == set(MEASURES)
    x, y = wide_pair()
    assert measure("cka", x, y) == pytest.approx(rl.similarity.cka(x, y, debiased=True))


def related(seed=0, samples=80, width=6):
    random = np.random.RandomState(seed)
    x = random.randn(samples, width) * np.linspace(0.2, 0.6, width) + random.rand(width)
    return x, np.tanh(x @ random.randn(width, width)) + 0.1 * random.randn(samples, width)


def scored(name, x, y):
    settings = {"components": 3} if name == "svcca" else {}
    return measure(name, x, y, labels=np.arange(len(x)) % 4, **settings)


CHANGES = {
    "O": lambda x: x @ ortho_group.rvs(6, random_state=0),
    "P": lambda x: x[:, [3, 0, 5, 1, 2, 4]],
    "S": lambda x: 1.7 * x,
    "T": lambda x: x + np.arange(-2, 4) / 2,
    "L": lambda x: x @ (np.eye(6) + np.random.RandomState(0).randn(6, 6)),
}


@pytest.mark.parametrize("name", MEASURES)
def test_a_measure_has_the_invariances_that_it_declares_and_no_others(name):
    x, y = related()
    before = scored(name, x, y)
    invariances = {
        key
        for key, change in CHANGES.items()
        if np.isclose(scored(name, change(x), y), before, 1e-8)
    }
    assert invariances == set(MEASURES[name].invariant)


@pytest.mark.parametrize("name", sorted(MEASURES.keys() - {"same-class"}))
def test_a_measure_keeps_its_range_and_its_direction(name):
    kind, (x, y) = MEASURES[name], related()
    same, other = scored(name, x, x), scored(name, x, y)
    best = 0 if kind.is_distance else kind.highest
    assert same == pytest.approx(best, abs=1e-6)
    assert kind.lowest < other < (kind.highest or np.inf)
    assert (other > same) == kind.is_distance


@pytest.mark.parametrize(
    "name", [name for name, kind in MEASURES.items() if kind.highest and not kind.of_logits]
)
def test_a_measure_that_wide_noise_flatters_has_its_baseline_or_is_refused(name):
    x, y = np.random.RandomState(0).randn(2, 128, 512).clip(0)
    kind = MEASURES[name]
    if name in ("cca", "pwcca", "linear-regression", "eigenspace-overlap"):
        with pytest.raises(rl.RobustlensError, match="Use"):
            measure(name, x, y)
    elif kind.needs_baseline:
        score = measure(name, x, y)
        assert score.baseline == pytest.approx(score, abs=0.02)
        assert "shuffled" in repr(score)
    elif name not in ("same-class", "svcca", "concentricity-difference"):
        assert abs(measure(name, x, y)) < 0.1


def test_a_baseline_is_the_measure_of_shuffled_rows():
    x, y = related()
    shuffled = y[np.random.RandomState(0).permutation(len(y))]
    for name in (name for name, kind in MEASURES.items() if kind.needs_baseline):
        assert measure(name, x, y).baseline == pytest.approx(measure(name, x, shuffled), abs=1e-9)


def test_several_measures_at_once_are_those_one_by_one():
    for pair, count in ((narrow_pair(), 22), (wide_pair(), 19)):
        together = measures(*pair)
        assert len(together) == count
        assert together == pytest.approx({name: measure(name, *pair) for name in together})


def test_a_subset_of_a_gram_matrix_is_that_of_the_subset():
    x, rows = related()[0], np.arange(3, 40, 2)
    actual, expected = Geometry.of(x).of_rows(rows), Geometry.of(x[rows])
    np.testing.assert_allclose(actual.uncentred(), x[rows] @ x[rows].T, atol=1e-12)
    np.testing.assert_allclose(np.hstack(actual.moments), np.hstack(expected.moments), atol=1e-12)


def test_duplicates_and_zero_rows_do_no_harm():
    x = np.abs(related()[0])
    x[:5], x[5:8] = x[8], 0
    for name, value in measures(x, x).items():
        assert value == pytest.approx(0 if MEASURES[name].is_distance else 1, abs=1e-6), name


@pytest.mark.parametrize("name", MEASURES)
@pytest.mark.parametrize("batch_size", [80, 32])
def test_networks_give_what_their_arrays_give(name, batch_size):
    if MEASURES[name].is_batched and batch_size < 80:
        pytest.skip("Such a measure is a sum over its batches.")
    a, b = (nn.Sequential(nn.Flatten(), nn.Linear(12, 6), nn.Softplus()) for _ in range(2))
    images, labels = torch.rand(80, 3, 2, 2), torch.arange(80) % 4
    data, expected = (
        torch.utils.data.TensorDataset(images, labels),
        measure(name, a(images), b(images), labels),
    )
    result = rl.compare(a, b, data, layers="2", metric=name, batch_size=batch_size)
    many = rl.compare_many({"a": a, "b": b}, data, name, batch_size=batch_size, layer="2")
    assert [result.values.item(), many.values[0, 1]] == pytest.approx(
        [expected] * 2, rel=1e-3, abs=1e-4
    )
    assert (result.baseline is None) == (expected.baseline is None)


@pytest.mark.parametrize(
    ("name", "runs"), [("cka", 400), pytest.param("jaccard", 200, marks=pytest.mark.slow)]
)
def test_closer_covers_the_truth(name, runs):
    """Models b and c add noise to a. The truth is a closed form for CKA, or else the runs' mean."""
    random, estimates = np.random.RandomState(0), []
    scales, noises = np.linspace(0.5, 2, 5), (0.7, 1.0)
    for _ in range(runs):
        a = random.randn(120, 5) * scales
        features = [a, *(a + noise * random.randn(120, 5) for noise in noises)]
        both = Representations.of(MEASURES[name], MEASURES[name].make(), features)
        estimates.append(both.closer(0, 1, 2))
    differences, low, high = np.transpose(estimates)
    near, far = (
        np.linalg.norm(scales**2) / np.linalg.norm(scales**2 + noise**2) for noise in noises
    )
    truth = near - far if name == "cka" else differences.mean()
    assert 0.92 <= ((low < truth) & (truth < high)).mean() <= (0.98 if name == "cka" else 1)
    assert (low > 0).mean() > 0.5


def test_closer_is_positive_for_the_nearer_model_under_a_distance_too(tmp_path):
    torch.manual_seed(0)
    a, c = (nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3)) for _ in range(2))
    b = nn.Sequential(a[0], a[1], nn.Linear(8, 3))  # the same embedding, under another classifier
    calls = []
    a.register_forward_hook(lambda _, inputs, __: calls.append(len(inputs[0])))
    for metric in ("cka", "angular-shape"):
        many = rl.compare_many(
            {"a": a, "b": b, "c": c}, torch.randn(100, 8), metric, batch_size=100
        )
        assert many.to_frame().loc["a", "b"] == pytest.approx(float(metric == "cka"), abs=1e-3)
        assert many.closer("a", "b", "c").low > 0 > many.closer("a", "c", "b").high
    assert calls.count(100) == 2
    assert all(path.stat().st_size for path in many.save(tmp_path / "many"))
    with pytest.raises(rl.RobustlensError, match="Unknown model 'd'"):
        many.closer("a", "b", "d")


def test_rsa_gives_tied_distances_their_mean_rank():
    generator = np.random.default_rng(0)
    labels = generator.integers(0, 7, 90)
    features = generator.normal(size=(7, 30))[labels] + 2 * generator.normal(size=(90, 30))
    expected = spearmanr(pdist(labels[:, None], "hamming"), pdist(features, "correlation"))
    assert measure("rsa", np.eye(7)[labels], features) == pytest.approx(
        expected.statistic, abs=1e-6
    )


@pytest.mark.parametrize("name", ["jaccard", "mutual-knn", "rank-similarity", "cknna", "rsa"])
def test_rounding_decides_no_tie(name):
    x, y = narrow_pair()
    tied = np.eye(5)[np.arange(len(x)) % 5] + 1
    turned = tied @ ortho_group.rvs(5, random_state=0) if name != "rsa" else 0.3 * tied + 0.7
    assert measure(name, turned, y) == pytest.approx(measure(name, tied, y), abs=1e-6)


@pytest.mark.parametrize("name", sorted(MEASURES.keys() - {"same-class"}))
def test_a_layer_with_dead_channels_matches_itself_as_any_other_does(name):
    x, _ = narrow_pair()
    dead = np.hstack([x, np.zeros((len(x), 2)), np.ones((len(x), 1))])
    assert measure(name, dead, dead) == pytest.approx(measure(name, x, x), abs=1e-3)


def test_cka_of_many_narrow_models_makes_nothing_as_large_as_the_pairs_of_images():
    images, largest = torch.rand(8000, 3, 2, 2), []
    models = {
        name: nn.Sequential(nn.Flatten(), nn.Linear(12, 8), nn.Tanh(), nn.Linear(8, 2))
        for name in "ab"
    }

    class Sizes(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keys=None):
            result = function(*arguments, **keys or {})
            largest.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    tracemalloc.start()
    with Sizes():
        similarity = rl.compare_many(models, images).to_frame().iloc[0, 1]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(*largest, peak_bytes / 8) < len(images) ** 2 / 4
    features = (model[:3](images).detach().double().numpy() for model in models.values())
    assert similarity == pytest.approx(plain_cka(*features, [slice(None)]), abs=1e-5)
