"""Tests which edits change the hash of a component's code, on a user's own modules."""

from pathlib import Path

import pytest
from support import write_folder

from robustlens import RobustlensError
from robustlens.identity import definitions

pytestmark = pytest.mark.usefixtures("in_empty_folder")

FILES = {
    "mine.py": """
import warnings
import numpy as np
import tools
from tools import scaled
from more import *

WEIGHTS = {"a": 1}
WEIGHTS["b"] = 2


def loss(x: float, mode="soft") -> float:
    "Its docstring."
    from tools import shifted
    hint = "Lower it." if x > 9 else f"{x} is odd."
    if x > 5:
        raise RobustlensError(f"Too large. {hint}")
    if (half := x / 2) > 1:
        message = f"{x} is large."
        warnings.warn(message)
    if x == 3:
        raise StopIteration("three")
    way = "up" if x else "down"
    return np.tanh(scaled(half)) + shifted(x) + tools.LIMIT + WEIGHTS[way] + starred()


def other():
    return 7
""",
    "tools.py": """
FACTOR, LIMIT = 2, 10


def scaled(x):
    return FACTOR * x


def shifted(x):
    return x + 0.5


def unused():
    return 8
""",
    "more.py": "def starred():\n    return 11\n",
}


def hash_of(files, name="mine:loss"):
    write_folder(Path(), {path: text.encode() for path, text in files.items()})
    for cached in (definitions.definition_hash, definitions._places, definitions._source):
        cached.cache_clear()
    return definitions.definition_hash((name,))


def edited(old, new):
    assert sum(text.count(old) for text in FILES.values()) == 1
    return {path: text.replace(old, new) for path, text in FILES.items()}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Its docstring.", "Another."),
        ("return x + 0.5", "return (x+0.5)  # A remark."),
        ("x: float", "x: int"),
        ("Too large.", "Too big."),
        ("Lower it.", "Make it smaller."),
        ("is large.", "is big."),
        ('"three"', '"3"'),
        ("x > 5", "x > 6"),
        ("    way =", "    print(x)\n    way ="),
        ("return 7", "return 70"),
        ("return 8", "return 80"),
        ("def other", "def added():\n    return 1\n\n\ndef other"),
        ("import warnings", "import warnings, os"),
    ],
)
def test_what_cannot_change_a_number_leaves_the_hash(old, new):
    assert hash_of(edited(old, new)) == hash_of(FILES)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("np.tanh", "np.sin"),
        ("import numpy as np", "import torch as np"),
        ('"soft"', '"hard"'),
        ('"up"', '"a"'),
        ("x / 2", "x / 3"),
        ("x == 3", "x == 4"),
        ('{"a": 1}', '{"a": 0}'),
        ('["b"] = 2', '["b"] = 3'),
        ("FACTOR * x", "FACTOR + x"),
        ("= 2, 10", "= 2, 12"),
        ("x + 0.5", "x + 0.6"),
        ("return 11", "return 12"),
        ("def other", "np.random.seed(1)\n\n\ndef other"),
        ("def other", "unused()\n\n\ndef other"),
    ],
)
def test_what_can_change_a_number_changes_the_hash(old, new):
    assert hash_of(edited(old, new)) != hash_of(FILES)


def test_moving_a_definition_to_another_file_leaves_the_hash():
    moved = edited("from tools import scaled", "from elsewhere.helpers import scaled")
    moved |= {"elsewhere/__init__.py": "", "elsewhere/helpers.py": FILES["tools.py"]}
    moved["renamed.py"] = moved.pop("mine.py")
    assert hash_of(moved, "renamed:loss") == hash_of(FILES)


@pytest.mark.parametrize(
    "name", ["mine:los", "nowhere:loss", "robustlens.attacks.threats.snow:Rain"]
)
def test_code_that_is_not_there_is_named(name):
    with pytest.raises(RobustlensError, match=f"no source code for {name}"):
        hash_of(FILES, name)


def test_a_kept_hash_serves_until_any_file_of_the_package_changes(tmp_path, monkeypatch):
    (package := tmp_path / "package").mkdir()
    (tmp_path / ".snakemake").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(definitions, "PACKAGE", package)
    (package / "loss.py").write_text("from robustlens.sizes import STEP\nRATE = 2 * STEP\n")
    caches = (
        definitions.definition_hash,
        definitions._places,
        definitions._source,
        definitions._contents_at_start,
    )

    def in_a_new_run(step):
        (package / "sizes.py").write_text(f"STEP = {step}\n")
        try:
            for cached in caches:
                cached.cache_clear()
            digest = definitions.definition_hash(("robustlens.loss:RATE",))
            return digest, bool(definitions._source.cache_info().misses)
        finally:
            for cached in caches:
                cached.cache_clear()

    (first, parsed), again, (edited, _) = map(in_a_new_run, (1, 1, 2))
    assert (parsed, again) == (True, (first, False))
    assert edited != first
