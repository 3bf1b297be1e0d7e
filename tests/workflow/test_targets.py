"""Builds every target at a tiny size, and tests the numbers in its CSV."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import yaml
from checkout import Checkout
from support import TINY, all_results

from robustlens.experiments.catalogue import ENTRIES, Catalogue
from robustlens.pipeline.stages import job
from robustlens.settings.loading import load_settings, merged_overrides
from robustlens.specs import Embedding, with_upstream
from robustlens.specs.encoding import from_json

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("targets")]

NARROW, WIDE, RESNET_18, RESNET_50 = 25, 26, 60, 158  # taps of WRN-10-1, WRN-10-2 and the ResNets
EPOCHS = 3
# For each panel: its number of rows, and whether it compares a network with itself on the same
# inputs.
HEATMAPS = {
    "fig2": [(NARROW, True)] * 3 + [(NARROW, False)],
    "fig7": [(NARROW, False)] * 4,
    "fig11": [(RESNET_18, True)] * 6,
    "fig12": [(RESNET_18, True), (RESNET_50, True)] * 2,
    "fig13": [(RESNET_18, True), (RESNET_50, True)] * 2,
    "fig14": [(NARROW, True), (NARROW, True), (NARROW, False)],
    "fig15": [(NARROW, True), (NARROW, True), (WIDE, True), (NARROW, True), (NARROW, True)],
    "fig16": [(2, True)] * 6,
    "fig17": [(NARROW, False)] * 6,
    "fig18": [(NARROW, True)] * 3,
    "fig20": [(NARROW, False), (WIDE, False)] * 2,
    "fig21": [(NARROW, False)] * 4,
    "fig22": [(NARROW, False)] * 5,
    "fig23": [(NARROW, True), (WIDE, True)] * 2,
    "fig24": [(NARROW, False), (WIDE, False)],
    "fig25": [(EPOCHS, True)] * 6,
    "fig30": [(3, True)] * 5,
    "fig31": [(NARROW, row == column) for row in range(5) for column in range(row + 1)],
} | {f"fig{number}": [(NARROW, False)] * 4 for number in range(32, 37)}
# For each panel: its number of CKA curves, and its number of loss curves.
CONVERGENCE = {
    "fig6": [(4, 1), (4, 2), (4, 2)],
    "fig26": [(4, 1)] * 2 + [(4, 2)] * 4,
    "fig27": [(4, 2)] * 3,
    "fig28": [(2, 0)],
}
# Rows of each bottleneck target's CSV, where they do not depend on which images are fooled.
BOTTLENECK = {
    "ib_fig1": 3 * 4 * 24,
    "ib_fig2": 2 * 10 * 2,
    "ib_beta": 2 * 10 * 2,
    "ib_fig6": 2 * 12,
    "ib_controls": 2 * 13,
    "ib_taylor": 2 * 2 * 5,
    "ib_nrf": 4 * (2 + 21),
    "ib_nrf_converged": 5 * 21,
    "ib_confidence": 2 * 4 * 2,
    "ib_features": 2 * 4,
    "ib_agreement": 2 * 3,
    "ib_attacks": 2 * 2 * 14,
} | dict.fromkeys(["ib_fig3", "ib_fig4", "ib_fig5"])
TABLES = {"table2": (6, 5), "table3": (2, 7), "robustness_gain": (5, 3)}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("targets"))
    # The jobs run in this process, since hundreds would each wait seconds for their imports. The
    # embeddings are left to Snakemake, because no other test runs their rule.
    with contextlib.chdir(checkout.folder):
        for spec in all_results(config := yaml.safe_load(TINY.read_bytes())):
            if not any(isinstance(need, Embedding) for need in with_upstream(spec, set())):
                job.run(from_json(spec.to_json()), config=merged_overrides(config))
    jobs = checkout.run("all")
    assert jobs.keys() == {"embed_features", "plot_figure", "write_table", "write_report", "all"}
    return checkout


def numbers(checkout, name):
    return pd.read_csv((checkout.folder / ENTRIES[name].target).with_suffix(".csv"))


def panels(checkout, name):
    return [panel for _, panel in numbers(checkout, name).groupby(["panel_row", "panel_column"])]


def test_every_target_is_checked_below_and_none_repeats_another(built):
    others = {"fig8", "fig9", "fig10", "fig19", "fig29", "cka_controls", "claims", "joint_threats"}
    others |= set(BOTTLENECK)
    assert {*HEATMAPS, *CONVERGENCE, *TABLES, *others} == set(ENTRIES)
    contents = {numbers(built, name).to_csv() for name in ENTRIES if name in BOTTLENECK}
    contents |= {numbers(built, name).iloc[:, -1].to_csv() for name in ENTRIES.keys() - BOTTLENECK}
    assert len(contents) == len(ENTRIES)
    assert built.run("all") == {}


@pytest.mark.parametrize("name", HEATMAPS)
def test_heatmaps(built, name):
    for panel, (side, with_itself) in zip(panels(built, name), HEATMAPS[name], strict=True):
        measure = panel["measure"].iloc[0]
        values = panel["value"].to_numpy().reshape(side, side) / (
            2 if "Procrustes" in measure else 1
        )
        # The unbiased estimate of a CKA near zero can be negative.
        assert (-0.3 if measure == "CKA" else 0) <= values.min() < values.max() <= 1 + 1e-6
        assert np.allclose(values.diagonal(), 1, rtol=0, atol=1e-6) == with_itself
        assert np.allclose(values, values.T, rtol=0, atol=1e-6) == with_itself


@pytest.mark.parametrize("name", ["fig9", "fig10"])
def test_standard_deviations(built, name):
    assert len(panels(built, name)) == 2
    for panel in panels(built, name):
        values = panel["value"].to_numpy().reshape(NARROW, NARROW)
        np.testing.assert_allclose(values.diagonal(), 0, atol=1e-6)
        assert 0 <= values.min() < 1e-4 < values.max() < 0.71


@pytest.mark.parametrize("name", CONVERGENCE)
def test_convergence_curves(built, name):
    for panel, counts in zip(panels(built, name), CONVERGENCE[name], strict=True):
        is_cka = panel["measure"].str.contains("CKA")
        cka, loss = (
            panel.loc[rows, "value"].to_numpy().reshape(-1, EPOCHS) for rows in (is_cka, ~is_cka)
        )
        assert (len(cka), len(loss)) == counts
        np.testing.assert_allclose(cka[:, -1], 1, atol=1e-6)
        assert ((cka[:, 0] > 0) & (cka[:, 0] < 1)).all()
        assert (loss > 0).all()


def test_joint_threats_sets_six_networks_side_by_side(built):
    likeness, _, *attacked = panels(built, "joint_threats")
    assert likeness["bar"].tolist() == ["linf", "l2", "JPEG", "Gabor", "Snow"]
    assert likeness["value"].between(0, 0.999).all()
    own_attack = [panel["value"].iloc[row] for row, panel in enumerate(attacked)]
    assert own_attack == pytest.approx(numbers(built, "table2")["adv_val"][1:].tolist(), abs=0.01)
    assert {panel["bar"].iloc[-1] for panel in attacked} == {"Joint"}


def test_examples(built):
    columns = [column for _, column in numbers(built, "fig8").groupby("panel_column")]
    clean, linf, l2, *_ = columns
    assert [panel["image"].tolist() for panel in columns] == [clean["image"].tolist()] * 6
    assert clean["l2"].tolist() == [0] * 4
    np.testing.assert_allclose(linf["linf"], 8 / 255, rtol=1e-5)
    assert l2["l2"].between(0.5, 1 + 1e-5).all()


def test_same_class_shares(built):
    assert [len(panel) for panel in panels(built, "fig19")] == [2 * NARROW, *[2 * RESNET_18] * 2]
    assert numbers(built, "fig19")["value"].between(0, 1, inclusive="neither").all()


def test_the_control_starts_from_an_untrained_network(built):
    curves = numbers(built, "cka_controls").groupby("series", sort=False)
    assert curves.size().to_dict() == {"Standard": EPOCHS, "linf-robust": EPOCHS, "Untrained": 1}
    assert curves["value"].first().nunique() == 3


def test_every_claim_is_measured_and_none_is_decided(built):
    claims = numbers(built, "claims").set_index("claim")
    assert set(claims["verdict"]) == {"inconclusive"}
    by_eye = ["cka_is_clearest", *(f"ib_fig{number}" for number in (3, 4, 5, 6))]
    undefined = ["non_robust_agree"]  # It has no value if a network is never fooled.
    assert claims["value"].drop(by_eye + undefined).notna().all()
    bounded = claims.dropna(subset="low")
    assert bounded["value"].between(bounded["low"], bounded["high"]).all()
    assert set(bounded["interval_over"]) == {"images", "batches", "seeds"}


def test_the_report_command_agrees_with_the_workflow(built):
    paths = [built.folder / "results" / name for name in ("tables/claims.csv", "report/index.html")]
    claims, page = (path.read_text(encoding="utf-8") for path in paths)
    assert page.count("<section") == len(ENTRIES) - 1
    assert "Wrote" in built.robustlens("report")
    assert [path.read_text(encoding="utf-8") for path in paths] == [claims, page]
    assert built.run("all") == {}


def test_freezing(built):
    points = numbers(built, "fig29")
    assert points["x"].tolist() == [1, 2, 1, 2]
    figure = Catalogue(load_settings(yaml.safe_load(TINY.read_bytes()))).layout("fig29")
    models = [model for series in figure.panels[0][0].series for model in series.sources]
    for model, point in zip(models, points.itertuples(), strict=True):
        later = pd.read_csv(built.folder / model.folder / "metrics.csv").query("epoch > @point.x")
        assert point.value == pytest.approx(later["adversarial_val_accuracy"].max(), abs=1e-3)


@pytest.mark.parametrize("name", TABLES)
def test_tables(built, name):
    table = numbers(built, name).filter(regex="^(?!published_)")
    assert table.shape == TABLES[name]
    for column in table.columns[1:]:
        correct = table[column].dropna() / 100 * (20 if column.endswith("train") else 48)
        np.testing.assert_allclose(correct, correct.round(), atol=0.01)
        assert table[column].dropna().between(0, 100).all()
    assert table.isna().sum().sum() == (2 if name == "table2" else 0)


def test_table_2_has_the_contracts_columns(built):
    table = numbers(built, "table2")
    measured = ["clean_train", "clean_val", "adv_train", "adv_val"]
    assert list(table) == ["threat", *measured, *(f"published_{name}" for name in measured)]
    assert table["published_adv_val"][1:].tolist() == [46.34, 45.76, 45.52, 92.47, 67.35]
    assert table["threat"].tolist() == ["none", "linf", "l2", "jpeg", "gabor", "snow"]


def test_the_dag_runs_on_imagenette_and_imagewoof(tmp_path, real_data):
    checkout = Checkout(tmp_path)
    settings = "scale=small", f"data_dir={real_data}", "datasets={digits: null}"
    large = "large_images={size: 64}", "networks={resnets: [resnet-18-w4]}"
    jobs = checkout.run(
        ENTRIES["fig12"].target, ENTRIES["fig13"].target, "--config", *settings, *large
    )
    assert (jobs["prepare_dataset"], jobs["train_model"]) == (2, 4)
    cells = numbers(checkout, "fig13")
    assert [title.split()[0].strip(",") for title in cells["panel"].unique()] == [
        "Imagenette",
        "Imagewoof",
    ]
    np.testing.assert_allclose(cells.query("x == y")["value"], [1] * 2 * RESNET_18, atol=1e-6)


@pytest.mark.parametrize("name", BOTTLENECK)
def test_bottleneck_targets_have_their_rows_and_intervals_hold_their_values(built, name):
    table = numbers(built, name)
    if BOTTLENECK[name]:
        assert len(table) == BOTTLENECK[name]
    else:
        assert table.groupby("panel_row").size().unique().tolist() == [8]
        assert table["attack"].unique().tolist() == ["FGSM", "PGD", "CW", "NRF"]
    for column in [column.removesuffix("_low") for column in table if column.endswith("_low")]:
        low, value, high = table[[f"{column}_low", column, f"{column}_high"]].dropna().to_numpy().T
        assert ((low >= 0) & (low <= value) & (value <= high) & (high <= 100)).all()
    if "value" in table:
        assert table["value"].between(0, 100).all()


def test_the_worst_case_is_no_better_than_any_attack_and_budgets_hold(built):
    for _, rows in numbers(built, "ib_attacks").groupby(["network", "training"]):
        table = rows.set_index("attack")
        bounded = table.loc["fgsm":"autoattack"]
        assert table.loc["worst-linf", "accuracy"] <= bounded["accuracy"].min()
        assert table.loc["worst", "accuracy"] == table["accuracy"].min()
        # At worst, each attack fools other images of those that are right when clean.
        clean = table["accuracy"].iloc[0]
        assert (
            table.loc["worst-linf", "accuracy"] >= clean - (clean - bounded["accuracy"]).sum() - 0.1
        )
        assert bounded["linf"].max() == pytest.approx(0.03)
        assert table.loc["autoattack", "attacks_run"] == "apgd-ce apgd-t fab-t square"


def test_the_two_kinds_of_channel_add_up(built):
    counts = numbers(built, "ib_beta").query("measure == 'Channels'")
    assert counts.groupby(["panel_row", "x"])["value"].sum().tolist() == pytest.approx(
        [32, 32, 64, 64]
    )


def test_the_dag_runs_on_svhn_and_tiny_imagenet(tmp_path, real_data):
    checkout = Checkout(tmp_path)
    settings = "scale=small", f"data_dir={real_data}", "datasets={digits: null}"
    jobs = checkout.run(ENTRIES["ib_fig4"].target, ENTRIES["ib_fig5"].target, "--config", *settings)
    assert (jobs["download_dataset"], jobs["train_model"], jobs["invert_features"]) == (3, 2, 2)
    assert numbers(checkout, "ib_fig4")["label"].between(0, 9).all()
    assert numbers(checkout, "ib_fig5")["label"].str.fullmatch(r"\D+").all()
