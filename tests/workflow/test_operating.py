"""Tests copied results, queued jobs, `plan` and `clean`, with Snakemake on a tiny Figure 2."""

import os
import shutil

import pytest
from checkout import Checkout
from support import TINY

from robustlens.storage import read_metadata

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("operating")]
FIGURE = "results/figures/fig2.pdf"
CONFIG = "--configfile", str(TINY)
OTHER_BUDGET = "--config", "threats={l2: {eps: 0.5}}"
OTHER_PRECISION = """
import torch
native = torch.cpu._is_avx512_bf16_supported()
torch.cpu._is_avx512_bf16_supported = lambda: not native
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("Zoë's études"))
    checkout.run(FIGURE, "--profile", "workflow/profiles/local")
    return checkout


@pytest.fixture
def built(original, tmp_path):
    return Checkout(tmp_path, original)


@pytest.fixture(params=["inputs newest", "inputs oldest"])
def copied(original, tmp_path, request):
    """Return a checkout with a copy of `results/` but none of Snakemake's records.

    The files' modification times are meaningless, as they are after `cp -r` or `touch`.
    """
    checkout = Checkout(tmp_path)
    shutil.copytree(original.folder / "results", tmp_path / "results")
    stages = ["datasets", "models", "activations", "comparisons", "figures", "benchmarks"]
    for age, stage in enumerate(stages if request.param == "inputs newest" else stages[::-1]):
        for path in (tmp_path / "results" / stage).rglob("*"):
            os.utime(path, (2e9 - 3e8 - 60 * age,) * 2)
    return checkout


def numbers(checkout):
    return (checkout.folder / FIGURE).with_suffix(".csv").read_bytes()


def test_every_job_leaves_a_log_and_a_benchmark(original):
    results = original.folder / "results"
    logs, benchmarks = (
        {path.relative_to(folder).with_suffix("") for path in folder.rglob("*") if path.is_file()}
        for folder in (results / "logs", results / "benchmarks")
    )
    assert logs == benchmarks
    assert len(logs) == 1 + 3 + 3 + 4 + 1


def test_a_copy_trains_and_measures_nothing_again(copied, original):
    before = copied.weights()
    assert copied.run(FIGURE).keys() <= {"plot_figure"}
    assert copied.weights() == before
    assert numbers(copied) == numbers(original)
    assert copied.run(FIGURE) == {}


def test_in_a_copy_other_settings_or_code_are_still_noticed(copied, original):
    copied.edit("similarity/alignment.py", "cross / scale", "cross / scale / 2")
    jobs = copied.run(FIGURE)
    assert (jobs["extract_activations"], jobs["compare_layers"]) == (0, 4)
    assert numbers(copied) != numbers(original)
    shutil.rmtree(copied.folder / ".snakemake")
    assert copied.run(FIGURE, "--config", "plot={colormap: viridis}") == {"plot_figure": 1}


def test_touching_every_result_trains_and_measures_nothing_again(built):
    for stage in ("figures", "comparisons", "activations", "models", "datasets"):
        for path in (built.folder / "results" / stage).rglob("*"):
            path.touch()
    assert built.due(FIGURE).keys() <= {"plot_figure"}


def test_what_rests_on_a_model_is_rebuilt_when_it_is_trained_anew(built):
    folder = next(built.folder.glob("results/models/*/*/l2-*"))
    shutil.rmtree(folder)
    assert built.run(FIGURE) == {}
    # Training in the other precision imitates a node whose rounding gives other weights.
    (built.folder / "workflow" / "sitecustomize.py").write_text(OTHER_PRECISION)
    assert built.run(str(folder.relative_to(built.folder) / "receipt.json")) == {"train_model": 1}
    (built.folder / "workflow" / "sitecustomize.py").unlink()
    shutil.rmtree(built.folder / ".snakemake")
    for path in built.folder.glob("results/models/**/*"):
        os.utime(path, (1e9, 1e9))
    jobs = built.due(FIGURE)
    assert (jobs["train_model"], jobs["extract_activations"], jobs["plot_figure"]) == (0, 1, 1)


def test_deleted_stores_rebuild_nothing_but_do_not_hide_a_new_model(built):
    for stage in ("activations", "comparisons"):
        shutil.rmtree(built.folder / "results" / stage)
    assert built.run(FIGURE) == {}
    assert built.robustlens("clean") == "Nothing is unused.\n"
    l2_folder, linf_folder = (
        next(built.folder.glob(f"results/models/*/*/{n}-*")) for n in ("l2", "linf")
    )
    shutil.copy(linf_folder / "weights.safetensors", l2_folder)
    assert built.due(FIGURE)["plot_figure"] == 1


def test_a_dataset_that_is_rebuilt_alone_keeps_what_was_made_from_it(built):
    (dataset,) = built.folder.glob("results/datasets/*.h5")
    dataset.unlink()
    assert built.run(str(dataset.relative_to(built.folder))) == {"prepare_dataset": 1}
    assert built.run(FIGURE).keys() <= {"plot_figure"}


def test_a_missing_figure_is_built_while_a_job_far_above_it_reruns(built):
    (built.folder / FIGURE).unlink()
    before = built.weights()
    built.edit("datasets/public/digits.py", "opacity", "coverage")
    assert built.run(FIGURE)["plot_figure"] == 1
    assert built.weights() == before
    assert built.run(FIGURE) == {}


def test_a_job_that_was_queued_under_other_settings_writes_no_model(built):
    """A cluster job runs Snakemake again for one path, and so reads the config again."""
    folder = next(built.folder.glob("results/models/*/*/l2-*"))
    digest, config = folder.name[3:], built.folder / "config" / "config.yaml"
    shutil.rmtree(folder)
    before, queued = built.weights(), str(folder.relative_to(built.folder) / "receipt.json")
    config.write_text("threats: {l2: {eps: 0.37}}")
    failed = built.attempt(queued)
    assert "changed while this job was queued" in failed.stdout
    assert (failed.returncode, built.weights(), folder.exists()) == (1, before, False)
    config.write_text("plot: {colormap: viridis}")
    assert built.run(queued) == {"train_model": 1}
    assert read_metadata(folder / "weights.safetensors")["digest"] == digest


def test_a_config_saved_on_windows_reruns_nothing(built):
    (built.folder / "données brutes").mkdir()
    lines = "Scale: Demo", "data_dir: données brutes # é", "threats:", "  Linf: {eps: 8/255}", ""
    (built.folder / "config" / "config.yaml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert built.run(FIGURE) == {}
    assert built.robustlens("plan", "fig2", *CONFIG) == "Nothing is stale.\n"


def test_plan_says_what_a_run_then_does_and_builds_nothing(built):
    before = sorted(built.folder.glob("results/**/*"))
    plan = built.robustlens("plan", "fig2", *CONFIG, *OTHER_BUDGET)
    assert sorted(built.folder.glob("results/**/*")) == before
    rows = [line.split(maxsplit=4) for line in plan.split("\ntotal")[0].splitlines()[1:]]
    assert {rule: int(jobs) for rule, jobs, *_ in rows} == built.run(FIGURE, *OTHER_BUDGET)
    assert (rows[0][4], rows[-1][4]) == ("not built yet", "its settings changed")
    built.edit("similarity/alignment.py", "cross / scale", "cross / scale / 2")
    plan = built.robustlens("plan", FIGURE, *CONFIG, *OTHER_BUDGET)
    assert plan.splitlines()[1].startswith("compare_layers")
    assert plan.splitlines()[1].endswith("its code changed")
    assert "new or edited since the release: metric cka." in plan


def test_clean_lists_only_what_nothing_uses_and_deletes_on_request(built):
    # The inputs of a stored figure count as used, whatever the current settings are.
    assert built.robustlens("clean") == "Nothing is unused.\n"
    in_use = set(built.folder.glob("results/[amc]*/**/*"))
    built.run(FIGURE, "--config", "threats={l2: {eps: 0.37}}")
    built.run(FIGURE)
    assert "results/models" not in built.robustlens("clean", *CONFIG)
    assert "Add --delete" in built.robustlens("clean", "--models", *CONFIG)
    assert set(built.folder.glob("results/[amc]*/**/*")) > in_use
    assert "Deleted" in built.robustlens("clean", "--models", "--delete", *CONFIG)
    assert set(built.folder.glob("results/[amc]*/**/*")) == in_use
    assert built.run(FIGURE) == {}


def test_work_past_the_limits_is_refused_before_any_of_it_starts(tmp_path):
    checkout = Checkout(tmp_path)
    refused = checkout.attempt(
        FIGURE, "--config", "similarity={passes: 1e4}", "limits={disk_gb: 1}"
    )
    assert "These jobs would write about" in refused.stdout
    assert "Traceback" not in refused.stdout
    assert not list(tmp_path.rglob("*.h5"))
    assert checkout.run(FIGURE, "--until", "prepare_dataset") == {"prepare_dataset": 1}
