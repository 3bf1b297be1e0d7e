"""Tests `rl.train` against a plain PyTorch loop, across models, loaders, losses and optimisers."""

import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    TensorDataset,
    WeightedRandomSampler,
)

import robustlens as rl

pytestmark = pytest.mark.usefixtures("in_empty_folder")
COUNT, EPOCHS, EPS, RATE, DECAY = 22, 3, 0.05, 0.02, 0.01
IMAGES = torch.rand(COUNT, 3, 6, 6, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(COUNT) % 3


def body():
    layers = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten()
    return nn.Sequential(*layers)


def plain():
    return nn.Sequential(body(), nn.Linear(64, 3))


def frozen_backbone():
    return nn.Sequential(body().requires_grad_(False).eval(), nn.Linear(64, 3))


def frozen_statistics():
    network = plain()
    network[0][1].eval()
    return network


class Auxiliary(nn.Module):
    """Returns an auxiliary output before its logits, in training mode only. One layer is unused."""

    def __init__(self):
        super().__init__()
        self.body = body()
        self.side, self.head, self.unused = (nn.Linear(64, 3) for _ in range(3))

    def forward(self, images):
        features = self.body(images.view(-1, 3, 6, 6))
        return (self.side(features), self.head(features)) if self.training else self.head(features)


def main_output(network, images):
    output = network(images)
    return output[1] if isinstance(output, tuple) else output


def seeded():
    return torch.Generator().manual_seed(1)


class Jittered(Dataset):
    def __init__(self):
        self.random = np.random.default_rng(0)

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return IMAGES[index].roll(int(self.random.integers(6)), 2), LABELS[index]


class Stream(IterableDataset):
    def __iter__(self):
        return zip(IMAGES, LABELS, strict=True)


class Darkening(DataLoader):
    def __iter__(self):
        return ((images / 2, labels) for images, labels in super().__iter__())


def mirrored(examples):
    images, labels = map(torch.stack, zip(*examples, strict=True))
    return images.flip(3), labels


DATA = TensorDataset(IMAGES, LABELS)
LOADERS = {
    "in order": lambda: DataLoader(DATA, 8),
    "shuffled": lambda: DataLoader(DATA, 6, True, generator=seeded(), drop_last=True),
    "balancing": lambda: DataLoader(
        DATA, 8, sampler=WeightedRandomSampler(1.0 + LABELS, 16, generator=seeded())
    ),
    "own batches": lambda: DataLoader(DATA, batch_sampler=[[0, 5, 7], [1, 2, 3, 4, 20], [9, 8]]),
    "collating": lambda: DataLoader(DATA, 11, collate_fn=mirrored),
    "random views": lambda: DataLoader(Jittered(), 8),
    "stream": lambda: DataLoader(Stream(), 8),
    "subclass": lambda: Darkening(DATA, 8),
}


def fgsm(network, images, labels, eps=EPS):
    images = images.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(main_output(network, images), labels), images)
    return (images + eps * gradient.sign()).clamp(0, 1).detach()


def rising_budget(network, images, labels, attack, progress):
    attacked = attack(images, labels, eps=progress * EPS)
    return F.cross_entropy(main_output(network, attacked), labels)


def every_output(network, images, labels, attack, epoch):
    outputs = network(images)
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    return sum(F.cross_entropy(output, labels) for output in outputs) / epoch


class Taught(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))

    def setup(self, network):
        self.teacher = copy.deepcopy(network).eval()

    def forward(self, network, images, labels, attack):
        with torch.no_grad():
            for old, new in zip(self.teacher.parameters(), network.parameters(), strict=True):
                old.lerp_(new, 0.1)
            taught = self.teacher(images)
        logits = main_output(network, attack(images, labels))
        gap = F.mse_loss(logits, taught)
        return {"loss": F.cross_entropy(self.temperature * logits, labels) + gap, "gap": gap}


def smoothed(network, images, labels, attack):
    logits = main_output(network, attack(images, labels))
    return F.cross_entropy(logits, labels, label_smoothing=0.2)


def standard(network, images, labels, attack):
    return F.cross_entropy(main_output(network, images), labels)


# Each entry returns the keyword arguments for `rl.train`, and the same loss for the plain loop.
LOSSES = {
    "standard": lambda: ({"loss": "standard"}, standard),
    "smoothed": lambda: ({"loss": "pgd", "clean_weight": 0, "label_smoothing": 0.2}, smoothed),
    "rising budget": lambda: ({"loss": rising_budget}, rising_budget),
    "every output": lambda: ({"loss": every_output}, every_output),
    "taught": lambda: ({"loss": Taught()}, Taught()),
}
OPTIMISERS = {
    "sgd": ({}, lambda groups: torch.optim.SGD(groups, RATE, 0.9, weight_decay=DECAY)),
    "nesterov": (
        {"nesterov": True, "no_decay": "vectors"},
        lambda groups: torch.optim.SGD(groups, RATE, 0.9, weight_decay=DECAY, nesterov=True),
    ),
    "adamw": (
        {"optimiser": "adamw", "second_beta": 0.95, "no_decay": "vectors"},
        lambda groups: torch.optim.AdamW(groups, RATE, (0.9, 0.95), weight_decay=DECAY),
    ),
}
MODELS = plain, frozen_backbone, frozen_statistics, Auxiliary


def falling(step, steps):
    return 1 - step / steps


