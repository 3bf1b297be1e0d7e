"""Declares each similarity measure."""

import math
from typing import Any

from robustlens.registry import Registry
from robustlens.registry.settings import Setting
from robustlens.similarity.kind import MeasureKind

BATCH_SIZE = 1024  # images in a CKA minibatch, as in Cianfarani et al. 2022
SVCCA_COMPONENTS = 20  # as in the code of that paper


def _of_grams(label: str, code: str, invariant: str, **facts: Any) -> MeasureKind:
    """Declare a measure that is a function of two layers' Gram matrices.

    A measure that is not invariant to translation needs the uncentred Gram matrix.
    """
    gram = "centred" if "T" in invariant else "uncentred"
    defaults: dict[str, Any] = {
        "features": None,
        "decomposes_pairs": code.startswith("shapes"),
        "gram": gram,
    }
    return MeasureKind(
        label, f"robustlens.similarity.{code}", invariant=invariant, **defaults | facts
    )


def _of_units(label: str, function: str, invariant: str, **facts: Any) -> MeasureKind:
    """Declare a measure of units.py, which takes activations that are pooled over space."""
    defaults: dict[str, Any] = {"features": "pooled", "decomposes_pairs": False}
    return MeasureKind(
        label, f"robustlens.similarity.units:{function}", invariant=invariant, **defaults | facts
    )


def _distance(highest: float | None = None, **facts: Any) -> dict[str, Any]:
    """Return the fields that declare a measure to be a distance, which is at most `highest`."""
    return {"is_distance": True, "highest": highest, **facts}


# The fields that all measures of k nearest neighbours share.
_K: dict[str, Any] = {"settings": {"k": Setting(int, 10)}, "revision": 2}

MEASURES = Registry(
    "metric",
    {
        "cka": MeasureKind(
            "CKA", "robustlens.similarity.alignment:Cka", features=None, invariant="OPST"
        ),
        "cka-biased": _of_grams("Biased CKA", "distances:biased_cka", "OPST", needs_baseline=True),
        "cca": MeasureKind(
            "CCA",
            "robustlens.similarity.subspaces:Cca",
            features="pooled",
            decomposes_pairs=False,
            revision=2,
            invariant="OPSTL",
            needs_baseline=True,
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
            needs_baseline=True,
        ),
        "procrustes": MeasureKind(
            "Procrustes (2 - d)",
            "robustlens.similarity.subspaces:Procrustes",
            highest=2.0,
            invariant="OPST",
            needs_baseline=True,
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
            "Second-order cosine",
            "neighbours:second_order_cosine",
            "OPS",
            needs_baseline=True,
            **_K,
        ),
        "distance-correlation": _of_grams(
            "Distance correlation", "distances:distance_correlation", "OPST", needs_baseline=True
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
            **_distance(decomposes_pairs=True, needs_baseline=True),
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
            **_distance(math.pi / 2, needs_baseline=True),
        ),
        "orthogonal-procrustes": _of_grams(
            "Orthogonal Procrustes",
            "shapes:orthogonal_procrustes",
            "OPST",
            **_distance(2**0.5, needs_baseline=True),
        ),
        "size-and-shape": _of_grams(
            "Size and shape", "shapes:size_and_shape", "OPT", **_distance(needs_baseline=True)
        ),
        "aligned-cosine": _of_grams(
            "Aligned cosine", "shapes:aligned_cosine", "OPS", lowest=-1, needs_baseline=True
        ),
        "linear-regression": _of_grams(
            "Linear regression", "shapes:linear_regression", "OPST", needs_baseline=True
        ),
        "gulp": _of_grams(
            "GULP",
            "shapes:gulp",
            "OPSTL",
            **_distance(settings={"ridge": Setting(float, 0.0)}, needs_baseline=True),
        ),
        "eigenspace-overlap": _of_grams(
            "Eigenspace overlap",
            "shapes:eigenspace_overlap",
            "OPSL",
            needs_baseline=True,
            revision=2,
        ),
        "hard-correlation": _of_units(
            "Hard correlation match",
            "hard_correlation",
            "PST",
            lowest=-1,
            needs_baseline=True,
            revision=2,
        ),
        "soft-correlation": _of_units(
            "Soft correlation match",
            "soft_correlation",
            "PST",
            lowest=-1,
            needs_baseline=True,
            revision=2,
        ),
        "permutation-procrustes": _of_units(
            "Permutation Procrustes",
            "permutation_procrustes",
            "P",
            **_distance(needs_baseline=True),
        ),
        "disagreement": _of_units(
            "Disagreement", "disagreement", "S", **_distance(1, of_logits=True)
        ),
        "jsd": _of_units("Jensen-Shannon divergence", "jsd", "", **_distance(1, of_logits=True)),
    },
    plugin=lambda label, code: MeasureKind(label, code, highest=None),
)
