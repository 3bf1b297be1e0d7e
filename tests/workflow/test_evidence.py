"""Tests means, spreads and verdicts over seeds, on `fast_*` targets built at a tiny size."""

import numpy as np
import pandas as pd
import pytest
from checkout import Checkout
from scipy import stats

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("evidence")]
TARGETS = "figures/fast_fig20.pdf", "tables/fast_accuracy.csv", "figures/fast_ib_confidence.pdf"


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    """Return the CSVs of the targets and the claims: for both seeds, for seed 0, and for seed 1."""
    checkout, runs = Checkout(tmp_path_factory.mktemp("evidence")), []
    for seeds in ("2", "[0]", "[1]"):
        jobs = checkout.run(
            *(f"results/{target}" for target in TARGETS), "--config", f"seeds={seeds}"
        )
        assert jobs["train_model"] == (4 if seeds == "2" else 0)
        checkout.robustlens("report")
        paths = [checkout.folder / "results" / target for target in (*TARGETS, "tables/claims.csv")]
        runs.append({path.stem: pd.read_csv(path.with_suffix(".csv")) for path in paths})
    return runs


@pytest.mark.parametrize(
    ("name", "mean", "sd"),
    [
        ("fast_fig20", "value", "sd"),
        ("fast_ib_confidence", "value", "sd"),
        ("fast_accuracy", "clean", "clean_sd"),
    ],
)
def test_a_target_over_seeds_shows_their_mean_and_spread(numbers, name, mean, sd):
    both, *per_seed = (tables[name] for tables in numbers)
    values = np.stack([table[mean] for table in per_seed])
    rounding = 0.011 if name == "fast_accuracy" else 1e-5
    np.testing.assert_allclose(both[mean], values.mean(0), atol=rounding)
    np.testing.assert_allclose(both[sd], values.std(0, ddof=1), atol=rounding)


def test_a_verdict_takes_its_interval_over_the_seeds(numbers):
    both, *per_seed = (
        tables["claims"].set_index("claim").loc["fast_attack_moves_standard"] for tables in numbers
    )
    low, high = stats.ttest_1samp([row["value"] for row in per_seed], 0).confidence_interval()
    assert (both["interval_over"], both["seeds"]) == ("seeds", "0 1")
    assert both["value"] == pytest.approx((low + high) / 2)
    # It is widened to the interval over batches, which is no wider than a single seed's.
    widest = np.nanmax([high - low, *(row["high"] - row["low"] for row in per_seed)])
    assert high - low - 1e-6 <= both["high"] - both["low"] <= widest + 1e-6
    assert both["value"] == pytest.approx((both["low"] + both["high"]) / 2)


def test_scaled_logits_raise_the_confidence(numbers):
    confidence = numbers[1]["fast_ib_confidence"].query("series == 'Mean confidence'")["value"]
    assert 10 < confidence.iloc[0] < confidence.iloc[1] <= 100
