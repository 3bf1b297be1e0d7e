"""Embeds the robust and the non-robust channels, averaged over space, with t-SNE."""

import numpy as np
from sklearn.manifold import TSNE

from robustlens.runtime.sampling import choose_images
from robustlens.specs import Embedding
from robustlens.storage import create_hdf5, open_hdf5

PERPLEXITY = 30


def run(spec: Embedding) -> None:
    """Store each image's 2D point for its robust, non-robust and wrong-label channels."""
    with open_hdf5(spec.distillation.path) as source:
        rows = choose_images(len(source["ids"]), spec.images)
        ids, pooled, labels = (source[name][:][rows] for name in ("ids", "pooled", "labels"))
        robust, wrong = source["masks/true_label/robust"][:][rows], source["masks/wrong_label"]
        parts = {
            "robust": (robust, labels),
            "non_robust": (~robust, labels),
            "wrong_label": (wrong["robust"][:][rows], wrong["target"][:][rows]),
        }
    tsne = TSNE(perplexity=min(PERPLEXITY, (len(rows) - 1) / 3), random_state=0)
    with create_hdf5(spec.path, spec.to_json()) as file:
        file["ids"] = ids
        for name, (mask, classes) in parts.items():
            features = pooled * mask
            # If every mask is empty, all images are one point, which t-SNE cannot take.
            varies = np.ptp(features, axis=0).any()
            file[f"{name}/points"] = tsne.fit_transform(features) if varies else features[:, :2]
            file[f"{name}/labels"] = classes
