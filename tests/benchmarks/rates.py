"""Times this device's passes through a narrow and a wide network, for the table of costs.

python tests/benchmarks/rates.py rates.json
"""

import json
import sys
from pathlib import Path

import torch
from paper_costs import ASSUMED
from race_sizes import CHOSEN

from robustlens.pipeline.planning.costs import Operation
from robustlens.pipeline.planning.sizes import size_at
from robustlens.pipeline.planning.speed import seconds_per_operation
from robustlens.runtime.hardware.devices import best_device
from robustlens.storage import write_text
from robustlens.storage.provenance import hardware


def fitted(narrow, wide):
    """Solve seconds = least + FLOP / rate for both unknowns, from two pairs of FLOP and seconds.

    Where the two timings give no such line, all of the wide network's time counts as arithmetic.
    """
    (few, short), (many, long) = narrow, wide
    slope = (long - short) / (many - few)
    least = short - slope * few
    return (least, 1 / slope) if slope > 0 and least > 0 else (0, many / long)


def main(path):
    device, rates = best_device(), {}
    for kind in ASSUMED:
        timings = [
            (size_at(arch, 32).flops, seconds_per_operation(Operation(kind, arch, 32), device))
            for arch in CHOSEN.timed
        ]
        rates[kind] = fitted(*timings)
    name = torch.cuda.get_device_properties(device).name if device.type == "cuda" else hardware()
    facts = {"device": name, "is_gpu": device.type == "cuda", "torch": torch.__version__}
    write_text(path, json.dumps(facts | {"rates": rates}, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
