"""Defines the regions of a heatmap that claims refer to."""

from robustlens.experiments.claims import (
    similarity,
)
from robustlens.experiments.layouts import Quantity, Region
from robustlens.specs import Comparison

EVERYWHERE = Region()
APART = Region(apart=(0.25, 1))
DISTANT = Region(apart=(0.5, 1))
SAME_LAYER = Region(apart=(0, 0))
FIRST_FEW = Region(rows=(0, 0.1), apart=(0, 0))
EARLY = Region(rows=(0, 0.25), apart=(0, 0))
LATE = Region(rows=(0.75, 1), apart=(0, 0))
OFF_DIAGONAL = Region(apart=(1e-6, 1))

# These describe a claim's statistic in the table of verdicts.
GAP = "CKA of layers half the network apart or more, robust minus standard"
DIAGONAL = "CKA of each layer with its counterpart, averaged"
ALL_PAIRS = "CKA of all layer pairs, averaged"


def gap(first: Comparison, second: Comparison, region: Region = DISTANT) -> Quantity:
    """Return the mean similarity over `region` in `first`, minus the same mean in `second`."""
    return similarity(first, region) - similarity(second, region)
