"""Provides linear classifiers, whose worst case is known exactly, and a small study of them."""

from pathlib import Path

import numpy as np
import torch
from scipy.optimize import brentq, linprog
from torch import nn

import robustlens as rl

SHAPE, VALUES = (3, 6, 6), 108


class Then(nn.Module):
    """A module that applies a function."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Linear:
    """A linear classifier with images that are labelled by its own predictions.

    No pixel is near enough to 0 or 1 for an attack to be clipped.
    """

    def __init__(self, classes=2, count=48, seed=0):
        random = torch.Generator().manual_seed(seed)
        self.weight = torch.randn(classes, VALUES, generator=random) / 4
        self.network = nn.Sequential(nn.Flatten(), nn.Linear(VALUES, classes)).eval()
        self.network[1].load_state_dict({"weight": self.weight, "bias": -self.weight.sum(1) / 2})
        self.images = torch.randint(64, 192, (count, *SHAPE), generator=random) / 255
        self.logits = self.network(self.images).detach()
        self.labels = self.logits.argmax(1)

    def distances(self, dual):
        """Return each image's distance to the nearest decision boundary.

        The distance is in l-inf if the dual norm `dual` is 1, and in l2 if it is 2.
        """
        gaps = self.logits.gather(1, self.labels[:, None]) - self.logits
        gradient_norms = (self.weight[self.labels, None] - self.weight).norm(dual, 2)
        return (gaps / gradient_norms).nan_to_num(torch.inf).amin(1)

    def budget(self, dual=1):
        """Return a budget that half of the images withstand."""
        return float(self.distances(dual).quantile(0.5))

    def withstanding(self, model, attack, labels=None):
        """Return whether `model` classifies each image correctly under `attack`."""
        labels = self.labels if labels is None else labels
        rows = rl.evaluate(model, self.images, labels, attack).per_image.query("attack != 'none'")
        return torch.tensor((rows["prediction"] == rows["label"]).to_numpy())

    def followed_by(self, function):
        """Return the network with `function` applied to its logits."""
        return nn.Sequential(self.network, Then(function))

    def after(self, function):
        """Return the network with `function` applied to its input."""
        return nn.Sequential(Then(function), self.network)


class BoxedLinear:
    """A linear classifier with images in which many pixels are 0 or 1.

    A solver computes `distances`, each image's distance to the nearest misclassified point within
    [0, 1]. `eps` lies in the widest gap among the middle third of those distances.
    """

    def __init__(self, norm, classes, count=24):
        random = torch.Generator().manual_seed(0)
        weight = torch.randn(classes, 48, generator=random)
        self.network = nn.Sequential(nn.Flatten(), nn.Linear(48, classes)).eval()
        self.network[1].load_state_dict({"weight": weight, "bias": -weight.sum(1) / 2})
        self.images = (1.4 * torch.rand(count, 3, 4, 4, generator=random) - 0.2).clamp(0, 1)
        logits = self.network(self.images).detach().double().numpy()
        self.labels, weight = torch.tensor(logits.argmax(1)), weight.double().numpy()
        self.labels[0] = (self.labels[0] + 1) % classes
        self.distances = np.array(
            [
                min(
                    _least_change(norm, pixels, weight[rival] - weight[label], z[label] - z[rival])
                    for rival in set(range(classes)) - {label}
                )
                for pixels, z, label in zip(
                    self.images.flatten(1).double().numpy(),
                    logits,
                    self.labels.tolist(),
                    strict=True,
                )
            ]
        )
        middle = np.sort(self.distances)[count // 3 : 2 * count // 3]
        widest = np.diff(middle).argmax()
        self.eps = float(middle[widest : widest + 2].mean())


def _least_change(norm, pixels, gradient, gap):
    """Return the norm of the smallest change within [0, 1] that closes a `gap` between two logits.

    Each pixel moves in the direction of its gradient, at most until it reaches 0 or 1.
    """
    gains, room = abs(gradient), np.where(gradient > 0, 1 - pixels, pixels)
    if gap <= 0 or gains @ room < gap:
        return 0 if gap <= 0 else np.inf
    if norm == "l1":
        return linprog(
            np.ones(len(room)), [-gains], [-gap], bounds=[(0, limit) for limit in room]
        ).fun
    speeds = gains if norm == "l2" else 1
    time = brentq(lambda time: gains @ np.minimum(time * speeds, room) - gap, 0, 1e6)
    return np.linalg.norm(np.minimum(time * speeds, room), 2 if norm == "l2" else np.inf)


FACTORY = f"""from torch import nn
def build(**_):
    return nn.Sequential(nn.Flatten(), nn.Linear({VALUES}, 3))
"""


def write_study(model, folder=Path(), more=""):
    """Write a study whose figure `bars` evaluates `model` on set.npz.

    The labels of set.npz are the predictions of right.pt. wrong.pt holds other weights.
    """
    task = Linear(3)
    torch.save(task.network.state_dict(), folder / "right.pt")
    torch.save(Linear(3, seed=1).network.state_dict(), folder / "wrong.pt")
    np.savez(folder / "set.npz", images=task.images.numpy(), labels=task.labels.numpy())
    (folder / "flat.py").write_text(FACTORY)
    (folder / "config").mkdir(exist_ok=True)
    (folder / "config" / "config.yaml").write_text(
        f"{more}own:\n  datasets: {{set: set.npz}}\n  models: {{net: {model}}}\n"
        "  figures: {bars: {kind: bars, dataset: set, panels: {model: net, attacks: fgsm}}}\n"
    )
