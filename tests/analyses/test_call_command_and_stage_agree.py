"""Tests that a library call, a command and a stage agree for every attack and every measure."""

import contextlib

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from support import DIGITS, build, tiny_model
from typer.testing import CliRunner

import robustlens as rl
from robustlens.activations.matrices import read_matrix
from robustlens.analyses.evaluation import Accuracies
from robustlens.attacks import ATTACKS
from robustlens.cli import app
from robustlens.datasets.images import read_images
from robustlens.experiments.catalogue import Catalogue
from robustlens.settings.loading import load_settings
from robustlens.similarity import MEASURES

pytestmark = pytest.mark.xdist_group("engine")

IMAGES = 264  # two batches, the second of them short
NETWORKS = {"ours": "net.safetensors", "factory": {"factory": "cifar_networks:ResNet2b"}}
OPTIONS = f"--images digits.npz --count {IMAGES}"
FEW_STEPS = {"steps": 2, "queries": 2, "mask_steps": 2, "angles": 2, "shifts": 1}


@pytest.fixture(scope="module", autouse=True)
def _in_a_study(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("engine")):
        build(tiny_model(arch="vgg-16-w2")).with_name("weights.safetensors").rename(
            "net.safetensors"
        )
        test = read_images(DIGITS.path, "test")
        np.savez("digits.npz", images=test.pixels, labels=test.labels)
        yield


def staged(kind, panel, **config):
    """Return the specs that a config's figure needs, at the scale that changes no default."""
    figure = {"kind": kind, "dataset": "mine", "images": IMAGES, "panels": panel}
    own = {"datasets": {"mine": "digits.npz"}, "models": NETWORKS, "figures": {"mine": figure}}
    return Catalogue(load_settings({"scale": "paper", "own": own} | config)).layout("mine").needs


def typed(words):
    CliRunner().invoke(app, f"{words} {OPTIONS}", catch_exceptions=False)
    return pd.read_csv(f"{words.split()[0]}.csv")


def loaded(network):
    described = NETWORKS[network]
    model = rl.load_model(described) if network == "ours" else rl.load_model(None, **described)
    return model, rl.load_images("digits.npz", count=IMAGES)


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_has_the_same_defaults_everywhere(name):
    (evaluation,) = staged("bars", {"model": "ours", "attacks": name})
    assert rl.attacks.make(name, **evaluation.attack.settings) == rl.attacks.make(name)


@pytest.mark.parametrize(
    ("name", "network"),
    [*((name, "ours") for name in ATTACKS), ("gabor", "factory"), ("l2", "factory")],
)
def test_an_attack(name, network, monkeypatch):
    # Every attack gets the same bars, and cli/test_commands.py draws them.
    monkeypatch.setattr(Accuracies, "plot", lambda *_, **__: None)
    settings = {key: value for key, value in FEW_STEPS.items() if key in ATTACKS[name].settings}
    (evaluation,) = staged("bars", {"model": network, "attacks": {"name": name} | settings})
    with h5py.File(build(evaluation)) as file:
        stored = {key: column[:] for key, column in file["final"].items()}

    called = rl.evaluate(*loaded(network), attacks=rl.attacks.make(name, **settings))
    attacked = called.per_image.query("attack == @name")
    withstood = (attacked["prediction"] == attacked["label"]).to_numpy()
    np.testing.assert_array_equal(withstood, stored["adversarial_prediction"] == attacked["label"])
    np.testing.assert_allclose(attacked["l2"][withstood], stored["l2"][withstood], rtol=1e-3)

    listed = ",".join(f"{key}={value}" for key, value in settings.items())
    model = NETWORKS["ours"] if network == "ours" else NETWORKS[network]["factory"]
    from_command = typed(f"evaluate {model} --attack {name}:{listed}")
    pd.testing.assert_frame_equal(
        from_command, called.to_frame().replace("", np.nan), check_dtype=False
    )


@pytest.mark.parametrize("metric", MEASURES)
def test_a_measure_of_clean_against_attacked_images(metric):
    """Some measures refuse wide layers, and some accept only the logits."""
    layers = ["fc"] if MEASURES[metric].of_logits else ["block1", "block3", "fc"]
    pool = "mean" if metric in ("linear-regression", "gulp", "eigenspace-overlap") else "auto"
    side = {"model": "ours", "layers": layers}
    panel = {"rows": side, "columns": side | {"attack": {"name": "gabor", "steps": 1}}}
    panel |= {"metric": metric, "pool": pool}
    (comparison,) = staged("heatmap", panel, similarity={"passes": 1})
    stored = read_matrix(build(comparison))

    with h5py.File(comparison.right[0].adversarial.path) as file:
        attacked = torch.from_numpy(file["final/images"][:]).permute(0, 3, 1, 2)
    model, images = loaded("ours")
    called = rl.compare(model, model, images, attacked, layers, metric, pool=pool)
    np.testing.assert_allclose(called.values, stored.values, 1e-5, 1e-6)  # A store holds float32.
    assert (called.pools, called.baseline is None) == (stored.pools, stored.baseline is None)

    options = " ".join(f"--layer {layer}" for layer in layers) + f" --metric {metric} --pool {pool}"
    from_command = typed(f"compare net.safetensors {options} --attack gabor:steps=1")
    np.testing.assert_allclose(from_command.iloc[:, 1:], called.values, rtol=1e-7, atol=1e-7)


@pytest.mark.filterwarnings("ignore:.*no robust channel")
def test_a_distillation():
    attack = {"name": "linf", "steps": 1}
    (distillation,) = staged("channels", {"model": "ours", "attacks": attack})
    with h5py.File(build(distillation)) as file, h5py.File(distillation.evaluation.path) as source:
        stored, attacked = file["masks/true_label/sigma"][:], source["final/images"][:]
    model, images = loaded("ours")
    called = rl.distill(model, None, torch.from_numpy(attacked).permute(0, 3, 1, 2), images.labels)
    np.testing.assert_array_equal(called.sigma, stored)
    from_command = typed("distill net.safetensors --attack linf:steps=1")
    np.testing.assert_allclose(from_command["sigma"], stored.ravel(), rtol=1e-6)


def test_a_seed_changes_an_attacks_draws_and_repeats_them():
    attack = rl.attacks.make("linf", steps=0)
    first, again, other = (
        rl.evaluate(*loaded("ours"), attacks=attack, seed=seed).per_image["l2"]
        for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert (first != other)[IMAGES:].mean() > 0.99
