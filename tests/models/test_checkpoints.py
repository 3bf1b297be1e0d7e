"""Tests the loading of other people's checkpoints and factories."""

import os
import sys
import zipfile
from pathlib import Path

import pytest
import torch
import torchvision
from cifar_networks import STANDARDS
from safetensors.torch import save_file, save_model
from torch import nn

import robustlens as rl
from robustlens.identity.code import UsersCode
from robustlens.models.networks.building import build
from robustlens.specs.arguments import to_text

pytestmark = pytest.mark.usefixtures("in_empty_folder")
ARCH, IMAGES = "wrn-10-1", torch.rand(2, 3, 32, 32)


@pytest.fixture
def model():
    return build(ARCH, 3).eval()


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"epoch": 3, "state_dict": prefixed("module.", state)},
        lambda state: {"net": prefixed("_orig_mod.module.", state), "optimizer": {"state": {}}},
        lambda state: {
            "model_state_dict": prefixed("model.", state),
            "best": {"loss": torch.ones(())},
        },
    ],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_the_usual_wrappings_are_undone(model, wrap, zipped):
    torch.save(wrap(model.state_dict()), "net.pth.tar", _use_new_zipfile_serialization=zipped)
    assert torch.equal(rl.load_model("net.pth.tar", ARCH)(IMAGES), model(IMAGES))


def test_a_checkpoint_saved_on_a_gpu_loads_on_the_cpu(model, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(torch.serialization, "location_tag", lambda _: "cuda:7")
        torch.save(model.state_dict(), "net.pt")
    with zipfile.ZipFile("net.pt") as file:
        assert b"cuda:7" in file.read("net/data.pkl")
    assert torch.equal(rl.load_model("net.pt", ARCH)(IMAGES), model(IMAGES))


def test_a_misfit_is_refused_with_the_differing_keys(model):
    state = model.state_dict() | {"head.weight": torch.ones(1), "conv1.weight": torch.ones(1)}
    del state["bn1.bias"]
    torch.save(state, "net.pt")
    keys = r"1 missing \(bn1.bias\); 1 unexpected \(head.weight\); .*conv1.weight is \(1,\), not"
    with pytest.raises(rl.RobustlensError, match=keys):
        rl.load_model("net.pt", ARCH)


def test_two_sets_of_weights_are_not_chosen_between(model):
    averaged = {name: tensor + 1 for name, tensor in model.state_dict().items()}
    torch.save({"model": model.state_dict(), "ema": averaged}, "net.pt")
    with pytest.raises(rl.RobustlensError, match=r"several sets of weights \(model, ema\)"):
        rl.load_model("net.pt", ARCH)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("content", [nn.Linear(1, 1), {"state_dict": {}, "extra": MakesAFolder()}])
def test_pickled_objects_are_refused_unrun_with_a_way_to_convert(content):
    torch.save(content, "net.pt")
    with pytest.raises(rl.RobustlensError, match=r"net\.pt holds Python objects.*state_dict\(\)"):
        rl.load_model("net.pt", ARCH)
    assert not Path("ran").exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "save",
    [
        lambda model: torch.save(model, "net.pt", _use_new_zipfile_serialization=False),
        lambda model: torch.jit.script(model).save("net.pt"),
    ],
)
def test_a_whole_model_in_an_older_form_is_not_called_damaged(save):
    save(nn.Linear(1, 1))
    with pytest.raises(rl.RobustlensError, match="holds Python objects"):
        rl.load_model("net.pt", ARCH)


def test_a_file_cannot_choose_its_factory():
    save_file({"x": torch.ones(1)}, "net.safetensors", {"factory": "os:abort", "arch": "os:abort"})
    with pytest.raises(rl.RobustlensError, match="Unknown architecture"):
        rl.load_model("net.safetensors")


