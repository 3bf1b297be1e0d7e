"""Certifies and attacks a network's majority vote under Gaussian noise (randomised smoothing).

`robustlens.certify`, the command and the stage all share this one loop.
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
from robustlens.attacks.search.losses import saturating_lead
from robustlens.attacks.search.victim import Victim
from robustlens.datasets.batching import ImageSource
from robustlens.errors import RobustlensError
from robustlens.evaluation import Smoothing
from robustlens.evaluation.certification.certificates import Votes
from robustlens.evaluation.pools import BATCH_PIXELS, Pool, pools_for
from robustlens.models.fast_copies.choosing import FastCopies
from robustlens.runtime.modes import seed_global_state
from robustlens.runtime.reading.checks import check_batch_independence, is_random
from robustlens.runtime.reading.classifier import Task
from robustlens.specs.encoding import short_hash
from robustlens.storage import create_hdf5, open_hdf5

GUESSING_SAMPLES = 100  # Cohen et al.'s n0
DRAWN_PIXELS = 4 * BATCH_PIXELS  # pixels of noise drawn at a time, whatever the size of a pass
# The original model recasts a vote in float32 if its top two logits are closer than this many
# times the largest error that the fast copy has shown.
ERROR_SAFETY_FACTOR = 8
ATTACK_STEPS, ATTACK_SAMPLES = 10, 16  # steps for each radius, and noisy copies for each gradient
JUDGING_SAMPLES = 200  # noisy copies that decide whether an attack has succeeded


@dataclass(frozen=True)
class Certifier:
    """Certifies a smoothed model image by image, and also attacks it if `with_attack` is true.

    With a `folder`, the work is saved there and can resume. `origin` identifies the model in that
    folder, so it must change whenever the model's weights or code change.
    """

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
        """Yield the votes for each pool of images, and call `on_image` after each image."""
        fast_copies, start = FastCopies(model, batch_size), 0
        for pool in pools_for(model, source, self.seed, batch_size):
            with fast_copies.classifying(pool.images, pool.labels) as task, torch.no_grad():
                votes = self._of_pool(fast_copies, task, pool, start, on_image)
            start += len(pool.labels)
            yield votes

    def _of_pool(
        self,
        fast_copies: FastCopies,
        task: Task,
        pool: Pool,
        start: int,
        on_image: Callable[[], object],
    ) -> Votes:
        """Return the votes for one pool, whose first image has the position `start`."""
        model, images, labels = fast_copies.model, task.images, pool.labels.numpy()
        seed_global_state(Generator().manual_seed(self.seed), images.device)
        check_batch_independence(model, images)
        plain = Victim(model, fast_copies.of(model))
        is_fast = not is_random(model, images)
        fast = Victim(model, fast_copies.fastest(images, may_round=True)) if is_fast else plain
        runs_attack = self.with_attack and has_gradient(model, images)
        # `origin` covers the weights. A change in the model's own code shows in these logits.
        clean_logits = plain.exact_logits(images).cpu().numpy()
        facts = self.smoothing, runs_attack, self.seed, self.origin, start, labels.tolist()
        name = short_hash(repr(facts).encode() + pool.images.cpu().numpy().tobytes())
        path = self.folder and self.folder / f"{name}.h5"
        record, done = self._resumed(path, labels, clean_logits)
        for row, label in enumerate(labels.tolist()):
            if row >= done:
                seed = int(short_hash(f"{self.seed} {start + row}".encode()), 16)
                seed_global_state(Generator().manual_seed(seed), images.device)
                smoothed = _Smoothed(fast, images[row, None], self.smoothing)
                record.guesses[row] = smoothed.guess
                if smoothed.guess == label:
                    record.votes[row] = smoothed.votes(self.smoothing.samples)[label]
                record.fooled_at[row] = smoothed.fooled_at(label) if runs_attack else np.nan
                if path:
                    with create_hdf5(path, "null") as file:
                        record.write(file)
                        file["answers"], file.attrs["done"] = clean_logits, row + 1
            on_image()
        return record

    def _resumed(
        self, path: Path | None, labels: np.ndarray, clean_logits: np.ndarray
    ) -> tuple[Votes, int]:
        """Return the record so far, and the number of its images that are done."""
        if path and path.exists():
            with open_hdf5(path) as file:
                if np.allclose(file["answers"][:], clean_logits, 0, 1e-4 * abs(clean_logits).max()):
                    return Votes.read(file), int(file.attrs["done"])
        guesses, votes = np.zeros((2, len(labels)), np.int64)
        return Votes(self.smoothing, labels, guesses, votes, np.zeros(len(labels))), 0


class _Smoothed:
    """Evaluates the smoothed model around one image (1, C, H, W). Noisy copies are not clipped.

    The noisy copies that choose the `guess` also measure the error of the victim's fast copy on
    this image. Any vote that such an error could change is cast by the original model.
    """

    def __init__(self, victim: Victim, image: Tensor, smoothing: Smoothing) -> None:
        self._image, self._smoothing = image, smoothing
        copies = self._noisy_copies(image, GUESSING_SAMPLES)
        logits = victim.exact_logits(copies)
        self.guess, self._classes = int(logits.argmax(1).bincount().argmax()), logits.shape[1]
        if victim.fast_copy.tie_margin:
            error = float((victim.logits(copies, settled=False) - logits).abs().max())
            with_wider_margin = replace(
                victim.fast_copy,
                tie_margin=max(victim.fast_copy.tie_margin, ERROR_SAFETY_FACTOR * error),
            )
            victim = (
                Victim(victim.model, with_wider_margin) if math.isfinite(error) else victim.plain
            )
        self._victim = victim

    def votes(self, samples: int, point: Tensor | None = None) -> list[int]:
        """Count each class's votes among fresh noisy copies of the image, or of `point`."""
        point = self._image if point is None else point
        per_draw = max(DRAWN_PIXELS // point.shape[2:].numel(), 32)
        counts = torch.zeros(self._classes, dtype=torch.long, device=point.device)
        for first in range(0, samples, per_draw):
            logits = self._victim.logits(self._noisy_copies(point, min(per_draw, samples - first)))
            counts.index_add_(0, logits.argmax(1), logits.isfinite().all(1).long())
        votes: list[int] = counts.tolist()
        if sum(votes) < samples:
            raise RobustlensError(
                "The network's outputs are not finite on noisy images, which leave [0, 1]. Clamp "
                "them inside the network."
            )
        return votes

    def fooled_at(self, label: int) -> float:
        """Return the least attacked radius at which the smoothed model is fooled, or infinity.

        The attack is l2 PGD over noisy copies (Salman et al. 2019), at growing radii.
        """
        image = point = self._image
        labels = torch.full((ATTACK_SAMPLES,), label, device=image.device)
        for radius in self._smoothing.attacked_radii:
            for _ in range(ATTACK_STEPS if radius else 0):
                copies = self._noisy_copies(point, ATTACK_SAMPLES)
                gradient = self._victim.loss_gradients(copies, saturating_lead, labels)[2].mean(
                    0, True
                )
                moved = point + 2 * radius / ATTACK_STEPS * direction(gradient)
                point = (image + shrink_to(moved - image, radius)).clamp(0, 1)
            if self._is_outvoted(label, point):
                return radius
        return math.inf

    def _is_outvoted(self, label: int, point: Tensor) -> bool:
        """Return whether another class beats the label, by Cohen et al.'s two-sided test."""
        votes = self.votes(JUDGING_SAMPLES, point)
        label_votes = votes.pop(label)
        return bool(
            2 * binom.cdf(label_votes, label_votes + max(votes), 0.5) <= self._smoothing.alpha
        )

    def _noisy_copies(self, point: Tensor, count: int) -> Tensor:
        """Return `count` noisy copies of `point`.

        The noise is drawn on the device, by the global generator that was seeded for this image.
        """
        noise = torch.randn(count, *point.shape[1:], dtype=point.dtype, device=point.device)
        return noise.mul_(self._smoothing.sigma).add_(point)
