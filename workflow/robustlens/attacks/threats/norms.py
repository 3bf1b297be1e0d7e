"""Defines the geometry of the l-inf, l2 and l1 threats. Every point stays within [0, 1].

Lengths have the shape (N, 1, 1, 1). A budget has that shape too, or is one number for all images.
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
    """A `Norm` provides the lengths, projections and steps that attacks need under one l-p norm.

    `order` is p, and `dual` is the order of the dual norm.
    """

    order: ClassVar[float]
    dual: ClassVar[float]

    def length(self, changes: Tensor) -> Tensor:
        """Return the norm of each image's change."""
        return _length(changes, self.order)

    def dual_length(self, gradient: Tensor) -> Tensor:
        """Return the gradient's dual norm: how far a unit change can move a linear function."""
        return _length(gradient, self.dual)

    @abstractmethod
    def project(self, points: Tensor, images: Tensor, eps: Budget) -> Tensor:
        """Project each point into the ball of radius eps around its image, and into [0, 1]."""

    @abstractmethod
    def random_point(self, images: Tensor, eps: Budget, generator: Randomness) -> Tensor:
        """Draw a point on the surface of each image's ball, and clip it to [0, 1]."""

    @abstractmethod
    def ascent(self, gradient: Tensor, points: Tensor) -> Tensor:
        """Return a step of length 1 from `points` that follows the gradient uphill."""

    def to_plane(self, points: Tensor, gradient: Tensor, rise: Tensor) -> Tensor:
        """Return the shortest change that moves a linear function with this gradient by `rise`.

        If the range [0, 1] does not allow that, the change moves the function as far as possible.
        """
        peaks = _length(gradient, math.inf).clamp_min(torch.finfo(gradient.dtype).tiny)
        signs = gradient.sign() * rise.sign()
        room = _room(points, signs)
        return signs * self._allocate(gradient.abs() / peaks, room, rise.abs() / peaks)

    @abstractmethod
    def _allocate(self, weights: Tensor, room: Tensor, total: Tensor) -> Tensor:
        """Return the amounts of least norm whose weighted sum is `total`, each within `room`."""


class _Linf(Norm):
    order, dual = math.inf, 1

    def project(self, points: Tensor, images: Tensor, eps: Budget) -> Tensor:
        return torch.clamp(points, images - eps, images + eps).clamp_(0, 1)

    def random_point(self, images: Tensor, eps: Budget, generator: Randomness) -> Tensor:
        noise = uniform(images.shape, images, generator, -1, 1)
        return (images + eps * noise / self.length(noise)).clamp(0, 1)

    def ascent(self, gradient: Tensor, points: Tensor) -> Tensor:
        return gradient.sign()

    def _allocate(self, weights: Tensor, room: Tensor, total: Tensor) -> Tensor:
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

    def _allocate(self, weights: Tensor, room: Tensor, total: Tensor) -> Tensor:
        return _fill_evenly(weights, room, total, weights)


class _L1(Norm):
    order, dual = 1, math.inf

    HALVINGS = 24  # steps of the projection's bisection: as many as float32 has bits of precision
    SHARE = 0.03  # the share of the pixel values that one step moves

    def project(self, points: Tensor, images: Tensor, eps: Budget) -> Tensor:
        """Project exactly, by soft thresholding (Croce and Hein 2021, Section 3.1).

        All magnitudes of an image's change shrink by one threshold, which bisection finds.
        """
        signs, sizes = (points - images).sign(), (points - images).abs()
        room, zero = _room(images, signs), sizes.new_zeros(())
        high = _length(sizes, math.inf)
        low, scratch = torch.zeros_like(high), torch.empty_like(sizes)
        high = high * (_length(sizes.minimum(room), 1) > eps)
        for _ in range(self.HALVINGS):
            middle = (low + high) / 2
            remaining = (
                torch.sub(sizes, middle, out=scratch).clamp_(zero, room).sum(PER_IMAGE, True)
            )
            low, high = (
                torch.where(remaining > eps, middle, low),
                torch.where(remaining > eps, high, middle),
            )
        return (images + signs * (sizes - high).clamp_(zero, room)).clamp_(0, 1)

    def random_point(self, images: Tensor, eps: Budget, generator: Randomness) -> Tensor:
        return self.project(images + normal(images.shape, images, generator), images, eps)

    def ascent(self, gradient: Tensor, points: Tensor) -> Tensor:
        """Return a sparse step on the values of largest gradient that are still free to move.

        Each of these values moves in proportion to how far its gradient exceeds those of the rest.
        """
        magnitudes = (gradient.abs() * (_room(points, gradient.sign()) > 0)).flatten(1)
        count = min(math.ceil(self.SHARE * magnitudes.shape[1]) + 1, magnitudes.shape[1])
        threshold = magnitudes.topk(count, sorted=False).values.amin(1, keepdim=True)
        excess = direction((magnitudes - 0.999 * threshold).clamp_min(0)).view(gradient.shape)
        return gradient.sign() * excess / _length(excess, 1).clamp_min(1)

    def _allocate(self, weights: Tensor, room: Tensor, total: Tensor) -> Tensor:
        """Use up the room of the values with the largest weights first."""
        ranked, places = weights.flatten(1).sort(descending=True)
        gains = ranked * (ranked_room := room.flatten(1).gather(1, places))
        needed = (total.flatten(1) - gains.cumsum(1) + gains).clamp_min(0)
        amounts = (needed / ranked.clamp_min(1e-30)).minimum(ranked_room)
        return torch.empty_like(amounts).scatter_(1, places, amounts).view(weights.shape)


NORMS: dict[str, Norm] = {"linf": _Linf(), "l2": _L2(), "l1": _L1()}


def _length(vectors: Tensor, order: float) -> Tensor:
    if order == 2:
        return lengths(vectors)
    sizes = vectors.abs()  # Their sum or maximum is many times faster than vector_norm.
    return sizes.sum(PER_IMAGE, True) if order == 1 else sizes.amax(PER_IMAGE, True)


def _room(points: Tensor, signs: Tensor) -> Tensor:
    """Return how far each value can move in the direction of its sign without leaving [0, 1]."""
    return signs.clamp_min(0) - signs * points


def _fill_evenly(weights: Tensor, room: Tensor, total: Tensor, speeds: Tensor) -> Tensor:
    """Grow all amounts at their `speeds` until their weighted sum reaches `total`, and return them.

    An amount stops growing when it has used up its `room`. The sum is concave and piecewise linear
    in time, so Newton's method reaches `total` from below in a few steps. On a CPU that is several
    times faster than sorting.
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
    """Find the amounts of `_fill_evenly` by sorting, as Croce and Hein 2020 do.

    This never waits for the device. The sum is concave, so the line through each of its linear
    pieces lies above it. The sum therefore reaches `total` at the latest of the times at which
    those lines do.
    """
    rates = weights * speeds
    order = torch.where(rates > 0, room / speeds, torch.inf).flatten(1).argsort()
    gains, rates = (values.flatten(1).gather(1, order) for values in (weights * room, rates))
    filled, growth = gains.cumsum(1) - gains, rates.flip(1).cumsum(1).flip(1)
    times = torch.where(growth > 0, (total.flatten(1) - filled) / growth, 0)
    time = times.amax(1).clamp_max(torch.finfo(times.dtype).max).view_as(total)
    return torch.minimum(time * speeds, room)
