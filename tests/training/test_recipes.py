"""Tests each recipe against a plain statement of its formula, and its resumption after a kill."""

import copy
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import noise_images
from torch import nn

import robustlens as rl
from robustlens.experiments.own.study import OwnStudy
from robustlens.models.tensor_files import read_tensors
from robustlens.runtime.sampling import choose_images
from robustlens.settings.loading import load_settings
from robustlens.training import LOSSES, schedules
from robustlens.training.run.loop import train
from robustlens.training.step.update import Step

pytestmark = pytest.mark.usefixtures("in_empty_folder")
EPS, RATE, STEPS = 0.05, 0.05, 4
PLAIN = {"schedule": "constant", "learning_rate": RATE, "weight_decay": 0.01, "batch_size": 12}


@pytest.fixture(autouse=True)
def _in_float32(monkeypatch):
    monkeypatch.setattr("robustlens.training.run.trainer.has_bfloat16", lambda device: False)


@pytest.fixture
def task():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(64, 3)
    return nn.Sequential(*layers), torch.rand(12, 3, 6, 6), torch.arange(12) % 3


@pytest.fixture
def batches(monkeypatch):
    """Record each step's images and labels, and the random state with which the step starts."""
    seen, call = [], Step.__call__

    def recorded(step, batch):
        seen.append((batch.images.contiguous(), batch.labels, torch.get_rng_state()))
        call(step, batch)

    monkeypatch.setattr(Step, "__call__", recorded)
    return seen


def sign_of_gradient(network, images, labels):
    images = images.clone().requires_grad_()
    return torch.autograd.grad(F.cross_entropy(network(images), labels), images)[0].sign()


def fgsm(network, images, labels, eps=EPS):
    return (images + eps * sign_of_gradient(network, images, labels)).clamp(0, 1)


def fast(network, images, labels):
    delta = EPS * (2 * torch.rand(images.shape) - 1)
    delta = (delta + 1.25 * EPS * sign_of_gradient(network, images + delta, labels)).clamp(
        -EPS, EPS
    )
    return F.cross_entropy(network((images + delta).clamp(0, 1)), labels)


def n_fgsm(network, images, labels):
    start = (images + 2 * EPS * (2 * torch.rand(images.shape) - 1)).clamp(0, 1)
    return F.cross_entropy(network(fgsm(network, start, labels)), labels)


def joint_mean(network, images, labels):
    attacked = [fgsm(network, images, labels, eps) for eps in (0.3, EPS)]
    return sum(F.cross_entropy(network(inputs), labels) for inputs in attacked) / 2


def joint_worst(network, images, labels):
    first, second = (fgsm(network, images, labels, eps) for eps in (0.3, EPS))
    losses = [
        F.cross_entropy(network(inputs), labels, reduction="none") for inputs in (first, second)
    ]
    worst = torch.where((losses[0] >= losses[1]).view(-1, 1, 1, 1), first, second)
    return F.cross_entropy(network(worst), labels)


def clean(network, images, labels):
    return F.cross_entropy(network(images), labels)


def by_hand(network, batches, loss, optimiser=None, after_step=lambda step: None):
    optimiser = optimiser or torch.optim.SGD(network.parameters(), RATE, 0.9, weight_decay=0.01)
    for step, (images, labels, random_state) in enumerate(batches):
        torch.set_rng_state(random_state)
        optimiser.zero_grad()
        loss(network, images, labels).backward()
        optimiser.step()
        after_step(step)
    assert len(batches) >= STEPS
    return network.state_dict()


def trained(task, **keys):
    network = copy.deepcopy(task[0])
    rl.train(network, *task[1:], **PLAIN | {"epochs": STEPS} | keys)
    return network.state_dict()


TWO_THREATS = [{"name": "fgsm", "eps": 0.3}, {"name": "fgsm", "eps": EPS}]


@pytest.mark.parametrize(
    ("keys", "formula"),
    [
        ({"loss": "fast", "eps": EPS}, fast),
        ({"loss": "fast", "attack": rl.attacks.make("linf", eps=EPS)}, fast),
        ({"loss": "n-fgsm", "eps": EPS}, n_fgsm),
        ({"loss": "joint-mean", "threats": TWO_THREATS}, joint_mean),
        ({"loss": "joint-worst", "threats": TWO_THREATS}, joint_worst),
    ],
)
def test_a_loss_trains_as_its_formula_does(task, batches, keys, formula):
    torch.testing.assert_close(trained(task, **keys), by_hand(task[0], batches, formula))


