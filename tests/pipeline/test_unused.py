"""Tests which results `clean` counts as unused, and when it refuses to delete them."""

import pytest
from processes import KilledWriting, run_stage
from support import DIGITS, build, tiny_model, write_folder

from robustlens import RobustlensError
from robustlens.experiments.study import Study
from robustlens.pipeline.inspection.unused import delete, unused_results
from robustlens.settings.loading import load_settings
from robustlens.storage import RESUME_STATE, WEIGHTS

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def test_a_stopped_training_is_kept_with_its_dataset():
    build(DIGITS)
    finished = build(tiny_model(seed=1)).parent
    run_stage(tiny_model(epochs=3), KilledWriting(RESUME_STATE, 2))
    assert unused_results([{}], with_models=True) == [finished]


def test_a_finished_model_of_a_config_that_was_not_given_is_kept_with_its_dataset():
    build(tiny_model(seed=1))
    assert unused_results([{}]) == []


def test_overrides_for_one_scale_neither_fail_at_another_nor_disown_its_models(tmp_path):
    overrides = {"scale": "small", "training": {"epochs": 8}}
    in_use = (
        Study(load_settings(config)).model().folder for config in (overrides, {"scale": "paper"})
    )
    stray = tiny_model().folder
    write_folder(tmp_path, {folder / WEIGHTS: b"" for folder in (*in_use, stray)})
    assert unused_results([{}, overrides], with_models=True) == [stray]


def test_nothing_is_deleted_while_a_workflow_runs(tmp_path):
    write_folder(tmp_path, {".snakemake/locks/0.output.lock": b"", "store.h5": b""})
    with pytest.raises(RobustlensError, match="is running here"):
        delete([tmp_path / "store.h5"])
    assert (tmp_path / "store.h5").exists()
