"""Tests the verdicts and intervals of claims, on made-up results whose true values are known."""

import json
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from support import tiny_model

from robustlens.experiments.layouts import Claim, Claims, Quantity, Region, Statistic, Stored
from robustlens.models.tensor_files import write_tensors
from robustlens.reporting.quantities import STATISTICS
from robustlens.reporting.verdicts import FAILS, HOLDS, INCONCLUSIVE, judge, tabulate_claims
from robustlens.specs import Freeze
from robustlens.storage import WEIGHTS, create_hdf5

pytestmark = pytest.mark.usefixtures("in_empty_folder")
IMAGES, NUMBERS = 400, count()


def stored(contents, **attributes):
    path = Path(f"{next(NUMBERS)}.h5")
    with create_hdf5(path, "{}") as file:
        file.update(contents)
        file.attrs.update({"split": "test"} | attributes)
    return Stored(str(path))


def matrix(values, epochs=(-1,), freedom=3):
    """Store `values` as a comparison, and return the stored result.

    Each cell above the diagonal has a standard error of 0.02 times the square root of its row's
    number, counted from 1.
    """
    side = len(values)
    errors = np.triu(np.ones((side, side)), 1) * np.sqrt(np.arange(1, side + 1))[:, None]
    contents = {"values": values, "deviations": np.multiply.outer([0.01, -0.01] * 2, errors)}
    for axis in ("rows", "columns"):
        contents[f"{axis}/member"], contents[f"{axis}/layer"] = [0] * side, ["tap"] * side
        contents[f"{axis}/epoch"] = np.repeat(epochs, side // len(epochs))
    return stored(contents, metric="cka", images=IMAGES, freedom=freedom)


def run(**columns):
    """Write a training's metrics.csv with these columns, and return the stored result."""
    folder = Path(f"run{next(NUMBERS)}")
    folder.mkdir()
    pd.DataFrame(columns).rename(lambda row: row + 1).to_csv(
        folder / "metrics.csv", index_label="epoch"
    )
    return Stored(str(folder / "receipt.json"))


def right(share):
    """Return predictions of which the given share are 1, which is every image's true label."""
    return (np.arange(IMAGES) < share * IMAGES).astype(int)


def evaluation(share):
    return stored({"labels": right(1), "final/adversarial_prediction": right(share)})


def quantity_of(name, *sources, **details):
    """Return the quantity that consists of a single statistic."""
    return Quantity(((1, Statistic(name, sources, **details)),))


def corner(level):
    """Return a similarity of `level` between the first and the last of two layers."""
    return quantity_of("similarity", matrix([[1, level], [level, 1]]), region=Region(apart=(1, 1)))


def matched(level, wanted=0.6):
    """Return a similarity at matched accuracy, which is `level` at the epoch with 62% accuracy."""

    def accuracies(shares):
        answers = {f"epochs/{n}/clean_prediction": right(share) for n, share in enumerate(shares)}
        return stored({"labels": right(1)} | answers)

    blocks = np.kron(np.diag([9, -9, level, 9]), np.ones((2, 2)))  # Only epoch 2 may be used.
    sources = matrix(blocks, range(4)), accuracies([0.1, 0.4, 0.62, 0.8]), accuracies([0.1, wanted])
    return quantity_of("at_matched_accuracy", *sources, region=Region(apart=(1, 1)))


def spread(name):
    steps = np.arange(30) - 14.5
    return lambda level: quantity_of(
        name, *(matrix([[value]]) for value in level * steps / steps.std(ddof=1))
    )


def to_final(*curve):
    """Store a comparison of epochs in which `curve` is each epoch's similarity to the last."""
    values = np.ones((len(curve), len(curve)))
    values[:, -1] = curve
    return matrix(values, range(1, len(curve) + 1))


def frozen(best):
    """Store a training that froze after epoch 1, and whose best accuracy after that is `best`."""
    model = tiny_model(freeze=Freeze("block1", 1))
    model = replace(model, recipe=replace(model.recipe, validation_images=IMAGES))
    with create_hdf5(model.dataset.path, "{}") as file:
        file["test/labels"] = right(1)
    training = run(adversarial_val_accuracy=[100, best, 0])  # Epoch 1 precedes the freeze.
    write_tensors(training.path.with_name(WEIGHTS), {"w": torch.ones(1)}, {"spec": model.to_json()})
    return training


def embedding(level):
    """Return the clustering score of close pairs of points.

    In the share `level` of the pairs, both points have the same class.
    """
    pairs = np.arange(IMAGES) // 2
    points = np.stack([10.0 * pairs, np.arange(IMAGES) % 2], axis=1)
    labels = np.where(right(level), 0, np.arange(IMAGES) % 2)
    return (
        quantity_of(
            "clustered", stored({"part/points": points, "part/labels": labels}), mask="part"
        )
        * 0.01
    )


def taylor(name, order):
    def quantity(level):
        errors = np.full((IMAGES, 2, 2), 9.0)
        errors[:, 1, order] = level + np.resize([0.1, -0.1], IMAGES)
        return quantity_of(name, stored({"taylor_errors": errors}, taylor_scales=[0.1, 1]))

    return quantity


def over_seeds(level, step=0.04):
    runs = [corner(level + shift).terms[0][1] for shift in (-step, 0, step)]
    return Quantity(tuple((1 / 3, statistic) for statistic in runs), seeds=3)


# Each function returns a quantity whose true value is the function's argument.
KINDS = {
    "accuracy": lambda level: quantity_of("accuracy", evaluation(level)) * 0.01,
    "similarity": corner,
    "over seeds": over_seeds,
    "at_matched_accuracy": matched,
    "spread_over_seeds": spread("spread_over_seeds"),
    "spread_over_shuffles": spread("spread_over_shuffles"),
    "dip": lambda level: quantity_of("dip", to_final(0.3, 0.95, 0.95 - level, 1)),
    "dip_after_overfitting": lambda level: quantity_of(
        "dip_after_overfitting",
        to_final(0.3, 0.25, 1, 0.95 - level, 1),
        run(adversarial_val_loss=[3, 2, 1, 2, 3]),
    ),
    "freezing_gain": lambda level: (
        quantity_of("freezing_gain", frozen(5 + 100 * level), frozen(5)) * 0.01
    ),
    "clustered": embedding,
    "zero_order_error": taylor("zero_order_error", 0),
    "first_order_error": taylor("first_order_error", 1),
}


def claim(*parts, **settings):
    named = tuple((f"part {number}", part) for number, part in enumerate(parts))
    return Claim("name", ("fig2",), "A paper", "It is large.", "A level", named, **settings)


def test_every_kind_of_measure_is_tried():
    assert STATISTICS.keys() <= KINDS.keys()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("level", "verdict"), [(0.9, HOLDS), (0.1, FAILS), (0.5, INCONCLUSIVE)])
