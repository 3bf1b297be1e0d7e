"""Tests how gpu_report.py runs its steps, and how its report gets into the manual."""

import json
import os
import runpy
import shutil
import subprocess
import sys

import psutil
import pytest
import warm_start
from support import ROOT

BENCHMARKS, TOOLS = ROOT / "tests" / "benchmarks", ROOT / "docs" / "tools"
pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return runpy.run_path(str(BENCHMARKS / "gpu_report.py"))


def test_it_goes_on_after_a_failure_ends_a_slow_step_and_repeats_only_those(script, tmp_path):
    def step(name, weight, code):
        return script["Step"](
            name, weight, ("-c", f"print('{name}', file=open('ran', 'a'))\n{code}")
        )

    hangs = (
        "import subprocess, sys, time\n"
        "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)'])\n"
        "print(child.pid, flush=True)\n"
        "time.sleep(99)"
    )
    steps = [
        step("fine", 9, ""),
        step("broken", 9, "1 / 0"),
        step("slow", 1, hangs),
        step("last", 9, ""),
    ]
    outcomes = script["take_steps"](steps, tmp_path, 30, "tiny")
    statuses = [outcome["status"] for outcome in outcomes.values()]
    assert statuses == ["passed", "failed", "out of time", "passed"]
    assert "ZeroDivisionError" in (tmp_path / "logs" / "broken.log").read_text()
    child = int((tmp_path / "logs" / "slow.log").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE

    (tmp_path / "ran").unlink()
    script["take_steps"]([step(earlier.name, 1, "") for earlier in steps], tmp_path, 60, "tiny")
    assert (tmp_path / "ran").read_text().split() == ["broken", "slow", "last"]


@pytest.mark.slow
def test_the_whole_report_at_a_tiny_size_and_its_way_into_the_manual(tmp_path):
    environment = os.environ | warm_start.environment(ROOT / ".venv" / "oracles")
    command = [sys.executable, BENCHMARKS / "gpu_report.py", "--size", "tiny", "--minutes", "300"]
    run = subprocess.run(command, capture_output=True, text=True, env=environment)
    folder = tmp_path / "gpu-report"
    report = json.loads((folder / "report.json").read_bytes())
    failed = [name for name, step in report["steps"].items() if step["status"] != "passed"]
    assert not failed, (folder / "logs" / f"{failed[0]}.log").read_text()[-3000:]
    assert (run.returncode, len(report["steps"])) == (0, 11)
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 1e6

    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns("_*"))
    record = [sys.executable, TOOLS / "record.py", "--report", folder, "--into", docs]
    refused = subprocess.run(record, capture_output=True, text=True)
    assert "was not measured on a GPU" in refused.stderr

    # The same report, as if from a GPU on which every pass is four times as fast as assumed.
    assumed = runpy.run_path(str(BENCHMARKS / "paper_costs.py"))["ASSUMED"]
    rates = {kind: [least / 4, 4 * rate] for kind, (least, rate) in assumed.items()}
    gpu = json.loads((folder / "rates.json").read_bytes())
    assert gpu["rates"].keys() == rates.keys()
    (folder / "rates.json").write_text(json.dumps(gpu | {"is_gpu": True, "rates": rates}))
    (folder / "report.json").write_text(json.dumps(report | {"size": "paper"}))
    subprocess.run(record, check=True)
    before, after = ((manual / "performance.md").read_text() for manual in (ROOT / "docs", docs))
    assert after.count("| Standard AutoAttack, 2 images") == 1
    if not (ROOT / "docs" / "gpu.json").exists():
        hours = [float(page.split("| `all` |")[1].split("|")[1]) for page in (before, after)]
        assert hours[1] == pytest.approx(hours[0] / 4, abs=0.1)
