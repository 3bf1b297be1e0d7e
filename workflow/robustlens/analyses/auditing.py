"""Audits a classifier: finds its worst case over all attacks, and checks for gradient masking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from robustlens.analyses.image_loading import check_classes
from robustlens.analyses.results import SUFFIXES, Findings, Page, analysing, files_to_save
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
    """An `AuditResult` holds a model's worst-case accuracy and its checks for gradient masking.

    `record` has every image's outcome under each attack.
    """

    def __repr__(self) -> str:
        return self.summary()

    def save(self, path: str | Path) -> list[Path]:
        """Save the audit, and return the paths of the files that were written.

        If `path` ends in .html, .csv or an image format, only that file is written. Otherwise the
        files are PATH.html, PATH.csv, PATH.pdf and PATH.png.
        """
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
    """Find each image's worst case within the budget `eps`, and check for gradient masking.

    `norm` names the threat model: "linf", "l2", "l1", "l0", "patch" or "spatial". Under "spatial",
    `eps` is a rotation in degrees, and the image is also shifted by up to `pixels`.

    Your own `attacks`, as functions `(model, images, labels)`, count towards the worst case too. A
    function that has a parameter `eps` is given the budget.

    `effort` is "standard", which includes all of AutoAttack, or "quick". Attacks are also
    transferred from any `surrogates`, which are other models. With a `folder`, an interrupted audit
    resumes from the work that is saved there.
    """
    (norm, budget), effort = checked_threat(norm, eps), known_name("effort", effort, EFFORTS)
    source, named_surrogates, batches = ImageSource(images, labels), by_name(surrogates), []
    shift, attack_list = (
        checked_shift(norm, pixels),
        attacks if isinstance(attacks, list | tuple) else [attacks],
    )
    added_attacks = [further_attack(attack, norm, budget) for attack in attack_list]
    if named_surrogates:
        checked_threat(norm, budget, TRANSFERRED)
    weights = weights_hash(model)
    with analysing("Auditing", len(source), model, seed, progress) as bar:
        for network in (model, *named_surrogates.values()):
            check_classes(network, source, images if labels is None else None)
        resume_folder, origin = (
            (Path(folder).expanduser(), _origin(weights)) if folder else (None, "")
        )
        auditor = Auditor(norm, budget, effort, seed, resume_folder, origin, added_attacks, shift)
        for batch in auditor.batches(model, source, batch_size):
            batches.append(batch)
            bar.update(len(batch.labels))
        record = AuditRecord.joined(batches)
        for name, surrogate in named_surrogates.items():
            shares = transfer_batches([surrogate], [model], source, norm, budget, seed, batch_size)
            record = record.with_transfer(name, np.concatenate([batch[0, 0] for batch in shares]))
    names = getattr(images, "classes", None) if labels is None else None
    settings = {"norm": norm, "eps": budget, "effort": effort, "seed": seed}
    optional = {"pixels": shift, "batch_size": batch_size, "surrogates": list(named_surrogates)}
    optional["attacks"] = [attack.name or type(attack).__name__ for attack in added_attacks]
    settings |= {key: value for key, value in optional.items() if value not in (None, [])}
    keywords = ", ".join(f"{key}={value!r}" for key, value in settings.items())
    call = f"rl.audit(model, images, {keywords})"
    ids = images.ids if isinstance(images, LabelledImages) else None
    citation = Citation.now(weights, how_built(model), ids or range(len(source)), seed, call)
    names = tuple(names) if names and len(names) == record.classes else ()
    return AuditResult(record, names, citation)


def by_name(models: Models | nn.Module) -> dict[str, nn.Module]:
    """Return the models as a dict. Unnamed models are called "model 1", "model 2" and so on."""
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    listed = [models] if isinstance(models, nn.Module) else models
    return {f"model {number}": model for number, model in enumerate(listed, 1)}


def save_page(page: "AuditPage", path: Path) -> list[Path]:
    """Write an audit's page to the files that `path` stands for, and return their paths."""
    from robustlens.experiments.layouts import Style
    from robustlens.reporting.plots import canvas

    paths = files_to_save(path, (".html", *SUFFIXES))
    with canvas.styled(Style()):
        for file in paths:
            page.write(file)
    return paths


def _origin(weights: str) -> str:
    """Join the hashes of the weights and of the audit's code, which saved work must match.

    The model's own code needs no hash, because the auditor resumes only if the model's logit
    margins are those that were saved.
    """
    return weights + definition_hash(("robustlens.evaluation.audits.auditor:Auditor",))
