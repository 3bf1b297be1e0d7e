"""Computes the statistics that claims rest on, each with its sampling error."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from robustlens.activations.matrices import read_matrix
from robustlens.experiments.layouts import Quantity, Statistic
from robustlens.reporting.regions import region_mean, select_cells
from robustlens.reporting.statistics import Values, estimate, per_image
from robustlens.similarity.gram import Floats
from robustlens.similarity.uncertainty import Uncertain
from robustlens.specs import Model, Result
from robustlens.specs.encoding import from_json
from robustlens.storage import WEIGHTS, open_hdf5, read_metadata
from robustlens.storage.metrics import checked_metrics_path

NEAR_ACCURACY = 10  # Networks within this many percentage points count as equally accurate.


@dataclass(frozen=True)
class Measured:
    """A `Measured` is the value of a statistic, together with its sampling error.

    `over` names the samples that the error is estimated from, such as "images" or "seeds". An
    `obstacle` says why the value cannot decide a claim.
    """

    uncertain: Uncertain
    over: str
    note: str = ""
    obstacle: str = ""
    least_radius: float = 0  # a lower limit on `radius`

    @property
    def radius(self) -> float:
        """Return half the width of the 95% interval, or NaN if the error is unknown."""
        radius = stdtrit(self.uncertain.freedom, 0.975) * np.linalg.norm(self.uncertain.deviations)
        return float(np.maximum(radius, self.least_radius))


def measure(quantity: Quantity) -> Measured:
    """Compute a weighted sum of statistics, with its sampling error.

    The terms of a quantity are measured on the same images, so their errors are paired.

    Every seed is tested on the same images too, so the spread over seeds cannot show the error that
    comes from the choice of images. An interval over seeds is therefore never made narrower than
    the interval over images or batches.
    """
    weights = np.array([weight for weight, _ in quantity.terms])
    parts = [
        STATISTICS.get(statistic.name, _of_images)(statistic) for _, statistic in quantity.terms
    ]
    values = weights * [part.uncertain.value for part in parts]
    deviations = weights @ np.stack([part.uncertain.deviations for part in parts])
    sampled = Measured(
        Uncertain(values.sum(), deviations, min(part.uncertain.freedom for part in parts)),
        parts[0].over,
        " ".join(dict.fromkeys(part.note for part in parts if part.note)),
        " ".join(dict.fromkeys(part.obstacle for part in parts if part.obstacle)),
        max(weights[weights > 0].sum(), -weights[weights < 0].sum())
        * max(part.least_radius for part in parts),
    )
    if quantity.seeds == 1:
        return sampled
    per_seed = quantity.seeds * values.reshape(quantity.seeds, -1).sum(1)
    least_radius = float(np.fmax(sampled.radius, sampled.least_radius))
    return replace(
        sampled,
        uncertain=Uncertain.from_parts(values.sum(), per_seed),
        over="seeds",
        least_radius=least_radius,
    )


def history(model: Result) -> pd.DataFrame:
    """Read a trained model's metrics, with a row for each epoch."""
    return pd.read_csv(checked_metrics_path(model.path.parent), index_col="epoch")


def trained_model(stored: Result) -> Model:
    """Read a trained model's full spec from the metadata of its weights."""
    model: Model = from_json(read_metadata(stored.path.with_name(WEIGHTS))["spec"])
    return model


def validation_images(model: Model) -> int:
    """Return the number of images on which the model was validated during training."""
    with open_hdf5(model.dataset.path) as file:
        return min(model.recipe.validation_images, len(file["test/labels"]))


def _of_images(statistic: Statistic) -> Measured:
    """Measure a statistic that is a mean over images."""
    return _mean_of(*per_image(statistic))


def _mean_of(values: Values, among: Values | None = None) -> Measured:
    """Average the values where `among` is true. A mean of booleans is given in percent."""
    among = np.ones(len(values), bool) if among is None else among
    counted, count = among * values * (100.0 if values.dtype == bool else 1.0), among.sum()
    if count < 2:
        return Measured(Uncertain(np.array(np.nan), np.zeros(len(values)), 0), "images")
    value = counted.sum() / count
    deviations = among * (counted - value) / math.sqrt(count * (count - 1))
    # The rule of three: even if all n images agree, up to 3 / n of the population may differ.
    radius = 300 / count if values.dtype == bool else 0
    return Measured(Uncertain(value, deviations, int(count) - 1), "images", least_radius=radius)


def _similarity(statistic: Statistic) -> Measured:
    return Measured(region_mean(read_matrix(statistic.sources[0].path), statistic), "batches")


def _at_matched_accuracy(statistic: Statistic) -> Measured:
    """Measure the similarity at the epoch whose clean accuracy is nearest to another run's.

    The three sources are a comparison of the model's epochs, an evaluation of those epochs, and an
    evaluation of the other run, whose last epoch is the one to match.
    """
    own_accuracy, other_accuracy = (_accuracy_by_epoch(source) for source in statistic.sources[1:])
    wanted = other_accuracy[max(other_accuracy)]
    epoch = min(
        own_accuracy.keys() - {0}, key=lambda candidate: abs(own_accuracy[candidate] - wanted)
    )
    note = f"Epoch {epoch} has {own_accuracy[epoch]:.1f}% against {wanted:.1f}%."
    obstacle = f"No epoch is within {NEAR_ACCURACY} points." * (
        abs(own_accuracy[epoch] - wanted) > NEAR_ACCURACY
    )
    return replace(_similarity(replace(statistic, epoch=epoch)), note=note, obstacle=obstacle)


