"""Works out what a run would do, why, and at what cost. Snakemake says which jobs are due."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robustlens.experiments.catalogue import Catalogue
from robustlens.pipeline.inspection.status import finished_epochs, fraction_left
from robustlens.pipeline.launch import Overrides
from robustlens.pipeline.planning.costs import cost_of, is_trained
from robustlens.pipeline.planning.resources import wants_gpu
from robustlens.pipeline.staleness.freshness import Freshness, stored_spec
from robustlens.runtime.hardware.memory import GB
from robustlens.specs import Model, Result
from robustlens.specs.encoding import from_json
from robustlens.storage import RECEIPT

REASONS = {
    "missing": "not built yet",
    "updated input files": "an input is newer",
    "rule implementation changed": "its rule changed",
    "set of input files changed": "it has other inputs now",
    "params changed": "its settings or code changed",
}


@dataclass(frozen=True)
class DueJob:
    """A `DueJob` is a result that a run would make, with the reason for making it."""

    result: Result
    reason: str


@dataclass(frozen=True)
class RunEstimate:
    """A `RunEstimate` is one row of the plan: the totals of all jobs with one rule and reason."""

    rule: str
    reason: str
    jobs: int
    hours: float
    gigabytes: float


def due_jobs(targets: Sequence[str], overrides: Overrides, catalogue: Catalogue) -> list[DueJob]:
    """Return the jobs that building `targets` would run, with upstream jobs first."""
    paths = [catalogue.target_path(target) for target in targets]
    command = overrides.command(*paths, "--summary", "--rerun-incomplete", "--cores", "1")
    summary = subprocess.run(command, capture_output=True, text=True)
    if summary.returncode:
        sys.exit(summary.stderr.strip())  # Snakemake's own message, or the Snakefile's short one
    rows = [line.split("\t") for line in summary.stdout.splitlines()]
    freshness = Freshness()
    steps: dict[Path, DueJob] = {}
    for row in rows:
        if row[-1] == "update pending":
            result = catalogue.result_at(Path(row[0]), any_format=True)
            steps.setdefault(result.path, DueJob(result, _reason(result, row[-2], freshness)))
    return sorted(steps.values(), key=lambda step: (_depth(step.result), step.result.rule))


def estimate(steps: Sequence[DueJob], device_name: str) -> tuple[list[RunEstimate], str]:
    """Return a row for each rule and reason, and the name of the hardware that was timed."""
    # Imported here, since a plan with nothing to do should not wait for torch.
    import torch

    from robustlens.pipeline.planning.speed import seconds_per_operation, seconds_to_start
    from robustlens.runtime.hardware.devices import best_device
    from robustlens.storage.provenance import hardware

    cpu = torch.device("cpu")
    groups: defaultdict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    for step in steps:
        cost, with_torch = cost_of(step.result), wants_gpu(step.result)
        device = best_device() if with_torch and device_name != "cpu" else cpu
        seconds = sum(
            count * seconds_per_operation(operation, device)
            for operation, count in cost.work.items()
        )
        fraction = fraction_left(step.result)
        written = 0 if step.result.path.exists() else fraction * cost.disk
        groups[step.result.rule, step.reason].append(
            (fraction * seconds + seconds_to_start(with_torch), written)
        )
    rows = [
        RunEstimate(
            *key,
            len(jobs),
            sum(duration for duration, _ in jobs) / 3600,
            sum(size for _, size in jobs) / GB,
        )
        for key, jobs in groups.items()
    ]
    return rows, f"{hardware()}, {torch.get_num_threads()} threads"


def _reason(result: Result, status: str, freshness: Freshness) -> str:
    """Explain why a job is due. `status` is what Snakemake's summary says of its output."""
    if is_trained(result):
        return "already trained, so only checked"
    if isinstance(result, Model) and (epochs := finished_epochs(result.folder)):
        return f"resumes after epoch {epochs}"
    if isinstance(result, Model) and _was_trained_by_other_code(result):
        return "its code changed, so it is a new model"
    return freshness.why_stale(result) or REASONS.get(status, "an input is rebuilt")


def _was_trained_by_other_code(model: Model) -> bool:
    """Return whether a finished model differs from `model` only in the code that trained it."""
    specs = filter(None, map(stored_spec, model.folder.parent.glob(f"*/{RECEIPT}")))
    others = (other for other in map(from_json, specs) if other.code != model.code)
    return any(replace(other, code=model.code).digest == model.digest for other in others)


def _depth(result: Result) -> int:
    """Return the length of the longest chain of jobs that ends in `result`."""
    return 1 + max(map(_depth, result.needs), default=0)
