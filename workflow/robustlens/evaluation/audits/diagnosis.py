"""Tests whether a model's gradient can be trusted, and finds other gradients to attack with."""

from contextlib import suppress
from dataclasses import astuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens.attacks import CUSTOMARY_BUDGETS
from robustlens.attacks.masking.detection import MOST_EXAMINED, gradient_faults, has_gradient
from robustlens.attacks.masking.unmasking import Unmasked
from robustlens.attacks.search.geometry import direction
from robustlens.attacks.search.losses import lead
from robustlens.attacks.search.victim import Victim
from robustlens.attacks.threats.norms import NORMS
from robustlens.evaluation.audits.records import Diagnosis
from robustlens.models.fast_copies.choosing import FastCopies, FastCopy
from robustlens.models.fast_copies.streamlining import is_plain
from robustlens.runtime.modes import private_random_state
from robustlens.runtime.reading.checks import check_batch_independence, is_random
from robustlens.runtime.reading.classifier import Task

# A detour is a way round gradient masking: the arguments (skips_preprocessing,
# skips_postprocessing) of `Unmasked`. The detour that skips the most comes last.
DETOURS = (False, False), (False, True), (True, False), (True, True)
COMPARED_IMAGES = 8  # the number of images on which two gradients are compared
COMPARED_DRAWS = 8  # of a randomised model, averaged for each gradient
SAME_COSINE = 0.98  # the cosine similarity above which two gradients count as the same


@torch.no_grad()
def diagnose(model: nn.Module, task: Task, norm: str, eps: float) -> Diagnosis:
    """Detect randomness and gradient masking. Call this within `classifying()`."""
    images = task.images[:MOST_EXAMINED]
    check_batch_independence(model, images)
    logits, random = model(images.clone()), is_random(model, images)
    predictions, faults = logits.argmax(1), []
    if differentiable := has_gradient(model, images):
        ball, radius = (norm, eps) if norm in NORMS else ("linf", CUSTOMARY_BUDGETS["linf"])
        nearby = NORMS[ball].random_point(images, radius, Generator().manual_seed(0))
        faults = gradient_faults(model, images, nearby, predictions, logits, random)
    detours = [] if is_plain(model) and not faults else _detours(model, images, predictions, random)
    return Diagnosis(random, task.is_squashed, differentiable, list(map(astuple, faults)), detours)


def _detours(
    model: nn.Module, images: Tensor, predictions: Tensor, is_random: bool
) -> list[tuple[bool, bool]]:
    """Return the detours that give a new gradient.

    A gradient is new if it is not zero, and differs from the model's own and from those of earlier
    detours.

    A randomised model's gradients are averaged over several draws. In a single draw, a random
    operation may do nothing, and a detour round it would then make no difference.
    """
    draws = COMPARED_DRAWS if is_random else 1
    images, predictions = images[:COMPARED_IMAGES], predictions[:COMPARED_IMAGES]
    gradients, detours = [torch.zeros_like(images).flatten(1)], []
    for detour in (None, *DETOURS):
        # A model may fail on a detour in any way. Every detour gets the same random draws.
        with suppress(Exception), private_random_state(images.device):
            network = Unmasked(model, *detour) if detour else model
            gradient = direction(
                Victim(network, draws=draws).loss_gradients(images, lead, predictions)[2]
            ).flatten(1)
            if not any(_are_alike(gradient, earlier) for earlier in gradients):
                gradients.append(gradient)
                detours += [detour] if detour else []
    return detours


def _are_alike(first: Tensor, second: Tensor) -> bool:
    """Return whether two gradients point the same way, or are both zero, for every image."""
    are_zero = ~(first.any(1) | second.any(1))
    return bool(((F.cosine_similarity(first, second) > SAME_COSINE) | are_zero).all())


class Victims:
    """Provides the versions of a model that an audit attacks: direct, and unmasked by detours.

    Use it within `FastCopies.classifying()`. With `until_fooled`, an attack may stop on an image as
    soon as the image is misclassified.
    """

    def __init__(
        self,
        fast_copies: FastCopies,
        images: Tensor,
        diagnosis: Diagnosis,
        draws: int,
        until_fooled: bool = True,
    ) -> None:
        self._fast_copies, self._images, self._diagnosis = fast_copies, images, diagnosis
        self._draws, self._until_fooled = draws if diagnosis.is_random else 1, until_fooled
        networks = (Unmasked(fast_copies.model, *detour) for detour in diagnosis.detours)
        self.unmasked = [self._victim(fast_copies.of(network)) for network in networks]

    def preferred_victim(self, may_round: bool = True) -> Victim | None:
        """Return the victim whose gradient is most likely to be useful, or None if none has one."""
        if self._diagnosis.is_masked and self.unmasked:
            return self.unmasked[-1]
        return self.direct(may_round) if self._diagnosis.has_gradient else None

    def direct(self, may_round: bool = True) -> Victim:
        """Return the victim with the model's own gradient.

        It uses the fastest copy, which may be in bfloat16 if `may_round`. A masked or randomised
        model is attacked as it is.
        """
        if self._diagnosis.is_masked or self._diagnosis.is_random:
            return self._victim(self._fast_copies.of(self._fast_copies.model))
        return self._victim(self._fast_copies.fastest(self._images, may_round))

    def _victim(self, fast_copy: FastCopy) -> Victim:
        return Victim(self._fast_copies.model, fast_copy, self._draws, self._until_fooled)
