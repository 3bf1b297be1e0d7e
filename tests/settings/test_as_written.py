"""Tests that settings reach a factory or an attack as written, and that no credential leaks."""

import json
import os
import re
import shlex
from pathlib import Path
from unittest.mock import patch

import pytest

from robustlens import RobustlensError
from robustlens.cli.inputs import _mapping, make_attacks
from robustlens.experiments.catalogue import Catalogue
from robustlens.pipeline.launch import Overrides
from robustlens.reporting.page import command
from robustlens.reporting.text import to_latex
from robustlens.settings.loading import load_settings, merged_overrides
from robustlens.specs.arguments import from_text
from robustlens.specs.credentials import revealed

ARGUMENTS = (
    "{z: 1e-3, a: {2: no, 0: None, on: 1}, b: ['1', '1e-3', 'None', 2020-01-01, 007, 1:30], "
    "c: 1.0, d: null, e: -.inf, f: !!str 5}"
)
MEANT = {
    "z": 0.001,
    "a": {2: False, 0: None, "on": 1},
    "b": ["1", "1e-3", "None", "2020-01-01", "007", "1:30"],
} | {"c": 1.0, "d": None, "e": float("-inf"), "f": "5"}


@pytest.fixture(autouse=True)
def _own_folder_and_environment(in_empty_folder):
    Path("config").mkdir()
    with patch.dict(os.environ):
        yield


def layers(text="", *pairs):
    Path("config/config.yaml").write_text(text, encoding="utf-8")
    return Overrides((), pairs).layers


def own(arguments="{}", panel="{rows: net}", kind="heatmap"):
    model = f"{{factory: 'torch.nn:Flatten', arguments: {arguments}}}"
    figure = f"{{kind: {kind}, dataset: digits, panels: {panel}}}"
    return f"{{models: {{net: {model}}}, figures: {{mine: {figure}}}}}"


def layout(given):
    return Catalogue(load_settings(*given)).layout("mine")


def received(given):
    return from_text(layout(given).needs[0].left[0].model.arguments)


def test_arguments_keep_their_types_and_order_on_every_way():
    from_file = layers(f"own: {own(ARGUMENTS)}")
    record = json.loads(json.dumps(merged_overrides(*from_file)))
    rebuilding = shlex.split(command("mine", record))[4:]
    for overrides in (
        from_file,
        layers("", f"own={own(ARGUMENTS)}"),
        [record],
        layers("", *rebuilding),
    ):
        assert repr(received(overrides)) == repr(MEANT)
    assert repr(_mapping(ARGUMENTS, typed=True)) == repr(MEANT)


def test_pairs_on_the_command_line():
    arguments = _mapping(
        "size=(3,3), rate=1e-3,url=https://host/a?b=c,ids=[1,2],norm=None", typed=True
    )
    assert arguments == {
        "size": [3, 3],
        "rate": 1e-3,
        "url": "https://host/a?b=c",
        "ids": [1, 2],
        "norm": None,
    }
    assert make_attacks(["nrf:layer=0.10"], None)[0].layer == "0.10"
    with pytest.raises(RobustlensError, match="different units"):
        make_attacks(["pgd:steps=3", "l2"], "0.1")


def test_names_that_look_like_numbers_stay_names():
    names = "0.10", "1e3", "007", "no", "1_0", "3"
    panel = "{rows: {model: net, layers: [" + ", ".join(names) + "]}}"
    figure = layout(layers(f"own: {own(panel=panel)}"))
    assert figure.needs[0].left[0].layers == names
    side = {"model": "standard", "layers": [0.10]}
    with pytest.raises(RobustlensError, match="Put it in quotes"):
        load_settings(
            {"own": {"figures": {"mine": {"dataset": "digits", "panels": {"rows": side}}}}}
        )


def test_one_attack_has_one_label_and_two_have_two():
    attacks = "[l2, {name: l2, eps: 4/2, steps: 20}, {name: l2, eps: 2.00001}]"
    scale = "scale: small\nthreats: {l2: {eps: 2}}\n"
    figure = layout(
        layers(f"{scale}own: {own(panel=f'{{model: net, attacks: {attacks}}}', kind='bars')}")
    )
    assert [bar.label[3:] for bar in figure.panels[0][0].bars[1:]] == ["ε=2", "ε=2.00001"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("scale: demo\nplot: {}\nscale: small", "line 3: 'scale' is written twice"),
        ("threats: {linf: {eps: 0.1}, Linf: {}}", "both 'linf' and 'Linf'"),
        ("scale: demo\nplot: a: b", "line 2"),
        ("plot: &loop [*loop]", "nested 30 deep"),
        ("plot: " + "[" * 3000 + "]" * 3000, "30 deep"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)),
            "100,000",
        ),
        ("#" * 10**6 + "\n", "over 1,000,000 bytes"),
        ("sweeps: {repeats: 101}", "repeats"),
        ("networks: {all_widths: [1001]}", "too large"),
        ("threats: {l2: {eps: 1e999999999}}", "must be a number"),
    ],
    ids=range(10),
)
def test_a_config_that_is_unclear_or_past_a_limit_is_refused(text, cause):
    with pytest.raises(RobustlensError, match=cause):
        load_settings(*layers(text))


def test_an_empty_file_changes_nothing_and_a_merged_key_may_be_set_again():
    assert load_settings(*layers("# scale: small")) == load_settings()
    text = "threats:\n  snow: &usual {eps: 3, variant: reference}\n  gabor: {<<: *usual, eps: 4}"
    threats = load_settings(*layers(text)).threats
    assert (threats.snow.eps, threats.gabor.eps) == (3, 4)


@pytest.mark.parametrize(
    "arguments",
    [
        "{token: 'Hush42'}",
        "{hub: {apiKey: 'Hush42'}}",
        "{auth: ['Hush42']}",
        "{url: 'https://me:Hush42@host/net.pt'}",
        "{url: 'https://host/net.pt?v=2&X-Amz-Signature=Hush42'}",
        "{extra: ['hf_Hush42abcdefghijk']}",
    ],
)
def test_a_credential_is_refused_in_writing_and_taken_from_the_environment(arguments):
    with pytest.raises(RobustlensError, match="environment variable") as refusal:
        layout(layers("", f"own={own(arguments)}"))
    assert "Hush42" not in str(refusal.value)

    secret = re.search(r"\w*Hush42\w*", arguments)[0]
    overrides = layers(f"own: {own(arguments.replace(secret, '${MINE}'))}")
    os.environ["MINE"] = secret
    planned = layout(overrides)
    assert "Hush42" not in f"{planned.to_json()}{merged_overrides(*overrides)}"
    assert revealed(received(overrides)) == from_text(arguments)
    os.environ["MINE"] = secret.replace("Hush42", "Other7")
    assert layout(overrides) == planned


def test_a_setting_that_only_sounds_like_a_credential_is_kept():
    arguments = "{token: cls, pad_token: '[PAD]', key: state, use_auth_token: true}"
    assert received(layers(f"own: {own(arguments)}")) == from_text(arguments)


def test_a_greek_word_is_not_taken_for_symbols():
    assert to_latex("βάρος ε=1") == r"βάρος $\epsilon$=1"