@pytest.mark.parametrize("name", ["net.pt", "net.safetensors"])
@pytest.mark.parametrize("damage", [lambda _: b"<!DOCTYPE html>", lambda whole: whole[:-999]])
def test_a_web_page_or_a_partial_download_is_named(model, name, damage):
    (torch.save if name.endswith("pt") else save_file)(model.state_dict(), name)
    Path(name).write_bytes(damage(Path(name).read_bytes()))
    with pytest.raises(rl.RobustlensError, match=f"{name}.*cut short, or a web page"):
        rl.load_model(name, ARCH)


def test_a_factorys_network_standardises_its_input_and_keeps_its_layer_names():
    plain, standard = torchvision.models.resnet18(num_classes=2).eval(), STANDARDS["resnet20"]
    torch.save(plain.state_dict(), "net.pt")
    before = torch.get_rng_state()
    loaded = rl.load_model(
        "net.pt", factory="torchvision.models:resnet18", arguments={"num_classes": 2}, **standard
    )
    assert torch.equal(torch.get_rng_state(), before)
    assert dict(loaded.named_modules()).keys() == dict(plain.named_modules()).keys()
    normalised = torchvision.transforms.Normalize(**standard)(IMAGES)
    torch.testing.assert_close(loaded(IMAGES), plain(normalised))


def test_a_factory_in_this_folder_may_tie_its_weights():
    source = "from torch import nn\ndef tied(): return nn.Sequential(*[nn.Linear(2, 2)] * 2)"
    Path("tying.py").write_text(source)
    path, layer = list(sys.path), nn.Linear(2, 2)
    save_model(nn.Sequential(layer, layer), "net.safetensors")
    loaded = rl.load_model("net.safetensors", factory="./tying.py:tied")
    assert torch.equal(loaded[1].weight, layer.weight)
    assert sys.path == path


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factory": "torchvision.models.resnet18"}, "Write module:function"),
        ({"factory": "torchvison:resnet18"}, "No module named 'torchvison'"),
        ({"factory": "builtins:dict"}, "must return a torch.nn.Module"),
        ({"factory": "torch.nn:ReLU", "mean": [125, 123, 114]}, r"pixels in \[0, 1\]"),
    ],
)
def test_a_faulty_factory_is_named(options, message):
    with pytest.raises(rl.RobustlensError, match=message):
        rl.load_model(None, **options)


def test_a_factorys_hash_follows_the_code_that_it_imports_and_runs_none():
    Path("nets").mkdir()
    Path("nets/mine.py").write_text("import torch\nfrom . import blocks\nraise SystemExit")
    hashes = []
    for blocks in ("WIDTH = 1", "WIDTH = 1  # narrow", "WIDTH = 2"):
        Path("nets/blocks.py").write_text(blocks)
        hashes.append(UsersCode("nets.mine:build").whole)
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_factorys_hash_follows_a_file_that_its_arguments_name():
    hashes = set()
    for content in ("old", "new"):
        Path("net.pt").write_text(content)
        arguments = to_text({"checkpoint_path": "net.pt", "depth": 2})
        hashes.add(UsersCode("timm:create_model", arguments).whole)
    assert len(hashes) == 2


def test_a_given_mean_leaves_the_stored_std(model):
    save_file(
        model.state_dict(), "net.safetensors", {"arch": ARCH, "standardize": "[[0.1], [0.2]]"}
    )
    loaded = rl.load_model("net.safetensors", mean=[0.5])
    torch.testing.assert_close(loaded(IMAGES), model((IMAGES - 0.5) / 0.2))


@pytest.mark.slow
def test_resnet20_scores_its_published_accuracy(real_data):
    weights = real_data / "checkpoints" / "resnet20.safetensors"
    model = rl.load_model(weights, factory="cifar_networks:ResNet20", **STANDARDS["resnet20"])
    result = rl.evaluate(model, rl.load_images(real_data / "cifar-10-batches-bin"), attacks=[])
    assert result.to_frame()["accuracy"].tolist() == [pytest.approx(91.73)]
