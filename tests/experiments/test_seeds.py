"""Tests how `seeds` repeats a target; workflow/test_evidence.py checks the resulting numbers."""

import pytest
from study_folder import furnish

from robustlens.errors import RobustlensError
from robustlens.experiments.catalogue import Catalogue
from robustlens.experiments.layouts import results_in
from robustlens.settings.loading import load_settings
from robustlens.specs import Model, with_upstream


def catalogue(**config):
    return Catalogue(load_settings(config))


def models(layout):
    return {spec for spec in with_upstream(layout, set()) if isinstance(spec, Model)}


ONCE, THRICE = catalogue(scale="small"), catalogue(scale="small", seeds=3)
PICTURES = {
    "fig8",
    "ib_fig1",
    "ib_fig3",
    "ib_fig4",
    "ib_fig5",
    "ib_fig6",
    "fast_audit",
    "fast_ib_fig1",
}


def test_every_target_gains_two_runs_and_keeps_the_first():
    for name in ONCE.targets.keys() - PICTURES - {"fig9", "claims", "pretrained"}:
        once, thrice = models(ONCE.layout(name)), models(THRICE.layout(name))
        assert once == {model for model in thrice if model.seed == 0}, name
        assert len(thrice) == 3 * len(once), name
        assert "Seeds: 0, 1, 2." in THRICE.layout(name).provenance


@pytest.mark.parametrize("name", sorted(PICTURES))
def test_a_picture_shows_the_first_seed_and_says_so(name):
    assert THRICE.layout(name).needs == ONCE.layout(name).needs
    assert "Seeds: 0." in THRICE.layout(name).provenance


def test_a_claim_has_the_terms_of_each_seed_in_turn():
    claims = {claim.name: claim for claim in THRICE.layout("claims").claims}
    ((_, quantity),) = claims["long_range"].parts
    terms = [
        (weight, statistic.sources[0].left[0].model.seed) for weight, statistic in quantity.terms
    ]
    assert terms == [(sign / 3, seed) for seed in range(3) for sign in (1, -1)]
    assert (quantity.seeds, claims["long_range"].seeds) == (3, (0, 1, 2))
    assert len(claims["long_range"].networks) == 6


def test_runs_that_are_not_independent_count_once():
    """Figure 9 already trains three seeds, and a downloaded checkpoint has no seed to vary."""
    assert THRICE.layout("fig9").needs == ONCE.layout("fig9").needs
    paper = catalogue(scale="paper", seeds=3)
    claims = {claim.name: claim for claim in paper.layout("claims").claims}
    assert {quantity.seeds for _, quantity in claims["long_range_robustbench"].parts} == {1}
    assert len(list(results_in(claims["long_range_seeds"].parts))) == 6


@pytest.mark.parametrize(
    ("config", "seeds"),
    [
        ({"seeds": "2"}, {0, 1}),
        ({"seeds": ["7", 3]}, {3, 7}),
        ({"seeds": [4]}, {4}),
        ({"seeds": 2, "training": {"seed": 5}}, {5, 6}),
    ],
)
def test_seeds_are_a_count_or_a_list(config, seeds):
    assert {model.seed for model in models(catalogue(**config).layout("fig2"))} == seeds


@pytest.mark.parametrize("seeds", [0, 101, [], [1, 1], [-1], "many", 1.5])
def test_other_seeds_are_refused(seeds):
    with pytest.raises(RobustlensError, match=r"seeds.*from 1 to 100, or a list"):
        catalogue(seeds=seeds)


def test_own_models_follow_it_unless_they_have_seeds_or_no_training(tmp_path, monkeypatch):
    monkeypatch.chdir(furnish(tmp_path))
    own = {
        "datasets": {"pets": {"path": "pets", "size": 32}},
        "models": {
            "listed": {"train": {"seed": [4, 5]}},
            "saved": {"checkpoint": "robust.pt", "arch": "wrn-16-1"},
        },
        "figures": {
            "main": {"kind": "table", "dataset": "pets", "models": ["trades", "listed", "saved"]}
        },
    }
    rows = catalogue(own=own, seeds=3).layout("main").rows
    assert [row.cells[0].runs for row in rows] == [3, 2, 1]
