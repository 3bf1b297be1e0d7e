"""Tests that the catalogue has every target of the papers, with the published settings."""

from dataclasses import replace

import pytest
from support import cifar_files, write_folder
from typer.testing import CliRunner

from robustlens.cli import app
from robustlens.experiments.catalogue import ENTRIES, Catalogue
from robustlens.settings.loading import load_settings
from robustlens.specs import (
    Attack,
    Distillation,
    Evaluation,
    Extraction,
    ImportedModel,
    Model,
    with_upstream,
)

PAPER = Catalogue(load_settings({"scale": "paper"}))
TARGETS = [*(f"fig{number}" for number in (2, *range(6, 37))), "table2", "table3"]


def specs(names, kind, catalogue=PAPER):
    seen = set()
    upstream = [
        spec for name in names.split() for spec in with_upstream(catalogue.layout(name), seen)
    ]
    return [spec for spec in upstream if isinstance(spec, kind)]


def test_list_prints_every_target_of_the_paper():
    lines = dict(
        line.split(maxsplit=1) for line in CliRunner().invoke(app, "list").output.splitlines()
    )
    assert {ENTRIES[name].target for name in TARGETS} <= lines.keys()
    assert len(set(lines.values())) == len(lines)


@pytest.mark.parametrize("scale", ["demo", "small", "paper"])
def test_no_target_is_a_copy_of_another(scale):
    catalogue = Catalogue(load_settings({"scale": scale}))
    sources = {frozenset(need.path for need in catalogue.layout(name).needs) for name in ENTRIES}
    assert len(sources) == len(ENTRIES)
    assert all(f"Scale: {scale}." in catalogue.layout(name).provenance for name in ENTRIES)


def test_every_paper_model_follows_the_published_recipe():
    for model in specs(" ".join(TARGETS), Model):
        recipe, objective = model.recipe, model.objective
        assert (recipe.epochs, recipe.batch_size, recipe.schedule) == (100, 128, "cosine")
        assert (recipe.learning_rate, recipe.momentum, recipe.weight_decay) == (0.1, 0.9, 1e-4)
        assert objective.clean_start == 0
        assert objective.clean_weight == (0.5 if objective.name == "pgd" else 0)
        assert objective.divergence_weight == (6 if objective.name == "trades" else 0)
        assert model.dataset.size == (32 if model.dataset.name == "cifar10" else 224)


def test_table_2_uses_the_published_attacks():
    evaluations = specs("table2", Evaluation)
    assert {(evaluation.split, evaluation.images) for evaluation in evaluations} == {
        ("train", 50000),
        ("test", 10000),
    }
    assert {evaluation.model.arch for evaluation in evaluations} == {"wrn-28-10"}
    assert {
        (evaluation.model.objective.attack, evaluation.attack) for evaluation in evaluations
    } == {
        (None, None),
        (Attack("linf", 8 / 255, 10, 0.0078), Attack("linf", 8 / 255, 20, 0.0078)),
        (Attack("l2", 1, 10, 0.2), Attack("l2", 1, 20, 0.1)),
        (Attack("jpeg", 25, 4, 1.6), Attack("jpeg", 25, 10, 1)),
        (Attack("snow", 2, 4, 0.16), Attack("snow", 2, 10, 0.1)),
        (Attack("gabor", 75, 4, 0.08), Attack("gabor", 75, 10, 0.05)),
    }


@pytest.mark.parametrize(
    ("names", "archs"),
    [
        ("fig9", ["wrn-28-1"]),
        ("fig10 fig30 fig31", ["wrn-28-10"]),
        ("fig11", ["resnet-18"]),
        ("fig12 fig13", ["resnet-18", "resnet-50"]),
        ("fig14 fig28 fig29", ["wrn-28-5"]),
        ("table3", [f"wrn-28-{width}" for width in range(1, 11)]),
    ],
)
def test_networks_are_the_appendixs(names, archs):
    assert {model.arch for model in specs(names, Model)} == set(archs)


