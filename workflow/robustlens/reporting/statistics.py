"""Computes single numbers from stored results.

A proportion is given in percent, with Wilson's 95% interval.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from robustlens.activations.matrices import read_matrix
from robustlens.experiments.layouts import Statistic
from robustlens.reporting.regions import region_mean
from robustlens.storage import open_hdf5, snapshot_group

Values = NDArray[Any]


@dataclass(frozen=True)
class Estimate:
    """An `Estimate` is the value of a statistic, with what a table or a figure prints beside it.

    `images` counts all the images that were measured, and `split` names the dataset's split that
    they come from. `value` is NaN if none of them qualifies for the statistic.
    """

    value: float | str
    images: int
    split: str
    interval: tuple[float, float] | None = None
    decimals: int = 2
    published: float | None = None
    runs: int = 1
    # The standard deviation over runs. With several runs, `interval` is the mean ± `sd`.
    sd: float = math.nan


def estimate(statistic: Statistic) -> Estimate:
    """Compute a statistic from its stored results. With several runs, return their mean."""
    if statistic.runs > 1:
        per_run = [estimate(run) for run in statistic.each_run]
        if isinstance(per_run[0].value, str):
            return per_run[0]
        values = np.array([run.value for run in per_run], float)
        mean, sd = float(values.mean()), float(values.std(ddof=1))
        return replace(
            per_run[0], value=mean, interval=(mean - sd, mean + sd), runs=len(per_run), sd=sd
        )
    name, source = statistic.name, statistic.sources[0].path
    if name == "similarity":
        matrix = read_matrix(source)
        return Estimate(float(region_mean(matrix, statistic).value), matrix.images, "test")
    with open_hdf5(source) as file:
        if name == "audited_accuracy":
            # These are fractions, since a randomised model may be right in only some draws.
            shares = file["worst"][:]
            interval = wilson(round(shares.sum()), len(shares))
            return Estimate(100 * float(shares.mean()), len(shares), "test", interval)
        count_and_split = len(file["labels"]), file.attrs["split"]
        if name == "attacks_run":
            return Estimate(file.attrs["attacks"], *count_and_split)
        if name in DISTORTIONS:
            return Estimate(
                float(DISTORTIONS[name](file["final"][name][:])), *count_and_split, decimals=5
            )
    values, among = per_image(statistic)
    count_and_split = len(values), count_and_split[1]
    if not len(values := values[among]):
        return Estimate(math.nan, *count_and_split, (math.nan, math.nan))
    if values.dtype == bool:
        return Estimate(
            100 * float(values.mean()), *count_and_split, wilson(int(values.sum()), len(values))
        )
    return Estimate(float(values.mean()), *count_and_split)


def per_image(statistic: Statistic) -> tuple[Values, Values]:
    """Return each image's value, and a mask of the images that count towards the statistic.

    The values are booleans if the statistic is a proportion.
    """
    with ExitStack() as stack:
        files = [stack.enter_context(open_hdf5(source.path)) for source in statistic.sources]
        file, name = files[0], statistic.name
        if name == "clean_accuracy":
            predictions = file[snapshot_group(statistic.epoch)]["clean_prediction"][:]
            values = predictions == file["labels"][:]
        elif name == "accuracy":
            per_attack = [_withstood(file, statistic.limit, statistic.epoch) for file in files]
            if (
                len({*map(len, per_attack)}) > 1
            ):  # A smaller set of images lies within every larger one.
                ids = [file["ids"][:] for file in files]
                shared = (np.isin(file_ids, min(ids, key=len)) for file_ids in ids)
                per_attack = [
                    correct[rows] for correct, rows in zip(per_attack, shared, strict=True)
                ]
            values = np.all(per_attack, axis=0)
        elif name == "confidence":
            values = 100 * file["confidence"][:]
        else:
            return _of_mask(file, statistic.mask)[name]
    return values, np.ones(len(values), bool)


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a proportion, in percent."""
    low, high = binomtest(successes, trials).proportion_ci(method="wilson")
    return 100 * float(low), 100 * float(high)


def _withstood(file: h5py.File, limit: float | None, epoch: int | None) -> Values:
    """Return whether each image is classified correctly under the attack.

    A perturbation whose RMS exceeds `limit` does not count, and the prediction on the clean image
    is used in its place.
    """
    snapshot = file[snapshot_group(epoch)]
    predictions = snapshot["adversarial_prediction"][:]
    if limit is not None:
        predictions = np.where(
            snapshot["rms"][:] <= limit, predictions, snapshot["clean_prediction"][:]
        )
    correct: Values = predictions == file["labels"][:]
    return correct


def _of_mask(file: h5py.File, mask_name: str) -> dict[str, tuple[Values, Values]]:
    """Return every statistic of a distillation's mask by name, in the form of `per_image`."""
    mask = {key: column[:] for key, column in file["masks"][mask_name].items()}
    labels, predictions, runner_up = (file[key][:] for key in ("labels", "prediction", "runner_up"))
    robust, paper_mask = mask["robust"], file["masks/true_label/robust"][:]
    fooled = (file["clean_prediction"][:] == labels) & (predictions != labels)
    valid = mask.get("valid", np.ones(len(labels), bool))
    union = (robust | paper_mask).sum(1)
    return {
        "accuracy_of_all": (predictions == labels, valid),
        "robust_accuracy": (mask["robust_prediction"] == labels, valid),
        "non_robust_accuracy": (mask["non_robust_prediction"] == labels, valid),
        "follows_target": (mask["robust_prediction"] == mask.get("target", labels), valid),
        "robust_channels": (robust.sum(1), valid),
        "non_robust_channels": ((~robust).sum(1), valid),
        "empty": (~robust.any(1), valid),
        "overlap": (100 * (robust & paper_mask).sum(1) / union.clip(1), union > 0),
        "agreement": (mask["non_robust_prediction"] == predictions, valid),
        "agreement_fooled": (mask["non_robust_prediction"] == predictions, fooled),
        "runner_up_agreement": (mask["non_robust_prediction"] == runner_up, valid),
        "attack_hits_runner_up": (predictions == runner_up, fooled),
    }


DISTORTIONS: dict[str, Callable[[Values], Any]] = {
    "rms": lambda per_image_rms: np.sqrt(np.square(per_image_rms).mean()),
    "linf": np.max,
}
