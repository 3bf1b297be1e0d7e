"""Tests that the `fast_*` targets follow the published recipe and share two networks."""

import pytest

from robustlens.experiments import fast
from robustlens.experiments.catalogue import OPTIONAL_TOPICS, Catalogue
from robustlens.settings.loading import load_settings
from robustlens.specs import Evaluation, Model, with_upstream

SMALL = Catalogue(load_settings({"scale": "small"}))


def specs(name, kind):
    return [spec for spec in with_upstream(SMALL.layout(name), set()) if isinstance(spec, kind)]


def test_the_recipe_and_the_attack_are_the_published_ones():
    (model,) = specs("fast_accuracy", Model)
    recipe, objective = model.recipe, model.objective
    assert (model.arch, objective.name, objective.clean_start) == ("fast-resnet-18", "fast", 0)
    assert (recipe.epochs, recipe.batch_size, recipe.schedule) == (15, 128, "triangle")
    assert (recipe.learning_rate, recipe.weight_decay, recipe.augment) == (0.2, 5e-4, True)
    (attacked,) = (
        evaluation for evaluation in specs("fast_accuracy", Evaluation) if evaluation.attack
    )
    expected = {"eps": 8 / 255, "steps": 50, "step_size": 2 / 255, "restarts": 10}
    assert (attacked.attack.settings, attacked.images) == (expected, 1000)


def test_all_of_its_targets_share_two_networks_that_no_other_target_trains():
    models = {model for entry in fast.ENTRIES for model in specs(entry.name, Model)}
    assert sorted(model.label for model in models) == ["fast", "standard"]
    assert models.isdisjoint(with_upstream(SMALL.report, set()))


def test_the_two_sweeps_of_beta_study_the_standard_and_the_robust_network():
    (standard,), (robust,) = specs("fast_ib_fig2", Model), specs("fast_ib_beta", Model)
    assert (standard.label, robust.label) == ("standard", "fast")


@pytest.mark.parametrize(
    ("config", "is_published"),
    [
        ({"scale": "small"}, True),
        ({"scale": "paper"}, True),
        ({"scale": "long"}, False),
        ({"scale": "small", "fast": {"train": {"epochs": 5}}}, False),
        ({"scale": "small", "recipes": {"fast": {"eps": "4/255"}}}, False),
    ],
)
def test_only_the_published_training_is_held_against_the_published_accuracy(config, is_published):
    claims = OPTIONAL_TOPICS[0].claims(Catalogue(load_settings(config)).study)
    assert [(claim.published, not claim.obstacle) for claim in claims] == [
        (79.54, is_published),
        (44.90, is_published),
    ]


def test_on_mnist_every_target_uses_two_networks_and_mnists_budget():
    catalogue = Catalogue(load_settings({"scale": "small", "fast": {"dataset": "mnist"}}))
    seen = set()
    results = [
        result
        for entry in fast.ENTRIES
        for result in with_upstream(catalogue.layout(entry.name), seen)
    ]
    models = [result for result in results if isinstance(result, Model)]
    assert sorted((model.dataset.name, model.label) for model in models) == [
        ("mnist", "linf"),
        ("mnist", "standard"),
    ]
    attacks = [result.attack for result in results if isinstance(result, Evaluation)]
    assert {attack.eps for attack in attacks if attack and attack.eps} == {0.3}
