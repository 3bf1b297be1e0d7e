"""Tests pretrained models, both tiny saved ones and real ones, against their own libraries."""

import contextlib
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from PIL import Image
from support import build
from tiny_pretrained import save_models_and_images
from torch import nn
from typer.testing import CliRunner

import robustlens as rl
from robustlens.cli import app
from robustlens.datasets.own.class_names import as_outputs
from robustlens.experiments.catalogue import Catalogue
from robustlens.pipeline.staleness.freshness import Freshness
from robustlens.settings.loading import load_settings

pytestmark = pytest.mark.xdist_group("pretrained")


@pytest.fixture(scope="module", autouse=True)
def _in_a_study(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("pretrained")):
        save_models_and_images()
        yield


def pictures():
    return [Image.open(path) for path in sorted(Path("things/val").glob("*/*"))]


@torch.no_grad()
def by_its_own_library(folder):
    if folder == "cnn":
        network = timm.create_model("local-dir:cnn", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        return network(torch.stack(list(map(transform, pictures()))))
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(
        pictures(), return_tensors="pt"
    )
    if folder == "dino":
        return transformers.AutoModel.from_pretrained(folder)(**inputs).pooler_output
    return transformers.AutoModelForImageClassification.from_pretrained(folder)(**inputs).logits


def loaded(folder, **options):
    model = rl.load_model(folder)
    return model, rl.load_images("things", model=model, **options)


def figure(models, /, **keys):
    own = {"datasets": {"things": "things"}, "models": models}
    own["figures"] = {"mine": {"dataset": "things"} | keys}
    return Catalogue(load_settings({"own": own})).layout("mine")


def numbers(layout):
    return pd.read_csv(build(layout).with_suffix(".csv"))


def typed(words):
    output = CliRunner().invoke(app, f"{words} --images things", catch_exceptions=False).output
    return pd.read_csv(f"{words.split()[0]}.csv"), output


@pytest.mark.parametrize("folder", ["cnn", "vit", "dino"])
def test_a_saved_folder_answers_as_its_own_library_does(folder):
    model, images = loaded(folder)
    pixels, labels = images[:]
    assert 0 <= pixels.min() < pixels.max() <= 1
    torch.testing.assert_close(model(pixels), by_its_own_library(folder), atol=1e-4, rtol=1e-4)
    assert labels.unique_consecutive().tolist() == ([0, 1, 2] if folder == "dino" else [3, 1, 0])


def test_a_model_of_one_size_resizes_other_images_itself():
    model, images = rl.load_model("vit"), torch.rand(4, 3, 48, 64)
    adversarial = rl.attacks.make("linf", steps=2)(model, images, model(images).argmax(1))
    assert (adversarial - images).abs().max() == pytest.approx(8 / 255)


def test_a_factorys_model_gets_the_standardisation_that_it_states():
    options = {
        "factory": "timm:create_model",
        "arguments": {"model_name": "local-dir:cnn", "pretrained": True},
    }
    model = rl.load_model(None, **options)
    images = rl.load_images("things", model=model)
    torch.testing.assert_close(model(images[:][0]), by_its_own_library("cnn"), atol=1e-4, rtol=1e-4)
    overruled = rl.load_model(None, **options, mean=[0], std=[1])
    assert not torch.allclose(overruled(images[:][0]), model(images[:][0]), atol=1e-3)
    table = numbers(figure({"net": options}, kind="table", models="net", attacks="fgsm"))
    np.testing.assert_allclose(
        table["mean"], rl.evaluate(model, images, attacks="fgsm").to_frame()["accuracy"]
    )


@pytest.mark.parametrize("restricts", [False, True])
def test_all_or_some_logits_compete_and_the_result_says_which(restricts):
    model, images = rl.restrict(*loaded("vit")) if restricts else loaded("vit")
    logits, outputs = by_its_own_library("vit"), torch.tensor([0, 1, 3] if restricts else range(5))
    right = outputs[logits[:, outputs].argmax(1)] == torch.tensor([3, 1, 0]).repeat_interleave(15)
    called = rl.evaluate(model, images, attacks="fgsm").to_frame()
    assert called["accuracy"][0] == pytest.approx(100 * right.double().mean())
    assert set(called["logits"]) == {"3 of 5" if restricts else "all 5"}
    command, _ = typed("evaluate vit --attack fgsm" + " --restrict" * restricts)
    layout = figure(
        {"net": {"checkpoint": "vit", "restrict": restricts}},
        kind="table",
        models="net",
        attacks="fgsm",
    )
    for accuracies in (command["accuracy"], numbers(layout)["mean"]):
        np.testing.assert_allclose(accuracies, called["accuracy"])
    assert ("only the dataset's classes" in layout.provenance) == restricts
    assert rl.open_result(layout.needs[0].path).logits == called["logits"][0]


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["n02", "Leaf"], "no class 'n02'"),
        (["n00000002 whatever", "GREEN_THING"], [2, 0]),
        (["crane"], "may be the model's output 1 or 2"),
        (["leaves"], "nearest name is 'leaf'"),
    ],
)
def test_a_folder_finds_its_output_or_the_reason_is_given(folders, expected):
    named = [("leaf, green thing",), ("n00000001", "crane"), ("n00000002", "crane")]
    outputs, _, mismatch = as_outputs(folders, named)
    assert expected in mismatch if isinstance(expected, str) else outputs.tolist() == expected