def plain_loop(network, loader, loss, optimiser_name, steps):
    """Train with a plain PyTorch loop, and return each epoch's mean loss over its images."""
    keys, make_optimiser = OPTIMISERS[optimiser_name]
    if isinstance(loss, Taught):
        loss.setup(network)
    exempt = [weight for weight in network.parameters() if weight.ndim < 2 and "no_decay" in keys]
    weights = [*network.parameters(), *(loss.parameters() if isinstance(loss, Taught) else ())]
    decayed = [weight for weight in weights if all(weight is not other for other in exempt)]
    optimiser = make_optimiser([{"params": decayed}, {"params": exempt, "weight_decay": 0}])
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: falling(step, steps) * min((step + 1) / (steps / 3), 1)
    )
    means = []
    for epoch in range(1, EPOCHS + 1):
        losses = []
        for images, labels in loader:
            offered = {rising_budget: {"progress": schedule.last_epoch / (steps - 1)}}
            offered[every_output] = {"epoch": epoch}

            def attack(*batch, **settings):
                return fgsm(network, *batch, **settings)

            value = loss(network, images, labels, attack, **offered.get(loss, {}))
            value = value["loss"] if isinstance(value, dict) else value
            optimiser.zero_grad()
            value.backward()
            optimiser.step()
            schedule.step()
            losses += [value.item()] * len(labels)
        means.append(np.mean(losses))
    return means


def cases():
    """Yield every pair of a loader and a loss, with a model and an optimiser drawn at random."""
    draw = random.Random(0).choice
    for loader in LOADERS:
        for loss in LOSSES:
            yield draw(MODELS), loader, loss, draw(list(OPTIMISERS))


@pytest.mark.parametrize(("model", "loader", "loss", "optimiser"), list(cases()))
def test_a_training_gives_the_weights_of_a_plain_loop(model, loader, loss, optimiser):
    (keys, plain_loss), network = LOSSES[loss](), model()
    twin, steps = copy.deepcopy(network), EPOCHS * len(list(LOADERS[loader]()))
    losses = plain_loop(twin, LOADERS[loader](), plain_loss, optimiser, steps)
    keys |= OPTIMISERS[optimiser][0] | {"learning_rate": RATE, "weight_decay": DECAY}
    keys |= {"schedule": falling, "warm_up": 1 / 3, "attack": "fgsm", "eps": EPS, "folder": "run"}
    history = rl.train(network, LOADERS[loader](), epochs=EPOCHS, **keys).to_frame()
    torch.testing.assert_close(network.state_dict(), twin.state_dict(), atol=2e-5, rtol=1e-4)
    np.testing.assert_allclose(history["train_loss"], losses, rtol=1e-4)
    assert [module.training for module in network.modules()] == [
        module.training for module in twin.modules()
    ]
    if loss == "taught":
        torch.testing.assert_close(keys["loss"].temperature, plain_loss.temperature)
        assert plain_loss.temperature != 1
        assert history["gap"].gt(0).all()


def test_a_loaded_model_is_trained_in_training_mode_except_for_its_frozen_parts():
    frozen, loaded = body().requires_grad_(False), plain()
    network = nn.Sequential(nn.BatchNorm2d(3), frozen, nn.Linear(64, 3)).eval()
    for model in (network, nn.Sequential(nn.Identity(), loaded.eval())):
        rl.train(model, IMAGES, LABELS, loss="standard", epochs=1)
    counts = [int(norm.num_batches_tracked) for norm in (network[0], frozen[1], loaded[0][1])]
    assert counts == [1, 0, 1]


def test_a_loss_gets_the_very_network_and_each_images_position():
    network, seen = plain(), []

    def loss(given, images, labels, attack, indices):
        assert given is network
        assert torch.equal(images, IMAGES[indices])
        seen.extend(indices.tolist())
        return F.cross_entropy(given(images), labels)

    rl.train(network, DataLoader(DATA, 4, shuffle=True), loss=loss, epochs=1, held_out=5)
    assert len(seen) == len(set(seen)) == COUNT - 5
    assert "forward" not in vars(network)


def test_a_teacher_that_is_copied_in_a_step_keeps_its_own_weights():
    teachers = []

    def loss(network, images, labels, attack):
        teachers.append(copy.deepcopy(network).eval())
        return F.cross_entropy(network(images), labels)

    start = copy.deepcopy(network := plain()).eval()
    rl.train(network, IMAGES, LABELS, loss=loss, epochs=2)
    torch.testing.assert_close(teachers[0](IMAGES), start(IMAGES))


@pytest.mark.parametrize(
    ("precision", "dtype"), [(None, torch.float32), ("bfloat16", torch.bfloat16)]
)
def test_a_users_network_computes_in_bfloat16_only_on_request(precision, dtype, monkeypatch):
    monkeypatch.setattr("robustlens.training.run.trainer.has_bfloat16", lambda device: True)
    network, seen = Auxiliary(), set()

    def loss(network, images, labels, attack):
        with network.head.register_forward_hook(lambda *call: seen.add(call[2].dtype)):
            outputs = network(images)
        assert {output.dtype for output in outputs} == {torch.float32}
        return F.cross_entropy(outputs[1], labels)

    rl.train(network, IMAGES, LABELS, loss=loss, epochs=1, precision=precision)
    assert seen == {dtype}


def test_a_changed_budget_keeps_the_steps_share_of_it():
    changes = []

    def loss(network, images, labels, attack):
        changes.append((attack(images, labels, eps=0.1, steps=5) - images).abs())
        with pytest.raises(rl.RobustlensError, match="Did you mean 'eps'"):
            attack(images, labels, epss=0.1)
        return F.cross_entropy(network(images), labels)

    linear = nn.Sequential(nn.Flatten(), nn.Linear(108, 2))
    rl.train(linear, 0.25 + IMAGES / 2, LABELS % 2, loss=loss, epochs=1, eps=0.001)
    torch.testing.assert_close(changes[0], torch.full_like(changes[0], 0.1))
