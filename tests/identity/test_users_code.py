"""Tests that a model gets a new name when anything that a user's code depends on changes."""

import importlib
import sys
from pathlib import Path

import pytest
from support import write_folder

from robustlens.experiments.catalogue import Catalogue
from robustlens.identity import definitions
from robustlens.pipeline.stages import job
from robustlens.settings.loading import load_settings

pytestmark = pytest.mark.usefixtures("in_empty_folder")

LOSS = """
import torch.nn.functional as F
def loss(network, images, labels, attack, path=None):
    return %s * F.cross_entropy(network(images), labels)
"""
# Ways for a loss to use a value indirectly. The tests write 1 in place of ?, and then 2.
HIDDEN = {
    "star import": {"mine.py": "from helpers import *" + LOSS % "W", "helpers.py": "W = ?"},
    "star import in a package": {
        "mine.py": "import helpers" + LOSS % "helpers.W",
        "helpers/__init__.py": "from .values import *",
        "helpers/values.py": "W = ?",
    },
    "registering decorator": {
        "mine.py": "KNOWN = []\n@KNOWN.append\ndef weight():\n    return ?" + LOSS % "KNOWN[0]()"
    },
    "computed name": {"mine.py": "W_A = ?" + LOSS % "globals()['W_' + 'A']"},
    "patch from another module": {
        "mine.py": "import helpers, patch" + LOSS % "helpers.W",
        "helpers.py": "W = 0",
        "patch.py": "import helpers\nhelpers.W = ?",
    },
    "subclass that registers itself": {
        "mine.py": "class Base: ...\nclass Chosen(Base):\n    W = ?"
        + LOSS % "Base.__subclasses__()[0].W"
    },
    "file among the arguments": {"mine.py": LOSS % "float(open(path).read())", "w.txt": "?"},
}
# Files and modules whose use is discovered only by running the loss.
READ = {
    "data file": {"mine.py": LOSS % "float(open('w' + '.json').read())", "w.json": "?"},
    "data file on import": {
        "mine.py": "W = float(open('w.json').read())" + LOSS % "W",
        "w.json": "?",
    },
    "module by a computed name": {
        "mine.py": "import importlib" + LOSS % "importlib.import_module('help' + 'ers').W",
        "helpers.py": "W = ?",
    },
}


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget()


def forget():
    for name in [name for name in sys.modules if name.startswith(("mine", "helpers"))]:
        del sys.modules[name]
    for cached in (definitions.definition_hash, definitions._places, definitions._source):
        cached.cache_clear()
    importlib.invalidate_caches()


def model_of(files, value=1, path="w.txt"):
    write_folder(
        Path(), {name: text.replace("?", str(value)).encode() for name, text in files.items()}
    )
    forget()
    training = {"loss": "mine:loss", "arguments": {"path": path}, "epochs": 1}
    table = {"kind": "table", "dataset": "digits", "models": "net", "attacks": "fgsm"}
    own = {"models": {"net": {"arch": "wrn-10-1", "train": training}}, "figures": {"main": table}}
    tiny = {"datasets": {"digits": 32}, "training": {"batch_size": 16, "validation_images": 8}}
    return Catalogue(load_settings(tiny | {"own": own})).layout("main").needs[0].model


def train(model):
    job.run(model.dataset)
    job.run(model)


@pytest.mark.parametrize("way", HIDDEN)
def test_an_edit_behind_any_indirection_names_a_new_model(way):
    first, again, edited = (model_of(HIDDEN[way], value).folder for value in (1, 1, 2))
    assert first == again != edited


def test_an_edit_to_plain_code_that_the_loss_does_not_use_keeps_the_name():
    files = {"mine.py": "def other():\n    return ?" + LOSS % 1}
    assert model_of(files, 1).folder == model_of(files, 2).folder


@pytest.mark.parametrize("way", READ)
def test_a_change_to_what_a_training_read_names_a_new_model_until_it_is_undone(way):
    train(trained := model_of(READ[way], 1))
    assert model_of(READ[way], 1) == trained
    assert model_of(READ[way], 2).folder != trained.folder
    assert model_of(READ[way], 1) == trained


def test_a_file_that_the_loss_writes_is_not_its_input():
    files = {"mine.py": LOSS % "open(path, 'a').write('x')"}
    train(trained := model_of(files, path="log.txt"))
    assert Path("log.txt").read_text()
    assert model_of(files, path="log.txt") == trained


def test_a_variable_among_the_arguments_names_the_model_unless_it_is_a_credential(monkeypatch):
    def folder(variable, value):
        monkeypatch.setenv(variable, value)
        return model_of({"mine.py": LOSS % 1}, path=f"${{{variable}}}").folder

    assert folder("WEIGHT", "1") != folder("WEIGHT", "2")
    assert folder("HF_TOKEN", "old") == folder("HF_TOKEN", "renewed")