def _accuracy_by_epoch(evaluation: Result) -> dict[int, float]:
    with open_hdf5(evaluation.path) as file:
        epochs = [int(name) for name in file["epochs"]]
    statistics = {
        epoch: Statistic("clean_accuracy", (evaluation,), epoch=epoch) for epoch in epochs
    }
    return {epoch: float(estimate(statistic).value) for epoch, statistic in statistics.items()}


def _spread(over: str, statistic: Statistic) -> Measured:
    """Measure each cell's standard deviation over repeated comparisons, averaged over the cells."""
    repeats = np.stack([read_matrix(source.path).values for source in statistic.sources])
    repeats = repeats[:, np.isfinite(repeats).all(0)]

    def spread(matrices: Floats) -> Floats:
        return np.asarray(matrices.std(0, ddof=1).mean())

    if len(repeats) < 3:
        return Measured(Uncertain.unknown(spread(repeats)), over)
    left_out = np.stack([spread(np.delete(repeats, repeat, 0)) for repeat in range(len(repeats))])
    return Measured(Uncertain.jackknife(spread(repeats), left_out), over)


def _dip(statistic: Statistic, epochs: slice | None = None) -> Measured:
    """Measure the largest fall between two epochs in a layer's CKA with its final epoch."""
    cells = select_cells(read_matrix(statistic.sources[0].path), statistic)
    epochs = epochs or slice(math.ceil(statistic.region.rows[1] * len(cells.value)))
    curve, deviations = cells.value[epochs, -1], cells.deviations[:, epochs, -1]
    trough = int(np.argmax(np.maximum.accumulate(curve) - curve))
    peak = int(np.argmax(curve[: trough + 1]))
    fall = curve[peak] - curve[trough], deviations[:, peak] - deviations[:, trough]
    return Measured(Uncertain(*fall, cells.freedom), "batches")


def _dip_after_overfitting(statistic: Statistic) -> Measured:
    """Measure the dip after the lowest adversarial validation loss, minus the dip before it."""
    best_row = int(history(statistic.sources[1])["adversarial_val_loss"].argmin())
    after, before = (
        _dip(statistic, epochs).uncertain for epochs in (slice(best_row, None), slice(best_row + 1))
    )
    excess = after.value - before.value, after.deviations - before.deviations
    return Measured(
        Uncertain(*excess, after.freedom), "batches", f"Lowest loss: epoch {best_row + 1}."
    )


def _freezing_gain(statistic: Statistic) -> Measured:
    """Measure the difference between two runs' best adversarial accuracies after their freezes.

    Validation stores no per-image predictions, so the two errors are binomial and are treated as
    unpaired.
    """
    best, errors = [], []
    for source in statistic.sources:
        model = trained_model(source)
        images = validation_images(model)
        assert model.freeze is not None
        best.append(history(source)["adversarial_val_accuracy"].loc[model.freeze.epoch + 1 :].max())
        errors.append(math.sqrt(best[-1] * (100 - best[-1]) / images))
    return Measured(Uncertain(best[0] - best[1], np.array(errors), images - 1), "images")


def _clustered(statistic: Statistic) -> Measured:
    """Measure the percentage of embedded points whose nearest neighbour has the same class.

    The statistic's `mask` names the part of the embedding.
    """
    from sklearn.neighbors import NearestNeighbors  # slow to import, and rarely needed

    with open_hdf5(statistic.sources[0].path) as file:
        points, labels = (file[statistic.mask][key][:] for key in ("points", "labels"))
    nearest = NearestNeighbors(n_neighbors=1).fit(points).kneighbors(return_distance=False)
    share = _mean_of(labels[nearest[:, 0]] == labels)
    # Two mutual neighbours always have the same outcome, which at most doubles the variance.
    return replace(
        share, uncertain=replace(share.uncertain, deviations=2**0.5 * share.uncertain.deviations)
    )


def _taylor_error(order: int, statistic: Statistic) -> Measured:
    """Measure the mean error of the logits' Taylor expansion, at the fitted scale of the noise."""
    with open_hdf5(statistic.sources[0].path) as file:
        fitted = list(file.attrs["taylor_scales"]).index(1)
        return _mean_of(file["taylor_errors"][:, fitted, order])


STATISTICS: dict[str, Callable[[Statistic], Measured]] = {
    "similarity": _similarity,
    "at_matched_accuracy": _at_matched_accuracy,
    "spread_over_seeds": partial(_spread, "seeds"),
    "spread_over_shuffles": partial(_spread, "shuffles"),
    "dip": _dip,
    "dip_after_overfitting": _dip_after_overfitting,
    "freezing_gain": _freezing_gain,
    "clustered": _clustered,
    "zero_order_error": partial(_taylor_error, 0),
    "first_order_error": partial(_taylor_error, 1),
}
