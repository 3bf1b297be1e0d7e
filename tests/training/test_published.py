"""Tests that named losses and recipes match their authors', and that a config can build on them."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from support import build
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import robustlens as rl
from robustlens.experiments.own.study import OwnStudy
from robustlens.experiments.study import Study
from robustlens.models.tensor_files import read_tensors
from robustlens.settings.loading import load_settings
from robustlens.training import schedules

pytestmark = pytest.mark.usefixtures("in_empty_folder")
IMAGES, LABELS = (
    torch.rand(8, 3, 6, 6, generator=torch.Generator().manual_seed(0)),
    torch.arange(8) % 2,
)


def with_norm():
    return nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(108, 2))


def last_input(network, images=IMAGES, **keys):
    """Train for one step, and return that step's attacked images in their original order."""
    seen, loader = [], torch.utils.data.DataLoader(list(zip(images, LABELS, strict=True)), 8)

    def note(module, inputs):
        seen.extend([inputs[0]] * (module.training and not inputs[0].requires_grad))

    with network.register_forward_pre_hook(note):
        rl.train(network, loader, epochs=1, **keys)
    return seen[-1]


@pytest.mark.parametrize(
    ("keys", "updates"),
    [
        ({"loss": "trades"}, 2),
        ({"loss": "mart"}, 2),
        ({"loss": "trades", "attack_mode": "train"}, 2 + 1 + 3),
        ({"loss": "trades", "attack_mode": "batch"}, 2),
        ({"loss": "pgd", "clean_weight": 0}, 1 + 3),
        ({"loss": "pgd", "clean_weight": 0, "attack_mode": "eval"}, 1),
    ],
)
def test_only_an_attack_in_training_mode_updates_the_batch_norms(keys, updates):
    rl.train(network := with_norm(), IMAGES, LABELS, epochs=1, steps=3, **keys)
    assert network[0].num_batches_tracked == updates


def test_the_similarity_papers_trades_keeps_its_mode():
    settings = load_settings()
    papers, users = (
        Study(settings).trained_with("trades"),
        OwnStudy(settings).network("trades", "digits"),
    )
    assert (papers.objective.evaluation_mode, users.objective.evaluation_mode) == (False, True)


@pytest.mark.parametrize(
    ("keys", "least_cosine"),
    [
        ({"loss": "mart", "steps": 10}, 0.999),
        ({"loss": "trades", "steps": 10}, 0.999),
        ({"loss": "apgd", "steps": 2}, 0.999),
        ({"loss": "fast"}, 0.7),
    ],
)
def test_under_l2_a_linear_networks_attack_runs_along_its_weights(keys, least_cosine):
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(108, 2)), 0.25 + IMAGES / 2
    normal = (network[1].weight[1] - network[1].weight[0]).detach()
    changes = (last_input(network, images, attack="l2", eps=0.2, **keys) - images).flatten(1)
    cosines = F.cosine_similarity(changes, normal[None]) * (1 - 2 * LABELS)
    torch.testing.assert_close(changes.norm(dim=1), torch.full((8,), 0.2))
    # TRADES moves the prediction away from the clean one, in either direction.
    assert (cosines.abs() if keys["loss"] == "trades" else cosines).min() > least_cosine


def test_n_fgsm_under_l2_adds_a_whole_step_to_its_noise():
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(108, 2)), 0.25 + IMAGES / 2
    normal = F.normalize((network[1].weight[1] - network[1].weight[0]).detach(), dim=0)
    changes = (last_input(network, images, loss="n-fgsm", attack="l2", eps=0.2) - images).flatten(1)
    noise = (changes - 0.2 * (1 - 2 * LABELS)[:, None] * normal).norm(dim=1)
    assert 0.2 < noise.max() <= 0.4


@pytest.mark.parametrize(("recipe", "is_clamped"), [("fast", True), ("fast-mnist", False)])
def test_only_fast_on_cifar_clamps_its_start(recipe, is_clamped):
    network, starts = with_norm(), []
    network.register_forward_pre_hook(lambda _, inputs: starts.append(inputs[0].detach().min()))
    rl.train(network, 0 * IMAGES, LABELS, recipe=recipe, epochs=1)
    assert (min(starts) >= 0) == is_clamped


def test_wangs_schedule_is_torchs_one_cycle():
    sgd = torch.optim.SGD([nn.Parameter(torch.zeros(1))], 0.2)
    cycle = torch.optim.lr_scheduler.OneCycleLR(sgd, 0.2, total_steps=400, pct_start=0.025)
    for step in range(399):
        assert 0.2 * schedules.cosine_cycle(step, 400) == pytest.approx(cycle.get_last_lr()[0])
        sgd.step(), cycle.step()


def test_singhs_recipe_trains():
    start = copy.deepcopy(network := with_norm())
    history = rl.train(network, IMAGES, LABELS, recipe="singh-2023", epochs=30, batch_size=8)
    assert history.to_frame()["learning_rate"][0] == pytest.approx(0.001 / 2)
    before, after = (
        torch.nn.functional.cross_entropy(model.train()(IMAGES), LABELS)
        for model in (start, network)
    )
    assert after < before


MINE = """
import torch
from torch import nn

def rate(step, steps):
    return 0.5

class Scaled(nn.Module):
    def __init__(self, first):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(float(first)))

    def forward(self, network, images, labels, attack, indices):
        loss = nn.functional.cross_entropy(self.scale * network(images), labels)
        return {"loss": loss, "generated": indices >= 32, "scale": self.scale}
"""


def test_a_config_trains_on_generated_images_with_its_own_class_and_schedule():
    Path("mine.py").write_text(MINE)
    pixels = np.random.RandomState(0).randint(0, 256, (20, 32, 32, 3), np.uint8)
    np.savez("generated.npz", image=pixels, label=np.arange(20) % 10)
    train = {"recipe": "wang-2023", "epochs": 2, "batch_size": 10, "validation_images": 4}
    train |= {"steps": 2}
    custom = train | {"loss": "mine:Scaled", "arguments": {"first": 2}, "schedule": "mine:rate"}
    models = {
        name: {"arch": "wrn-10-1", "train": keys} for name, keys in (("a", train), ("b", custom))
    }
    own = {"datasets": {"generated": "generated.npz"}, "models": models}
    study = OwnStudy(load_settings({"datasets": {"digits": 32}, "own": own}))
    assert "held_out_accuracy" in pd.read_csv(
        build(study.network("a", "digits")).with_name("metrics.csv")
    )
    folder = build(study.network("b", "digits")).parent
    table = pd.read_csv(folder / "metrics.csv")
    assert table[["learning_rate", "generated"]].to_numpy().tolist() == [[0.1, 0.7]] * 2
    assert 2 != read_tensors(folder / "loss.safetensors")[0]["loss/scale"].item() > 1
    events = EventAccumulator(str(folder)).Reload().Scalars("scale")
    assert [event.step for event in events] == [1, 2]
    assert [event.value for event in events] == pytest.approx(table["scale"], rel=1e-5)


def test_a_recipe_that_lacks_its_generated_images_says_so():
    own = {"models": {"net": {"train": {"recipe": "wang-2023"}}}}
    with pytest.raises(rl.RobustlensError, match=r"own\.datasets has no 'generated'"):
        OwnStudy(load_settings({"own": own})).network("net", "digits")
