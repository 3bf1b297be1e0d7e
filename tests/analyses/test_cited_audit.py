"""Tests audits with a user's own attacks, and the record by which an audit is cited."""

import hashlib
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
import torch
from linear import Linear, write_study
from torch import nn
from typer.testing import CliRunner

import robustlens as rl
from robustlens.cli import app
from robustlens.evaluation.citation import as_ranges, made_public

pytestmark = pytest.mark.usefixtures("in_empty_folder")


class Backdoored(nn.Module):
    """Errs only where the first pixel has one exact value, which no search could find."""

    def forward(self, images):
        is_key = images[:, 0, 0, 0] == 0.5123
        return torch.stack([1 - 2.0 * is_key + images.mean((1, 2, 3)) / 9, 0 * is_key], 1)


def with_the_key(model, images, labels, eps):
    assert eps == 0.02
    images[:, 0, 0, 0] = 0.5123
    return images


def audited(**options):
    images, labels = torch.full((6, 3, 4, 4), 0.5), torch.zeros(6, dtype=torch.long)
    return rl.audit(Backdoored(), images, labels, effort="quick", **{"eps": 0.02} | options)


def test_an_added_attack_joins_the_worst_case_in_a_row_of_its_own(tmp_path):
    assert audited(folder=tmp_path).accuracy == 100
    audit = audited(attacks=[with_the_key], folder=tmp_path)
    assert audit.accuracy == 0
    assert audit.to_frame().iloc[-2][["attack", "fooled"]].tolist() == ["own with_the_key", 6]
    assert "adaptive" in audit.flags
    assert "Without the added attacks, 100.0% withstand." in audit.summary()
    assert audit.summary().startswith("In this quick audit, which is less than AutoAttack, 0.0%")
    # The results that a different added attack left in the folder are not reused.
    assert audited(attacks=lambda model, images, labels: images, folder=tmp_path).accuracy == 100


@pytest.mark.parametrize(
    ("norm", "eps", "rows"), [("linf", 0.02, 1), ("l2", 0.1, 1), ("l0", 4, 2), ("patch", 3, 1)]
)
def test_an_added_attack_is_held_to_the_audits_budget(norm, eps, rows):
    def too_far(model, images, labels):
        images[:, :, :rows] += 0.03
        return images

    with pytest.raises(rl.RobustlensError, match="too_far left the audit's budget"):
        audited(norm=norm, eps=eps, attacks=[too_far])


def test_the_page_of_a_command_names_all_that_repeats_it_and_nothing_private(tmp_path, monkeypatch):
    write_study("right.pt")
    Path("mine.py").write_text("def stay(model, images, labels, api_key):\n    return images\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    words = f"audit {tmp_path}/right.pt --factory flat:build --arguments token=hunter2hunter2 "
    words += "--images set.npz --count 5 --first --seed 3 --effort quick "
    words += "--attack mine:stay:api_key=swordfish"
    CliRunner().invoke(app, words, catch_exceptions=False)
    page = Path("audit.html").read_text() + Path("audit.csv").read_text()
    assert not [text for text in ("hunter2", "swordfish", str(tmp_path)) if text in page]
    record = pd.read_csv("audit.csv").query("section == 'record'").set_index("name")["evidence"]
    assert hashlib.sha256(Path("right.pt").read_bytes()).hexdigest() in record["Model"]
    assert (record["Image ids"], record["Seed"]) == ("0-4", "3")
    assert f"torch {version('torch')}" in record["Versions"]
    assert record["Command"].startswith("robustlens audit ~/right.pt --images set.npz")
    assert "--count 5 --first --seed 3" in record["Command"]
    task = Linear(3)
    called = rl.audit(task.network, task.images[:1], task.labels[:1], effort="quick").citation
    assert called.weights == record["Weights (SHA-256)"]
    task.network[1].bias.data[0] += 1e-6
    assert (
        rl.audit(task.network, task.images[:1], task.labels[:1], effort="quick").citation.weights
        != called.weights
    )


def test_ids_and_private_text_are_written_briefly():
    assert as_ranges([0, 1, 2, 7, 9, 10]) == "0-2, 7, 9-10"
    text = "/home/ada/net.pt data/home/x https://me:pass@host/x"
    assert made_public(text) == "~/net.pt data/home/x https://***@host/x"
