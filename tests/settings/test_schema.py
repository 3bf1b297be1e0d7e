"""Tests that the config's JSON schema is up to date and accepts what the workflow accepts."""

import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator
from support import ROOT, TINY
from typer.testing import CliRunner

from robustlens import RobustlensError
from robustlens.cli import app
from robustlens.settings.loading import load_settings
from robustlens.settings.schema import schema_text

SCHEMA = json.loads(schema_text())
EDITOR = Draft202012Validator(SCHEMA)
FILES = [TINY, *(path for path in ROOT.glob("config/**/*.yaml") if path.stem != "published")]


def with_panel(kind, **panel):
    return {"own": {"figures": {"mine": {"kind": kind, "dataset": "digits", "panels": panel}}}}


def test_init_writes_the_schema_that_its_config_names_and_the_checkout_has(tmp_path):
    CliRunner().invoke(app, ["init", str(tmp_path)])
    first_line = (tmp_path / "config" / "config.yaml").read_text().splitlines()[0]
    name = first_line.removeprefix("# yaml-language-server: $schema=")
    Draft202012Validator.check_schema(
        written := json.loads((tmp_path / "config" / name).read_bytes())
    )
    assert written == json.loads(CliRunner().invoke(app, "schema").output)
    shipped = json.loads((ROOT / "config" / name).read_bytes())
    assert shipped["$defs"].keys() == written["$defs"].keys()
    assert shipped == written, "Run `make release-record`."


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_every_shipped_config_passes(path):
    EDITOR.validate(yaml.safe_load(path.read_bytes()))


def test_the_commented_config_and_the_docs_examples_pass():
    config = (ROOT / "config" / "config.yaml").read_text()
    texts = [re.sub(r"^# (?=\w+:$| )", "", config, flags=re.M)]
    # The contributors' page uses components that its own examples declare.
    pages = set(ROOT.glob("docs/*.md")) - {ROOT / "docs" / "contributing.md"}
    for page in (*pages, ROOT / "README.md"):
        texts += re.findall(r"^```yaml\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    assert len(texts) > 2
    for text in texts:
        EDITOR.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("config", "valid"),
    [
        ({"threats": {"linf": {"eps": "4/255"}, "snow": None}}, True),
        ({"training": {"weight_decay": "1e-3", "schedule": "thirds"}}, True),
        ({"own": {"models": {"a": "a.pt", "b": {"train": "trades", "arch": "wrn-16-1"}}}}, True),
        (with_panel("bars", model="a", attacks={"name": "snow", "variant": "projected"}), True),
        (with_panel("heatmap", rows={"model": "a", "attack": "pgd", "layers": "fc"}), True),
        ({"scale": "huge"}, False),
        ({"treats": {}}, False),
        ({"threats": {"snow": {"epss": 1}}}, False),
        ({"threats": {"snow": {"eps": "much"}}}, False),
        ({"training": {"epochs": 0}}, False),
        ({"training": {"schedule": "linear"}}, False),
        ({"bottleneck": {"methods": ["augmix"]}}, False),
        (with_panel("bars", model="a", attacks=[{"name": "cw", "eps": 1}]), False),
        (with_panel("bars", attacks="linf"), False),
        (with_panel("heatmap", rows="a", metric="cosine"), False),
    ],
)
def test_an_editor_judges_a_config_as_the_workflow_does(config, valid):
    assert EDITOR.is_valid(config) == valid
    if valid:
        load_settings(config)
    else:
        with pytest.raises(RobustlensError):
            load_settings(config)


def test_a_key_has_the_shipped_scales_comment_as_its_help():
    assert "cpu never uses a GPU" in SCHEMA["properties"]["device"]["description"]
