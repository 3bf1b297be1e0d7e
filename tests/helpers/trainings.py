"""Acts as a user's training script, which tests kill, resume, and run in several processes.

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
    """Return a small network, with batch norm and dropout if `with_norm` is true."""
    # Each process draws other weights, so training has to copy those of rank 0 to the others.
    torch.manual_seed(int(os.environ.get("RANK", 0)))
    middle = [nn.BatchNorm2d(4), nn.Dropout(0.1)] * with_norm
    return nn.Sequential(nn.Conv2d(3, 4, 3), *middle, nn.Tanh(), nn.Flatten(), nn.Linear(144, 3))


def die_if_due(progress):
    """Kill this process if it has the last rank and `progress` has passed KILL_AT."""
    is_last = int(os.environ.get("RANK", 0)) + 1 == int(os.environ.get("WORLD_SIZE", 1))
    if is_last and progress > float(os.environ.get("KILL_AT", 1)):
        os.kill(os.getpid(), signal.SIGKILL)


class Stateful(nn.Module):
    """A loss with many kinds of state, all of which a resumed training must restore.

    It has a parameter, a moving-average teacher, a target for each image, a queue and a random
    generator.
    """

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
    """Return the cross-entropy on attacked images."""
    die_if_due(progress)
    return F.cross_entropy(network(attack(images, labels)), labels)


class RandomViews(Dataset):
    """Shifts and dims each image, with the random generators of Python, NumPy and torch."""

    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image, label = self.images[index]
        shifts = random.randrange(8), int(np.random.randint(8))
        return image.roll(shifts, (1, 2)) * torch.rand(()), label


def streamed(folder):
    """Return a loader whose two workers read the images from a file and augment them."""
    pixels.MOST_HELD = 0
    np.savez(file := folder / "images.npz", images=IMAGES, labels=LABELS)
    views, generator = RandomViews(rl.load_images(file)), torch.Generator().manual_seed(0)
    return DataLoader(views, 6, True, num_workers=2, persistent_workers=True, generator=generator)


def scenarios(folder):
    """Return a function for each scenario, by name.

    The function returns whether the network has a batch norm, the images, and the keyword arguments
    of `robustlens.train`.
    """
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
    """Train one scenario, and return the weights, the losses and any state that its loss has."""
    folder.mkdir(exist_ok=True)
    with_norm, images, keys = scenarios(folder)[name]()
    keys = {"epochs": 4, "batch_size": 7, "learning_rate": 0.05} | keys
    keys |= {} if "attack" in keys else {"steps": 2}
    history = rl.train(model := network(with_norm), images, folder=folder / name, **keys)
    state = model.state_dict() | {"losses": torch.tensor(history.to_frame()["train_loss"].tolist())}
    return state | (keys["loss"].state_dict() if name == "stateful" else {})


if __name__ == "__main__":
    # A loss's identity includes its module's name, which must be the name that the tests import.
    import trainings

    torch.set_num_threads(1)
    for scenario in sys.argv[2:]:
        folder = Path(sys.argv[1])
        torch.save(
            trainings.train(folder, scenario), folder / f"{scenario}-{os.environ.get('RANK', 0)}.pt"
        )
