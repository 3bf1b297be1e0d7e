"""The GPU's code paths, on a pretend device. Each runs in a process of its own."""

import json
import re
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_empty_folder")]


def pretending(*words):
    script = ROOT / "tests" / "helpers" / "on_pretend_gpu.py"
    run = subprocess.run([sys.executable, script, *words], capture_output=True, text=True)
    assert "Traceback" not in run.stderr, run.stderr[-3000:]
    return run.returncode, run.stdout + run.stderr


def test_every_kind_of_gpu_job_runs():
    code, said = pretending("every_kind_of_job")
    kinds, rules = map(int, re.search(r"(\d+) kinds of (\d+) rules", said).groups())
    assert (code, kinds >= 49, rules) == (0, True, 9)


@pytest.mark.parametrize(
    ("fault", "failed"),
    [("none", None), ("numbers", "A network's output"), ("replay", "A replayed step")],
)
def test_doctor_names_what_gives_wrong_numbers(fault, failed):
    code, said = pretending("doctor", fault)
    assert "Device: Pretend" in said
    assert re.search(r"absent +A compiled step cannot run here .*too old.*\n.*do without", said)
    assert (code, "FAILED" in said) == (bool(failed), bool(failed))
    if failed:
        assert re.search(rf"FAILED +{failed} gives other numbers than .*\n.*driver", said)


@pytest.mark.parametrize(
    ("fault", "code", "expected"),
    [
        ("none", 0, r"replayed: True"),
        ("replay", 0, r"(?s)replayed: False.*A replayed step gives other numbers"),
        ("numbers", 1, r"A training step gives other numbers than the CPU's.*driver"),
    ],
)
def test_a_long_training_first_checks_its_step(fault, code, expected):
    found, said = pretending("long_training", fault)
    assert (found, bool(re.search(expected, said))) == (code, True), said
    assert ("A compiled step cannot run" in said) == (not code)


def test_a_small_card_recomputes_to_the_same_weights_or_is_refused():
    code, said = pretending("small_card")
    assert code == 0
    assert re.match(
        r"recomputes: False\n(recomputes: True\n){2}.*even if it recomputes.*batch_size", said
    )


def test_planning_leaves_no_graph_behind():
    assert pretending("planning") == (0, "graphs left: 0\n")


def test_attacks_fill_their_passes_and_seldom_wait_for_the_device():
    code, said = pretending("counted_attacks")
    lines = (json.loads(line) for line in said.splitlines() if line.startswith("{"))
    counts = {name: own for line in lines for name, own in line.items()}
    assert (code, [*counts]) == (0, ["linf", "apgd-ce", "square", "cw", "autoattack"])
    for name, own in counts.items():
        assert 0.2 < own["withstood"] < 0.8, name  # Otherwise it would be easy to fill a pass.
        assert (own["waits"] <= 0.3, own["sizes"] <= 5, own["replayed"] > 0.7) == (True,) * 3, own
        assert (own["fill"] > 0.8, own["alike"] > 0.99) == (True, True), own


def test_a_replayed_pass_with_a_wrong_gradient_is_given_up():
    code, said = pretending("faulty_replay")
    assert (code, "as on the CPU: True" in said, "replayed pass gives other" in said) == (0, 1, 1)


def test_an_extraction_waits_once_for_each_batch():
    assert pretending("counted_extraction") == (0, "waits: 3\n")
