"""Fits a linear probe, which is a linear classifier on a frozen model's embedding."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from robustlens.datasets.batching import ImageSource
from robustlens.errors import RobustlensError
from robustlens.evaluation.pools import usual_batch_size
from robustlens.models.heads.wrappers import Encoder
from robustlens.runtime.hardware.devices import as_input
from robustlens.runtime.modes import measuring
from robustlens.runtime.reading.checks import check_images, check_not_random
from robustlens.runtime.reading.inputs import with_accepted_channels
from robustlens.similarity.gram import Floats

MOST_ITERATIONS = 2000


def fit_probe(
    model: nn.Module, source: ImageSource, advance: Callable[[int], object], classes: int = 0
) -> dict[str, Tensor]:
    """Fit a logistic regression to the standardised embedding, and return `weight` and `bias`.

    The standardisation is folded into both tensors, so they apply to the raw embedding. `advance`
    is called with the number of images in each batch.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    encoder, targets = Encoder(model), []
    embeddings: list[Floats] = []
    with measuring(encoder), torch.no_grad():
        for images, labels in source.labelled_batches(usual_batch_size(source)):
            check_images(images)
            inputs = with_accepted_channels(encoder, as_input(encoder, images))
            if not embeddings:
                check_not_random(encoder, inputs)
            embeddings.append(encoder(inputs).double().cpu().numpy())
            targets.append(labels.numpy())
            advance(len(labels))
    features, all_labels = np.concatenate(embeddings), np.concatenate(targets)
    if len(absent := np.setdiff1d(np.arange(max(all_labels.max() + 1, classes, 2)), all_labels)):
        raise RobustlensError(
            f"A probe needs training images of every class, and label {absent[0]} has none. Add "
            "some, or number the classes from 0 without a gap."
        )
    scaler = StandardScaler().fit(features)
    fit = LogisticRegression(max_iter=MOST_ITERATIONS).fit(scaler.transform(features), all_labels)
    weight = fit.coef_ / scaler.scale_
    rows = np.c_[weight, fit.intercept_ - weight @ scaler.mean_]
    rows = np.r_[-rows, rows] / 2 if len(rows) == 1 else rows  # A binary fit has one logit.
    return {"weight": torch.tensor(rows[:, :-1]).float(), "bias": torch.tensor(rows[:, -1]).float()}
