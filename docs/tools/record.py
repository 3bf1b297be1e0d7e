"""Brings what a folder has built into the manual: `verdicts.csv`, and the gallery.

Run it in the folder that you built in. It adds to what is recorded, so runs may be on any machine.
"""

import argparse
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
from robustlens.pipeline.inspection.partial_report import report_so_far
from robustlens.pipeline.staleness.freshness import Freshness, record_path
from robustlens.reporting.page import command
from robustlens.reporting.verdicts import tabulate_claims
from robustlens.settings.loading import SCALES, load_settings
from robustlens.specs.encoding import from_json

DOCS = Path(__file__).resolve().parents[1]
PICTURE_WIDTH = 1000  # pixels
INTRODUCTION = """# Gallery

Every target, with the command that builds it. Where we have run it on real data, the picture is
from that run. A picture whose footer says "Scale: demo" shows only the layout, since standard and
robust networks look alike on generated digits. [Reading a figure](figures.md) explains the axes
and the CSV. In a table, ± is the standard deviation over seeds.
"""

Config = dict[str, Any]


def main() -> None:
    """Record the working directory's results, or a GPU report, as the options say."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--report", type=Path, help="take in this folder of `make gpu-report`")
    parser.add_argument("--into", type=Path, default=DOCS, help="record there, not in the manual")
    options = parser.parse_args()
    record = Record(options.into)
    if options.report:
        from gpu_figures import take_in

        take_in(options.report, options.into)
        record.add_record(Record(options.report))
    else:
        record.add_results()
    record.save()


class Record:
    """A `Record` is a folder's verdicts and gallery, with each shown target's scale and command."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._gallery = folder, folder / "gallery"
        self._verdicts, self._commands = folder / "verdicts.csv", self._gallery / "commands.json"
        self.shown = json.loads(self._commands.read_bytes()) if self._commands.exists() else {}
        self._gallery.mkdir(parents=True, exist_ok=True)

    def add_results(self) -> None:
        """Add what has been built in the working directory."""
        for config, catalogue, current in _runs():
            scale = catalogue.study.settings.scale
            for entry, layout in current:
                if _may_be_shown(layout, scale) and self._is_no_smaller(entry.name, scale):
                    _copy(entry, self._gallery)
                    command = _command(entry.name, config)
                    self.shown[entry.name] = {"scale": scale, "command": command}
            if scale != "demo":
                self._add_verdicts(_verdicts_of(config, catalogue))

    def add_record(self, other: "Record") -> None:
        """Add another record's verdicts, and its pictures unless ours are at a larger scale."""
        for name, shown in other.shown.items():
            if self._is_no_smaller(name, shown["scale"]):
                self.shown[name] = shown
                for path in other._gallery.glob(f"{name}.*"):
                    shutil.copy(path, self._gallery)
        self._add_verdicts(*other._stored_verdicts())

    def save(self) -> None:
        """Write the gallery's commands and its page."""
        self._commands.write_text(json.dumps(self.shown, indent=1, sort_keys=True) + "\n")
        page = gallery(self.shown, self._gallery)
        (self._folder / "gallery.md").write_text(page, encoding="utf-8")

    def _is_no_smaller(self, target: str, scale: str) -> bool:
        known = self.shown.get(target, {"scale": "demo"})["scale"]
        return SCALES.index(scale) >= SCALES.index(known)

    def _stored_verdicts(self) -> list[pd.DataFrame]:
        path = self._verdicts
        return [pd.read_csv(path, dtype={"seeds": str})] if path.exists() else []

    def _add_verdicts(self, *tables: pd.DataFrame) -> None:
        """Merge verdicts into `verdicts.csv`, which has one row for each claim and scale.

        The row with the most seeds is kept, and among those the row with the most parts.
        """
        if not (new := [table for table in tables if len(table)]):
            return
        rows = pd.concat([*new, *self._stored_verdicts()], ignore_index=True)
        marks = {"seeds": " ", "parts": ":"}
        breadth = pd.DataFrame(
            {key: rows[key].fillna("").astype(str).str.count(mark) for key, mark in marks.items()}
        )
        best = rows.loc[breadth.sort_values(list(marks), ascending=False, kind="stable").index]
        best = best.drop_duplicates(["claim", "scale"]).sort_values(["scale", "targets", "claim"])
        best.to_csv(self._verdicts, index=False, float_format="%.4g", lineterminator="\n")


def gallery(shown: dict[str, dict[str, str]], folder: Path = DOCS / "gallery") -> str:
    """Return the gallery's page. Targets that are a single row of a table are left out."""
    targets = Catalogue(load_settings()).targets.values()
    parts, origin = [INTRODUCTION], ""
    for entry in targets:
        if entry is CLAIMS or entry.name.startswith(("table2_", "table3_")):
            continue
        if entry.origin != origin:
            parts.append(f"## {(origin := entry.origin)}\n")
        parts.append(f"### {entry.name}\n\n**{entry.title}.** {entry.caption}\n")
        if entry.name in shown and entry.is_table:
            parts.append((folder / f"{entry.name}.md").read_text(encoding="utf-8"))
        elif entry.name in shown:
            parts.append(f"![{entry.title}](gallery/{entry.name}.webp)\n")
        usual = {"command": f"robustlens run {entry.name} --config scale=small"}
        parts.append(f"```bash\n{shown.get(entry.name, usual)['command']}\n```\n")
    return "\n".join(parts)


def _runs() -> Iterator[tuple[Config, Catalogue, list[tuple[Entry, Layout]]]]:
    """Yield each config that built a target here, with its catalogue and its current targets."""
    configs: dict[str, list[str]] = {}
    for path in (*Path("results").glob("figures/*.pdf"), *Path("results").glob("tables/*.csv")):
        record = json.loads(record_path(path).read_bytes())
        configs.setdefault(json.dumps(record["config"], sort_keys=True), []).append(path.stem)
    for text, names in configs.items():
        catalogue, freshness = Catalogue(load_settings(config := json.loads(text))), Freshness()
        built = [(catalogue.targets[name], catalogue.layout(name)) for name in names]
        yield config, catalogue, [pair for pair in built if not freshness.why_stale(pair[1])]


def _may_be_shown(layout: Layout, scale: str) -> bool:
    """Return whether a target may appear in the gallery.

    A dataset's own pictures are not ours to publish, and the demo's tables would say nothing.
    """
    panels = [panel for row in getattr(layout, "panels", ()) for panel in row]
    if scale == "demo":
        return layout.rule == "plot_figure"
    return layout.name != CLAIMS.name and not any(
        isinstance(panel, Examples | Tiles) for panel in panels
    )


def _copy(entry: Entry, folder: Path) -> None:
    if entry.is_table:
        shutil.copy(Path(entry.target).with_suffix(".md"), folder)
        return
    picture = Image.open(Path(entry.target).with_suffix(".png")).convert("RGB")
    picture.thumbnail((PICTURE_WIDTH, 3 * PICTURE_WIDTH))
    picture.save(folder / f"{entry.name}.webp", quality=85, method=6)


def _command(targets: str, config: Config) -> str:
    public = {key: value for key, value in config.items() if key != "data_dir"}
    return command("TARGETS", public).replace("TARGETS", targets, 1)


def _verdicts_of(config: Config, catalogue: Catalogue) -> pd.DataFrame:
    claims: Claims = from_json(report_so_far(catalogue)[0].to_json())
    rows = tabulate_claims(claims)[0].dropna(subset="value")
    rows.insert(1, "scale", catalogue.study.settings.scale)
    rows["command"] = [_command(targets, config) for targets in rows["targets"]]
    return rows


if __name__ == "__main__":
    main()
