"""Tests certification by randomised smoothing, mostly against a linear model's true distances."""

import numpy as np
import pytest
import torch
from linear import Linear, Then, write_study
from torch import nn
from typer.testing import CliRunner

import robustlens as rl
from robustlens.cli import app
from robustlens.evaluation.certification import smoothing
from robustlens.evaluation.certification.certificates import certified_radius
from robustlens.models.fast_copies import choosing


@pytest.mark.parametrize(
    ("votes", "samples", "sigma", "radius"),
    [
        (100_000, 100_000, 0.25, 0.9528641),
        (990, 1000, 0.5, 0.9890048),
        (550, 1000, 0.5, 0.0008472),
        (549, 1000, 0.5, 0),
        (0, 1000, 0.5, 0),
    ],
)
def test_a_radius_is_cohens(votes, samples, sigma, radius):
    assert certified_radius(votes, samples, sigma, 0.001) == pytest.approx(radius, abs=1e-7)


def test_certificates_approach_a_linear_models_true_distance_from_below():
    task, gaps = Linear(count=24), []
    distances = task.distances(2).numpy()
    for samples in (200, 2000, 20_000):
        result = rl.certify(
            task.network, task.images, task.labels, 0.25, samples, with_attack=False
        )
        assert (result.radii <= distances).all()
        gaps.append((distances - result.radii).mean())
    assert gaps[0] > 2 * gaps[1] > 4 * gaps[2] > 0
    assert gaps[2] < 0.02


def test_they_exceed_it_as_often_as_alpha_allows_and_no_more():
    task = Linear(count=1)
    distance, copies = (
        float(task.distances(2)),
        (task.images.repeat(1000, 1, 1, 1), task.labels.repeat(1000)),
    )
    radii = rl.certify(task.network, *copies, distance, 200, 0.1, with_attack=False).radii
    # The bound is discrete, so it errs a little less often than the 100 times that alpha allows.
    # 128 is three standard deviations above 100.
    assert 40 < (radii > distance).sum() < 128


def test_the_attack_on_the_smoothed_model_bounds_the_distance_from_above():
    task = Linear(count=24)
    task.labels[0] = 1 - task.labels[0]
    result = rl.certify(task.network, task.images, task.labels, 0.1, 500)
    distances, fooled_at = task.distances(2).numpy()[1:], result.record.fooled_at[1:]
    assert result.radii[0] == 0
    assert (fooled_at > distances).all()
    assert (fooled_at <= distances + 0.16)[distances < 0.25].all()
    frame = result.to_frame()
    assert (frame["accuracy"] <= frame["attacked"]).all()
    assert result.at([0.1])["accuracy"][0] == pytest.approx(100 * (result.radii > 0.1).mean())
    assert "not for the network itself" in result.summary()


def test_votes_in_bfloat16_are_those_of_float32(monkeypatch):
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten()
    model, images = nn.Sequential(*layers, nn.Linear(128, 3)).eval(), torch.rand(4, 3, 8, 8)
    model[5].bias.data -= model(images).detach().mean(0)
    task, votes = (model, images, model(images).argmax(1)), []
    monkeypatch.setattr(choosing, "LEAST_FLOPS", 0)
    for is_native in (False, True):
        monkeypatch.setattr(choosing, "has_bfloat16", lambda _, is_native=is_native: is_native)
        assert choosing.fastest_copy(model, images, may_round=True).uses_bfloat16 == is_native
        votes.append(rl.certify(*task, 0.1, 3000, with_attack=False).record.votes.tolist())
    assert votes[0] == votes[1]
    assert any(1000 < count < 2900 for count in votes[0])


def test_it_resumes_after_a_kill_and_never_from_another_models_votes(tmp_path, monkeypatch):
    task, begun, begin = Linear(count=6), [], smoothing._Smoothed.__init__
    inputs = task.images, task.labels, 0.25, 100
    whole = rl.certify(task.network, *inputs)

    def counted(*arguments):
        begun.append(1)
        if len(begun) == 5:
            raise KeyboardInterrupt
        begin(*arguments)

    monkeypatch.setattr(smoothing._Smoothed, "__init__", counted)
    with pytest.raises(KeyboardInterrupt):
        rl.certify(task.network, *inputs, folder=tmp_path)
    resumed = rl.certify(task.network, *inputs, folder=tmp_path)
    assert (len(begun), resumed.record.votes.tolist()) == (7, whole.record.votes.tolist())
    flipped = task.followed_by(torch.neg)  # Another model with the same weights.
    assert not rl.certify(flipped, *inputs, folder=tmp_path).radii.any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"sigma": 0}, "sigma must be above 0"), ({"samples": 9}, "can certify nothing. Give over 9")],
)
def test_settings_that_cannot_certify_are_refused(settings, message):
    task = Linear()
    with pytest.raises(rl.RobustlensError, match=message):
        rl.certify(task.network, task.images, task.labels, **settings)


def test_a_network_that_fails_outside_the_pixels_range_is_refused():
    task = Linear()
    with pytest.raises(rl.RobustlensError, match="not finite on noisy images"):
        rl.certify(nn.Sequential(Then(torch.sqrt), task.network), task.images, task.labels, 1, 100)


def test_gaussian_training_adds_unclipped_noise_of_its_sigma():
    task, seen = Linear(count=64), []
    task.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
    grey = torch.full_like(task.images, 0.5)
    rl.train(
        task.network, grey, task.labels, "gaussian", arguments={"sigma": 2}, epochs=1, augment=False
    )
    assert float(max(seen, key=len).std()) == pytest.approx(2, rel=0.05)


@pytest.mark.usefixtures("in_empty_folder")
def test_the_command_gives_the_calls_numbers(tmp_path):
    write_study("right.pt")
    words = "certify right.pt --factory flat:build --images set.npz --samples 200 --count 5 --first"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        output = CliRunner().invoke(app, words, catch_exceptions=False).output
    task = Linear(3)
    called = rl.certify(task.network, task.images[:5], task.labels[:5], samples=200)
    assert called.summary() in output
    np.testing.assert_allclose(
        np.loadtxt("certify.csv", delimiter=",", skiprows=1), called.to_frame(), 1e-6
    )
    assert sorted(path.name for path in tmp_path.glob("certify.*")) == [
        "certify.csv",
        "certify.pdf",
        "certify.png",
    ]
