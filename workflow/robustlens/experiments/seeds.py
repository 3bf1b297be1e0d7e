"""One target or claim, from its descriptions under several training seeds."""

from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import chain
from typing import Any, TypeVar

from robustlens.experiments.layouts import Claim, Layout, Quantity, results_in
from robustlens.experiments.layouts.base import OverRuns
from robustlens.specs import Dataset, Result
from robustlens.specs.encoding import Spec

Part = TypeVar("Part")


def over_seeds(each: Sequence[Part]) -> Part:
    """Numbers are averaged. What has no mean, such as a picture, is the first seed's."""
    return each[0] if len(each) == 1 else _merged(each)


def _merged(each: Sequence[Any]) -> Any:
    first = each[0]
    if isinstance(first, Quantity):
        if not _are_independent(each):
            return first
        terms = tuple(chain.from_iterable(one.terms for one in each))
        return replace(Quantity(terms) * (1 / len(each)), seeds=len(each))
    if isinstance(first, OverRuns) and first.sources:
        if not _are_independent(each):
            return first
        sources = tuple(chain.from_iterable(one.sources for one in each))
        return replace(first, sources=sources, runs=first.runs * len(each))
    if isinstance(first, Claim):
        parts = _merged([one.parts for one in each])
        networks = tuple(chain.from_iterable(one.networks for one in each))
        return replace(
            first, parts=parts, networks=first.networks if parts == first.parts else networks
        )
    if isinstance(first, tuple):
        return tuple(map(_merged, zip(*each, strict=True)))
    if isinstance(first, Spec) and (isinstance(first, Layout) or not isinstance(first, Result)):
        names = (field.name for field in fields(first))
        return type(first)(
            **{name: _merged([getattr(one, name) for one in each]) for name in names}
        )
    return first


def _are_independent(each: Sequence[Spec]) -> bool:
    """A checkpoint is the same under every seed, and Figure 9 has several seeds of its own."""
    paths = [
        {one.path for one in results_in(spec) if not isinstance(one, Dataset)} for spec in each
    ]
    return len(set().union(*paths)) == sum(map(len, paths))
