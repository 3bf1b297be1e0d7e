"""Whether a model's gradient can be trusted, and which other gradients it has to offer."""

from contextlib import suppress
from dataclasses import astuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens.attacks import CUSTOMARY_BUDGETS
from robustlens.attacks.masking.detection import MOST, gradient_faults, has_gradient
from robustlens.attacks.masking.unmasking import Unmasked
from robustlens.attacks.search.geometry import direction
from robustlens.attacks.search.losses import lead
from robustlens.attacks.search.victim import Victim
from robustlens.attacks.threats.norms import NORMS
from robustlens.evaluation.audits.records import Diagnosis
from robustlens.models.fast_copies.choosing import FastCopies, FastCopy
from robustlens.models.fast_copies.streamlining import is_plain
from robustlens.runtime.modes import private_random_state
from robustlens.runtime.reading.checks import check_answers_alone, is_random
from robustlens.runtime.reading.classifier import Task

DETOURS = (False, False), (False, True), (True, False), (True, True)  # the boldest last
COMPARED = 8  # images, on which two gradients are held against each other
COMPARED_DRAWS = 8  # of a random model
SAME = 0.98  # the cosine above which they are one


@torch.no_grad()
def diagnose(model: nn.Module, task: Task, norm: str, eps: float) -> Diagnosis:
    """Inside `classifying`."""
    images = task.images[:MOST]
    check_answers_alone(model, images)
    logits, random = model(images.clone()), is_random(model, images)
    answers, faults = logits.argmax(1), []
    if differentiable := has_gradient(model, images):
        ball, radius = (norm, eps) if norm in NORMS else ("linf", CUSTOMARY_BUDGETS["linf"])
        nearby = NORMS[ball].random_point(images, radius, Generator().manual_seed(0))
        faults = gradient_faults(model, images, nearby, answers, logits, random)
    detours = [] if is_plain(model) and not faults else _detours(model, images, answers, random)
    return Diagnosis(random, task.is_squashed, differentiable, list(map(astuple, faults)), detours)


def _detours(
    model: nn.Module, images: Tensor, answers: Tensor, is_random: bool
) -> list[tuple[bool, bool]]:
    """In a single draw, a random step may do nothing, and then no detour round it would show."""
    draws = COMPARED_DRAWS if is_random else 1
    images, answers = images[:COMPARED], answers[:COMPARED]
    known, detours = [torch.zeros_like(images).flatten(1)], []
    for detour in (None, *DETOURS):
        # A model may fail on a detour in any way. Each gets the same draws, if the model is random.
        with suppress(Exception), private_random_state(images.device):
            network = Unmasked(model, *detour) if detour else model
            gradient = direction(
                Victim(network, draws=draws).slopes(images, lead, answers)[2]
            ).flatten(1)
            if not any(_are_alike(gradient, one) for one in known):
                known.append(gradient)
                detours += [detour] if detour else []
    return detours


def _are_alike(first: Tensor, second: Tensor) -> bool:
    are_zero = ~(first.any(1) | second.any(1))
    return bool(((F.cosine_similarity(first, second) > SAME) | are_zero).all())


class Victims:
    """The forms in which an audit's attacks search the model. Use it within `forms.classifying`."""

    def __init__(
        self,
        forms: FastCopies,
        images: Tensor,
        diagnosis: Diagnosis,
        draws: int,
        hasty: bool = True,
    ) -> None:
        self._forms, self._images, self._diagnosis = forms, images, diagnosis
        self._draws, self._hasty = draws if diagnosis.is_random else 1, hasty
        networks = (Unmasked(forms.model, *detour) for detour in diagnosis.detours)
        self.unmasked = [self._victim(forms.of(network)) for network in networks]

    def likeliest(self, may_round: bool = True) -> Victim | None:
        """The one whose gradient is most likely to be of use, if any has one."""
        if self._diagnosis.is_masked and self.unmasked:
            return self.unmasked[-1]
        return self.direct(may_round) if self._diagnosis.has_gradient else None

    def direct(self, may_round: bool = True) -> Victim:
        if self._diagnosis.is_masked or self._diagnosis.is_random:
            return self._victim(self._forms.of(self._forms.model))
        return self._victim(self._forms.fastest(self._images, may_round))

    def _victim(self, form: FastCopy) -> Victim:
        return Victim(self._forms.model, form, self._draws, self._hasty)
