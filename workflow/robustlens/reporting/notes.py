"""What a comparison's footer says of how its numbers were made."""

from collections.abc import Iterable

import numpy as np

from robustlens.similarity.gram import Floats
from robustlens.similarity.many_models import Closer


def pooling_note(pools: Iterable[str], always: bool = False) -> list[str]:
    """The papers' figures flatten every layer, and do not say so."""
    listed = ", ".join(dict.fromkeys(pools))
    return [f"Pooling: {listed}."] if listed and (always or listed != "flatten") else []


def baseline_note(baselines: Iterable[Floats | None], measure: str = "it") -> list[str]:
    known = [one[np.isfinite(one)] for one in baselines if one is not None]
    if not len(values := np.concatenate([[], *known])):
        return []
    return [
        f"With one side's images shuffled, {measure} is {values.min():.2f} to {values.max():.2f}."
    ]


def closer_note(anchor: str, first: str, second: str, found: Closer) -> str:
    return (
        f"{anchor} is more like {first} than like {second} by {found.difference:.3f} "
        f"(95% interval {found.low:.3f} to {found.high:.3f})."
    )