def test_each_kind_of_check_gives_each_verdict(kind, level, verdict):
    row = judge(claim(KINDS[kind](level), above=0.5))
    assert row["low"] < row["value"] == pytest.approx(level)
    assert row["verdict"] == verdict
    opposite = {HOLDS: FAILS, FAILS: HOLDS}.get(verdict, verdict)
    assert judge(claim(KINDS[kind](level), below=0.5))["verdict"] == opposite


@pytest.mark.parametrize(
    ("level", "verdict"), [(0.2, FAILS), (0.4, INCONCLUSIVE), (0.5, HOLDS), (0.8, FAILS)]
)
def test_a_band(level, verdict):
    assert judge(claim(corner(level), above=0.4, below=0.6))["verdict"] == verdict


def test_an_interval_over_images_is_the_paired_t_tests():
    row = judge(
        claim(
            quantity_of("accuracy", evaluation(0.6)) - quantity_of("accuracy", evaluation(0.5)),
            above=0,
        )
    )
    expected = stats.ttest_rel(100.0 * right(0.6), 100.0 * right(0.5)).confidence_interval()
    assert (row["low"], row["high"], row["interval_over"]) == (
        *map(pytest.approx, expected),
        "images",
    )


def test_an_interval_over_seeds_is_the_t_tests():
    row = judge(claim(over_seeds(0.5), above=0))
    expected = stats.ttest_1samp([0.46, 0.5, 0.54], 0).confidence_interval()
    assert (row["low"], row["high"], row["interval_over"]) == (
        *map(pytest.approx, expected),
        "seeds",
    )


