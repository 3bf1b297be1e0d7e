"""Runs checks, two published accuracies and the races on a GPU, and reports them in one folder.

make gpu-report
make gpu-report OPTIONS="--minutes 60 --data-dir ~/datasets"

A step that fails or runs out of time does not stop the others. Repeating the command repeats only
such steps, and a training goes on from its last epoch.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from race_sizes import RECORD, SIZE

from robustlens.storage import write_text

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
RACES = {"training": 8, "attacks": 5, "autoattack": 9, "pretrained-pgd": 3, "cka": 5}
KEPT_OF_A_LOG = 50_000  # characters, from its end


@dataclass(frozen=True)
class Step:
    """A `Step` is one Python command of the report.

    `weight` is its share of the time, relative to the other steps that are still to run.
    """

    name: str
    weight: float
    arguments: tuple[object, ...]  # for the Python interpreter


def steps_for(options):
    config = ["scale=paper"] if options.size == "paper" else ["scale=demo"]
    config += [f"data_dir={options.data_dir}"] if options.data_dir else []
    tiny = ["--configfile", ROOT / "tests" / "tiny.yaml"] if options.size == "tiny" else []
    settings, command = (*tiny, "--config", *config), ("-m", "robustlens.cli")
    return [
        Step("doctor", 5, (*command, "doctor", *settings)),
        Step(
            "cuda-tests",
            10,
            ("-m", "pytest", ROOT / "tests" / "runtime" / "test_cuda.py", "-q", "-m", "cuda"),
        ),
        Step("fast_accuracy", 22, (*command, "run", "fast_accuracy", *settings)),
        Step("rates", 3, (HERE / "rates.py", options.folder / "rates.json")),
        *(
            Step(f"race-{name}", weight, (HERE / "peers.py", name))
            for name, weight in RACES.items()
        ),
        Step("table3_1_robust", 28, (*command, "run", "table3_1_robust", *settings)),
        Step("verdicts", 2, (ROOT / "docs" / "tools" / "record.py", "--into", options.folder)),
    ]


def take_steps(steps, folder, seconds, size):
    """Run the steps that have not passed yet, and return every step's outcome by its name."""
    path, deadline = folder / "report.json", time.monotonic() + seconds
    report = json.loads(path.read_bytes()) if path.exists() else {"size": size, "steps": {}}
    if report["size"] != size:
        sys.exit(f"{folder} holds a report of the size {report['size']}. Give another --folder.")
    outcomes = report["steps"]
    left = [step for step in steps[:-1] if outcomes.get(step.name, {}).get("status") != "passed"]
    left += steps[-1:]  # The last step gathers what the others have built, so it always runs.
    for number, step in enumerate(left):
        # What a step does not use of its time goes to the later ones.
        share = step.weight / sum(later.weight for later in left[number:])
        allowed = share * (deadline - time.monotonic())
        print(f"{step.name}, for at most {allowed:.0f} s: ", end="", flush=True)
        outcomes[step.name] = _outcome(step, folder, allowed, size)
        print("{status} after {seconds} s".format(**outcomes[step.name]), flush=True)
        write_text(path, json.dumps(report, indent=1) + "\n")
    return outcomes


def _outcome(step, folder, allowed, size):
    log, races = folder / "logs" / f"{step.name}.log", folder / f"{step.name}.jsonl"
    log.parent.mkdir(parents=True, exist_ok=True)
    races.unlink(missing_ok=True)
    environment, started = os.environ | {SIZE: size, RECORD: str(races)}, time.monotonic()
    with log.open("w") as output:
        command = [sys.executable, *map(str, step.arguments)]
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=environment)
        try:
            status = "failed" if process.wait(max(allowed, 0)) else "passed"
        except psutil.TimeoutExpired:
            status = "out of time"
        finally:
            _end(process)
    text = log.read_text(errors="replace").replace(str(Path.home()), "~")
    write_text(log, text[-KEPT_OF_A_LOG:])
    lines = races.read_text().splitlines() if races.exists() else []
    races.unlink(missing_ok=True)
    seconds = round(time.monotonic() - started)
    return {"status": status, "seconds": seconds, "races": list(map(json.loads, lines))}


def _end(process):
    """Kill a step and its child processes, so that the next step has the GPU to itself."""
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(family, timeout=10)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--folder", type=lambda text: Path(text).absolute(), default="gpu-report")
    parser.add_argument("--data-dir", help="a folder that holds CIFAR-10, which is else downloaded")
    parser.add_argument("--size", choices=["paper", "tiny"], default="paper")
    options = parser.parse_args()
    outcomes = take_steps(steps_for(options), options.folder, 60 * options.minutes, options.size)
    print(f"The report is in {options.folder}. docs/tools/record.py takes it in with --report.")
    if unfinished := [name for name, outcome in outcomes.items() if outcome["status"] != "passed"]:
        sys.exit(f"Not passed: {', '.join(unfinished)}. See their logs, or repeat the command.")


if __name__ == "__main__":
    main()
