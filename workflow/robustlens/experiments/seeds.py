"""Merges the descriptions of a target or claim under several training seeds into one."""

from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import chain
from typing import Any, TypeVar

from robustlens.experiments.layouts import Claim, Layout, Quantity, results_in
from robustlens.experiments.layouts.base import OverRuns
from robustlens.specs import Dataset, Result
from robustlens.specs.encoding import Spec

Part = TypeVar("Part")


def over_seeds(per_seed: Sequence[Part]) -> Part:
    """Merge the descriptions, of which every seed has one, so that their numbers are averaged.

    Whatever has no mean, such as a picture, is taken from the first seed.
    """
    return per_seed[0] if len(per_seed) == 1 else _merged(per_seed)


def _merged(per_seed: Sequence[Any]) -> Any:
    """Merge the corresponding parts of the seeds' descriptions, recursively."""
    first = per_seed[0]
    if isinstance(first, Quantity):
        if not _are_independent(per_seed):
            return first
        terms = tuple(chain.from_iterable(quantity.terms for quantity in per_seed))
        return replace(Quantity(terms) * (1 / len(per_seed)), seeds=len(per_seed))
    if isinstance(first, OverRuns) and first.sources:
        if not _are_independent(per_seed):
            return first
        sources = tuple(chain.from_iterable(part.sources for part in per_seed))
        return replace(first, sources=sources, runs=first.runs * len(per_seed))
    if isinstance(first, Claim):
        parts = _merged([claim.parts for claim in per_seed])
        networks = tuple(chain.from_iterable(claim.networks for claim in per_seed))
        return replace(
            first, parts=parts, networks=first.networks if parts == first.parts else networks
        )
    if isinstance(first, tuple):
        return tuple(map(_merged, zip(*per_seed, strict=True)))
    if isinstance(first, Spec) and (isinstance(first, Layout) or not isinstance(first, Result)):
        names = (field.name for field in fields(first))
        return type(first)(
            **{name: _merged([getattr(spec, name) for spec in per_seed]) for name in names}
        )
    return first


def _are_independent(per_seed: Sequence[Spec]) -> bool:
    """Return whether the seeds share no result apart from datasets, so that a mean makes sense.

    An imported checkpoint is the same under every seed, and Figure 9 already trains several seeds
    of its own.
    """
    paths = [
        {result.path for result in results_in(spec) if not isinstance(result, Dataset)}
        for spec in per_seed
    ]
    return len(set().union(*paths)) == sum(map(len, paths))
