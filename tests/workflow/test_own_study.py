"""Tests a user's own config through the real Snakemake."""

import shutil

import pandas as pd
import pytest
import yaml
from cifar_networks import STANDARDS
from study_folder import furnish, shell, succeed, write_pets
from support import ROOT, TINY

pytestmark = pytest.mark.slow


def configure(folder, **own):
    (folder / "config").mkdir()
    (folder / "config" / "config.yaml").write_text(yaml.safe_dump({"own": own}))


def test_only_new_contents_make_a_figure_stale(tmp_path):
    configure(
        furnish(tmp_path),
        datasets={"pets": {"path": "pets", "size": 32}},
        models={name: {"checkpoint": f"{name}.pt", "arch": "wrn-16-1"} for name in "ab"},
        figures={"mine": {"dataset": "pets", "panels": [{"rows": "a", "columns": "b"}]}},
    )
    succeed("cp standard.pt a.pt; cp robust.pt b.pt; robustlens run mine", tmp_path)
    assert "results/figures/mine.pdf" in shell("robustlens list", tmp_path)[1]
    assert succeed("touch *.pt pets/*/*/*; robustlens run mine", tmp_path) == {}
    jobs = succeed("cp a.pt b.pt; robustlens run mine", tmp_path)
    assert jobs == dict.fromkeys(
        ("import_model", "extract_activations", "compare_layers", "plot_figure"), 1
    )
    cells = pd.read_csv(tmp_path / "results/figures/mine.csv")
    assert cells.query("x == y")["value"].to_numpy() == pytest.approx(1)
    assert "3 unused results" in shell("robustlens clean", tmp_path)[1]
    write_pets(tmp_path / "pets", seed=1)
    assert "import_model         2" in shell("robustlens plan mine", tmp_path)[1]


def test_two_published_networks_are_scored_and_compared_from_the_config(tmp_path, real_data):
    shutil.copy(ROOT / "tests" / "helpers" / "cifar_networks.py", tmp_path)
    models = {
        name: STANDARDS[name]
        | {
            "checkpoint": str(real_data / "checkpoints" / f"{file}.safetensors"),
            "factory": f"cifar_networks:{factory}",
        }
        for name, file, factory in [
            ("resnet20", "resnet20", "ResNet20"),
            ("resnet2b", "resnet2b_adv", "ResNet2b"),
        ]
    }
    scored = [{"model": name, "attacks": {"name": "fgsm", "eps": "2/255"}} for name in models]
    pair = {"rows": "resnet20", "columns": "resnet2b"}
    figures = {
        "cka": {"dataset": "cifar10", "images": 256, "panels": [pair]},
        "scores": {"dataset": "cifar10", "kind": "bars", "images": 10000, "panels": scored},
    }
    configure(tmp_path, models=models, figures=figures)
    succeed(f"robustlens run cka scores --config data_dir='{real_data}'", tmp_path)
    cka, scores = (pd.read_csv(tmp_path / f"results/figures/{name}.csv") for name in figures)
    assert scores.query("bar == 'Clean'")["value"].tolist() == [91.73, 69.25]
    assert len(cka) == 39 * 8
    assert cka["value"].between(0, 1).all()


def test_an_including_snakefile_keeps_its_own_rules_and_config(tmp_path):
    config = {"samples": ["a"], "robustlens": yaml.safe_load(TINY.read_text())}
    (tmp_path / "theirs.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "Snakefile").write_text(
        "import robustlens\n"
        "configfile: 'theirs.yaml'\n"
        "include: robustlens.snakefile()\n"
        "rule all:\n"
        "    default_target: True\n"
        "    input: 'results/figures/fig8.csv'\n"
        "    output: 'results/figures/theirs.pdf'\n"
        "    shell: 'cp {input} {output}'\n"
    )
    assert succeed("snakemake --cores 2 results/figures/theirs.pdf", tmp_path)["train_model"] == 1
    assert list(tmp_path.glob("results/models/digits/wrn-10-1"))
