"""A linear classifier, whose worst case has a closed form, and a small study around it."""

from pathlib import Path

import numpy as np
import torch
from scipy.optimize import brentq, linprog
from torch import nn

import robustlens as rl

SHAPE, VALUES = (3, 6, 6), 108


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Linear:
    """Its labels are its own answers, and no pixel is near enough to 0 or 1 to be clipped."""

    def __init__(self, classes=2, count=48, seed=0):
        random = torch.Generator().manual_seed(seed)
        self.weight = torch.randn(classes, VALUES, generator=random) / 4
        self.network = nn.Sequential(nn.Flatten(), nn.Linear(VALUES, classes)).eval()
        self.network[1].load_state_dict({"weight": self.weight, "bias": -self.weight.sum(1) / 2})
        self.images = torch.randint(64, 192, (count, *SHAPE), generator=random) / 255
        self.logits = self.network(self.images).detach()
        self.labels = self.logits.argmax(1)

    def distances(self, dual):
        """To the nearest boundary: in l-inf for the dual norm 1, and in l2 for 2."""
        gaps = self.logits.gather(1, self.labels[:, None]) - self.logits
        slopes = (self.weight[self.labels, None] - self.weight).norm(dual, 2)
        return (gaps / slopes).nan_to_num(torch.inf).amin(1)

    def budget(self, dual=1):
        """One that half of the images withstand."""
        return float(self.distances(dual).quantile(0.5))

    def withstanding(self, model, attack, labels=None):
        labels = self.labels if labels is None else labels
        rows = rl.evaluate(model, self.images, labels, attack).per_image.query("attack != 'none'")
        return torch.tensor((rows["prediction"] == rows["label"]).to_numpy())

    def followed_by(self, function):
        return nn.Sequential(self.network, Then(function))

    def after(self, function):
        return nn.Sequential(Then(function), self.network)


class BoxedLinear:
    """Many of its pixels are 0 or 1. A solver gives each image's `distances` within [0, 1].

    `eps` lies in the widest gap among the middle ones.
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


def _least_change(norm, pixels, slopes, gap):
    """Each value moves by an amount within its room, in the direction of its slope."""
    gains, room = abs(slopes), np.where(slopes > 0, 1 - pixels, pixels)
    if gap <= 0 or gains @ room < gap:
        return 0 if gap <= 0 else np.inf
    if norm == "l1":
        return linprog(np.ones(len(room)), [-gains], [-gap], bounds=[(0, one) for one in room]).fun
    speeds = gains if norm == "l2" else 1
    time = brentq(lambda time: gains @ np.minimum(time * speeds, room) - gap, 0, 1e6)
    return np.linalg.norm(np.minimum(time * speeds, room), 2 if norm == "l2" else np.inf)


FACTORY = f"""from torch import nn
def build(**_):
    return nn.Sequential(nn.Flatten(), nn.Linear({VALUES}, 3))
"""


def write_study(model, folder=Path(), more=""):
    """The figure `bars` of one model on set.npz, whose labels are the answers of right.pt."""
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
