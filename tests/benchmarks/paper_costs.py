"""Each paper-scale target's GPU-hours and disk, from its operations and a GPU's rates.

The rates are those of the recorded GPU report, or else assumed ones. Nothing is timed here.

python tests/benchmarks/paper_costs.py
"""

import json
from pathlib import Path

from robustlens.experiments.catalogue import ENTRIES, Catalogue
from robustlens.pipeline.planning.costs import cost_of
from robustlens.pipeline.planning.resources import ON_GPU
from robustlens.pipeline.planning.sizes import size_at
from robustlens.runtime.hardware.memory import GB
from robustlens.settings.loading import load_settings
from robustlens.specs import Model, with_upstream

RECORDED = Path(__file__).resolve().parents[2] / "docs" / "gpu.json"
# For a data-centre card: the seconds that a pass over one image takes however few its operations
# are, and the sustained FLOP/s. The first two are in bfloat16, and the third in true float32.
ASSUMED = {"training": (5e-6, 100e12), "searching": (5e-6, 100e12), "measuring": (5e-6, 15e12)}


def recorded_card():
    return json.loads(RECORDED.read_bytes()) if RECORDED.exists() else None


def method(card):
    rates = card["rates"] if card else ASSUMED
    origin = f"measured on one {card['device']}" if card else "**assumed**, and no measurement"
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


def row(catalogue, label, names, rates):
    seen = set()
    found = [job for name in names for job in with_upstream(catalogue.layout(name), seen)]
    jobs = [catalogue.result_at(job.path) for job in found]
    work = (item for job in jobs if isinstance(job, ON_GPU) for item in cost_of(job).work.items())
    hours = sum(count * seconds(operation, rates) for operation, count in work) / 3600
    disk = sum(cost_of(job).disk for job in jobs) / GB
    return f"{label} | {sum(isinstance(job, Model) for job in jobs)} | {hours:,.1f} | {disk:,.0f}"


def table(rates=None):
    rates = rates or (recorded_card() or {"rates": ASSUMED})["rates"]
    catalogue = Catalogue(load_settings({"scale": "paper"}))
    rows = [row(catalogue, f"`{name}`", [name], rates) for name in ENTRIES]
    rows.append(row(catalogue, "`all`", ENTRIES, rates))
    in_float32 = rates | {"searching": rates["measuring"]}
    rows.append(row(catalogue, "`all`, attacked in float32", ENTRIES, in_float32))
    half, heading = (len(rows) + 1) // 2, "Target | Trainings | GPU-hours | GB"
    pairs = zip(rows[:half], [*rows[half:], "| | |"], strict=False)
    return [f"| {heading} | {heading} |", "|---" * 8 + "|", *(f"| {a} | {b} |" for a, b in pairs)]


if __name__ == "__main__":
    print(method(recorded_card()), "", *table(), sep="\n")
