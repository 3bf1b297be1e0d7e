"""Tests the `robustlens` commands: their examples, numbers, options and error messages."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from study_folder import furnish, shell
from typer.testing import CliRunner

import robustlens as rl
from robustlens.cli import app

ROBUST = "robust.pt --arch wrn-16-1 --images pets --size 32"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    return furnish(tmp_path_factory.mktemp("Zoë's study"))


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def run(command):
    return CliRunner().invoke(app, shlex.split(command), catch_exceptions=False).output


@pytest.mark.parametrize("name", ["compare", "evaluate", "distill", "layers"])
def test_the_examples_in_help_write_a_figure_and_a_csv(name):
    examples = re.findall(r"^ +robustlens (.*)", run(f"{name} --help").replace("\\\n", ""), re.M)
    assert examples
    for example in examples:
        Path(f"{name}.csv").unlink(missing_ok=True)
        run(example)
        assert len(pd.read_csv(f"{name}.csv")) > 1
        assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_compare_gives_the_librarys_numbers_with_each_models_own_options():
    second = (
        "--factory-b torchvision.models:resnet18 --arguments-b num_classes=2 --mean-b 0 --std-b 0.1"
    )
    run(f"compare {ROBUST} resnet.pt --mean 0.5,0.4,0.3 {second} --layer Conv2d --out x/y.pdf")
    a = rl.load_model("robust.pt", "wrn-16-1", mean=[0.5, 0.4, 0.3])
    b = rl.load_model(
        "resnet.pt", factory="torchvision.models:resnet18", arguments={"num_classes": 2}, std=[0.1]
    )
    expected = rl.compare(a, b, rl.load_images("pets", 32), layers="Conv2d").values
    np.testing.assert_allclose(pd.read_csv("x/y.csv", index_col=0), expected, atol=1e-6)


def test_a_second_architecture_neither_inherits_nor_drops_a_mean_in_silence():
    with pytest.raises(rl.RobustlensError, match="--mean-b"):
        run(f"compare {ROBUST} standard.pt --mean 0.5 --arch-b wrn-16-1")


def test_each_attack_keeps_to_its_own_budget():
    run(f"evaluate {ROBUST} --attack FGSM --attack l2:eps=1e-1,steps=3 --eps 2/255")
    _, fgsm, l2 = pd.read_csv("evaluate.csv").itertuples()
    assert (fgsm.linf, l2.l2) == pytest.approx((2 / 255, 0.1), rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--eps 8", "8/255"),
        ("--attack lnif", "Did you mean 'linf'"),
        ("--attack linf:8/255", "name=value"),
        ("--attack fgsm --attack l2 --eps 8/255", "different units"),
        ("--mean red", "mean must be a number"),
        ("--classes cat,dog,fox", "3 classes but the model has 2"),
        ("--images nowhere", "neither a folder nor"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(rl.RobustlensError, match=message):
        run(f"evaluate {ROBUST} {options}")


def test_a_network_that_cannot_take_the_images_says_so():
    with pytest.raises(rl.RobustlensError, match=r"fails on images of shape \(3, 64, 64\)"):
        run("layers cifar_networks:ResNet2b --size 64")


def test_init_never_overwrites_and_an_error_is_one_line(tmp_path):
    assert shell("robustlens init 'my study'", tmp_path)[0] == 0
    (tmp_path / "my study/config/config.yaml").write_text("scale: small")
    assert shell("robustlens init 'my study'", tmp_path) == (
        1,
        "robustlens: my study/config/config.yaml exists. Edit it, or choose another folder.\n",
    )
    assert (tmp_path / "my study/config/config.yaml").read_text() == "scale: small"


def test_help_imports_nothing_slow():
    slow = {"numpy", "pydantic", "snakemake", "torch"}
    script = f"import sys, robustlens.cli; sys.exit(bool({slow} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("typed", "passed"),
    [
        ("fig31 Table2", "results/figures/fig31.pdf results/tables/table2.csv --cores=all"),
        (
            "all -n --cores 2 --config scale=small device=cpu",
            "all -n --cores=2 --config scale=small device=cpu",
        ),
        ("all --config scale=small -k -c2", "all -k --cores=2 --config scale=small"),
        (
            "-n fig2 --set-threads train_model=2 -j 3",
            "-n results/figures/fig2.pdf --set-threads train_model=2 --jobs=3",
        ),
        ("all --report report", "all --report report --cores=all"),
    ],
)
def test_run_hands_snakemake_its_targets_and_options(typed, passed, monkeypatch):
    commands = []
    monkeypatch.setattr("os.execv", lambda _, command: commands.append(command))
    run(f"run {typed}")
    commands[0].remove("--rerun-incomplete")
    assert commands[0][commands[0].index("--snakefile") + 2 :] == passed.split()
