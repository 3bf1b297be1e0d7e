"""Tests how the pipeline's training run resumes, branches from a parent, and handles divergence."""

import csv
from dataclasses import replace

import pytest
import torch
from support import noise_images, tiny_model

from robustlens import RobustlensError
from robustlens.models.tensor_files import read_tensors
from robustlens.specs import Attack, Freeze, Objective
from robustlens.storage import snapshot_path
from robustlens.training.run.loop import train
from robustlens.training.run.trainer import Trainer

DATA, VALIDATION = noise_images(32), noise_images(8)
ROBUST = tiny_model(Objective("pgd", Attack("linf", 8 / 255, 1), clean_weight=0.5), epochs=3)


def run(spec, folder, parent=None, data=DATA):
    train(spec, data, VALIDATION, folder, torch.device("cpu"), parent)
    return weights(folder)


def weights(folder, epoch=None):
    return read_tensors(snapshot_path(folder, epoch))[0]


@pytest.fixture
def epochs_trained(monkeypatch):
    trained, train_epoch = [], Trainer.train_epoch

    def counted(trainer, epoch, on_step):
        trained.append(epoch)
        return train_epoch(trainer, epoch, on_step)

    monkeypatch.setattr(Trainer, "train_epoch", counted)
    return trained


def interrupt(folder, at):
    train_epoch = Trainer.train_epoch

    def interrupted(trainer, epoch, on_step):
        row = train_epoch(trainer, epoch, on_step)
        if epoch == at:
            raise KeyboardInterrupt
        return row

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "train_epoch", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(ROBUST, folder)


def test_an_interrupted_run_resumes_after_its_last_epoch_to_the_same_bits(tmp_path, epochs_trained):
    interrupt(tmp_path / "cut", at=3)
    assert not snapshot_path(tmp_path / "cut", None).exists()
    epochs_trained.clear()
    resumed = run(ROBUST, tmp_path / "cut")
    assert epochs_trained == [3]
    torch.testing.assert_close(resumed, run(ROBUST, tmp_path / "whole"), rtol=0, atol=0)
    rows = list(csv.DictReader((tmp_path / "cut" / "metrics.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == ["1", "2", "3"]
    assert all(float(row["adversarial_val_loss"]) > float(row["clean_val_loss"]) for row in rows)


def test_other_settings_or_images_never_resume_old_state(tmp_path):
    interrupt(tmp_path, at=2)
    for spec, data in ((replace(ROBUST, seed=1), DATA), (ROBUST, replace(DATA, checksum="other"))):
        with pytest.raises(RobustlensError, match="other settings or other images"):
            run(spec, tmp_path, data=data)


def test_a_frozen_run_continues_its_parent_and_changes_all_but_block_1(tmp_path, epochs_trained):
    run(ROBUST, tmp_path / "parent")
    epochs_trained.clear()
    frozen = run(replace(ROBUST, freeze=Freeze("block1", 1)), tmp_path / "a", tmp_path / "parent")
    assert epochs_trained == [2, 3]
    for name, at_branch in weights(tmp_path / "parent", 1).items():
        assert torch.equal(frozen[name], at_branch) == name.startswith("block1."), name


def test_a_branch_carries_the_optimiser_and_the_schedule(tmp_path):
    parent = run(ROBUST, tmp_path / "parent")
    nothing_frozen = replace(ROBUST, freeze=Freeze("avgpool", 1))
    branch = run(nothing_frozen, tmp_path / "a", tmp_path / "parent")
    torch.testing.assert_close(branch, parent, rtol=0, atol=0)


def test_networks_of_different_objectives_start_independently():
    first, again, other = (
        Trainer(spec, DATA, torch.device("cpu")).network.conv1.weight
        for spec in (ROBUST, ROBUST, replace(ROBUST, objective=Objective()))
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_a_run_resumed_at_another_precision_records_both(tmp_path, monkeypatch):
    monkeypatch.setattr("robustlens.training.run.trainer.has_bfloat16", lambda device: True)
    interrupt(tmp_path, at=2)
    monkeypatch.setattr("robustlens.training.run.trainer.has_bfloat16", lambda device: False)
    run(ROBUST, tmp_path)
    _, metadata = read_tensors(snapshot_path(tmp_path, None))
    assert metadata["training_precision"] == "bfloat16 and float32"


@pytest.mark.parametrize(
    ("arch", "section"), [("wrn-10-1", "training"), ("resnet-18-w4", "resnet_training")]
)
def test_a_diverged_run_stores_no_model(tmp_path, arch, section):
    spec = replace(ROBUST, arch=arch, recipe=replace(ROBUST.recipe, learning_rate=1e30))
    with pytest.raises(RobustlensError, match=rf"Lower {section}\.learning_rate"):
        run(spec, tmp_path)
    assert not snapshot_path(tmp_path, None).exists()