def test_classes_that_the_model_lacks_can_be_compared_but_not_scored(tmp_path):
    shutil.copytree("things/val", tmp_path / "others")
    (tmp_path / "others/sky").rename(tmp_path / "others/sea")
    model = rl.load_model("vit")
    images = rl.load_images(tmp_path / "others", model=model)
    assert np.isfinite(rl.compare(model, model, images, layers=":blocks").values).all()
    with pytest.raises(rl.RobustlensError, match="no class 'sea'"):
        rl.evaluate(model, images)


def test_no_model_takes_anothers_standardisation_or_crop():
    (a, for_a), (b, for_b) = loaded("cnn"), loaded("dino")
    assert not torch.equal(for_a.pixels, for_b.pixels)
    expected = rl.compare(a, b, for_a, for_b, ":features").values
    command, output = typed("compare cnn dino --layer :features")
    sides = {
        "rows": {"model": "a", "layers": ":features"},
        "columns": {"model": "b", "layers": ":features"},
    }
    staged = numbers(figure({"a": "cnn", "b": "dino"}, **sides))["value"]
    np.testing.assert_allclose([command.iloc[0, 1], staged[0]], expected.item(), atol=1e-5)
    assert "Pooling: flatten and unit-tokens." in output
    words = "timm:create_model vit --arguments model_name=test_resnet --mean 0.1 --size 32"
    assert "vit: its own standardisation" in typed(f"compare {words} --layer :features")[1]


@pytest.mark.filterwarnings("ignore:.*no robust channel")
def test_an_encoder_is_attacked_without_labels_and_classifies_with_a_probe():
    encoder, images = loaded("dino")
    pixels, attack = images[:][0], rl.attacks.make("linf", objective="features")
    moved = attack(encoder, pixels, generator=torch.Generator().manual_seed(0))
    noisy = (pixels + 8 / 255 * torch.randn_like(pixels).sign()).clamp(0, 1)
    by_attack, by_noise = (
        (encoder(inputs) - encoder(pixels)).norm(dim=1) for inputs in (moved, noisy)
    )
    assert (by_attack > 3 * by_noise).all()
    assert (moved - pixels).abs().max() <= 8 / 255 + 1e-6
    with pytest.raises(rl.RobustlensError, match="has no classifier"):
        rl.evaluate(encoder, images)

    classifier = rl.probe(encoder, rl.load_images("things", split="train", model=encoder))
    called = rl.evaluate(classifier, images, attacks=rl.attacks.make("linf", eps=0.2)).to_frame()
    assert called["accuracy"][0] > 90 > 50 > called["accuracy"][1]
    probed, linf = {"net": {"checkpoint": "dino", "head": "linear"}}, {"name": "linf", "eps": 0.2}
    staged = numbers(figure(probed, kind="table", models="net", attacks=linf))["mean"]
    command = typed("evaluate dino --head linear --eps 0.2")[0]["accuracy"]
    np.testing.assert_allclose([staged, command], [called["accuracy"]] * 2)
    assert rl.audit(classifier, pixels[:6], images.labels[:6], eps=0.2, effort="quick").flags == []
    assert rl.distill(classifier, "encoder.layer.0", *images[:6], steps=5).robust.shape == (6, 16)


