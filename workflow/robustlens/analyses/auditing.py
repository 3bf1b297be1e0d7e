"""A classifier's worst case over all attacks, and the checks for gradient masking, in one call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from robustlens.analyses.image_loading import check_classes
from robustlens.analyses.results import SUFFIXES, Findings, Page, analysing, files_named
from robustlens.datasets.batching import ImageSource, LabelledImages
from robustlens.errors import known_name
from robustlens.evaluation import EFFORTS, TRANSFERRED, checked_shift, checked_threat
from robustlens.evaluation.audits.auditor import Auditor
from robustlens.evaluation.audits.records import AuditRecord
from robustlens.evaluation.audits.threats import further_attack
from robustlens.evaluation.audits.transfer import transfer_batches
from robustlens.evaluation.citation import Citation, weights_hash
from robustlens.identity.definitions import definition_hash
from robustlens.models.loading.origins import how_built
from robustlens.reporting.audits.accuracies import Audited

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from robustlens.reporting.audits.page import AuditPage

Models = Mapping[str, nn.Module] | Sequence[nn.Module]
TITLE = "Robustness audit"


@dataclass(frozen=True)
class AuditResult(Audited, Findings):
    """`record` has every image's outcome under each attack."""

    def __repr__(self) -> str:
        return self.summary()

    def save(self, path: str | Path) -> list[Path]:
        """One file if `path` ends in .html, .csv or an image format; else all four kinds."""
        from robustlens.reporting.audits.page import AuditPage

        return save_page(AuditPage(TITLE, "", {"Model": self}), Path(path))

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.budgets import audit_curves

        audit_curves(axes, {labels.get("Model", "Model"): self})

    def _page(self) -> Page:
        from robustlens.reporting.plots import canvas

        record, width = self.record, canvas.page_width()
        footer = f"{self.threat}. Images: {len(record.labels):,}."
        return Page(width, 0.55 * width, TITLE, f"{footer} 95% interval.")


def audit(
    model: nn.Module,
    images: Any,
    labels: Any = None,
    norm: str = "linf",
    eps: float | str | None = None,
    effort: str = "standard",
    *,
    attacks: Any = (),
    pixels: float | None = None,
    surrogates: Models = (),
    folder: str | Path | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> AuditResult:
    """Each image's worst case within `eps` under the threat `norm`.

    That is "linf", "l2", "l1", "l0", "patch", or "spatial", whose `eps` is in degrees and which
    also shifts by up to `pixels`. Your own `attacks`, as functions `(model, images, labels)`, join
    the worst case. One that has a parameter `eps` is given the budget.

    `effort` is "standard", which includes all of AutoAttack, or "quick". Attacks are also
    transferred from any `surrogates`. With a `folder`, an interrupted audit resumes from there.
    """
    (norm, budget), effort = checked_threat(norm, eps), known_name("effort", effort, EFFORTS)
    source, others, batches = ImageSource(images, labels), by_name(surrogates), []
    shift, listed = (
        checked_shift(norm, pixels),
        attacks if isinstance(attacks, list | tuple) else [attacks],
    )
    further = [further_attack(given, norm, budget) for given in listed]
    if others:
        checked_threat(norm, budget, TRANSFERRED)
    weights = weights_hash(model)
    with analysing("Auditing", len(source), model, seed, progress) as bar:
        for network in (model, *others.values()):
            check_classes(network, source, images if labels is None else None)
        place, origin = (Path(folder).expanduser(), _origin(weights)) if folder else (None, "")
        auditor = Auditor(norm, budget, effort, seed, place, origin, further, shift)
        for batch in auditor.batches(model, source, batch_size):
            batches.append(batch)
            bar.update(len(batch.labels))
        record = AuditRecord.joined(batches)
        for name, other in others.items():
            shares = transfer_batches([other], [model], source, norm, budget, seed, batch_size)
            record = record.with_transfer(name, np.concatenate([one[0, 0] for one in shares]))
    names = getattr(images, "classes", None) if labels is None else None
    settings = {"norm": norm, "eps": budget, "effort": effort, "seed": seed}
    optional = {"pixels": shift, "batch_size": batch_size, "surrogates": list(others)}
    optional["attacks"] = [attack.name or type(attack).__name__ for attack in further]
    settings |= {key: value for key, value in optional.items() if value not in (None, [])}
    keywords = ", ".join(f"{key}={value!r}" for key, value in settings.items())
    call = f"rl.audit(model, images, {keywords})"
    ids = images.ids if isinstance(images, LabelledImages) else None
    citation = Citation.now(weights, how_built(model), ids or range(len(source)), seed, call)
    names = tuple(names) if names and len(names) == record.classes else ()
    return AuditResult(record, names, citation)


def by_name(models: Models | nn.Module) -> dict[str, nn.Module]:
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    listed = [models] if isinstance(models, nn.Module) else models
    return {f"model {number}": model for number, model in enumerate(listed, 1)}


def save_page(page: "AuditPage", path: Path) -> list[Path]:
    from robustlens.experiments.layouts import Style
    from robustlens.reporting.plots import canvas

    paths = files_named(path, (".html", *SUFFIXES))
    with canvas.styled(Style()):
        for one in paths:
            page.write(one)
    return paths


def _origin(weights: str) -> str:
    """Of the weights and of the audit's code. The model's own code shows in its answers."""
    return weights + definition_hash(("robustlens.evaluation.audits.auditor:Auditor",))
