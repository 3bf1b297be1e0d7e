"""Runs every example in the README and the docs, as a dry run if it would take hours."""

import json
import re
import runpy
import tarfile

import pandas as pd
import pytest
import yaml
from checkout import Checkout
from study_folder import code_blocks, furnish, shell, succeed
from support import ROOT, TINY

from robustlens.reporting.page import GPU_CLAIMS

pytestmark = pytest.mark.slow
CONTRIBUTING = ROOT / "docs" / "contributing.md"
TUTORIALS = set(ROOT.glob("docs/tutorial-*.md"))  # workflow/test_installation.py runs them.
PRETRAINED = ROOT / "docs" / "pretrained.md"
PAGES = [
    ROOT / "README.md",
    *sorted(set(ROOT.glob("docs/*.md")) - {CONTRIBUTING, PRETRAINED} - TUTORIALS),
]


def examples(page):
    return code_blocks(page.read_text(encoding="utf-8"))


def runnable(commands):
    """Drop the `make` and `source` commands, and turn Snakemake's commands into dry runs.

    CI runs `make` itself, and the environment that `source` would activate is already active.
    """
    commands = re.sub(r"^(make|source) .*", "", commands, flags=re.M)
    return re.sub(r"^snakemake ", "snakemake --dry-run --quiet --nolock ", commands, flags=re.M)


def made_tiny(snakefile):
    before, after = snakefile.split('{"scale": "demo"}')
    return before + repr(yaml.safe_load(TINY.read_bytes())) + after


@pytest.mark.parametrize(
    "page", list(filter(examples, PAGES)), ids=lambda page: str(page.relative_to(ROOT))
)
def test_a_pages_examples_run_in_their_order(page, tmp_path, monkeypatch):
    furnish(tmp_path)
    (tmp_path / "datasets").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    if re.search(r"^snakemake ", page.read_text(encoding="utf-8"), re.M):
        Checkout(tmp_path)
    elif page.stem == "configuration":
        succeed("robustlens init", tmp_path)
    for language, text in examples(page):
        if language == "yaml":
            (tmp_path / "config").mkdir(exist_ok=True)
            with (tmp_path / "config" / "config.yaml").open("a", encoding="utf-8") as config:
                config.write(text)
            if kinds := re.findall(r"(\w+):\s[{\s]*kind: (?:audit|certified|matrix)", text):
                succeed(f"robustlens run {kinds[0]} --dry-run", tmp_path)
            if page.stem == "own-loss":
                figure = "{figures: {t: {kind: table, dataset: digits, models: warm, images: 8}}}"
                succeed(f"robustlens run t --configfile '{TINY}' --config 'own={figure}'", tmp_path)
        elif language == "py":
            (tmp_path / text.split()[1]).write_text(text)
        elif language == "sh":
            succeed(runnable(text), tmp_path)
        elif language == "snakemake":
            (tmp_path / "Snakefile").write_text(made_tiny(text))
            assert succeed("snakemake --cores 2", tmp_path)["lens_plot_figure"] == 1
        else:
            for figure in re.findall(r"results/figures/(\w+)", text):
                succeed(f"robustlens run {figure} --configfile '{TINY}'", tmp_path)
            succeed(f"python - <<'END'\n{text}END", tmp_path)


def test_the_contributors_figure_and_components_work_as_written(tmp_path):
    """The first line of each example names the file that the example is added to.

    An example for a declarations.py goes inside the registry in that file.
    """
    checkout, package = Checkout(tmp_path), tmp_path / "workflow" / "robustlens"
    for language, text in examples(CONTRIBUTING):
        if language == "yaml":
            (tmp_path / "config" / "config.yaml").write_text(text)
        elif language == "py":
            path = package / text.split()[1]
            source = path.read_text(encoding="utf-8") if path.exists() else ""
            head, brace, tail = (
                source.partition("\n    },\n") if path.stem == "declarations" else (source, "", "")
            )
            path.write_text(f"{head}\n{text}{brace}{tail}", encoding="utf-8")
    ((_, commands),) = (block for block in examples(CONTRIBUTING) if block[0] == "sh")
    furnish(tmp_path)
    commands = commands.replace("--cores 2", f"--cores 2 --configfile '{TINY}'")
    jobs = succeed(f"export PYTHONPATH=workflow:$PYTHONPATH; {commands}", tmp_path)
    assert (jobs["train_model"], jobs["evaluate_attack"], jobs["plot_figure"]) == (3, 1, 2)
    assert sorted(folder.name.split("-")[0] for folder in checkout.weights()) == [
        "alp",
        "snow",
        "tint",
    ]
    drawn = pd.read_csv(tmp_path / "results/figures/tinted.csv")
    assert set(drawn["measure"]) == {"RSA"}
    assert drawn.query("x == y")["value"].min() < 0.99
    assert pd.read_csv(tmp_path / "evaluate.csv")["linf"][1] == pytest.approx(0.2)
    assert pd.read_csv(
        tmp_path / "compare.csv", index_col=0
    ).to_numpy().diagonal() == pytest.approx(1)


def test_the_cost_table_and_the_reports_gpu_hours_are_todays_estimates():
    costs = runpy.run_path(ROOT / "tests/benchmarks/paper_costs.py")
    table = "\n".join(costs["table"]())
    assert "fig31" in table
    assert table in (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    assert costs["gpu_claims"]() == json.loads(GPU_CLAIMS.read_bytes())


def test_the_commented_config_works_once_it_is_uncommented(tmp_path):
    succeed("robustlens init .", furnish(tmp_path))
    config = tmp_path / "config" / "config.yaml"
    config.write_text(re.sub(r"^# (?=\w+:$| )", "", config.read_text(), flags=re.M))
    assert succeed("robustlens run my_figure --dry-run", tmp_path)["import_model"] == 2


def test_a_pretrained_resnet_and_dinov2_line_up_by_depth(tmp_path, real_data):
    (_, commands), (_, text) = examples(PRETRAINED)
    assert len([line for line in text.splitlines() if line]) <= 10
    with tarfile.open(real_data / "imagenette2-160.tgz") as archive:
        archive.extractall(tmp_path, filter="data")
    text = text.replace("model=model", "model=model, count=50")
    code, output = shell(f"python - <<'END'\n{text}END", tmp_path)
    if code and re.search("Cannot fetch", output):
        pytest.skip("the pretrained models cannot be downloaded")
    assert code == 0, output
    nearest = pd.read_csv(tmp_path / "resnet-dino.csv", index_col=0).to_numpy().argmax(1)
    assert nearest[0] < 4 < 8 <= nearest[-1]
    succeed(commands.replace("imagenette2-160", "imagenette2-160 --count 8"), tmp_path)
    assert pd.read_csv(tmp_path / "compare.csv", index_col=0).shape == (16, 12)
