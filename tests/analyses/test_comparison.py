"""Tests `rl.compare`, mostly on cases where other CKA packages silently give a wrong number."""

import copy

import numpy as np
import pytest
import torch
from support import plain_cka
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import robustlens as rl
from robustlens.runtime.sampling import deal_batches
from robustlens.similarity import subspaces


class Affine(nn.Module):
    def __init__(self, scale, shift):
        super().__init__()
        self.scale, self.shift = scale, shift

    def forward(self, x):
        return x * self.scale + self.shift


def network(last=None):
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), last or nn.Linear(64, 64))


def outputs(layers, x):
    activations = []
    with torch.no_grad():
        for layer in layers:
            x = layer(x.clone())
            activations.append(x.double().numpy())
    return activations


def expected(a, b, x, batch_size=256, passes=1):
    batches = deal_batches(len(x), batch_size, passes, seed=0)
    rows, columns = ([layer - layer.mean(0) for layer in outputs(side, x)] for side in (a, b))
    return np.array([[plain_cka(row, column, batches) for column in columns] for row in rows])


@pytest.fixture
def x():
    return torch.randn(512, 64)


def test_matches_a_plain_float64_implementation(x):
    a, b = network(), network()
    result = rl.compare(a, b, x, batch_size=100, passes=2)
    np.testing.assert_allclose(result.values, expected(a, b, x, 100, 2), rtol=0, atol=1e-6)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1000), (1, 10), (0.01, 0), (1e-8, 0), (1e8, 0)])
def test_a_large_mean_or_an_odd_scale_changes_nothing(x, scale, shift):
    values = rl.compare(network(Affine(scale, shift)), network(), x, batch_size=256).values
    np.testing.assert_allclose(values[2], values[1], rtol=0, atol=1e-5)


@pytest.mark.parametrize("metric", ["cka", "svcca", "procrustes"])
@pytest.mark.parametrize("value", [0, 0.7, float("nan")])
def test_a_constant_layer_is_named_and_given_no_number(x, metric, value):
    with pytest.warns(UserWarning, match="Undefined.*model_a 2"):
        result = rl.compare(network(Affine(0, value)), network(), x, metric=metric, batch_size=256)
    assert result.undefined == ("model_a 2",)
    assert np.isnan(result.values[2]).all()
    assert np.isfinite(result.values[:2]).all()


@pytest.mark.parametrize("left_over", [1, 2, 3, 4])
def test_left_over_images_make_no_short_batch(left_over):
    a, b, x = network(), network(), torch.randn(512 + left_over, 64)
    values = rl.compare(a, b, DataLoader(TensorDataset(x), 256), batch_size=256).values
    np.testing.assert_allclose(values, expected(a, b, x), rtol=0, atol=1e-6)
    np.testing.assert_allclose(values, expected(a, b, x, batch_size=1000), rtol=0, atol=0.02)


def test_an_in_place_relu_does_not_overwrite_the_tap_before_it(x):
    a, b = network(), network()
    a[1].inplace = b[1].inplace = True
    np.testing.assert_allclose(
        rl.compare(a, b, x, batch_size=256).values, expected(a, b, x), 0, 1e-6
    )


def test_a_module_called_twice_gives_two_taps_in_execution_order(x):
    class Shared(nn.Module):
        def __init__(self):
            super().__init__()
            self.relu, self.second, self.first = nn.ReLU(), nn.Linear(64, 64), nn.Linear(64, 64)

        def forward(self, x):
            return self.relu(self.second(self.relu(self.first(x))))

    model = Shared()
    frame = rl.compare(model, model, x, batch_size=256).to_frame()
    assert list(frame.index) == ["first", "relu", "second", "relu#2"]
    calls = model.first, model.relu, model.second, model.relu
    np.testing.assert_allclose(frame, expected(calls, calls, x), rtol=0, atol=1e-6)


def test_other_images_go_to_the_second_model_and_stay_paired_in_shuffling_loaders(x):
    model, other = nn.Sequential(nn.Identity()), x + torch.randn_like(x)
    loaders = (DataLoader(TensorDataset(side), 50, shuffle=True) for side in (x, other))
    similarity = rl.compare(model, model, *loaders).values.item()
    assert similarity == pytest.approx(plain_cka(x, other, [np.arange(512)]), abs=1e-6)


@pytest.mark.parametrize("metric", ["cca", "svcca", "pwcca", "procrustes"])
def test_each_layer_is_decomposed_once_and_scores_as_a_single_pair_does(x, metric, monkeypatch):
    a, b = network(), network()
    score = getattr(rl.similarity, metric)
    pairs = [[score(row, column) for column in outputs(b, x)] for row in outputs(a, x)]
    calls, decompose = [], subspaces.principal_directions
    monkeypatch.setattr(
        subspaces, "principal_directions", lambda layer: calls.append(1) or decompose(layer)
    )
    values = rl.compare(a, b, x, metric=metric, batch_size=200).values
    np.testing.assert_allclose(values, pairs, atol=1e-5)
    assert len(calls) == 6


def test_the_models_and_the_random_state_are_left_as_found(x):
    model = nn.Sequential(nn.Linear(64, 8), nn.BatchNorm1d(8), nn.Dropout()).train()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    values = rl.compare(model, copy.deepcopy(model), DataLoader(TensorDataset(x), 64)).values
    np.testing.assert_allclose(values.diagonal(), 1)
    assert all(module.training and not module._forward_hooks for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_float64_array_gives_the_tensors_result(x):
    a, b = network(), network()
    np.testing.assert_array_equal(
        rl.compare(a, b, x.double().numpy()).values, rl.compare(a, b, x).values
    )


def test_plot_shows_the_values_from_the_bottom_left(x, tmp_path):
    result = rl.compare(network(), network(), x, layers=["0", "2"])
    (image,) = result.plot(tmp_path / "map.png").axes[0].images
    assert image.origin == "lower"
    np.testing.assert_array_equal(image.get_array(), result.values)
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "ckaa"}, "Did you mean 'cka'"),
        ({"layers": ["conv"]}, "Unknown layer 'conv'"),
        ({"batch_size": 3}, "4 images or more"),
        ({"other_images": torch.zeros(5, 64)}, "512 images but 5"),
    ],
)
def test_bad_arguments_are_named(x, options, message):
    with pytest.raises(rl.RobustlensError, match=message):
        rl.compare(network(), network(), x, **options)