def test_an_encoder_without_a_head_has_curves_and_no_table():
    attack = {"name": "linf", "objective": "features", "steps": 2}
    curve = numbers(
        figure({"net": "dino"}, kind="curves", model="net", attacks=attack, layers=":blocks")
    )
    assert list(curve["x"]) == ["encoder.layer.0", "encoder.layer.1"]
    assert (curve["value"] < 0.9999).all()
    assert typed("compare dino --attack linf:objective=features,steps=2 --layer :blocks")[0].iloc[
        1, 2
    ] == pytest.approx(curve["value"][1], abs=1e-5)
    with pytest.raises(rl.RobustlensError, match="head: linear"):
        figure({"net": "dino"}, kind="table", models="net")


def test_the_attack_on_a_linear_embedding_finds_its_longest_direction():
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(12, 5))
    images, attack = (
        torch.full((4, 3, 2, 2), 0.5),
        rl.attacks.make("l2", eps=0.1, steps=200, objective="features"),
    )
    moved = (
        encoder(attack(encoder, images, None, torch.Generator().manual_seed(0))) - encoder(images)
    ).norm(dim=1)
    longest = torch.linalg.matrix_norm(encoder[1].weight, 2).item()
    assert moved.tolist() == pytest.approx([0.1 * longest] * 4, rel=0.01)


class Tokens(nn.Module):
    """Turns the second token into an outlier: its sine, times the factor `outlier`."""

    def __init__(self, outlier):
        super().__init__()
        self.attention, self.tokens, self.outlier = (
            nn.MultiheadAttention(4, 1),
            nn.Identity(),
            outlier,
        )

    def forward(self, x):
        return self.tokens(torch.cat([x[:, :1], self.outlier * x[:, 1:2].sin(), x[:, 2:]], 1))


@pytest.mark.parametrize(
    ("pool", "plain"),
    [
        ("flatten", lambda z: z),
        ("mean", lambda z: z.mean(1)),
        ("cls", lambda z: z[:, 0]),
        ("unit-tokens", lambda z: z / z.norm(dim=2, keepdim=True)),
    ],
)
def test_a_pooling_is_what_its_name_says_and_by_default_no_token_rules(pool, plain):
    a, b, x = Tokens(1), Tokens(1000), torch.randn(64, 20, 4)
    result = rl.compare(a, b, x, layers="tokens", pool=pool)
    expected = rl.similarity.measure("cka", plain(a(x)), plain(b(x)))
    assert (result.values.item(), result.pool) == (pytest.approx(expected, abs=1e-5), pool)
    usual = rl.compare(a, b, x, layers="tokens")
    assert (usual.values.item() > 0.9, usual.pool) == (True, "unit-tokens")


def test_a_large_model_is_shown_by_its_blocks():
    words = "timm:create_model --arguments model_name=resnet18 --size 32"
    assert list(typed(f"compare {words}")[0]["model_a"]) == [
        f"layer{n}.{unit}" for n in range(1, 5) for unit in (0, 1)
    ]
    assert len(typed(f"compare {words} --layer :leaves --count 8")[0]) > 50


