"""Writes the audits of one or more models as a figure, a CSV, or an HTML page without scripts."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from robustlens.attacks import ATTACKS
from robustlens.evaluation import PGD_STEPS
from robustlens.evaluation.audits.records import ADDED, TRANSFER, UNMASKED, Shares
from robustlens.reporting.audits.accuracies import (
    CLEAN,
    WORST,
    Audited,
    corruption_table,
    transfer_matrix,
)
from robustlens.reporting.plots import canvas
from robustlens.reporting.plots.budgets import audit_curves
from robustlens.reporting.text import as_base64, render_template, to_csv
from robustlens.storage import write_text

STEP_LABELS = {
    CLEAN: "Clean",
    "pgd": f"PGD-{PGD_STEPS}",
    "one-step": "One step",
    "fab-t": "FAB-T",
    "more-steps": "APGD-CE with twice the steps",
    "least-distance": "Least distance",
    "targeted": "One run towards each likely class",
    "apgd-unfooled": "APGD on the draws that are still right",
    "random-points": "Random noise",
    WORST: "Worst case",
}


@dataclass(frozen=True)
class AuditPage:
    """An `AuditPage` holds the audits of one or more models, on one dataset and under one threat.

    `audits` and `corruptions` are both keyed by the models' names.
    """

    title: str
    provenance: str
    audits: Mapping[str, Audited]
    transfer: pd.DataFrame | None = None
    corruptions: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        title: str,
        provenance: str,
        audits: Mapping[str, Audited],
        transferred: Shares | None,
        corrupted: Sequence[NDArray[np.bool_]],
    ) -> Self:
        """Build the page from the audits, the transfer results and the results under corruptions.

        The attacks that were `transferred` from the other models count towards each model's worst
        case.
        """
        names, tables = list(audits), map(corruption_table, corrupted)
        merged = dict(audits)
        if transferred is None:
            return cls(title, provenance, audits, None, dict(zip(names, tables, strict=False)))
        for (row, source), (column, name) in permutations(enumerate(names), 2):
            record = merged[name].record.with_transfer(source, transferred[row, column])
            merged[name] = replace(merged[name], record=record)
        matrix = transfer_matrix(transferred, names)
        return cls(title, provenance, merged, matrix, dict(zip(names, tables, strict=False)))

    def made_by(self, command: str) -> Self:
        """Return a copy of the page whose citations give `command` as the way to repeat it."""
        audits = {
            name: replace(
                audit, citation=audit.citation and replace(audit.citation, command=command)
            )
            for name, audit in self.audits.items()
        }
        return replace(self, audits=audits)

    def write(self, path: Path) -> None:
        """Write the CSV, the HTML page or the figure, as the suffix of `path` says.

        Call this within `canvas.styled`.
        """
        match path.suffix.lower():
            case ".csv":
                write_text(path, to_csv(self.table()))
            case ".html":
                write_text(path, self.html())
            case _:
                canvas.save(self.figure(), path)

    @property
    def settings(self) -> str:
        """Return the sentences that state the provenance, threat, effort and number of images."""
        audit = next(iter(self.audits.values()))
        effort, count = audit.record.effort, len(audit.record.labels)
        return f"{self.provenance} Threat: {audit.threat}. Effort: {effort}. Images: {count:,}."

    def figure(self, captioned: bool = True) -> Figure:
        """Draw every model's accuracy against the budget."""
        width = canvas.page_width()
        figure = Figure((width, 0.5 * width + canvas.font_scaled(0.3)), layout="constrained")
        audit_curves(figure.add_subplot(), self.audits)
        if captioned:
            canvas.caption(figure, self.title, f"{self.settings} 95% intervals.".strip())
        return figure

    def table(self) -> pd.DataFrame:
        """Return every number of the page in one tidy table.

        The column `section` says what kind of thing the column `name` holds, such as an attack, a
        check or a class.
        """
        columns = "model section name accuracy low high images fooled clean result evidence"
        table = pd.concat(self._sections()).reindex(columns=columns.split())
        return table.astype({"images": "Int64", "fooled": "Int64"})

    def _sections(self) -> Iterator[pd.DataFrame]:
        for model, audit in self.audits.items():
            frames = {
                "attack": audit.to_frame(),
                "check": audit.checks(),
                "class": audit.by_class(),
            }
            frames |= {"eps": audit.curve()} if audit.has_curve else {}
            if audit.citation:
                facts = audit.citation.facts().items()
                frames["record"] = pd.DataFrame(facts, columns=["record", "evidence"])
            if self.transfer is not None:
                column = self.transfer[model].rename_axis("transfer")
                frames["transfer"] = column.reset_index(name="accuracy")
            if (cells := self.corruptions.get(model)) is not None:
                names = cells["corruption"] + " " + cells["severity"].astype(str)
                frames["corruption"] = cells.assign(corruption=names)
            for section, frame in frames.items():
                yield frame.rename(columns={section: "name"}).assign(model=model, section=section)

    def html(self) -> str:
        """Render the page, with its figure embedded."""
        picture = io.BytesIO()
        self.figure(captioned=False).savefig(picture, format="png", dpi=canvas.PNG_DPI)
        norm = next(iter(self.audits.values())).record.norm
        return render_template(
            "audits/page.html",
            page=self,
            picture=as_base64(picture.getvalue()),
            step_label=step_label,
            budget_text=ATTACKS[norm].budget_text,
        )


def step_label(name: str) -> str:
    """Return the label that the page shows for an attack in the audit's record."""
    if name.startswith(TRANSFER):
        return f"Transfer from {name.removeprefix(TRANSFER)}"
    if name.startswith(ADDED):
        return f"Added: {name.removeprefix(ADDED)}"
    if name.startswith(UNMASKED):
        return f"{step_label(name.removeprefix(UNMASKED))}, straight through"
    return STEP_LABELS.get(name) or ATTACKS[name].label