def test_seeds_that_agree_leave_the_error_of_the_images():
    agreeing, single = (
        judge(claim(quantity, above=0)) for quantity in (over_seeds(0.5, 0), corner(0.5))
    )
    assert agreeing["low"] == pytest.approx(single["low"])
    assert agreeing["low"] == pytest.approx(0.5 - 0.01 * stats.t.ppf(0.975, 3))


def test_a_few_images_that_all_agree_decide_nothing():
    few = stored({"labels": [1] * 4, "final/adversarial_prediction": [1] * 4})
    assert judge(claim(quantity_of("accuracy", few), above=50))["verdict"] == INCONCLUSIVE
    assert (
        judge(claim(quantity_of("accuracy", evaluation(1)), above=50))["low"] == 100 - 300 / IMAGES
    )


def test_the_weakest_part_decides():
    for levels, verdict in ((0.9, 0.7), HOLDS), ((0.9, 0.5), INCONCLUSIVE), ((0.5, 0.1), FAILS):
        row = judge(claim(*map(corner, levels), above=0.5))
        assert (row["verdict"], row["part"], row["value"]) == (verdict, "part 1", levels[1])


@pytest.mark.parametrize("level", [0.1, 0.9])
@pytest.mark.parametrize(
    ("accuracies", "reason"),
    [
        ({"clean_val_accuracy": [80, 11]}, "WRN did not learn: 11.0% clean"),
        ({"clean_val_accuracy": [80], "adversarial_val_accuracy": [2]}, "2.0% adversarial"),
    ],
)
def test_networks_that_did_not_learn_decide_nothing(level, accuracies, reason):
    row = judge(claim(corner(level), above=0.5, networks=(("WRN", run(**accuracies), 30),)))
    assert (row["verdict"], row["value"]) == (INCONCLUSIVE, level)
    assert reason in row["reason"]


def test_networks_that_learnt_decide():
    networks = (("WRN", run(clean_val_accuracy=[11, 80]), 30),)
    assert judge(claim(corner(0.9), above=0.5, networks=networks))["verdict"] == HOLDS


@pytest.mark.parametrize(
    ("quantity", "settings", "reason"),
    [
        (lambda: corner(0.9), {"obstacle": "It is a demo."}, "It is a demo."),
        (lambda: corner(np.nan), {}, "undefined"),
        (lambda: quantity_of("similarity", matrix([[0.9]], freedom=0)), {}, "Too few batches"),
        (lambda: matched(0.9, wanted=0.95), {}, "No epoch is within 10 points"),
    ],
)
def test_other_obstacles(quantity, settings, reason):
    row = judge(claim(quantity(), above=0.5, **settings))
    assert row["verdict"] == INCONCLUSIVE
    assert reason in row["reason"]


def test_a_region_leaves_out_constant_layers():
    values = np.arange(25.0).reshape(5, 5)
    values[4] = np.nan
    distant = quantity_of("similarity", matrix(values), region=Region(apart=(0.75, 1)))
    assert judge(claim(distant, above=0))["value"] == np.mean([3, 4, 9, 15])


def test_the_table_has_a_row_for_measured_and_unmeasured_claims():
    both = claim(corner(0.9), above=0.5, published=0.8), claim(obstacle="By eye.")
    numbers, latex = tabulate_claims(Claims("claims", "Title", "100% real.", both))
    assert json.loads(numbers[["verdict", "published"]].to_json(orient="values")) == [
        [HOLDS, 0.8],
        [INCONCLUSIVE, None],
    ]
    assert r"100\% real" in latex
    assert "name & holds & 0.900 (0.868 to 0.932) & above 0.5" in latex
