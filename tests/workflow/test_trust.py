"""Tests that stale or damaged results are noticed, and that no work is lost or secret leaked."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from linear import FACTORY, write_study
from study_folder import shell, succeed
from support import build, tiny_model

from robustlens import RobustlensError, snakefile
from robustlens.experiments.catalogue import Catalogue
from robustlens.models.tensor_files import read_tensors, write_tensors
from robustlens.pipeline.inspection.unused import unused_results
from robustlens.pipeline.launch import Overrides
from robustlens.pipeline.stages import job
from robustlens.pipeline.staleness.damage import check_inputs
from robustlens.pipeline.staleness.freshness import Freshness
from robustlens.settings.loading import load_settings
from robustlens.specs import Evaluation, with_upstream
from robustlens.storage.metrics import checked_metrics_path

pytestmark = pytest.mark.usefixtures("in_empty_folder")
HERE, RUN = Path(), "robustlens run bars --cores 1"
CHECKPOINT = "{checkpoint: right.pt, factory: 'flat:build'}"


def figure():
    return Catalogue(load_settings(*Overrides().layers)).layout("bars")


def run_here():
    """Run the figure's jobs in this process, and return a function that says why it is stale."""
    for result in reversed(list(with_upstream(figure(), set()))):
        job.run(result)
    assert not Freshness().why_stale(figure())
    return lambda: Freshness().why_stale(figure())


def clean_accuracy():
    return pd.read_csv("results/figures/bars.csv")["value"][0]


@pytest.mark.parametrize(
    ("reading", "arguments", "file"),
    [
        ("torch.load('run/' + 'net.pt')", "{}", "run/net.pt"),
        ("load_file(f'{folder}/net' + '.safetensors')", "{folder: run}", "run/net.safetensors"),
        ("load_file('run/net.safetensors')", "{}", "run/net.safetensors"),
    ],
)
def test_a_file_that_a_factory_reads_makes_its_figure_stale(reading, arguments, file):
    write_study(f"{{factory: 'mine:build', arguments: {arguments}}}")
    Path("mine.py").write_text(
        "import flat, torch\nfrom safetensors.torch import load_file\ndef build(folder=None):\n"
        f"    net = flat.build()\n    net.load_state_dict({reading})\n    return net\n"
    )

    def store(source):
        Path("run").mkdir(exist_ok=True)
        shutil.copy(source, "run/net.pt")
        write_tensors(Path("run/net.safetensors"), torch.load(source), {})

    store("right.pt")
    why_stale = run_here()
    store("right.pt")
    assert not why_stale()
    store("wrong.pt")
    network = figure().needs[0].model
    assert Freshness().why_stale(network) == f"its factory's file {file} changed"
    job.run(network)
    assert Freshness().why_stale(figure().needs[0]) == "an input was made anew"


@pytest.mark.parametrize("changed", ["zoo-1.0.dist-info/METADATA", "zoo.py"])
def test_an_upgrade_of_a_factorys_package_makes_its_figure_stale(changed, monkeypatch):
    write_study("{checkpoint: right.pt, factory: 'zoo:build'}")
    (record := Path("site-packages/zoo-1.0.dist-info")).mkdir(parents=True)
    (record / "METADATA").write_text("Name: zoo\nVersion: 1.0\n")
    (record / "top_level.txt").write_text("zoo")
    Path("site-packages/zoo.py").write_text(f"{FACTORY}VERSION = 1.0")
    monkeypatch.syspath_prepend(record.parent.absolute())
    why_stale, file = run_here(), record.parent / changed
    file.write_text(file.read_text().replace("1.0", "2.0"))
    assert why_stale() == "an input is stale"


@pytest.mark.parametrize("suffix", [".csv", ".pdf", ".png", ".json"])
def test_a_figures_file_that_is_cut_short_is_stale(suffix):
    write_study(CHECKPOINT)
    why_stale, file = run_here(), figure().path.with_suffix(suffix)
    os.truncate(file, file.stat().st_size - 3)
    assert "damaged" in why_stale()


def test_metrics_that_are_cut_anywhere_are_refused():
    folder = build(tiny_model()).parent
    whole = checked_metrics_path(folder).read_bytes()
    for length in range(len(whole)):
        (folder / "metrics.csv").write_bytes(whole[:length])
        with pytest.raises(RobustlensError, match=r"metrics\.csv is missing or cut short"):
            checked_metrics_path(folder)


@pytest.mark.parametrize("damaged", ["weights.safetensors", "dataset"])
def test_a_damaged_input_is_named_before_a_job_starts(damaged):
    build(model := tiny_model())
    file = model.dataset.path if damaged == "dataset" else model.folder / damaged
    check_inputs([Evaluation(model, 8)])
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(RobustlensError, match=f"Cannot read {file}"):
        check_inputs([Evaluation(model, 8)])


