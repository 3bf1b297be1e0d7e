"""Tests that a spec's digest is stable, survives JSON, and depends only on its meaning."""

from dataclasses import replace

import pytest

from robustlens.experiments.study import Study
from robustlens.settings.loading import load_settings
from robustlens.specs import Attack, Comparison
from robustlens.specs.encoding import from_json

STUDY = Study(load_settings({"scale": "paper"}))


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        (STUDY.dataset(), "datasets/cifar10-9c60b59cea.h5"),
        (STUDY.model(), "models/cifar10/wrn-28-10/standard-936d37bba4/receipt.json"),
        (STUDY.model("linf"), "models/cifar10/wrn-28-10/linf-1bf94e043c/receipt.json"),
        (STUDY.model("snow"), "models/cifar10/wrn-28-10/snow-a8d62d4135/receipt.json"),
        (STUDY.imported("Standard"), "imported/cifar10/wrn-28-10/Standard-4687147513/receipt.json"),
        (
            STUDY.activations(STUDY.model(), STUDY.attack("linf")),
            "activations/wrn-28-10-1e26053298.h5",
        ),
    ],
)
def test_stored_results_keep_their_names(spec, path):
    """If this fails, users' finished results would be orphaned and computed again."""
    assert spec.path.as_posix() == f"results/{path}"


def test_a_spec_survives_json():
    store = STUDY.history(STUDY.model("jpeg"), ["block1"], STUDY.attack("jpeg"))
    spec = Comparison((store,), (store,))
    assert from_json(spec.to_json()) == spec
    assert from_json(spec.to_json()).path == spec.path


def test_a_digest_follows_meaning_and_not_spelling():
    assert Attack("l2", 1).digest == Attack("l2", 1.0).digest != Attack("l2", 1.001).digest
    assert Attack("linf", 0.031 * 1.5).digest == Attack("linf", 0.0465).digest
    model = STUDY.model()
    assert replace(model, recipe=replace(model.recipe, branch_epochs=())).digest == model.digest
    assert replace(model, revision=model.revision + 1).digest != model.digest
