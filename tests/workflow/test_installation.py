"""The package as a user installs it, away from the checkout."""

import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest
from study_folder import furnish, shell, succeed
from support import ROOT, TINY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("LICENSE", "README.md", "Snakefile", "pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for name in ("config", "workflow"):
        shutil.copytree(ROOT / name, folder / name)
    commit = "git -c user.name=test -c user.email=test@localhost commit -qm test"
    succeed(f"git init -q && git add . && {commit}", folder)
    return folder


def install(source, tmp_path, monkeypatch, how):
    """Into a new environment. Gives the folders of its programs and of its packages."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    programs = tmp_path / "venv" / "bin"
    succeed(f"'{sys.executable}' -m venv venv", tmp_path)
    # The dependencies are borrowed, since they take minutes to install. Our own checkout is not:
    # an editable install is a .pth file, and those of a borrowed folder are not read.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib") + os.linesep)
    package = f"git+{source.as_uri()}"
    if how == "wheel":
        succeed(f"pip wheel --no-deps '{source}'", tmp_path, programs)
        package = "robustlens-*.whl"
    succeed(f"pip install --no-deps --ignore-installed {package}", tmp_path, programs)
    assert (site / "robustlens" / "py.typed").exists()
    return programs, site


def test_the_docs_study_from_a_wheel_in_a_fresh_folder(source, tmp_path, monkeypatch):
    programs, _ = install(source, tmp_path, monkeypatch, "wheel")
    page, study = (ROOT / "docs/studies.md").read_text(encoding="utf-8"), tmp_path / "study"
    blocks = re.findall(r"^```\w+\n(.*?)^```", page, re.M | re.S)
    start, loss, config, run, _, library = blocks
    succeed(start, furnish(study), programs)
    (study / "mine.py").write_text(loss)
    with (study / "config/config.yaml").open("a", encoding="utf-8") as file:
        file.write(config.replace("[0, 1, 2]", "[0, 1]"))
    run = f"{run.strip()} --configfile '{TINY}'"
    assert succeed(run, study, programs)["train_model"] == 6
    table = pd.read_csv(study / "results/tables/main.csv")
    assert (list(table), len(table)) == (["model", "eps", "attack", "mean", "sd", "runs"], 9)
    succeed(f"python - <<'END'\n{library}END", study, programs)

    (study / "mine.py").write_text(f"# A comment.\n{loss}")
    assert not succeed(f"{run} -n", study, programs)
    (study / "mine.py").write_text(loss.replace("mse_loss", "l1_loss"))
    assert succeed(f"{run} -n", study, programs)["train_model"] == 4


def test_an_installed_package_builds_a_figure_in_any_folder(source, tmp_path, monkeypatch):
    programs, site = install(source, tmp_path, monkeypatch, "git")
    succeed("robustlens init 'my étude'", tmp_path, programs)
    study = tmp_path / "my étude"
    (study / "torch.py").write_text("raise SystemExit('imported')")
    run = f"robustlens run fig2 --configfile '{TINY}' --config data_dir=. --profile"
    assert succeed(f"{run} slurm --dry-run", study, programs)["train_model"] == 3
    assert succeed(f"{run} local", study, programs)["plot_figure"] == 1
    assert (study / "results/figures/fig2.pdf").read_bytes().startswith(b"%PDF")
    where = shell("python -c 'import robustlens; print(robustlens.snakefile())'", study, programs)
    assert Path(where[1].strip()).is_relative_to(site.resolve())


def test_the_installed_dependencies_agree_with_each_other():
    assert shell("python -m pip check", ROOT) == (0, "No broken requirements found.\n")
