"""Estimates each paper-scale target's GPU-hours and disk, from its operations and a GPU's rates.

The rates are those of the recorded GPU report, or else assumed ones. Nothing is timed here.

python tests/benchmarks/paper_costs.py
"""

import json
from collections import defaultdict
from pathlib import Path

from robustlens.experiments.catalogue import ENTRIES, TOPICS, Catalogue
from robustlens.pipeline.planning.costs import cost_of
from robustlens.pipeline.planning.resources import ON_GPU
from robustlens.pipeline.planning.sizes import size_at
from robustlens.runtime.hardware.memory import GB
from robustlens.settings.loading import SCALES, load_settings
from robustlens.specs import Model, with_upstream

RECORDED = Path(__file__).resolve().parents[2] / "docs" / "gpu.json"
# For a data-centre GPU: the seconds that a pass over one image takes however few its operations
# are, and the sustained FLOP/s. Training and searching are in bfloat16, measuring in true float32.
ASSUMED = {"training": (5e-6, 100e12), "searching": (5e-6, 100e12), "measuring": (5e-6, 15e12)}


def recorded_gpu():
    return json.loads(RECORDED.read_bytes()) if RECORDED.exists() else None


def method(gpu):
    rates = gpu["rates"] if gpu else ASSUMED
    origin = f"measured on one {gpu['device']}" if gpu else "**assumed**, and no measurement"
    kinds = "training", "an attack's search", "measuring in float32"
    listed = (
        f"{flops / 1e12:.0f} TFLOP/s and {1e6 * least:.2g} µs for {kind}"
        for kind, (least, flops) in zip(kinds, rates.values(), strict=True)
    )
    return f"The rates, with the least time of an image's pass, are {origin}: {'; '.join(listed)}."


def seconds(operation, rates):
    if operation.kind in rates:
        least, flops_per_second = rates[operation.kind]
        return least + size_at(operation.subject, operation.side).flops / flops_per_second
    least, flops_per_second = rates["measuring"]
    return {"product": 1 / flops_per_second, "rendering": least}.get(operation.kind, 0)


def cost(catalogue, names, rates):
    """Return the trainings, GPU-hours and gigabytes of these targets, with all that they need."""
    seen = set()
    results = [job for name in names for job in with_upstream(catalogue.layout(name), seen)]
    jobs = [catalogue.result_at(job.path) for job in results]
    work = (item for job in jobs if isinstance(job, ON_GPU) for item in cost_of(job).work.items())
    hours = sum(count * seconds(operation, rates) for operation, count in work) / 3600
    disk = sum(cost_of(job).disk for job in jobs) / GB
    return sum(isinstance(job, Model) for job in jobs), hours, disk


def row(catalogue, label, names, rates):
    return "{} | {} | {:,.1f} | {:,.0f}".format(label, *cost(catalogue, names, rates))


def gpu_claims():
    """Return the claims that no scale below `paper` can decide, and the hours of their targets."""
    catalogues = {scale: Catalogue(load_settings({"scale": scale})) for scale in SCALES[1:]}
    decidable = {
        scale: {
            claim.name: claim.targets[0]
            for topic in TOPICS
            for claim in topic.claims(catalogue.study)
            if not claim.obstacle
        }
        for scale, catalogue in catalogues.items()
    }
    by_target = defaultdict(list)
    for name, target in decidable.pop("paper").items():
        if not any(name in names for names in decidable.values()):
            by_target[target].append(name)
    hours = {target: cost(catalogues["paper"], [target], known_rates())[1] for target in by_target}
    return {
        target: {"hours": max(round(hours[target], 1), 0.1), "claims": names}
        for target, names in by_target.items()
    }


def known_rates():
    return (recorded_gpu() or {"rates": ASSUMED})["rates"]


def table(rates=None):
    rates = rates or known_rates()
    catalogue = Catalogue(load_settings({"scale": "paper"}))
    rows = [row(catalogue, f"`{name}`", [name], rates) for name in ENTRIES]
    rows.append(row(catalogue, "`all`", ENTRIES, rates))
    in_float32 = rates | {"searching": rates["measuring"]}
    rows.append(row(catalogue, "`all`, attacked in float32", ENTRIES, in_float32))
    half, heading = (len(rows) + 1) // 2, "Target | Trainings | GPU-hours | GB"
    pairs = zip(rows[:half], [*rows[half:], "| | |"], strict=False)
    return [f"| {heading} | {heading} |", "|---" * 8 + "|", *(f"| {a} | {b} |" for a, b in pairs)]


if __name__ == "__main__":
    print(method(recorded_gpu()), "", *table(), sep="\n")
