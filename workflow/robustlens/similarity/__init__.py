"""Similarity of two sets of activations: arrays or tensors with one row per sample.

Nothing here imports torch. An undefined score is NaN, and comes with a warning. This file declares
the measures, and loads the functions of `metrics.py` on first use.
"""

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from robustlens.registry import Component, Registry
from robustlens.registry.settings import Setting
from robustlens.runtime.plugins import check_call, keywords_of

if TYPE_CHECKING:
    from robustlens.similarity.base import Measure
    from robustlens.similarity.metrics import (
        cca,
        cka,
        measure,
        measures,
        online_cka,
        procrustes,
        pwcca,
        same_class_share,
        svcca,
    )

__all__ = [
    "MEASURES",
    "cca",
    "cka",
    "measure",
    "measures",
    "online_cka",
    "procrustes",
    "pwcca",
    "same_class_share",
    "svcca",
]

BATCH_SIZE = 1024  # of CKA, as in Cianfarani et al. 2022
SVCCA_COMPONENTS = 20  # as in their code


@dataclass(frozen=True)
class MeasureKind(Component):
    """`code` is a function `(x, y)` of two arrays with a row per image, or a class of base.py.

    With `gram` the function gets two `geometry.Geometry` instead. `invariant` has a letter for each
    change of one side that leaves the value as it is: O a rotation or reflection, P a permutation
    of the features, S one overall scale, T a translation, and L any invertible linear map.
    """

    features: str | None = "raw"  # or "pooled" over space; None needs only Gram matrices
    highest: float | None = 1.0  # the top of its range, if that is known
    decomposes_pairs: bool = True  # the cost: whether each pair of layers takes a decomposition
    _: KW_ONLY
    lowest: float = 0.0
    is_distance: bool = False  # whether it falls as two layers grow alike
    invariant: str = ""
    gram: str = ""  # "centred" or "uncentred", if it needs that of all images at once
    flattered: bool = False  # whether unrelated layers score well, so that it needs a baseline
    of_logits: bool = False  # whether it makes sense only for two classifiers' outputs

    @property
    def is_batched(self) -> bool:
        return not (self.features or self.gram)

    @property
    def axis_label(self) -> str:
        return f"{self.label} (lower is more alike)" if self.is_distance else self.label

    def pooling(self, pool: str) -> str:
        """What `pool` comes to, since some measures take the mean over space anyway."""
        return "mean" if (self.features, pool) == ("pooled", "flatten") else pool

    def make(self, **settings: Any) -> "Measure":
        from robustlens.similarity.base import OverGrams, PairByPair

        code, completed = self.load(), self.completed(settings)
        if self.is_plugin:
            completed = keywords_of(completed)
            check_call(code, self.name, "" if isinstance(code, type) else "x y", completed)
        if isinstance(code, type):
            return cast("Measure", code(**completed))
        return (OverGrams if self.gram else PairByPair)(partial(code, **completed))


def _of_grams(label: str, code: str, invariant: str, **facts: Any) -> MeasureKind:
    """A measure that notices a translation needs the uncentred Gram matrix."""
    gram = "centred" if "T" in invariant else "uncentred"
    usual: dict[str, Any] = {
        "features": None,
        "decomposes_pairs": code.startswith("shapes"),
        "gram": gram,
    }
    return MeasureKind(label, f"{__name__}.{code}", invariant=invariant, **usual | facts)


def _of_units(label: str, function: str, invariant: str, **facts: Any) -> MeasureKind:
    usual: dict[str, Any] = {"features": "pooled", "decomposes_pairs": False}
    return MeasureKind(label, f"{__name__}.units:{function}", invariant=invariant, **usual | facts)


def _distance(highest: float | None = None, **facts: Any) -> dict[str, Any]:
    return {"is_distance": True, "highest": highest, **facts}


_K: dict[str, Any] = {"settings": {"k": Setting(int, 10)}, "revision": 2}