@pytest.mark.parametrize(
    "named",
    ["{checkpoint: %s}", "{checkpoint: link}", "{factory: 'flat:build', arguments: {files: [%s]}}"],
)
def test_clean_keeps_what_the_config_names(named):
    weights = build(tiny_model()).with_name("weights.safetensors")
    Path("link").symlink_to(weights)
    assert weights.parent in unused_results([{}], with_models=True)
    Path("config").mkdir()
    Path("config/config.yaml").write_text(
        f"own: {{models: {{net: {named.replace('%s', str(weights))}}}}}"
    )
    assert weights.parent not in unused_results(Overrides().layers, with_models=True)
    assert read_tensors(weights)[0]


def test_clean_deletes_nothing_while_a_record_is_damaged():
    write_study(CHECKPOINT)
    run_here()
    Path("results/figures/bars.json").write_text("{")
    with pytest.raises(RobustlensError, match=r"bars\.json is missing or damaged"):
        unused_results(Overrides().layers)


@pytest.mark.slow
def test_results_from_the_future_and_damaged_weights():
    write_study(CHECKPOINT)
    succeed(RUN, HERE)
    shutil.rmtree(".snakemake")
    for path in Path("results").rglob("*"):
        os.utime(path, (time.time() + 86400,) * 2)
    shutil.copy("wrong.pt", "right.pt")
    assert succeed(RUN, HERE) == {"import_model": 1, "evaluate_attack": 1, "plot_figure": 1}
    assert clean_accuracy() < 100

    evaluation = figure().needs[0]
    os.truncate(evaluation.model.folder / "weights.safetensors", 99)
    assert not succeed(RUN, HERE)
    code, output = shell(f"{RUN} --forcerun evaluate_attack", HERE)
    assert code
    assert f"robustlens run {evaluation.model.path}" in output
    assert evaluation.path.exists()


@pytest.mark.slow
def test_no_file_holds_a_credential(monkeypatch):
    model = "{checkpoint: right.pt, factory: 'mine:build', arguments: {password: '%s'}}"
    code, output = shell(
        f'snakemake -s "{snakefile()}" -c 1 --config "own={{models: {{net: {model % "Hush42"}}}}}"',
        HERE,
    )
    assert code
    assert "environment variable" in output
    assert "Hush42" not in output

    monkeypatch.setenv("PASS_OF_MINE", "Hush42")
    write_study(model % "${PASS_OF_MINE}")
    Path("mine.py").write_text(
        "import flat, warnings\ndef build(password):\n    warnings.warn(f'Using {password}')\n"
        "    assert password[::-1] == '24hsuH'\n    return flat.build()\n"
    )
    code, output = shell(f"{RUN} && robustlens report && {RUN} --report all.zip", HERE)
    assert (code, clean_accuracy()) == (0, 100), output
    shutil.unpack_archive("all.zip", "results/unpacked")
    files = [path for name in ("results", ".snakemake") for path in Path(name).rglob("*")]
    assert not [path for path in files if path.is_file() and b"Hush42" in path.read_bytes()]
    assert "Using ***" in output
    assert "Hush42" not in output


@pytest.mark.slow
def test_a_run_goes_on_after_a_killed_one_and_not_beside_a_live_one():
    write_study("{checkpoint: right.pt, factory: 'mine:build'}")
    Path("mine.py").write_text(
        "import flat, os, time\ndef build():\n    if os.environ.get('STALL'):\n"
        "        open('stalled', 'w')\n        time.sleep(300)\n    return flat.build()\n"
    )
    command = [Path(sys.executable).with_name("robustlens"), *RUN.split()[1:]]
    with subprocess.Popen(
        command, env=os.environ | {"STALL": "1"}, start_new_session=True
    ) as first:
        try:
            while not Path("stalled").exists():
                assert first.poll() is None
                time.sleep(0.2)
            assert "cannot be locked" in shell(RUN, HERE)[1]
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    succeed(RUN, HERE)
    assert clean_accuracy() == 100


@pytest.mark.slow
@pytest.mark.parametrize("how", ["module", "include"])
def test_limits_hold_inside_another_workflow(how):
    config, at = json.dumps({"limits": {"disk_gb": 1e-6}}), "str(robustlens.snakefile())"
    lines = {
        "module": f"module lens:\n    snakefile: {at}\n    config: {config}\nuse rule * from lens",
        "include": f"config['robustlens'] = {config}\ninclude: {at}",
    }
    Path("Snakefile").write_text(f"import robustlens\n{lines[how]}\n")
    code, output = shell("snakemake results/figures/fig2.pdf --cores 1", HERE)
    assert code
    assert "limits.disk_gb" in output
    assert not Path("results/datasets").exists()
