"""Tests the GPU's code paths on a pretend device, each in a process of its own."""

import json
import os
import re
import subprocess
import sys

import pytest
import warm_start
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_empty_folder")]


def pretending(*words):
    script = ROOT / "tests" / "helpers" / "on_pretend_gpu.py"
    variables = os.environ | warm_start.environment(os.environ.get("PYTHONPATH"))
    run = subprocess.run(
        [sys.executable, script, *words], capture_output=True, text=True, env=variables
    )
    assert "Traceback" not in run.stderr, run.stderr[-3000:]
    return run.returncode, run.stdout + run.stderr


def test_every_kind_of_gpu_job_runs():
    code, output = pretending("every_kind_of_job")
    kinds, rules = map(int, re.search(r"(\d+) kinds of (\d+) rules", output).groups())
    assert (code, kinds >= 49, rules) == (0, True, 9)


@pytest.mark.parametrize(
    ("fault", "failed"),
    [("none", None), ("numbers", "A network's output"), ("replay", "A replayed step")],
)
def test_doctor_names_what_gives_wrong_numbers(fault, failed):
    code, output = pretending("doctor", fault)
    assert "Device: Pretend" in output
    assert re.search(
        r"absent +A compiled step cannot run here .*too old.*\n.*use the plain step", output
    )
    assert (code, "FAILED" in output) == (bool(failed), bool(failed))
    if failed:
        assert re.search(rf"FAILED +{failed} gives other numbers than .*\n.*driver", output)


@pytest.mark.parametrize(
    ("fault", "code", "expected"),
    [
        ("none", 0, r"replayed: True"),
        ("replay", 0, r"(?s)replayed: False.*A replayed step gives other numbers"),
        ("numbers", 1, r"A training step gives other numbers than the CPU's.*driver"),
    ],
)
def test_a_long_training_first_checks_its_step(fault, code, expected):
    exit_code, output = pretending("long_training", fault)
    assert (exit_code, bool(re.search(expected, output))) == (code, True), output
    assert ("A compiled step cannot run" in output) == (not code)


def test_a_small_gpu_recomputes_to_the_same_weights_or_is_refused():
    code, output = pretending("small_gpu")
    assert code == 0
    assert re.match(
        r"recomputes: False\n(recomputes: True\n){2}.*even if it recomputes.*batch_size", output
    )


def test_planning_leaves_no_graph_behind():
    assert pretending("planning") == (0, "graphs left: 0\n")


def test_attacks_fill_their_passes_and_seldom_wait_for_the_device():
    code, output = pretending("counted_attacks")
    lines = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    counts = {name: row for line in lines for name, row in line.items()}
    assert (code, [*counts]) == (0, ["linf", "apgd-ce", "square", "cw", "autoattack"])
    for name, row in counts.items():
        assert 0.1 < row["withstood"] < 0.9, name  # Otherwise it would be easy to fill a pass.
        assert (row["waits"] <= 0.3, row["sizes"] <= 5, row["replayed"] > 0.7) == (True,) * 3, row
        assert (row["fill"] > 0.8, row["alike"] > 0.99) == (True, True), row


def test_a_replayed_pass_with_a_wrong_gradient_is_given_up():
    code, log = pretending("faulty_replay")
    assert (code, "as on the CPU: True" in log, "replayed pass gives other" in log) == (0, 1, 1)


def test_an_extraction_waits_once_for_each_batch():
    assert pretending("counted_extraction") == (0, "waits: 3\n")
