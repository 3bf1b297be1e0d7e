"""A linear classifier, whose worst case has a closed form, and a small study around it."""

from pathlib import Path

import numpy as np
import torch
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
