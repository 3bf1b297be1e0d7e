"""Tests the figures of a user's config, by running their stages in this process."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from study_folder import furnish, write_pets
from support import TINY, build

import robustlens as rl
from robustlens.experiments.catalogue import Catalogue
from robustlens.settings.loading import load_settings
from robustlens.specs import Model, with_upstream

RESNET = {"factory": "torchvision.models:resnet18", "arguments": {"num_classes": 2}, "std": [0.2]}
MODELS = {
    "robust": {"checkpoint": "robust.pt", "arch": "WRN_16_1"},
    "resnet": {"checkpoint": "resnet.pt", **RESNET},
}
PETS = {"path": "pets", "size": 32}


@pytest.fixture(autouse=True)
def _furnished(in_empty_folder):
    furnish(Path())


def layout(panels, kind="heatmap", pets=PETS, models=MODELS, name="mine", **options):
    figure = {"kind": kind, "dataset": "pets", "panels": panels} | options
    described = {"datasets": {"pets": pets}, "models": models, "figures": {name: figure}}
    settings = load_settings(yaml.safe_load(TINY.read_text()), {"own": described})
    return Catalogue(settings).layout(name)


def numbers(*arguments, **options):
    return pd.read_csv(build(layout(*arguments, **options)).with_suffix(".csv"))


@pytest.mark.parametrize("metric", ["cka", "procrustes"])
def test_a_heatmap_holds_the_librarys_numbers(metric):
    columns = {"model": "resnet", "layers": "BasicBlock"}
    cells = numbers([{"rows": "robust", "columns": columns, "metric": metric}])
    models = rl.load_model("robust.pt", "wrn-16-1"), rl.load_model("resnet.pt", **RESNET)
    images = rl.load_images("pets", 32)
    expected = rl.compare(*models, images, metric=metric, other_layers="BasicBlock")
    np.testing.assert_allclose(cells["value"], expected.values.ravel(), atol=1e-4)


def test_bars_hold_the_librarys_accuracies():
    bars = numbers({"model": "resnet", "attacks": {"name": "FGSM", "eps": "1/255"}}, "bars")
    model, attack = rl.load_model("resnet.pt", **RESNET), rl.attacks.make("fgsm", eps=1 / 255)
    expected = rl.evaluate(model, rl.load_images("pets", 32), attacks=attack).to_frame()
    assert bars["bar"].tolist() == ["Clean", "FGSM eps=1/255"]
    np.testing.assert_allclose(bars["value"], expected["accuracy"])


@pytest.mark.parametrize(
    ("kind", "keys", "rows"),
    [
        ("curves", {"layers": ["layer?"]}, 4),
        ("examples", {}, 2 * 4),
        ("channels", {"layer": "layer1.0.bn2"}, 7),
        ("scatter", {"layer": "layer1.0.bn2"}, 3 * 12),
        ("inversions", {"layer": "layer1.0.bn2"}, 2 * 4),
    ],
)
def test_every_kind_is_drawn_for_a_factorys_network(kind, keys, rows):
    attack = {"name": "fgsm", "eps": 0.5}
    count = len(numbers({"model": "resnet", "attacks": attack} | keys, kind))
    # Inversions have twice as many rows if some image withstands the attack.
    assert count == rows or (kind, count) == ("inversions", 2 * rows)


def test_a_model_is_trained_on_a_users_images():
    drawn = layout({"model": "mine"}, "bars", models={"mine": {"train": "L2", "arch": "wrn-10-1"}})
    build(drawn)
    (model,) = (spec for spec in with_upstream(drawn, set()) if isinstance(spec, Model))
    assert (model.label, rl.load_model(model.folder / "weights.safetensors").fc.out_features) == (
        "l2",
        2,
    )


def test_results_are_named_by_contents_and_not_by_place():
    def name(**changes):
        return layout([{"rows": "robust"}], **changes).needs[0].path

    first = name()
    shutil.copytree("pets", "copie été")
    shutil.copy("robust.pt", "moved.pth")
    Path("pets/.DS_Store").touch()
    moved = {"robust": MODELS["robust"] | {"checkpoint": "moved.pth"}}
    assert name(pets=PETS | {"path": "copie été"}, models=moved) == name() == first
    assert name(pets=PETS | {"classes": ["cat", "dog"]}) == first
    shutil.copy("standard.pt", "robust.pt")
    second = name()
    write_pets(Path("pets"), seed=1)
    third = name()
    Path("pets/test/cat/5.png").rename("pets/test/dog/00.png")
    assert len({first, second, third, name()}) == 4


@pytest.mark.parametrize(
    "change", [lambda: shutil.copy("standard.pt", "robust.pt"), lambda: write_pets(Path("pets"), 1)]
)
def test_a_file_replaced_while_its_job_waits_is_not_stored_under_the_old_name(change):
    drawn = layout([{"rows": "robust"}])
    change()
    with pytest.raises(rl.RobustlensError, match="changed while this job"):
        build(drawn)


def test_a_model_with_other_classes_is_scored_only_by_stated_outputs():
    wide = {"wide": {"factory": "torchvision.models:resnet18"}}
    panel = {"model": "wide", "attacks": "fgsm"}
    with pytest.raises(rl.RobustlensError, match="2 classes but the model has 1000"):
        numbers(panel, "examples", models=wide)
    examples = numbers(panel, "examples", PETS | {"classes": {"cat": 1, "dog": 0}}, wide)
    answers = rl.load_model(None, **wide["wide"])(rl.load_images("pets", 32)[:4][0]).argmax(1)
    assert examples["prediction"][:4].tolist() == answers.tolist()


def test_an_npz_needs_neither_a_size_nor_a_training_split():
    np.savez("pets.npz", images=torch.rand(8, 32, 32).mul(255).byte(), labels=np.arange(8) % 2)
    assert numbers({"rows": {"model": "robust", "layers": "fc"}}, pets="pets.npz")["value"][0] == 1
    with pytest.raises(rl.RobustlensError, match="no training images for 'linf'"):
        layout({"rows": "linf"}, pets="pets.npz")


def test_the_papers_dataset_and_model_are_real_and_shared():
    figure = {"dataset": "CIFAR-10", "panels": [{"rows": "Linf"}]}
    for scale in ("demo", "small"):
        catalogue = Catalogue(load_settings({"scale": scale, "own": {"figures": {"mine": figure}}}))
        model = catalogue.layout("mine").needs[0].left[0].model
        assert model.dataset.name == "cifar10"
    assert model in with_upstream(catalogue.layout("fig31"), set())


@pytest.mark.parametrize(
    ("panels", "options", "message"),
    [
        ({"rows": "robsut"}, {}, "Did you mean 'robust'"),
        ({"row": "robust"}, {}, "Did you mean 'rows'"),
        ({"rows": "robust"}, {"kind": "heatmpa"}, "Did you mean 'heatmap'"),
        ({"rows": "robust"}, {"dataset": "pest"}, "Did you mean 'pets'"),
        ({"rows": "robust"}, {"name": "Fig2"}, "built-in target's name"),
        ({"rows": "robust"}, {"name": "../up"}, "becomes a file's name"),
        ({"rows": {"model": "robust", "attack": {"name": "pgd", "eps": 8}}}, {}, "8/255"),
        ({"rows": {"model": "robust", "attack": {"name": "cw", "eps": 1}}}, {}, "no setting 'eps'"),
        ({"rows": {"model": "robust", "attack": {"eps": 1}}}, {}, "needs a name"),
        ({"rows": "robust", "metric": "procrustez"}, {}, "Did you mean 'procrustes'"),
        ({"rows": "a"}, {"models": {"a": {"train": "tardes"}}}, "Did you mean 'trades'"),
        ({"rows": "a"}, {"models": {"a": "robust.pt"}}, "does not name its architecture"),
        ({"rows": "a"}, {"models": {"a": "gone.pt"}}, "There is no file gone.pt"),
        ({"rows": "a"}, {"models": {"a": MODELS["resnet"] | {"mean": 128}}}, "for pixels in"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(panels, options, message):
    with pytest.raises(rl.RobustlensError, match=message):
        layout(panels, **options)


def test_two_settings_of_one_attack_stay_apart():
    attacks = [{"name": "pgd", "steps": steps} for steps in (100, 1)]
    (row,) = layout({"model": "robust", "attacks": attacks}, "channels").panels
    assert [panel.title[-9:] for panel in row] == ["steps=100", "5 steps=1"]