def test_the_other_published_settings():
    cka = {
        (store.images, store.batch_size, store.passes)
        for store in specs("fig2 fig20 fig31", Extraction)
    }
    assert cka == {(10000, 1024, 3)}
    assert {model.seed for model in specs("fig9", Model)} == {0, 1, 2}
    assert {store.seed for store in specs("fig10", Extraction)} == {0, 1, 2}
    assert {evaluation.attack.name for evaluation in specs("fig17", Evaluation)} == {
        "fgsm",
        "linf",
        "apgd-ce",
    }
    frozen = [model.freeze.epoch for model in specs("fig29", Model) if model.freeze]
    assert (min(frozen), max(frozen)) == (2, 40)
    jpeg = [model.objective.attack for model in specs("fig32", Model) if model.label == "jpeg"]
    assert jpeg == [Attack("jpeg", eps, 4, 1.6) for eps in (6.25, 12.5, 25, 37.5, 50)]


def test_no_model_is_trained_twice_under_two_names():
    models = specs(" ".join(ENTRIES), Model)

    def meaning(model):
        attack = model.objective.attack
        rounded = attack and replace(attack, eps=round(attack.eps, 3))
        return model.dataset.name, model.arch, model.label, rounded, model.seed, model.freeze

    assert len(set(map(meaning, models))) == len(models)


def test_stand_ins_samples_and_our_own_list_are_marked(tmp_path):
    assert (len(specs("fig15", ImportedModel)), specs("fig15 fig18", Model)) == (8, [])
    assert "not the paper's" in PAPER.layout("fig15").provenance
    small = Catalogue(
        load_settings({"scale": "small", "data_dir": write_folder(tmp_path, cifar_files())})
    )
    assert all(panel.title.startswith("Stand-in") for panel in small.layout("fig18").panels[0])
    assert "CIFAR-10 (sample)" in small.layout("fig2").provenance


def test_the_bottleneck_papers_training_is_the_appendixs():
    models = specs("ib_attacks ib_fig2", Model)
    assert {(model.dataset.name, model.dataset.size) for model in models} == {
        ("cifar10", 32),
        ("svhn", 32),
        ("tiny-imagenet", 64),
    }
    assert {model.arch for model in models} == {"vgg-16", "ib-wrn-28-10"}
    assert {model.objective.name for model in models} == {"standard", "pgd", "trades", "mart"}
    for model in models:
        recipe, objective = model.recipe, model.objective
        assert (recipe.epochs, recipe.batch_size, recipe.schedule) == (60, 100, "thirds")
        assert (recipe.learning_rate, objective.clean_weight, objective.clean_start) == (0.01, 0, 0)
        assert (recipe.momentum, recipe.weight_decay) == (
            (0, 0.01) if objective.attack else (0.9, 0)
        )
        assert (objective.attack, objective.evaluation_mode) in [
            (None, False),
            (Attack("pgd", 0.03, 10), True),
        ]


def test_the_bottleneck_papers_betas_and_attacks_are_the_appendixs():
    distillations = {
        (spec.evaluation.model.arch, spec.evaluation.model.dataset.name, spec.beta, spec.steps)
        for spec in specs("ib_features", Distillation)
    }
    wrn = {"cifar10": 0.5, "svhn": 1, "tiny-imagenet": 0.3}
    assert distillations == {("vgg-16", name, 0.3, 200) for name in wrn} | {
        ("ib-wrn-28-10", name, beta, 200) for name, beta in wrn.items()
    }
    attacks = {
        (spec.attack.name, spec.attack.eps, spec.attack.steps, spec.attack.c)
        for spec in specs("ib_attacks", Evaluation)
    }
    steps = {"fgsm": None, "bim": None, "pgd": 10, "apgd-ce": 100, "fab": 100, "autoattack": 100}
    assert attacks == {(name, 0.03, count, None) for name, count in steps.items()} | {
        (name, None, 200, 0.1) for name in ("cw", "nrf", "nrf2", "rf", "rf2")
    }


def test_a_users_gpus_hold_for_a_model_that_a_paper_has_too():
    table = {"kind": "table", "dataset": "digits", "models": "net"}
    own = {"models": {"net": {"train": {"loss": "standard", "gpus": 2}}}, "figures": {"t": table}}
    path = Catalogue(load_settings({"own": own})).layout("t").needs[0].model.path
    assert Catalogue(load_settings()).result_at(path).recipe.gpus == 1
    assert Catalogue(load_settings({"own": own})).result_at(path).recipe.gpus == 2
