"""Tests that a component's numbers change only with its revision, so old results stay valid."""

import json
from dataclasses import replace

import pytest
from probes import COMPONENTS, agree, golden, probe, revision_of

from robustlens.attacks.threats import snow
from robustlens.registry import RELEASED, changes

pytestmark = pytest.mark.usefixtures("in_empty_folder")
RECORD = "Run `make release-record`."


@pytest.mark.parametrize("key", COMPONENTS)
def test_a_component_gives_the_numbers_of_its_revision(key):
    component, recorded = COMPONENTS[key], golden().get(key, {})
    assert recorded.get("revision") == revision_of(component), RECORD
    assert agree(component, probe(component), recorded["numbers"]), (
        f"The {key} gives other numbers. Undo that, or raise its revision. {RECORD}"
    )


def test_a_small_change_to_a_component_is_caught(monkeypatch):
    monkeypatch.setattr(snow, "STRENGTH_BUDGET", 1.001 * snow.STRENGTH_BUDGET)
    component = COMPONENTS["attack snow"]
    assert not agree(component, probe(component), golden()["attack snow"]["numbers"])


def test_the_release_knows_all_of_its_code():
    """Code with an unrecorded hash counts as edited, so users would train and measure again."""
    hashes = {key: component.code_hash for key, component in COMPONENTS.items()}
    assert hashes == json.loads(RELEASED.read_bytes()), RECORD


def test_a_revision_enters_a_key_only_above_one():
    first, second, third = (replace(COMPONENTS["attack fgsm"], revision=n) for n in (1, 2, 3))
    assert changes([first]) == ""
    assert "" != changes([second]) != changes([third])
