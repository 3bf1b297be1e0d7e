"""Brings what a folder has built into the manual: `verdicts.csv`, and the gallery.

Run it in the folder that you built in. It adds to what is recorded, so runs may be on any machine.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from robustlens.experiments.catalogue import CLAIMS, Catalogue
from robustlens.experiments.entries import Entry
from robustlens.experiments.layouts import Claims, Examples, Layout, Tiles
from robustlens.pipeline.freshness import Freshness, record_path
from robustlens.pipeline.partial_report import report_so_far
from robustlens.reporting.page import command
from robustlens.reporting.verdicts import tabulate_claims
from robustlens.settings.loading import SCALES, load_settings
from robustlens.specs.encoding import from_json

DOCS = Path(__file__).resolve().parents[1]
VERDICTS, GALLERY = DOCS / "verdicts.csv", DOCS / "gallery"
COMMANDS = GALLERY / "commands.json"  # by target: the scale and the command of what is shown
PICTURE_WIDTH = 1000  # pixels
INTRODUCTION = """# Gallery

Every target, with the command that builds it. Where we have run it on real data, the picture is
from that run. A picture whose footer says "Scale: demo" shows only the layout, since standard and
robust networks look alike on generated digits. [Reading a figure](figures.md) explains the axes
and the CSV. In a table, ± is the standard deviation over seeds.
"""

Config = dict[str, Any]


def main() -> None:
    shown = json.loads(COMMANDS.read_bytes()) if COMMANDS.exists() else {}
    for config, catalogue, current in _runs():
        for entry, layout in current:
            scale = catalogue.study.settings.scale
            known = shown.get(entry.name, {"scale": "demo"})["scale"]
            if _may_be_shown(layout, scale) and SCALES.index(scale) >= SCALES.index(known):
                _copy(entry)
                shown[entry.name] = {"scale": scale, "command": _command(entry.name, config)}
        if catalogue.study.settings.scale != "demo":
            _record_verdicts(config, catalogue)
    COMMANDS.write_text(json.dumps(shown, indent=1, sort_keys=True) + "\n")
    (DOCS / "gallery.md").write_text(gallery(shown), encoding="utf-8")


def gallery(shown: dict[str, dict[str, str]]) -> str:
    """A single row of a table is no entry of its own."""
    targets = Catalogue(load_settings()).targets.values()
    parts, origin = [INTRODUCTION], ""
    for entry in targets:
        if entry is CLAIMS or entry.name.startswith(("table2_", "table3_")):
            continue
        if entry.origin != origin:
            parts.append(f"## {(origin := entry.origin)}\n")
        parts.append(f"### {entry.name}\n\n**{entry.title}.** {entry.caption}\n")
        if entry.name in shown and entry.is_table:
            parts.append((GALLERY / f"{entry.name}.md").read_text(encoding="utf-8"))
        elif entry.name in shown:
            parts.append(f"![{entry.title}](gallery/{entry.name}.webp)\n")
        usual = {"command": f"robustlens run {entry.name} --config scale=small"}
        parts.append(f"```bash\n{shown.get(entry.name, usual)['command']}\n```\n")
    return "\n".join(parts)


def _runs() -> Iterator[tuple[Config, Catalogue, list[tuple[Entry, Layout]]]]:
    """Each config that a target here was built with, and its targets that are current."""
    configs: dict[str, list[str]] = {}
    for path in (*Path("results").glob("figures/*.pdf"), *Path("results").glob("tables/*.csv")):
        record = json.loads(record_path(path).read_bytes())
        configs.setdefault(json.dumps(record["config"], sort_keys=True), []).append(path.stem)
    for text, names in configs.items():
        catalogue, freshness = Catalogue(load_settings(config := json.loads(text))), Freshness()
        built = [(catalogue.targets[name], catalogue.layout(name)) for name in names]
        yield config, catalogue, [one for one in built if not freshness.fault(one[1])]


def _may_be_shown(layout: Layout, scale: str) -> bool:
    """Datasets' own pictures are not ours to publish, and the demo's tables would say nothing."""
    panels = [panel for row in getattr(layout, "panels", ()) for panel in row]
    if scale == "demo":
        return layout.rule == "plot_figure"
    return layout.name != CLAIMS.name and not any(
        isinstance(one, Examples | Tiles) for one in panels
    )


def _copy(entry: Entry) -> None:
    GALLERY.mkdir(exist_ok=True)
    if entry.is_table:
        shutil.copy(Path(entry.target).with_suffix(".md"), GALLERY)
        return
    picture = Image.open(Path(entry.target).with_suffix(".png")).convert("RGB")
    picture.thumbnail((PICTURE_WIDTH, 3 * PICTURE_WIDTH))
    picture.save(GALLERY / f"{entry.name}.webp", quality=85, method=6)


def _command(targets: str, config: Config) -> str:
    kept = {key: one for key, one in config.items() if key != "data_dir"}
    return command("TARGETS", kept).replace("TARGETS", targets, 1)


def _record_verdicts(config: Config, catalogue: Catalogue) -> None:
    """A claim has one row for each scale: that with the most seeds, and then the most parts."""
    claims: Claims = from_json(report_so_far(catalogue)[0].to_json())
    rows = tabulate_claims(claims)[0].dropna(subset="value")
    rows.insert(1, "scale", catalogue.study.settings.scale)
    rows["command"] = [_command(targets, config) for targets in rows["targets"]]
    if VERDICTS.exists():
        rows = pd.concat([rows, pd.read_csv(VERDICTS, dtype={"seeds": str})], ignore_index=True)
    breadth = pd.DataFrame(
        {
            key: rows[key].fillna("").str.count(mark)
            for key, mark in (("seeds", " "), ("parts", ":"))
        }
    )
    best = rows.loc[breadth.sort_values(["seeds", "parts"], ascending=False, kind="stable").index]
    best = best.drop_duplicates(["claim", "scale"]).sort_values(["scale", "targets", "claim"])
    best.to_csv(VERDICTS, index=False, float_format="%.4g", lineterminator="\n")


if __name__ == "__main__":
    main()