MEASURES = Registry(
    "metric",
    {
        "cka": MeasureKind(
            "CKA", "robustlens.similarity.alignment:Cka", features=None, invariant="OPST"
        ),
        "cka-biased": _of_grams("Biased CKA", "distances:biased_cka", "OPST", flattered=True),
        "cca": MeasureKind(
            "CCA",
            "robustlens.similarity.subspaces:Cca",
            features="pooled",
            decomposes_pairs=False,
            revision=2,
            invariant="OPSTL",
            flattered=True,
        ),
        "svcca": MeasureKind(
            "SVCCA",
            "robustlens.similarity.subspaces:Svcca",
            {"components": Setting(int, SVCCA_COMPONENTS), "variance": Setting(float)},
            decomposes_pairs=False,
            revision=2,
            invariant="OPST",
        ),
        "pwcca": MeasureKind(
            "PWCCA",
            "robustlens.similarity.subspaces:Pwcca",
            features="pooled",
            decomposes_pairs=False,
            revision=2,
            invariant="PST",
            flattered=True,
        ),
        "procrustes": MeasureKind(
            "Procrustes (2 - d)",
            "robustlens.similarity.subspaces:Procrustes",
            highest=2.0,
            invariant="OPST",
            flattered=True,
        ),
        "same-class": MeasureKind(
            "Same-class share",
            "robustlens.similarity.alignment:SameClassShare",
            features=None,
            invariant="OPST",
        ),
        "jaccard": _of_grams("Jaccard", "neighbours:jaccard", "OPS", **_K),
        "mutual-knn": _of_grams("Mutual k-NN", "neighbours:mutual_knn", "OPS", **_K),
        "cknna": _of_grams("CKNNA", "neighbours:cknna", "OPS", **_K),
        "rank-similarity": _of_grams("Rank similarity", "neighbours:rank_similarity", "OPS", **_K),
        "second-order-cosine": _of_grams(
            "Second-order cosine", "neighbours:second_order_cosine", "OPS", flattered=True, **_K
        ),
        "distance-correlation": _of_grams(
            "Distance correlation", "distances:distance_correlation", "OPST", flattered=True
        ),
        "distance-correlation-unbiased": _of_grams(
            "Unbiased squared distance correlation",
            "distances:unbiased_distance_correlation",
            "OPST",
        ),
        "rsa": _of_grams("RSA", "distances:rsa", "PS", lowest=-1, revision=2),
        "rsm-difference": _of_grams(
            "RSM difference",
            "distances:rsm_difference",
            "OPT",
            **_distance(decomposes_pairs=True, flattered=True),
        ),
        "imd": _of_grams("IMD", "distances:imd", "OPST", **_distance(revision=2)),
        "magnitude-difference": _of_grams(
            "Magnitude difference", "distances:magnitude_difference", "OP", **_distance()
        ),
        "concentricity-difference": _of_grams(
            "Concentricity difference", "distances:concentricity_difference", "OPS", **_distance(2)
        ),
        "uniformity-difference": _of_grams(
            "Uniformity difference", "distances:uniformity_difference", "OPT", **_distance()
        ),
        "angular-shape": _of_grams(
            "Angular shape",
            "shapes:angular_shape",
            "OPST",
            **_distance(math.pi / 2, flattered=True),
        ),
        "orthogonal-procrustes": _of_grams(
            "Orthogonal Procrustes",
            "shapes:orthogonal_procrustes",
            "OPST",
            **_distance(2**0.5, flattered=True),
        ),
        "size-and-shape": _of_grams(
            "Size and shape", "shapes:size_and_shape", "OPT", **_distance(flattered=True)
        ),
        "aligned-cosine": _of_grams(
            "Aligned cosine", "shapes:aligned_cosine", "OPS", lowest=-1, flattered=True
        ),
        "linear-regression": _of_grams(
            "Linear regression", "shapes:linear_regression", "OPST", flattered=True
        ),
        "gulp": _of_grams(
            "GULP",
            "shapes:gulp",
            "OPSTL",
            **_distance(settings={"ridge": Setting(float, 0.0)}, flattered=True),
        ),
        "eigenspace-overlap": _of_grams(
            "Eigenspace overlap", "shapes:eigenspace_overlap", "OPSL", flattered=True, revision=2
        ),
        "hard-correlation": _of_units(
            "Hard correlation match",
            "hard_correlation",
            "PST",
            lowest=-1,
            flattered=True,
            revision=2,
        ),
        "soft-correlation": _of_units(
            "Soft correlation match",
            "soft_correlation",
            "PST",
            lowest=-1,
            flattered=True,
            revision=2,
        ),
        "permutation-procrustes": _of_units(
            "Permutation Procrustes", "permutation_procrustes", "P", **_distance(flattered=True)
        ),
        "disagreement": _of_units(
            "Disagreement", "disagreement", "S", **_distance(1, of_logits=True)
        ),
        "jsd": _of_units("Jensen-Shannon divergence", "jsd", "", **_distance(1, of_logits=True)),
    },
    plugin=lambda label, code: MeasureKind(label, code, highest=None),
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("robustlens.similarity.metrics"), name)
    raise AttributeError(f"module 'robustlens.similarity' has no attribute '{name}'")