def test_the_budget_rises_in_a_line_over_the_warm_up(task, batches):
    budgets = iter([0, 2 / 3 * EPS, EPS, EPS])  # The steps lie at 0, 1/3, 2/3 and 1 of the run.

    def warmed_up(network, images, labels):
        return F.cross_entropy(network(fgsm(network, images, labels, next(budgets))), labels)

    weights = trained(task, loss="pgd", attack="fgsm", eps=EPS, eps_warm_up=0.5, clean_weight=0)
    torch.testing.assert_close(weights, by_hand(task[0], batches, warmed_up))


def test_awp_steps_at_the_perturbed_weights_and_then_takes_the_perturbation_away(task, batches):
    weights, network, moves = trained(task, loss="awp", attack="fgsm", eps=EPS), task[0], {}

    def awp(network, images, labels):
        attacked, proxy = fgsm(network, images, labels), copy.deepcopy(network)
        clean(proxy, attacked, labels).backward()
        for layer in (0, 4):
            gradient = proxy[layer].weight.grad
            moves[layer] = 0.01 * gradient * network[layer].weight.data.norm() / gradient.norm()
            network[layer].weight.data += moves[layer]
        return clean(network, attacked, labels)

    def restore(_):
        for layer, move in moves.items():
            network[layer].weight.data -= move

    torch.testing.assert_close(weights, by_hand(network, batches, awp, after_step=restore))


def test_the_kept_weights_are_the_moving_average_with_the_live_statistics(task, batches):
    weights, network = trained(task, loss="standard", averaging=0.25), task[0]
    average = {name: weight.detach().clone() for name, weight in network.named_parameters()}

    def update(step):
        decay = min(0.25, (1 + step) / (10 + step))
        for name, weight in network.named_parameters():
            average[name] = decay * average[name] + (1 - decay) * weight.detach()

    live = by_hand(network, batches, clean, after_step=update)
    torch.testing.assert_close(weights, live | average)


def test_fasts_schedule_and_momentum_are_torchs_cyclic_ones(task, batches):
    weights = trained(task, loss="standard", schedule="triangle", lowest_momentum=0.8, epochs=6)
    sgd = torch.optim.SGD(task[0].parameters(), RATE, 0.9, weight_decay=0.01)
    cyclic = torch.optim.lr_scheduler.CyclicLR(sgd, 0, RATE, step_size_up=3, step_size_down=3)
    torch.testing.assert_close(
        weights, by_hand(task[0], batches, clean, sgd, lambda _: cyclic.step())
    )


def test_the_mnist_recipes_adam_follows_its_line(task, batches):
    task[0][0].bias.requires_grad_(False)  # Before a batch norm, its gradient is rounding noise.
    weights = trained(task, loss="standard", optimiser="adam", schedule="early-triangle", epochs=5)
    adam = torch.optim.Adam(task[0].parameters(), RATE, weight_decay=0.01)
    line = torch.optim.lr_scheduler.LambdaLR(adam, lambda n: np.interp(n + 1, [0, 2, 5], [0, 1, 0]))
    torch.testing.assert_close(
        weights, by_hand(task[0], batches, clean, adam, lambda _: line.step())
    )


def test_rices_rate_falls_at_epochs_100_and_150():
    shares = [schedules.tenths(epoch, 200) for epoch in (99, 100, 149, 150)]
    assert shares == pytest.approx([1, 0.1, 0.1, 0.01])


