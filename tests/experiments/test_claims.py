"""Tests how the papers' claims are defined: their targets, their terms and their obstacles."""

from itertools import product

import pytest
from support import cifar_files, write_folder

from robustlens.experiments.catalogue import ENTRIES, Catalogue
from robustlens.experiments.layouts import results_in
from robustlens.settings.loading import load_settings
from robustlens.specs import with_upstream


def claims(**config):
    catalogue = Catalogue(load_settings(config))
    return catalogue, {claim.name: claim for claim in catalogue.layout("claims").claims}


@pytest.mark.parametrize("scale", ["demo", "small", "long", "paper"])
def test_building_its_targets_is_enough_for_a_claim(scale):
    catalogue, by_name = claims(scale=scale)
    assert len(by_name) == len(catalogue.layout("claims").claims)
    for claim in by_name.values():
        built = set()
        for name in claim.targets:
            list(with_upstream(catalogue.layout(name), built))
        assert {result.path for result in results_in(claim)} <= built, claim.name


def test_every_figure_that_claims_something_has_a_claim():
    covered = {target for claim in claims()[1].values() for target in claim.targets}
    # Figure 7 is a part of Figure 31, and Figure 8 only illustrates.
    unclaimed = {"fig7", "fig8", "robustness_gain", "claims"}
    assert ENTRIES.keys() - covered == unclaimed


def test_the_demo_decides_nothing_even_on_real_data():
    for config in ({}, {"datasets": {"digits": None}}):
        assert {claim.obstacle for claim in claims(**config)[1].values()} == {
            "The demo scale is no evidence."
        }


def test_stand_ins_and_samples_decide_nothing(tmp_path):
    for config in (
        {"datasets": {"digits": 99}},
        {"data_dir": write_folder(tmp_path, cifar_files())},
    ):
        assert "Not the paper's data" in claims(scale="small", **config)[1]["long_range"].obstacle


def test_the_paper_scale_can_decide_all_that_can_be_measured():
    by_name = claims(scale="paper")[1]
    assert {name for name, claim in by_name.items() if claim.obstacle} == {
        "cka_is_clearest",
        *(f"ib_fig{n}" for n in (3, 4, 5, 6)),
    }
    assert len(by_name["smallest_budget_differs"].networks) == 1 + 5
    assert (
        by_name["table3_1_standard_clean"].published,
        by_name["table2_snow_attacked"].published,
    ) == (91.23, 67.35)
    assert len(by_name["long_range"].networks) == 2


@pytest.mark.parametrize(
    ("config", "name", "obstacle"),
    [
        ({"scale": "small"}, "long_range_matched", ""),
        ({"scale": "long"}, "wide_robust_dips", ""),
        ({"scale": "long"}, "width_helps", ""),
        (
            {"scale": "paper", "datasets": {"cifar10_train_images": 5000}},
            "table2_none_clean",
            "Not the",
        ),
        ({"scale": "paper", "training": {"epochs": 200}}, "later_freezing_is_free", "with itself"),
        ({"scale": "small", "sweeps": {"budget_factors": [1]}}, "budget_parts_linf_snow", "itself"),
        ({"scale": "small"}, "table2_none_clean", "Not the paper's network"),
        ({"scale": "small"}, "trades_is_steadier", "fewer than 50 epochs"),
        ({"scale": "small"}, "attack_moves_wide", "widths span less"),
        ({"scale": "small"}, "unlike_at_any_width", "widths span less"),
        ({"scale": "small"}, "long_range_robustbench", "stand in"),
        (
            {"scale": "paper", "threats": {"snow": {"eps": 1}}},
            "table2_snow_clean",
            "Not the paper's",
        ),
        ({"scale": "paper", "threats": {"snow": {"eps": 1}}}, "table2_l2_clean", ""),
    ],
)
def test_what_a_scale_cannot_test(config, name, obstacle):
    reason = claims(**config)[1][name].obstacle
    assert obstacle in reason
    assert bool(reason) == bool(obstacle)


def test_the_threat_models_groups_are_the_papers():
    ((_, quantity),) = claims(scale="paper")[1]["norms_group"].parts
    weights = {
        " ".join(
            sorted(
                side[0].model.label
                for side in (statistic.sources[0].left, statistic.sources[0].right)
            )
        ): weight
        for weight, statistic in quantity.terms
    }
    within = dict.fromkeys(["l2 linf", "jpeg linf", "jpeg l2"], 1 / 3)
    between = ["gabor linf", "gabor l2", "gabor jpeg", "linf snow", "l2 snow", "jpeg snow"]
    assert weights == pytest.approx(within | dict.fromkeys(between, -1 / 6))


def test_an_attack_is_held_against_its_groups_other_networks():
    parts = dict(claims(scale="paper")[1]["similar_threats_transfer"].parts)
    weights = {
        (statistic.sources[0].attack.name, statistic.sources[0].model.label): weight
        for weight, statistic in parts["Snow and Gabor"].terms
    }
    others = product(("snow", "gabor"), ("linf", "l2", "jpeg"))
    own = {("snow", "gabor"): 1 / 2, ("gabor", "snow"): 1 / 2}
    assert weights == pytest.approx(own | dict.fromkeys(others, -1 / 6))


def test_a_row_of_a_table_trains_only_its_own_networks():
    catalogue = claims(scale="paper")[0]

    def models(name):
        specs = with_upstream(catalogue.layout(name), set())
        return [(spec.arch, spec.label) for spec in specs if spec.rule == "train_model"]

    assert models("table3_1_standard") == [("wrn-28-1", "standard")]
    assert models("table3_2") == [("wrn-28-2", "standard"), ("wrn-28-2", "linf")]
    assert models("table2_snow") == [("wrn-28-10", "snow")]
    assert catalogue.layout("table3_2").rows[0] == catalogue.layout("table3").rows[1]
