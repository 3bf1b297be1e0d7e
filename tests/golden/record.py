"""Records the current code as the released code, for `make release-record`.

It refuses if a component gives other numbers under an unchanged revision. To exempt a component
whose method is the same and whose random draws alone have changed, name it as an argument.
"""

import contextlib
import json
import runpy
import sys
import tempfile

from probes import COMPONENTS, GOLDEN, agree, golden, probe, revision_of
from support import ROOT, networks_of_the_scales

from robustlens.pipeline.planning import sizes
from robustlens.registry import RELEASED
from robustlens.reporting.page import GPU_CLAIMS
from robustlens.settings.schema import FILE_NAME, schema_text


def write(path, entries):
    """Write `entries` as JSON with one line for each entry, so that a diff names what changed."""
    lines = (f"  {json.dumps(key)}: {json.dumps(entry)}" for key, entry in sorted(entries.items()))
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    recorded, entries, changed = golden(), {}, []
    for key, component in COMPONENTS.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            entries[key] = {"revision": revision_of(component), "numbers": probe(component)}
        if (
            key in recorded
            and key not in sys.argv
            and recorded[key]["revision"] >= entries[key]["revision"]
        ):
            if not agree(component, entries[key]["numbers"], recorded[key]["numbers"]):
                changed.append(key)
            entries[key] = recorded[key]
    if changed:
        sys.exit(f"These give other numbers: {changed}. Undo that, or raise their revisions.")
    write(GOLDEN, entries)
    write(RELEASED, {key: component.code_hash for key, component in COMPONENTS.items()})
    networks = networks_of_the_scales()
    write(
        sizes.SHIPPED,
        {f"{arch} at {side}": vars(sizes.count(arch, side)) for arch, side in networks},
    )
    write(GPU_CLAIMS, runpy.run_path(ROOT / "tests/benchmarks/paper_costs.py")["gpu_claims"]())
    (ROOT / "config" / FILE_NAME).write_text(schema_text(), encoding="utf-8")


if __name__ == "__main__":
    main()
