"""Tests the package as a user installs it, away from the checkout."""

import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest
from study_folder import code_blocks, shell, succeed
from support import ROOT, TINY

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("installation")]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Return a git repository of the working tree, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("LICENSE", "README.md", "Snakefile", "pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for name in ("config", "workflow"):
        shutil.copytree(ROOT / name, folder / name)
    commit = "git -c user.name=test -c user.email=test@localhost commit -qm test"
    succeed(f"git init -q && git add . && {commit}", folder)
    return folder


def install(source, tmp_path, monkeypatch, how):
    """Install the package in a new environment, and return its bin and site-packages folders."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    programs = tmp_path / "venv" / "bin"
    succeed(f"'{sys.executable}' -m venv venv", tmp_path)
    # The dependencies are borrowed from this environment, since they take minutes to install. The
    # checkout stays out of reach: an editable install is a .pth file, and Python does not read
    # the .pth files in a borrowed folder.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib") + os.linesep)
    package = f"git+{source.as_uri()}"
    if how == "wheel":
        succeed(f"pip wheel --no-deps '{source}'", tmp_path, programs)
        package = "robustlens-*.whl"
    succeed(f"pip install --no-deps --ignore-installed {package}", tmp_path, programs)
    assert (site / "robustlens" / "py.typed").exists()
    return programs, site


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield install(source, tmp_path_factory.mktemp("wheel"), monkeypatch, "wheel")[0]


def follow(tutorial, folder, programs):
    """Run a tutorial with tiny networks, and return what each command or script printed."""
    page = (ROOT / f"docs/tutorial-{tutorial}.md").read_text(encoding="utf-8")
    printed = []
    for language, text in code_blocks(page.replace("[0, 1, 2]", "[0, 1]")):
        if language == "py":
            (folder / text.split()[1]).write_text(text)
        elif language == "yaml":
            with (folder / "config/config.yaml").open("a", encoding="utf-8") as config:
                config.write(text)
        else:
            tiny = re.sub(r"robustlens (run|plan) .*", rf"\g<0> --configfile '{TINY}'", text)
            command = tiny if language == "sh" else f"python - <<'END'\n{text}END"
            code, output = shell(command, folder, programs)
            assert code == 0, output[-5000:]
            printed.append(output)
    return printed


def test_the_tutorial_on_a_papers_figure(wheel, tmp_path):
    first, means, recoloured, report = follow("figure", tmp_path, wheel)
    assert re.search(r"train_model +3\n", first)
    assert "(d) Standard against robust" in means
    assert re.search(r"plot_figure +1\ntotal +1\n", recoloured)
    assert "results/report/index.html" in report


def test_the_tutorial_on_audits(wheel, tmp_path):
    _, sound, rounded, adaptive, _ = follow("audit", tmp_path, wheel)
    standard, robust, masked = map(float, re.findall(r"([\d.]+)% of 397", sound + rounded))
    assert max(standard, masked) < 30 < 45 < robust
    assert float(re.search(r"PGD alone leaves ([\d.]+)%", rounded)[1]) > robust
    assert sound.count("No check found") == 2
    assert "no-gradient" in rounded
    with_own, without = map(float, re.findall(r"([\d.]+)% (?:of 100 images )?withstand", adaptive))
    assert with_own < 20 < 50 < without
    last = [pd.read_csv(tmp_path / f"{name}.csv").iloc[-1, -1] for name in ("standard", "robust")]
    assert last[0] < last[1]


def test_the_tutorial_on_a_study(wheel, tmp_path):
    _, run, scores, plan = follow("study", tmp_path, wheel)
    assert re.search(r"train_model +6\n", run)
    table = pd.read_csv(tmp_path / "results/tables/main.csv")
    assert (list(table), len(table)) == (["model", "eps", "attack", "mean", "sd", "runs"], 6)
    assert scores.count("linf") == 2
    assert re.search(r"train_model +4 .*its code changed", plan)
    (tmp_path / "mine.py").write_text("# A comment.\n" + (tmp_path / "mine.py.bak").read_text())
    assert not succeed(f"robustlens run main -n --configfile '{TINY}'", tmp_path, wheel)


def test_an_installed_package_builds_a_figure_in_any_folder(source, tmp_path, monkeypatch):
    programs, site = install(source, tmp_path, monkeypatch, "git")
    succeed("robustlens init 'my étude'", tmp_path, programs)
    study = tmp_path / "my étude"
    (study / "torch.py").write_text("raise SystemExit('imported')")
    run = f"robustlens run fig2 --configfile '{TINY}' --config data_dir=. --profile"
    assert succeed(f"{run} slurm --dry-run", study, programs)["train_model"] == 3
    assert succeed(f"{run} local", study, programs, cold=True)["plot_figure"] == 1
    assert (study / "results/figures/fig2.pdf").read_bytes().startswith(b"%PDF")
    where = shell("python -c 'import robustlens; print(robustlens.snakefile())'", study, programs)
    assert Path(where[1].strip()).is_relative_to(site.resolve())


def test_the_installed_dependencies_agree_with_each_other():
    assert shell("python -m pip check", ROOT) == (0, "No broken requirements found.\n")
