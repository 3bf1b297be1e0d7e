"""Tests what `robustlens status` shows for a running training and for a killed training."""

import pytest
from processes import KilledWriting, run_stage
from support import DIGITS, build, tiny_model
from typer.testing import CliRunner

from robustlens.cli import app
from robustlens.storage import RESUME_STATE
from robustlens.training.run import activity
from robustlens.training.run.trainer import Trainer

pytestmark = pytest.mark.usefixtures("in_empty_folder")
MODEL = tiny_model(epochs=3)


def status():
    return CliRunner().invoke(app, ["status"]).output


def test_a_running_training_shows_its_epoch_accuracy_and_time_left(monkeypatch):
    monkeypatch.setattr(activity, "BEAT_SECONDS", 0.001)
    train_epoch, seen = Trainer.train_epoch, []

    def train_and_read_status(trainer, epoch, on_step):
        row = train_epoch(trainer, epoch, on_step)
        while not (job := activity.running_job(MODEL.folder)) or job.seconds_left is None:
            pass
        seen.append(status().splitlines()[1].split())
        return row

    monkeypatch.setattr(Trainer, "train_epoch", train_and_read_status)
    build(MODEL)
    folder, state, _, _, epochs, clean, _, left = seen[2]
    assert (folder, state, epochs, left[:2]) == (str(MODEL.folder), "running", "2/3", "0:")
    second_epoch = (MODEL.folder / "metrics.csv").read_text().splitlines()[2].split(",")
    assert clean == f"{float(second_epoch[-2]):.1f}%"
    assert status().startswith("No training")


def test_a_killed_training_is_not_called_running():
    build(DIGITS)
    run_stage(MODEL, KilledWriting(RESUME_STATE, 2))
    assert status().splitlines()[1].split()[1:3] == ["stopped", "1/3"]
