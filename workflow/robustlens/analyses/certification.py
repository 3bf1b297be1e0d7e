"""Certifies a classifier's accuracy by randomised smoothing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import nn

from robustlens.analyses.image_loading import check_classes
from robustlens.analyses.results import Findings, Page, analysing
from robustlens.datasets.batching import ImageSource
from robustlens.evaluation import ALPHA, SAMPLES, SIGMA, SMOOTHING_CAVEAT, Smoothing
from robustlens.evaluation.certification.certificates import Votes
from robustlens.evaluation.certification.smoothing import Certifier
from robustlens.evaluation.citation import weights_hash
from robustlens.identity.definitions import definition_hash
from robustlens.reporting.audits.accuracies import accuracy_at

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Certificates(Findings):
    """`Certificates` holds the radius within which each image is certified.

    The certificates hold for the smoothed model, and not for the network without noise. `record`
    has each image's votes.
    """

    record: Votes

    def __repr__(self) -> str:
        return self.summary()

    @property
    def radii(self) -> NDArray[np.float64]:
        """Return each image's certified l2 radius, or 0 if the smoothed model abstains or errs."""
        return self.record.radii

    def at(self, radii: Iterable[float | str]) -> pd.DataFrame:
        """Return the certified accuracy in percent at each radius, with Wilson's 95% interval."""
        return accuracy_at(self.radii, radii)

    def to_frame(self) -> pd.DataFrame:
        """Return the smoothed model's certified and attacked accuracies at a few radii."""
        radii = self.record.smoothing.attacked_radii
        return self.at(radii).assign(attacked=self.record.attacked_accuracy(radii))

    def summary(self) -> str:
        """Describe the certified accuracy, and the terms on which it holds, in a few sentences."""
        record, sigma = self.record, self.record.smoothing.sigma
        at_zero, at_sigma = record.certified_accuracy([0, sigma])
        return (
            f"The smoothed model is certified on {at_zero:.1f}% of {len(record.labels):,} images, "
            f"and on {at_sigma:.1f}% up to an ℓ₂ radius of {sigma:g}. {self._terms}"
        )

    @property
    def _terms(self) -> str:
        return (
            f"{SMOOTHING_CAVEAT} {self.record.smoothing.described()} No radius can exceed "
            f"{self.record.largest_radius:.3g}."
        )

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.budgets import certified_curves

        certified_curves(axes, self.record)

    def _page(self) -> Page:
        from robustlens.reporting.plots import canvas

        width, footer = canvas.page_width(), f"{self._terms} Images: {len(self.radii):,}."
        return Page(width, 0.55 * width, "Certified accuracy of the smoothed model", footer)


def certify(
    model: nn.Module,
    images: Any,
    labels: Any = None,
    sigma: float = SIGMA,
    samples: int = SAMPLES,
    alpha: float = ALPHA,
    *,
    with_attack: bool = True,
    folder: str | Path | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Certificates:
    """Certify an l2 radius for the model's majority vote under Gaussian noise.

    `sigma` is the standard deviation of the noise. Each certificate rests on `samples` noisy copies
    of its image, and is wrong with a probability of at most `alpha`. A certificate holds for the
    smoothed model, and says nothing about the network without noise.

    With `with_attack`, the smoothed model is also attacked. With a `folder`, an interrupted call
    resumes from the work that is saved there.
    """
    smoothing, source = Smoothing.checked(sigma, samples, alpha), ImageSource(images, labels)
    resume_folder, origin = None, ""
    if folder:
        code = definition_hash(("robustlens.evaluation.certification.smoothing:Certifier",))
        resume_folder, origin = Path(folder).expanduser(), weights_hash(model) + code
    certifier = Certifier(smoothing, with_attack, seed, resume_folder, origin)
    with analysing("Certifying", len(source), model, seed, progress) as bar:
        check_classes(model, source, images if labels is None else None)
        return Certificates(
            Votes.joined([*certifier.batches(model, source, batch_size, bar.update)])
        )
