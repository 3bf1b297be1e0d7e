"""Writes the sentences in a comparison's footer that say how its numbers were computed."""

from collections.abc import Iterable

import numpy as np

from robustlens.similarity.gram import Floats
from robustlens.similarity.many_models import Closer


def pooling_note(pools: Iterable[str], always: bool = False) -> list[str]:
    """Return a sentence that names the pooling methods, or an empty list.

    Flattening alone is mentioned only with `always`, because the papers' figures flatten every
    layer and do not say so.
    """
    listed = ", ".join(dict.fromkeys(pools))
    return [f"Pooling: {listed}."] if listed and (always or listed != "flatten") else []


def baseline_note(baselines: Iterable[Floats | None], measure: str = "the measure") -> list[str]:
    """Return a sentence with the range of the shuffled-image baselines, or an empty list."""
    finite = [baseline[np.isfinite(baseline)] for baseline in baselines if baseline is not None]
    if not len(values := np.concatenate([[], *finite])):
        return []
    return [
        f"With one side's images shuffled, {measure} is {values.min():.2f} to {values.max():.2f}."
    ]


def closer_note(anchor: str, first: str, second: str, gap: Closer) -> str:
    """Return a sentence that says how much more `anchor` resembles `first` than `second`."""
    return (
        f"{anchor} is more like {first} than like {second} by {gap.difference:.3f} "
        f"(95% interval {gap.low:.3f} to {gap.high:.3f})."
    )
