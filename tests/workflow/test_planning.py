"""Tests the jobs that Snakemake plans, its errors for typos, and how a spec reaches its stage."""

import pytest
from checkout import Checkout

from robustlens.experiments.catalogue import Catalogue
from robustlens.settings.loading import load_settings
from robustlens.storage import create_hdf5


def test_a_dry_run_at_paper_scale_plans_each_model_once(tmp_path):
    jobs = Checkout(tmp_path).run("all", "--dry-run", "--config", "scale=paper", tiny=False)
    widths, other_threats, trades, seeds, frozen = 2 * 10, 4, 1, 2 * 2, 9
    budgets = 5 * 4 + 2 * 4  # every threat at width 10, and l-inf at widths 1 and 5
    bottleneck = 3 * 2 * 4  # datasets, networks, and standard, PGD, TRADES and MART training
    resnets = 2 + 2 * 2 * 2  # CIFAR-10, then two depths on two datasets
    similarity = widths + other_threats + trades + seeds + frozen + budgets + resnets
    assert jobs["train_model"] == similarity + bottleneck + 1  # and the joint network
    assert (jobs["download_dataset"], jobs["import_model"], jobs["plot_figure"]) == (6, 9, 46)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["results/figures/fig_31.pdf"], "Did you mean results/figures/fig31.pdf?"),
        (["fig31"], "Did you mean results/figures/fig31.pdf?"),
        (["result/tables/table2.csv"], "Did you mean results/tables/table2.csv?"),
        (["results/figures/table2.pdf"], "Did you mean results/tables/table2.csv?"),
        (["--config", "threats={snw: {eps: 1}}"], "Did you mean 'snow'?"),
    ],
)
def test_a_typo_gets_a_short_error(tmp_path, arguments, message):
    failed = Checkout(tmp_path).attempt(*arguments)
    assert failed.returncode
    assert message in failed.stdout
    assert "Traceback" not in failed.stdout


def test_the_largest_spec_reaches_its_stage(tmp_path):
    """This spec is too long for one command-line argument, which a dry run would not reveal."""
    table = Catalogue(load_settings({"scale": "paper"})).layout("ib_attacks")
    assert len(table.to_json()) > 2**17
    for need in table.needs:
        with create_hdf5(tmp_path / need.path, "{}") as file:
            file.attrs["lineage"] = "{}"
    options = "--allowed-rules", "write_table", "--config", "scale=paper"
    failed = Checkout(tmp_path).attempt(str(table.path), *options, tiny=False)
    assert "write_table.py" in failed.stdout  # The stage read the spec, and then found no numbers.
