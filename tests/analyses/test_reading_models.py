"""Tests how a model's logits, labels and spatial axes are read, and that it is left unchanged."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from linear import Linear, Then
from torch import nn

import robustlens as rl
from robustlens.activations.reductions import pooled
from robustlens.activations.taps import tap
from robustlens.similarity import subspaces


def two_headed(pack, features, classes):
    body, head = nn.Linear(108, features), nn.Linear(features, classes)
    plain = nn.Sequential(nn.Flatten(), body, head)
    return plain, nn.Sequential(nn.Flatten(), body, Then(lambda hidden: pack(hidden, head(hidden))))


@pytest.mark.parametrize(("features", "classes"), [(32, 4), (4, 32), (4, 4)])
@pytest.mark.parametrize(
    "pack",
    [
        lambda features, logits: (features, logits),
        lambda features, logits: (logits, features),
        lambda features, logits: {"embedding": features, "scores": logits},
        lambda features, logits: (logits.sum(), [features], logits),
        lambda features, logits: (logits.softmax(1), logits),
        lambda features, logits: (logits, logits.amax(1), F.normalize(features)),
        lambda features, logits: (logits.argmax(1), logits),
    ],
)
def test_the_logits_are_found_among_other_outputs(pack, features, classes):
    task, (plain, packed) = Linear(), two_headed(pack, features, classes)
    actual, expected = (
        rl.evaluate(model, task.images, task.labels, "fgsm").per_image for model in (packed, plain)
    )
    assert actual.equals(expected)


@pytest.mark.parametrize(
    ("pack", "cause"),
    [
        (lambda features, logits: (F.normalize(features), logits), "which are the logits"),
        (lambda features, logits: 1 / (1 + logits[:, :1].exp()), "a logit or a probability"),
        (lambda features, logits: logits.argmax(1), "needs a classifier"),
    ],
)
def test_an_unclear_output_is_refused(pack, cause):
    task = Linear()
    with pytest.raises(rl.RobustlensError, match=cause):
        rl.evaluate(two_headed(pack, 32, 4)[1], task.images, task.labels)


@pytest.mark.parametrize(
    "form",
    [
        lambda y: F.one_hot(y).float(),
        lambda y: y[:, None].numpy(),
        lambda y: y.double().tolist(),
        torch.Tensor.bool,
    ],
)
def test_labels_in_any_form_give_one_result(form):
    task, attack = Linear(), rl.attacks.make("fgsm", eps=0.02)
    expected = task.distances(1) > 0.02
    assert torch.equal(task.withstanding(task.network, attack, form(task.labels)), expected)
    pairs = list(zip(task.images, torch.as_tensor(form(task.labels)), strict=True))
    assert rl.evaluate(task.network, pairs, attacks=[]).to_frame()["accuracy"][0] == 100


@pytest.mark.parametrize(
    "form", [lambda y: 2 * y - 1, lambda y: y + 0.5, lambda y: torch.rand(48, 2)]
)
def test_labels_that_name_no_class_are_refused(form):
    task = Linear()
    with pytest.raises(rl.RobustlensError, match="one class index per image"):
        rl.evaluate(task.network, task.images, form(task.labels))


def test_a_network_of_one_channel_is_attacked_in_that_channel():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(64, 3))
    grey, labels = torch.rand(8, 1, 6, 6), torch.arange(8) % 3
    rgb = grey.repeat(1, 3, 1, 1)
    actual, expected = (
        rl.evaluate(model, images, labels, "l2").per_image for images in (rgb, grey)
    )
    assert actual.equals(expected)
    assert rl.compare(model, model, rgb, grey).values.diagonal() == pytest.approx(1)
    sigmas = [rl.distill(model, "0", images, labels, steps=3).sigma for images in (rgb, grey)]
    assert torch.equal(*sigmas)


@pytest.mark.parametrize("stride", [(2, 2), (2, 1), (1, 2), (4, 2)])
@pytest.mark.parametrize(
    "turn",
    [
        lambda maps: maps,
        lambda maps: maps.permute(0, 2, 3, 1),
        lambda maps: maps.flatten(2),
        lambda maps: maps.flatten(2).mT,
    ],
    ids=["NCHW", "NHWC", "NCL", "NLC"],
)
def test_pooling_keeps_the_channels_though_a_side_is_as_long(turn, stride):
    model, images = (
        nn.Sequential(nn.Conv2d(3, 8, 3, stride, 1), Then(turn)),
        torch.rand(4, 3, 16, 16),
    )
    expected = model[0](images).mean((2, 3)).detach()
    np.testing.assert_allclose(tap(model, images, ["1"], pooled)["1"], expected, atol=1e-6)


def test_channels_are_split_as_channels_though_all_sides_are_equal():
    convolution, head = nn.Conv2d(3, 8, 2, 2), nn.Linear(8, 3)
    first = nn.Sequential(convolution, Then(lambda x: x), Then(lambda x: head(x.mean((2, 3)))))
    last = nn.Sequential(
        convolution, Then(lambda x: x.permute(0, 2, 3, 1)), Then(lambda x: head(x.mean((1, 2))))
    )
    images, labels = torch.rand(4, 3, 16, 16), torch.arange(4) % 3
    sigmas = [rl.distill(model, "1", images, labels, steps=9).sigma for model in (first, last)]
    torch.testing.assert_close(*sigmas)


def test_a_compiled_network_has_the_layers_and_numbers_of_the_plain_one():
    plain = nn.Sequential(nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh()), nn.Conv2d(4, 2, 3)).eval()
    compiled, images = copy.deepcopy(plain), torch.rand(8, 3, 8, 8)
    compiled[0] = torch.compile(compiled[0], backend="eager")
    compiled = torch.compile(compiled, backend="eager")
    with torch.no_grad():
        compiled(images)
    result = rl.compare(compiled, plain, images)
    assert result.layers_a == result.layers_b == ("0.0", "0.1", "1")
    assert result.values.diagonal() == pytest.approx(1)


class Merging(nn.Linear):
    """Keeps a correction separate in training mode, and adds it to the weight for evaluation."""

    merged = False

    def train(self, mode=True):
        if self.merged == mode:
            self.weight.data += -1e3 if mode else 1e3
            self.merged = not mode
        return super().train(mode)


def test_a_layer_whose_train_does_work_is_left_to_the_last_bit():
    task, model = Linear(), nn.Sequential(nn.Flatten(), Merging(108, 2))
    weight = model[1].weight.clone()
    rl.evaluate(model, task.images, task.labels, [])
    rl.compare(model, model, task.images)
    assert (model[1].training, model[1].merged) == (True, False)
    assert torch.equal(model[1].weight, weight)


def test_such_a_layer_gets_its_checkpoint_before_it_merges(tmp_path):
    saved = Merging(3, 2)
    torch.save(saved.state_dict(), tmp_path / "net.pt")
    sizes = {"in_features": 3, "out_features": 2}
    loaded = rl.load_model(tmp_path / "net.pt", factory=f"{__name__}:Merging", arguments=sizes)
    assert torch.equal(loaded.weight, saved.eval().weight)


def test_a_random_network_is_not_compared():
    model = nn.Sequential(nn.Flatten(), Then(lambda x: x + torch.randn_like(x)))
    with pytest.raises(rl.RobustlensError, match="model is random"):
        rl.compare(model, model, Linear().images)


@pytest.mark.parametrize("metric", ["cca", "pwcca", "svcca"])
def test_a_single_forced_correlation_is_refused(metric):
    x, y = np.random.RandomState(0).randn(2, 21, 10)
    assert getattr(rl.similarity, metric)(x, y) < 0.9
    with pytest.raises(rl.RobustlensError, match="1 of 10 correlations"):
        getattr(rl.similarity, metric)(x[:20], y[:20])


@pytest.mark.parametrize("rank", [5, 300])
@pytest.mark.parametrize("kept", [{"components": 12}, {"components": 2, "variance": 0.9}])
def test_svcca_of_a_large_layer_is_that_of_the_whole_decomposition(kept, rank, monkeypatch):
    random = np.random.RandomState(0)
    causes = random.randn(400, rank) / np.arange(1, rank + 1)
    x, y = (np.float32(50 + np.tanh(k * causes) @ random.randn(rank, 350)) for k in (1, 9))
    expected = rl.similarity.svcca(x, y, **kept)
    monkeypatch.setattr(subspaces, "LARGEST_DECOMPOSED", 100)
    assert rl.similarity.svcca(x, y, **kept) == pytest.approx(expected, abs=1e-6)


def test_activations_that_cannot_fit_are_refused_after_one_batch(monkeypatch):
    monkeypatch.setattr("robustlens.runtime.hardware.memory.memory_limit", lambda: 10**4)
    with pytest.raises(rl.RobustlensError, match="activations of 48 images would need"):
        rl.compare(nn.Flatten(), nn.Flatten(), Linear().images, metric="procrustes", batch_size=4)


def test_running_out_of_memory_is_told_in_a_line():
    greedy = Then(lambda x: x.new_empty(2**60))
    with pytest.raises(rl.RobustlensError, match="ran out of memory"):
        rl.compare(greedy, greedy, Linear().images)


@pytest.mark.parametrize(
    "pack",
    [
        lambda features, logits: (features, logits),
        lambda features, logits: {"embedding": features, "scores": logits},
        lambda features, logits: logits.softmax(1),
    ],
    ids=["features first", "in a dict", "softmax"],
)
def test_restrict_and_measures_of_outputs_read_the_logits_that_evaluate_reads(pack, tmp_path):
    plain, packed = two_headed(pack, 32, 4)
    plain[2].bias.data[3] = 120  # A softmax then rounds every other class to zero.
    pixels = torch.randint(256, (30, 6, 6, 3), dtype=torch.uint8)
    logits = plain(images := pixels.permute(0, 3, 1, 2) / 255)
    plain[2].bias.data[1] += (logits[:, 0] - logits[:, 1]).mean().item()
    np.savez(tmp_path / "d.npz", images=pixels, labels=plain(images)[:, :2].argmax(1))
    dataset = rl.load_images(tmp_path / "d.npz", classes={0: 0, 1: 1})
    assert rl.evaluate(*rl.restrict(packed, dataset), attacks="fgsm").to_frame().accuracy[0] == 100
    plain[2].bias.data[3] = 0
    divergences = rl.compare_many({"plain": plain, "packed": packed}, images, metric="jsd")
    assert divergences.to_frame().iloc[0, 1] == pytest.approx(0, abs=1e-5)
