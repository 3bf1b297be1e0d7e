"""Randomised smoothing: a network's majority vote under Gaussian noise, certified and attacked.

This is the one loop behind `robustlens.certify`, the command and the stage.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from scipy.stats import binom
from torch import Generator, Tensor, nn

from robustlens.attacks.masking.detection import has_gradient
from robustlens.attacks.search.geometry import direction, shrink_to
from robustlens.attacks.search.losses import unfooled_lead
from robustlens.attacks.search.victim import Victim
from robustlens.datasets.batching import ImageSource
from robustlens.errors import RobustlensError
from robustlens.evaluation import Smoothing
from robustlens.evaluation.certification.certificates import Votes
from robustlens.evaluation.pools import BATCH_PIXELS, Pool, pools_for
from robustlens.models.fast_copies.choosing import FastCopies
from robustlens.runtime.modes import seed_global_state
from robustlens.runtime.reading.checks import check_answers_alone, is_random
from robustlens.runtime.reading.classifier import Task
from robustlens.specs.encoding import short_hash
from robustlens.storage import create_hdf5, open_hdf5

GUESSING_SAMPLES = 100  # Cohen et al.'s n0
DRAWN_PIXELS = 4 * BATCH_PIXELS  # of noise at a time, whatever the size of a pass
# A vote is recounted in float32 if its lead is under so many times the copy's largest error seen.
SAFETY = 8
ATTACK_STEPS, ATTACK_SAMPLES = 10, 16  # for each radius, and for each gradient
JUDGING_SAMPLES = 200


@dataclass(frozen=True)
class Certifier:
    """With a `folder` it resumes. `origin` must then change with the model's weights and code."""

    smoothing: Smoothing
    with_attack: bool = True
    seed: int = 0
    folder: Path | None = None
    origin: str = ""

    def batches(
        self,
        model: nn.Module,
        source: ImageSource,
        batch_size: int | None = None,
        on_image: Callable[[], object] = lambda: None,
    ) -> Iterator[Votes]:
        forms, start = FastCopies(model, batch_size), 0
        for pool in pools_for(model, source, self.seed, batch_size):
            with forms.classifying(pool.images, pool.labels) as task, torch.no_grad():
                votes = self._of_pool(forms, task, pool, start, on_image)
            start += len(pool.labels)
            yield votes

    def _of_pool(
        self, forms: FastCopies, task: Task, pool: Pool, start: int, on_image: Callable[[], object]
    ) -> Votes:
        model, images, labels = forms.model, task.images, pool.labels.numpy()
        seed_global_state(Generator().manual_seed(self.seed), images.device)
        check_answers_alone(model, images)
        plain = Victim(model, forms.of(model))
        is_fast = not is_random(model, images)
        fast = Victim(model, forms.fastest(images, may_round=True)) if is_fast else plain
        attacks = self.with_attack and has_gradient(model, images)
        # The weights are in `origin`. The model's own code shows in its answers.
        answers = plain.exact_logits(images).cpu().numpy()
        facts = self.smoothing, attacks, self.seed, self.origin, start, labels.tolist()
        name = short_hash(repr(facts).encode() + pool.images.cpu().numpy().tobytes())
        path = self.folder and self.folder / f"{name}.h5"
        record, done = self._resumed(path, labels, answers)
        for row, label in enumerate(labels.tolist()):
            if row >= done:
                seed = int(short_hash(f"{self.seed} {start + row}".encode()), 16)
                seed_global_state(Generator().manual_seed(seed), images.device)
                smoothed = _Smoothed(fast, images[row, None], self.smoothing)
                record.guesses[row] = smoothed.guess
                if smoothed.guess == label:
                    record.votes[row] = smoothed.votes(self.smoothing.samples)[label]
                record.fooled_at[row] = smoothed.fooled_at(label) if attacks else np.nan
                if path:
                    with create_hdf5(path, "null") as file:
                        record.write(file)
                        file["answers"], file.attrs["done"] = answers, row + 1
            on_image()
        return record

    def _resumed(
        self, path: Path | None, labels: np.ndarray, answers: np.ndarray
    ) -> tuple[Votes, int]:
        """Return the record so far, and the number of its images that are done."""
        if path and path.exists():
            with open_hdf5(path) as file:
                if np.allclose(file["answers"][:], answers, 0, 1e-4 * abs(answers).max()):
                    return Votes.read(file), int(file.attrs["done"])
        guesses, votes = np.zeros((2, len(labels)), np.int64)
        return Votes(self.smoothing, labels, guesses, votes, np.zeros(len(labels))), 0


class _Smoothed:
    """The smoothed model around one image (1, C, H, W). Noisy copies are never clipped.

    The copies that choose the `guess` also show how far the victim's fast form is from the model
    on this very image. Every vote that so large an error might turn is cast by the model itself.
    """

    def __init__(self, victim: Victim, image: Tensor, smoothing: Smoothing) -> None:
        self._image, self._smoothing = image, smoothing
        copies = self._copies(image, GUESSING_SAMPLES)
        logits = victim.exact_logits(copies)
        self.guess, self._classes = int(logits.argmax(1).bincount().argmax()), logits.shape[1]
        if victim.form.doubt:
            error = float((victim.logits(copies, settled=False) - logits).abs().max())
            form = replace(victim.form, doubt=max(victim.form.doubt, SAFETY * error))
            victim = Victim(victim.model, form) if math.isfinite(error) else victim.plain
        self._victim = victim

    def votes(self, samples: int, point: Tensor | None = None) -> list[int]:
        """Count each class's votes among fresh copies of the image, or of `point`."""
        point = self._image if point is None else point
        most = max(DRAWN_PIXELS // point.shape[2:].numel(), 32)
        counts = torch.zeros(self._classes, dtype=torch.long, device=point.device)
        for first in range(0, samples, most):
            logits = self._victim.logits(self._copies(point, min(most, samples - first)))
            counts.index_add_(0, logits.argmax(1), logits.isfinite().all(1).long())
        votes: list[int] = counts.tolist()
        if sum(votes) < samples:
            raise RobustlensError(
                "The network's outputs are not finite on noisy images, which leave [0, 1]. Clamp "
                "them inside the network."
            )
        return votes

    def fooled_at(self, label: int) -> float:
        """Attack the vote by l2 PGD over noisy copies (Salman et al. 2019), at growing radii."""
        image = point = self._image
        labels = torch.full((ATTACK_SAMPLES,), label, device=image.device)
        for radius in self._smoothing.attacked_radii:
            for _ in range(ATTACK_STEPS if radius else 0):
                copies = self._copies(point, ATTACK_SAMPLES)
                gradient = self._victim.slopes(copies, unfooled_lead, labels)[2].mean(0, True)
                moved = point + 2 * radius / ATTACK_STEPS * direction(gradient)
                point = (image + shrink_to(moved - image, radius)).clamp(0, 1)
            if self._is_outvoted(label, point):
                return radius
        return math.inf

    def _is_outvoted(self, label: int, point: Tensor) -> bool:
        """Whether a rival beats the label by more than chance, in Cohen et al.'s two-sided test."""
        votes = self.votes(JUDGING_SAMPLES, point)
        own = votes.pop(label)
        return bool(2 * binom.cdf(own, own + max(votes), 0.5) <= self._smoothing.alpha)

    def _copies(self, point: Tensor, count: int) -> Tensor:
        """The noise is drawn on the device, by the generator that was seeded for this image."""
        noise = torch.randn(count, *point.shape[1:], dtype=point.dtype, device=point.device)
        return noise.mul_(self._smoothing.sigma).add_(point)
