"""The geometry of the l-inf, l2 and l1 threats. Every point stays within [0, 1].

Lengths and budgets have the shape (N, 1, 1, 1), or a budget is one number for all images.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from robustlens.attacks.search.geometry import direction, lengths
from robustlens.attacks.search.randomness import Randomness, normal, uniform

Budget = float | Tensor
PER_IMAGE = (1, 2, 3)


class Norm(ABC):
    order: ClassVar[float]
    dual: ClassVar[float]

    def length(self, changes: Tensor) -> Tensor:
        return _length(changes, self.order)

    def dual_length(self, gradient: Tensor) -> Tensor:
        """How much a change of length 1 can move a linear function with this gradient."""
        return _length(gradient, self.dual)

    @abstractmethod
    def project(self, points: Tensor, images: Tensor, eps: Budget) -> Tensor:
        """Into the ball around each image."""

    @abstractmethod
    def random_point(self, images: Tensor, eps: Budget, generator: Randomness) -> Tensor:
        """On the ball's surface, before it is clipped."""

    @abstractmethod
    def ascent(self, gradient: Tensor, points: Tensor) -> Tensor:
        """A step of length 1 up the gradient."""

    def to_plane(self, points: Tensor, gradient: Tensor, rise: Tensor) -> Tensor:
        """The shortest change that moves a linear function by `rise`, or as far as it can move."""
        peaks = _length(gradient, math.inf).clamp_min(torch.finfo(gradient.dtype).tiny)
        signs = gradient.sign() * rise.sign()
        room = _room(points, signs)
        return signs * self._share_out(gradient.abs() / peaks, room, rise.abs() / peaks)

    @abstractmethod
    def _share_out(self, weights: Tensor, room: Tensor, total: Tensor) -> Tensor:
        """The shortest amounts, each within its `room`, whose weighted sum is `total`."""


class _Linf(Norm):
    order, dual = math.inf, 1

    def project(self, points: Tensor, images: Tensor, eps: Budget) -> Tensor:
        return torch.clamp(points, images - eps, images + eps).clamp_(0, 1)

    def random_point(self, images: Tensor, eps: Budget, generator: Randomness) -> Tensor:
        noise = uniform(images.shape, images, generator, -1, 1)
        return (images + eps * noise / self.length(noise)).clamp(0, 1)

    def ascent(self, gradient: Tensor, points: Tensor) -> Tensor:
        return gradient.sign()

    def _share_out(self, weights: Tensor, room: Tensor, total: Tensor) -> Tensor:
        return _fill_evenly(weights, room, total, weights.new_ones(()))


class _L2(Norm):
    order, dual = 2, 2

    def project(self, points: Tensor, images: Tensor, eps: Budget) -> Tensor:
        norms = lengths(changes := points - images)
        return (images + changes * torch.where(norms > eps, eps / norms, 1.0)).clamp_(0, 1)

    def random_point(self, images: Tensor, eps: Budget, generator: Randomness) -> Tensor:
        return (images + eps * direction(normal(images.shape, images, generator))).clamp(0, 1)

    def ascent(self, gradient: Tensor, points: Tensor) -> Tensor:
        return direction(gradient)

    def _share_out(self, weights: Tensor, room: Tensor, total: Tensor) -> Tensor:
        return _fill_evenly(weights, room, total, weights)


