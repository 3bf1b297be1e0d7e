"""A user's training script, which tests kill, resume, and run in several processes.

`python trainings.py FOLDER SCENARIO...` saves each scenario's weights as FOLDER/SCENARIO-RANK.pt.
With KILL_AT set, the last process kills itself once that share of a training is done.
"""

import copy
import os
import random
import signal
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import robustlens as rl
from robustlens.datasets import pixels

COUNT = 21
IMAGES = torch.rand(COUNT, 3, 8, 8, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(COUNT) % 3


def network(with_norm):
    torch.manual_seed(int(os.environ.get("RANK", 0)))  # All must start from the first's weights.
    middle = [nn.BatchNorm2d(4), nn.Dropout(0.1)] * with_norm
    return nn.Sequential(nn.Conv2d(3, 4, 3), *middle, nn.Tanh(), nn.Flatten(), nn.Linear(144, 3))


def die_if_due(progress):
    is_last = int(os.environ.get("RANK", 0)) + 1 == int(os.environ.get("WORLD_SIZE", 1))
    if is_last and progress > float(os.environ.get("KILL_AT", 1)):
        os.kill(os.getpid(), signal.SIGKILL)


class Stateful(nn.Module):
    """It has a parameter, a moving teacher, a row for each image, a queue and a generator."""

    def __init__(self):
        super().__init__()
        self.scale, self.random = nn.Parameter(torch.ones(())), np.random.default_rng(0)
        self.register_buffer("targets", F.one_hot(LABELS).float())
        self.register_buffer("queue", None)

    def setup(self, network):
        self.teacher = copy.deepcopy(network).eval().requires_grad_(False)

    def forward(self, network, images, labels, attack, indices, progress):
        die_if_due(progress)
        logits = self.scale * network(attack(images, labels))
        with torch.no_grad():
            for old, new in zip(self.teacher.parameters(), network.parameters(), strict=True):
                old.lerp_(new, 0.2)
            self.targets[indices] = self.targets[indices].lerp(self.teacher(images).softmax(1), 0.3)
            self.queue = torch.cat([*[self.queue][self.queue is None :], logits.mean()[None]])
        shift = self.queue.mean() * torch.tensor(self.random.random(3)).float()
        return F.cross_entropy(logits + shift, self.targets[indices])


def plain_loss(network, images, labels, attack, progress):
    die_if_due(progress)
    return F.cross_entropy(network(attack(images, labels)), labels)


class RandomViews(Dataset):
    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image, label = self.images[index]
        shifts = random.randrange(8), int(np.random.randint(8))
        return image.roll(shifts, (1, 2)) * torch.rand(()), label


def streamed(folder):
    pixels.MOST_HELD = 0
    np.savez(file := folder / "images.npz", images=IMAGES, labels=LABELS)
    views, generator = RandomViews(rl.load_images(file)), torch.Generator().manual_seed(0)
    return DataLoader(views, 6, True, num_workers=2, persistent_workers=True, generator=generator)


def scenarios(folder):
    """Each gives whether its network has a batch norm, its images, and its keys."""
    data, exact = TensorDataset(IMAGES, LABELS), {"attack": "fgsm", "eps": 0.03}
    mixing = {"cutmix": True, "label_smoothing": 0.1, "extra": (data, 0.5), "optimiser": "adamw"}
    return {
        "stateful": lambda: (True, data, {"loss": Stateful(), "averaging": 0.9, "held_out": 3}),
        "streamed": lambda: (True, streamed(folder), {"loss": plain_loss, "batch_size": None}),
        "cropped": lambda: (False, data, exact | {"augment": True, "mirror": True}),
        "mixed": lambda: (False, data, exact | mixing | {"learning_rate": 0.003}),
        "awp": lambda: (False, data, exact | {"loss": "awp", "extra": (data, 0.3)}),
        "uneven": lambda: (False, DataLoader(data, 5, True), exact | {"batch_size": None}),
    }


def train(folder, name):
    folder.mkdir(exist_ok=True)
    with_norm, images, keys = scenarios(folder)[name]()
    keys = {"epochs": 4, "batch_size": 7, "learning_rate": 0.05} | keys
    keys |= {} if "attack" in keys else {"steps": 2}
    history = rl.train(model := network(with_norm), images, folder=folder / name, **keys)
    state = model.state_dict() | {"losses": torch.tensor(history.to_frame()["train_loss"].tolist())}
    return state | (keys["loss"].state_dict() if name == "stateful" else {})


if __name__ == "__main__":
    import trainings  # A loss is known by its module's name too, and tests import this one.

    torch.set_num_threads(1)
    for scenario in sys.argv[2:]:
        folder = Path(sys.argv[1])
        torch.save(
            trainings.train(folder, scenario), folder / f"{scenario}-{os.environ.get('RANK', 0)}.pt"
        )
