"""Each paper-scale target's GPU-hours and disk, estimated from its operations. Nothing is timed.

python tests/benchmarks/paper_costs.py
"""

from robustlens.experiments.catalogue import ENTRIES, Catalogue
from robustlens.pipeline.costs import cost_of
from robustlens.pipeline.resources import ON_GPU
from robustlens.pipeline.sizes import size_at
from robustlens.runtime.memory import GB
from robustlens.settings.loading import load_settings
from robustlens.specs import Model, with_upstream

# Assumed, for a data-centre card: sustained FLOP/s in bfloat16 and in float32 without TF32, and
# the seconds that a narrow network's pass over one image takes however few its operations are.
RATES = {"training": 100e12, "searching": 100e12, "measuring": 15e12, "product": 15e12}
LEAST = 5e-6


def seconds(operation, rates):
    if operation.kind in ("training", "searching", "measuring"):
        return LEAST + size_at(operation.subject, operation.side).flops / rates[operation.kind]
    return {"product": 1 / RATES["product"], "rendering": LEAST}.get(operation.kind, 0)


def row(catalogue, label, names, rates=RATES):
    seen = set()
    found = [job for name in names for job in with_upstream(catalogue.layout(name), seen)]
    jobs = [catalogue.result_at(job.path) for job in found]
    work = (item for job in jobs if isinstance(job, ON_GPU) for item in cost_of(job).work.items())
    hours = sum(count * seconds(operation, rates) for operation, count in work) / 3600
    disk = sum(cost_of(job).disk for job in jobs) / GB
    return f"{label} | {sum(isinstance(job, Model) for job in jobs)} | {hours:,.1f} | {disk:,.0f}"


def table():
    catalogue = Catalogue(load_settings({"scale": "paper"}))
    rows = [row(catalogue, f"`{name}`", [name]) for name in ENTRIES]
    rows.append(row(catalogue, "`all`", ENTRIES))
    in_float32 = RATES | {"searching": RATES["measuring"]}
    rows.append(row(catalogue, "`all`, attacked in float32", ENTRIES, in_float32))
    half, heading = (len(rows) + 1) // 2, "Target | Trainings | GPU-hours | GB"
    pairs = zip(rows[:half], [*rows[half:], "| | |"], strict=False)
    return [f"| {heading} | {heading} |", "|---" * 8 + "|", *(f"| {a} | {b} |" for a, b in pairs)]


if __name__ == "__main__":
    print("\n".join(table()))
