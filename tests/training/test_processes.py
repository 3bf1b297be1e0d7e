"""Tests one training that is spread over two processes, with gloo on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import trainings
from support import build

from robustlens.experiments.own.study import OwnStudy
from robustlens.models.tensor_files import read_tensors
from robustlens.pipeline.planning import resources
from robustlens.settings.loading import load_settings

pytestmark = pytest.mark.usefixtures("in_empty_folder")
EXACT = "cropped", "mixed", "awp", "uneven"


def torchrun(*words, **environment):
    command = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=localhost",
    )
    return subprocess.run(
        [*command, "--nproc-per-node=2", trainings.__file__, *words],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.mark.slow
def test_two_processes_give_the_weights_of_one_and_resume_after_one_of_them_dies():
    killed = torchrun("cut", "stateful", KILL_AT="0.6")
    assert killed.returncode, killed.stderr[-2000:]
    assert len(pd.read_csv("cut/stateful/metrics.csv")) == 2
    for words in (("cut", "stateful"), ("two", "stateful", *EXACT)):
        finished = torchrun(*words)
        assert (finished.returncode, "starts over" in finished.stderr) == (0, False), (
            finished.stderr
        )
    whole = torch.load("two/stateful-0.pt")
    for path in ("two/stateful-1.pt", "cut/stateful-0.pt", "cut/stateful-1.pt"):
        torch.testing.assert_close(torch.load(path), whole, rtol=0, atol=0)
    # Each image's row of `targets` was updated in every epoch, whichever process saw the image.
    # Three images are held out.
    assert (whole["targets"].amax(1) < 0.7).sum() == trainings.COUNT - 3
    for scenario in EXACT:
        alone = trainings.train(Path("one"), scenario)
        torch.testing.assert_close(torch.load(f"two/{scenario}-1.pt"), alone, rtol=0, atol=1e-5)


def own_model(**keys):
    train = {"threat": "fgsm", "clean_start": 0, "epochs": 2, "validation_images": 4} | keys
    factory = {"factory": "flat:build", "train": train}
    settings = load_settings({"datasets": {"digits": 48}, "own": {"models": {"net": factory}}})
    return OwnStudy(settings).network("net", "digits"), settings


FLAT = """
import os
from torch import nn
from torch.nn.functional import cross_entropy

def build():
    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(192, 10))

def failing(network, images, labels, attack):
    if os.environ["RANK"] == "1":
        os._exit(3)
    return cross_entropy(network(images), labels)
"""


@pytest.mark.slow
def test_the_pipeline_trains_one_model_in_two_processes_and_ends_if_one_dies():
    Path("flat.py").write_text(FLAT)
    (spec, settings), (alone, _) = own_model(gpus=2), own_model()
    assert (spec.path, resources.gpus(spec, settings)) == (alone.path, 2)
    weights, record = read_tensors(build(spec).with_name("weights.safetensors"))
    spec.folder.rename("moved")
    expected, _ = read_tensors(build(alone).with_name("weights.safetensors"))
    torch.testing.assert_close(weights, expected, rtol=0, atol=1e-5)
    assert record["processes"] == "2"
    with pytest.raises(ValueError, match=r"process \d of 2 ended"):
        build(own_model(gpus=2, loss="flat:failing")[0])