class _L1(Norm):
    order, dual = 1, math.inf

    HALVINGS = 24  # as many as float32 has bits
    SHARE = 0.03  # of the values, that one step moves

    def project(self, points: Tensor, images: Tensor, eps: Budget) -> Tensor:
        """Exactly: all magnitudes shrink by one threshold (Croce and Hein 2021, Section 3.1)."""
        signs, sizes = (points - images).sign(), (points - images).abs()
        room, zero = _room(images, signs), sizes.new_zeros(())
        high = _length(sizes, math.inf)
        low, scratch = torch.zeros_like(high), torch.empty_like(sizes)
        high = high * (_length(sizes.minimum(room), 1) > eps)
        for _ in range(self.HALVINGS):
            middle = (low + high) / 2
            left = torch.sub(sizes, middle, out=scratch).clamp_(zero, room).sum(PER_IMAGE, True)
            low, high = torch.where(left > eps, middle, low), torch.where(left > eps, high, middle)
        return (images + signs * (sizes - high).clamp_(zero, room)).clamp_(0, 1)

    def random_point(self, images: Tensor, eps: Budget, generator: Randomness) -> Tensor:
        return self.project(images + normal(images.shape, images, generator), images, eps)

    def ascent(self, gradient: Tensor, points: Tensor) -> Tensor:
        """The steepest values that can still move, each as far as it is steeper than the rest."""
        slopes = (gradient.abs() * (_room(points, gradient.sign()) > 0)).flatten(1)
        count = min(math.ceil(self.SHARE * slopes.shape[1]) + 1, slopes.shape[1])
        least = slopes.topk(count, sorted=False).values.amin(1, keepdim=True)
        excess = direction((slopes - 0.999 * least).clamp_min(0)).view(gradient.shape)
        return gradient.sign() * excess / _length(excess, 1).clamp_min(1)

    def _share_out(self, weights: Tensor, room: Tensor, total: Tensor) -> Tensor:
        """The heaviest values are used up first."""
        ranked, places = weights.flatten(1).sort(descending=True)
        gains = ranked * (ranked_room := room.flatten(1).gather(1, places))
        needed = (total.flatten(1) - gains.cumsum(1) + gains).clamp_min(0)
        amounts = (needed / ranked.clamp_min(1e-30)).minimum(ranked_room)
        return torch.empty_like(amounts).scatter_(1, places, amounts).view(weights.shape)


NORMS: dict[str, Norm] = {"linf": _Linf(), "l2": _L2(), "l1": _L1()}


def _length(vectors: Tensor, order: float) -> Tensor:
    if order == 2:
        return lengths(vectors)
    sizes = vectors.abs()  # Reductions of these are many times faster than vector_norm.
    return sizes.sum(PER_IMAGE, True) if order == 1 else sizes.amax(PER_IMAGE, True)


def _room(points: Tensor, signs: Tensor) -> Tensor:
    """How far each value can move in the direction of its sign."""
    return signs.clamp_min(0) - signs * points


def _fill_evenly(weights: Tensor, room: Tensor, total: Tensor, speeds: Tensor) -> Tensor:
    """All amounts grow at their `speeds` until they run out of room.

    The sum is concave and piecewise linear in the time, so Newton's method reaches it from below
    in a few steps. On a CPU that is several times faster than sorting.
    """
    if weights.is_cuda:
        return _fill_by_sorting(weights, room, total, speeds)
    rates, time = weights * speeds, torch.zeros_like(total)
    missing, growth = total, (rates * room.sign()).sum(PER_IMAGE, True)
    for _ in range(50):
        time = time + torch.where(growth > 0, missing / growth, 0)
        amounts = torch.minimum(time * speeds, room)
        missing = total - (weights * amounts).sum(PER_IMAGE, True)
        growth = (room - amounts).sign_().mul_(rates).sum(PER_IMAGE, True)
        if ((missing <= 2e-6 * total) | (growth == 0)).all():
            break
    return amounts


def _fill_by_sorting(weights: Tensor, room: Tensor, total: Tensor, speeds: Tensor) -> Tensor:
    """Find the same amounts as Croce and Hein 2020 do, without ever waiting for the device.

    Each of the sum's linear pieces lies above it, so the sum is reached at the latest of the times
    at which those lines reach `total`.
    """
    rates = weights * speeds
    order = torch.where(rates > 0, room / speeds, torch.inf).flatten(1).argsort()
    gains, rates = (values.flatten(1).gather(1, order) for values in (weights * room, rates))
    filled, growth = gains.cumsum(1) - gains, rates.flip(1).cumsum(1).flip(1)
    times = torch.where(growth > 0, (total.flatten(1) - filled) / growth, 0)
    time = times.amax(1).clamp_max(torch.finfo(times.dtype).max).view_as(total)
    return torch.minimum(time * speeds, room)
