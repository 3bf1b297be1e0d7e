"""What each layer-against-layer metric is called, reads and ranges over."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robustlens.similarity.gram import Floats


@dataclass(frozen=True)
class Metric:
    label: str
    features: str | None = None  # "raw" or "pooled" activations; None needs only Gram matrices
    highest: float = 1.0


METRICS = {
    "cka": Metric("CKA"),
    "cca": Metric("CCA", "pooled"),
    "svcca": Metric("SVCCA", "raw"),
    "pwcca": Metric("PWCCA", "pooled"),
    "procrustes": Metric("Procrustes (2 - d)", "raw", highest=2.0),
}


def undefined_taps(
    values: Floats, rows: Sequence[str], columns: Sequence[str], sides: tuple[str, str]
) -> tuple[str, ...]:
    """Names such as "model_a relu", of the rows and columns that hold no number."""
    return tuple(
        f"{side} {name}"
        for side, names, lines in zip(sides, (rows, columns), (values, values.T), strict=True)
        for name, line in zip(names, lines, strict=True)
        if np.isnan(line).all()
    )
