"""Single numbers from stored results. A share is in percent, with Wilson's 95% interval."""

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
    """`value` is NaN if no image qualifies. `images` counts all that were measured, of `split`."""

    value: float | str
    images: int
    split: str
    interval: tuple[float, float] | None = None
    decimals: int = 2
    published: float | None = None
    runs: int = 1
    sd: float = math.nan  # over the runs. Where there are several, `interval` is one sd either way.


def estimate(statistic: Statistic) -> Estimate:
    if statistic.runs > 1:
        each = [estimate(one) for one in statistic.each_run]
        if isinstance(each[0].value, str):
            return each[0]
        values = np.array([one.value for one in each], float)
        mean, sd = float(values.mean()), float(values.std(ddof=1))
        return replace(each[0], value=mean, interval=(mean - sd, mean + sd), runs=len(each), sd=sd)
    name, source = statistic.name, statistic.sources[0].path
    if name == "similarity":
        matrix = read_matrix(source)
        return Estimate(float(region_mean(matrix, statistic).value), matrix.images, "test")
    with open_hdf5(source) as file:
        if name == "audited_accuracy":  # A random model's image may be right in some of its draws.
            shares = file["worst"][:]
            interval = wilson(round(shares.sum()), len(shares))
            return Estimate(100 * float(shares.mean()), len(shares), "test", interval)
        origin = len(file["labels"]), file.attrs["split"]
        if name == "attacks_run":
            return Estimate(file.attrs["attacks"], *origin)
        if name in DISTORTIONS:
            return Estimate(float(DISTORTIONS[name](file["final"][name][:])), *origin, decimals=5)
    values, among = per_image(statistic)
    origin = len(values), origin[1]
    if not len(values := values[among]):
        return Estimate(math.nan, *origin, (math.nan, math.nan))
    if values.dtype == bool:
        return Estimate(100 * float(values.mean()), *origin, wilson(int(values.sum()), len(values)))
    return Estimate(float(values.mean()), *origin)


def per_image(statistic: Statistic) -> tuple[Values, Values]:
    """Each image's value, which is bool for a share, and whether the image counts."""
    with ExitStack() as stack:
        files = [stack.enter_context(open_hdf5(source.path)) for source in statistic.sources]
        file, name = files[0], statistic.name
        if name == "clean_accuracy":
            answers = file[snapshot_group(statistic.epoch)]["clean_prediction"][:]
            values = answers == file["labels"][:]
        elif name == "accuracy":
            each = [_withstood(one, statistic.limit, statistic.epoch) for one in files]
            if len({*map(len, each)}) > 1:  # A smaller set of images lies within every larger one.
                ids = [one["ids"][:] for one in files]
                shared = (np.isin(one, min(ids, key=len)) for one in ids)
                each = [one[rows] for one, rows in zip(each, shared, strict=True)]
            values = np.all(each, axis=0)
        elif name == "confidence":
            values = 100 * file["confidence"][:]
        else:
            return _of_mask(file, statistic.mask)[name]
    return values, np.ones(len(values), bool)


def wilson(successes: int, trials: int) -> tuple[float, float]:
    low, high = binomtest(successes, trials).proportion_ci(method="wilson")
    return 100 * float(low), 100 * float(high)


def _withstood(file: h5py.File, limit: float | None, epoch: int | None) -> Values:
    """A change of more than `limit` in RMS does not count: the clean image stands in its place."""
    final = file[snapshot_group(epoch)]
    answers = final["adversarial_prediction"][:]
    if limit is not None:
        answers = np.where(final["rms"][:] <= limit, answers, final["clean_prediction"][:])
    correct: Values = answers == file["labels"][:]
    return correct


def _of_mask(file: h5py.File, mask_name: str) -> dict[str, tuple[Values, Values]]:
    mask = {key: column[:] for key, column in file["masks"][mask_name].items()}
    labels, answers, runner_up = (file[key][:] for key in ("labels", "prediction", "runner_up"))
    robust, paper = mask["robust"], file["masks/true_label/robust"][:]
    fooled = (file["clean_prediction"][:] == labels) & (answers != labels)
    everyone = mask.get("valid", np.ones(len(labels), bool))
    union = (robust | paper).sum(1)
    return {
        "accuracy_of_all": (answers == labels, everyone),
        "robust_accuracy": (mask["robust_prediction"] == labels, everyone),
        "non_robust_accuracy": (mask["non_robust_prediction"] == labels, everyone),
        "follows_target": (mask["robust_prediction"] == mask.get("target", labels), everyone),
        "robust_channels": (robust.sum(1), everyone),
        "non_robust_channels": ((~robust).sum(1), everyone),
        "empty": (~robust.any(1), everyone),
        "overlap": (100 * (robust & paper).sum(1) / union.clip(1), union > 0),
        "agreement": (mask["non_robust_prediction"] == answers, everyone),
        "agreement_fooled": (mask["non_robust_prediction"] == answers, fooled),
        "runner_up_agreement": (mask["non_robust_prediction"] == runner_up, everyone),
        "attack_hits_runner_up": (answers == runner_up, fooled),
    }


DISTORTIONS: dict[str, Callable[[Values], Any]] = {
    "rms": lambda each: np.sqrt(np.square(each).mean()),
    "linf": np.max,
}