def test_a_matrix_is_compare_many_and_a_measure_extends_a_store_only_if_it_must():
    models = {name: name for name in ("cnn", "vit", "dino")}
    layout = figure(models, kind="matrix", models=list(models), metric="rsa", closer=list(models))
    staged = numbers(layout)
    networks, images = (
        dict(zip(models, part, strict=True)) for part in zip(*map(loaded, models), strict=True)
    )
    many = rl.compare_many(networks, images, "rsa")
    np.testing.assert_allclose(staged["value"][:9], many.values.ravel(), atol=1e-4)
    np.testing.assert_allclose(
        staged.iloc[9][["value", "low", "high"]].astype(float), many.closer(*models), atol=1e-3
    )
    np.testing.assert_allclose(rl.open_result(layout.needs[0].path).values, many.values, atol=1e-4)
    cka, shape, jaccard = (
        figure(models, rows="cnn", metric=metric).needs[0].left
        for metric in ("cka", "angular-shape", "jaccard")
    )
    assert cka == shape != jaccard


def test_results_follow_the_weights_and_outlive_their_folder():
    shutil.copytree("vit", "moved")
    first, moved = (
        figure({"net": folder}, kind="table", models="net", attacks="fgsm")
        for folder in ("vit", "moved")
    )
    assert first.needs[0].path == moved.needs[0].path
    build(moved)
    stored = moved.needs[0].model.folder / "weights.safetensors"
    shutil.copyfile("dino/preprocessor_config.json", "moved/preprocessor_config.json")
    assert (
        figure({"net": "moved"}, kind="table", models="net", attacks="fgsm").needs[0].path
        != first.needs[0].path
    )
    shutil.rmtree("moved")
    assert Freshness().why_stale(first.needs[0]) == ""
    torch.testing.assert_close(
        rl.load_model(stored)(loaded("vit")[1][:][0]),
        by_its_own_library("vit"),
        atol=1e-4,
        rtol=1e-4,
    )


def test_a_pretrained_model_is_trained_further():
    train = {"loss": "standard", "epochs": 6, "learning_rate": 0.03, "augment": False}
    table = numbers(
        figure(
            {"net": {"checkpoint": "cnn", "train": train}},
            kind="table",
            models="net",
            attacks="fgsm",
        )
    )
    assert table["mean"][0] > 80 > rl.evaluate(*loaded("cnn"), attacks=[]).to_frame()["accuracy"][0]


def test_code_that_comes_with_a_model_is_never_run():
    shutil.copytree("dino", folder := Path("custom"))
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "mine", "auto_map": {"AutoConfig": "mine.C", "AutoModel": "mine.M"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "mine.py").write_text("open('ran', 'w')")
    with pytest.raises(rl.RobustlensError, match="runs no code"):
        rl.load_model(folder)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("location", "options", "message"),
    [
        ("hf://resnet18", {}, "Write hf://OWNER/NAME"),
        ("things", {}, "has no config.json"),
        ("vit", {"arch": "wrn-16-1"}, "Leave arch and factory out"),
        ("vit", {"mean": [0.1]}, "has a mean of its own"),
    ],
)
def test_what_is_no_pretrained_model_is_refused(location, options, message):
    with pytest.raises(rl.RobustlensError, match=message):
        rl.load_model(location, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"), [("timm/resnet18.a1_in1k", 73.5), ("microsoft/resnet-50", 82.5)]
)
def test_a_name_alone_gives_the_librarys_accuracy_on_imagenette(real_data, name, expected):
    with tarfile.open(real_data / "imagenette2-160.tgz") as archive:
        archive.extractall(filter="data")
    try:
        model = rl.load_model(f"hf://{name}")
    except rl.RobustlensError as error:
        if "Cannot fetch" not in str(error):
            raise
        pytest.skip("the model cannot be downloaded")
    images = rl.load_images("imagenette2-160", model=model)
    assert rl.evaluate(model, images, attacks=[]).to_frame()["accuracy"][0] == expected