def test_the_best_epoch_is_chosen_on_images_that_are_never_trained_on(task, batches, monkeypatch):
    network, images, labels = task
    scores, states, held = iter([10, 70, 70, 30]), [], images[choose_images(12, 4)]

    def score(network, given, attacks):
        assert torch.equal(next(given.labelled_batches(4))[0], held)
        states.append(copy.deepcopy(network.state_dict()))
        return next(scores)

    monkeypatch.setattr("robustlens.training.run.loop.worst_accuracy", score)
    rl.train(network, images, labels, epochs=4, held_out=4, steps=2, folder="run", **PLAIN)
    torch.testing.assert_close(network.state_dict(), states[1], rtol=0, atol=0)
    assert read_tensors(Path("run/weights.safetensors"))[1]["kept_epoch"] == "2"
    seen = torch.cat([batch for batch, _, _ in batches]).flatten(1).unique(dim=0)
    assert len(seen) == 8
    assert torch.cdist(seen, held.flatten(1)).min() > 0.1


RECIPES = [
    *({"loss": name, "steps": 2} for name in LOSSES if not LOSSES[name].joint),
    *({"loss": name, "threats": TWO_THREATS} for name in LOSSES if LOSSES[name].joint),
    *({"recipe": name, "steps": 2, "held_out": 3} for name in ("fast", "fast-mnist", "awp")),
    {"loss": "trades", "steps": 2, "weight_perturbation": 0.005, "averaging": 0.9, "held_out": 3},
]


@pytest.mark.parametrize("keys", RECIPES, ids=lambda keys: "-".join(map(str, keys.values()))[:30])
def test_a_killed_run_resumes_to_the_same_weights(task, keys):
    keys = keys | {"augment": True, "batch_size": 6}
    whole, step, count = trained(task, **keys), Step.__call__, iter(range(5))

    def dying(*arguments):
        if next(count, None) is None:
            raise KeyboardInterrupt
        step(*arguments)

    with patch.object(Step, "__call__", dying), pytest.raises(KeyboardInterrupt):
        trained(task, **keys, folder="run")
    assert Path("run/resume.safetensors").exists()
    torch.testing.assert_close(trained(task, **keys, folder="run"), whole, rtol=0, atol=0)


def test_a_call_trains_as_the_pipeline_does():
    keys = {"loss": "trades", "eps": "4/255", "steps": 2, "epochs": 2, "batch_size": 8, "seed": 3}
    model = {"arch": "wrn-10-1", "train": keys}
    spec = OwnStudy(load_settings({"scale": "paper", "own": {"models": {"net": model}}})).network(
        "net", "digits"
    )
    data = replace(noise_images(16), mirror=False)
    train(spec, data, None, Path("stage"), torch.device("cpu"))
    network = rl.load_model("stage/epochs/000.safetensors")
    images, state = torch.from_numpy(data.pixels).permute(0, 3, 1, 2) / 255, torch.get_rng_state()
    history = rl.train(network, images, data.labels, augment=True, **keys).to_frame()
    expected = rl.load_model("stage/weights.safetensors").state_dict()
    torch.testing.assert_close(network.state_dict(), expected, rtol=0, atol=0)
    assert history["train_loss"].equals(rl.open_result("stage").to_frame()["train_loss"])
    assert torch.equal(torch.get_rng_state(), state)
    assert not network.training
    assert all(weight.grad is None and weight.is_contiguous() for weight in network.parameters())


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"eps": 0.1}, {"loss": lambda n, x, y, _: clean(n, x, y)}]
)
def test_a_folder_of_another_training_is_refused(task, change):
    first = trained(task, steps=1, folder="run")
    torch.testing.assert_close(trained(task, steps=1, folder="run"), first)
    with pytest.raises(rl.RobustlensError, match="Choose another folder"):
        trained(task, steps=1, folder="run", **change)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"lr": 0.1}, "Unknown setting 'lr'"),
        ({"loss": "trades", "attack": "snow"}, "linf and l2 only"),
        ({"loss": "joint-mean"}, "needs `threats`"),
        ({"threats": ["linf", "l2"]}, "joint-mean or joint-worst"),
        ({"eps": 8}, "8/255"),
        ({"held_out": 12}, "leaves none"),
        ({"loss": "trades", "arguments": {"beta": 1}}, "no setting 'beta'"),
        ({"loss": lambda network, images, labels: 0}, "cannot be called with"),
        ({"loss": lambda network, images, labels, attack: network(images)}, "one number"),
    ],
)
def test_a_slip_is_named(task, keys, cause):
    with pytest.raises(rl.RobustlensError, match=cause):
        trained(task, **keys)
