"""Brings the figures of `make gpu-report` into docs/performance.md."""

import json
import re
import runpy
import sys
from pathlib import Path
from typing import Any

COSTS = Path(__file__).resolve().parents[2] / "tests" / "benchmarks" / "paper_costs.py"


def take_in(folder: Path, docs: Path) -> None:
    """Write docs/gpu.json, the section on the GPU, and the table of costs at its rates."""
    paths = folder / "report.json", folder / "rates.json"
    if missing := [path for path in paths if not path.exists()]:
        sys.exit(f"There is no {missing[0]}. Repeat `make gpu-report`, and give its folder.")
    report, gpu = (json.loads(path.read_bytes()) for path in paths)
    if report["size"] != "paper" or not gpu["is_gpu"]:
        sys.exit(f"{folder} was not measured on a GPU at the papers' sizes, so it is not recorded.")
    if report["steps"]["doctor"]["status"] != "passed":
        sys.exit(f"`doctor` did not pass on that GPU, so nothing in {folder} can be trusted.")
    (docs / "gpu.json").write_text(json.dumps(gpu | report, indent=1) + "\n")
    costs, page = runpy.run_path(str(COSTS)), docs / "performance.md"
    text = page.read_text(encoding="utf-8")
    text = _with_part(text, "gpu", section(gpu, report["steps"]))
    text = _with_part(text, "costs", [costs["method"](gpu), "", *costs["table"](gpu["rates"])])
    page.write_text(text, encoding="utf-8")


def section(gpu: dict[str, Any], steps: dict[str, Any]) -> list[str]:
    """Return the lines of the section on the GPU.

    A race is listed only if it passed, since a race fails where the two sides' answers disagree.
    """
    lines = [f"These figures are from one {gpu['device']}, with torch {gpu['torch']}.", ""]
    lines += ["| Work | Peer | Ours, s | Peer, s | Ratio | Notes |", "|---" * 6 + "|"]
    for race in (race for step in steps.values() if _passed(step) for race in step["races"]):
        seconds = f"{race['ours']:.1f} | {race['theirs']:.1f} | {race['theirs'] / race['ours']:.2f}"
        notes = "; ".join(race["remarks"])
        lines.append(f"| {race['work']} | {race['peer']} | {seconds} | {notes} |")
    others = [f"`{name}` ({step['status']})" for name, step in steps.items() if not _passed(step)]
    return lines + (["", f"These steps did not pass: {', '.join(others)}."] if others else [])


def _passed(step: dict[str, Any]) -> bool:
    return bool(step["status"] == "passed")


def _with_part(text: str, name: str, lines: list[str]) -> str:
    """Replace what lies between the comments <!-- NAME --> and <!-- end -->."""
    pattern = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
    return re.sub(pattern, lambda _: "\n" + "\n".join(lines) + "\n\n", text, count=1)
