"""Wraps an undefended network in kinds of gradient masking, which make it seem robust."""

import io

import numpy as np
import torch
import torch.nn.functional as F
from linear import Then
from PIL import Image
from torch import nn


class Reversed(torch.autograd.Function):
    """The identity function, with the sign of its gradient reversed."""

    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return -gradient


class Around(nn.Module):
    """A model whose forward pass is `call(network, x)`."""

    def __init__(self, network, call):
        super().__init__()
        self.network, self.call = network, call

    def forward(self, x):
        return self.call(self.network, x)


def jpeg(x):
    """Compress and decompress the images with Pillow, which has no gradient."""

    def compressed(pixels):
        Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", quality=90)
        return np.array(Image.open(content))

    pixels = (255 * x.permute(0, 2, 3, 1).numpy()).round().astype(np.uint8)
    return torch.tensor(np.stack(list(map(compressed, pixels)))).permute(0, 3, 1, 2) / 255


def thermometer(x):
    """Quantise each pixel by averaging its thermometer code of 64 levels."""
    return (x[..., None] > torch.linspace(0, 1, 65)[1:] - 1 / 128).float().mean(-1)


def shifted(x):
    """Shift the images at random, by up to one pixel along each axis."""
    return x.roll(torch.randint(-1, 2, (2,)).tolist(), (2, 3))


def folded_margin(logits):
    """Reverse the slope of the margin within each band of width 6, as in Chen et al. 2022 (AAA)."""
    first, second = logits.topk(2).values.T
    band = 6 * ((first - second) / 6).floor() + 3
    shown = band - 0.9 * (first - second - band)
    return logits.scatter(1, logits.argmax(1, keepdim=True), (second + shown)[:, None])


def before(function):
    """Return a wrapper that applies `function` to a network's input."""
    return lambda network: nn.Sequential(Then(function), network)


def after(function):
    """Return a wrapper that applies `function` to a network's logits."""
    return lambda network: nn.Sequential(network, Then(function))


def around(call):
    """Return a wrapper that runs a network through `call(network, x)`."""
    return lambda network: Around(network, call)


# Each entry has a wrapper, and the name of the audit's check that the wrapped model must fail.
MASKS = {
    "huge logits": (after(lambda z: 1000 * z), "saturation"),
    "softmax": (after(lambda z: z.softmax(1)), "probabilities"),
    "two softmaxes": (after(lambda z: (50 * z).softmax(1).softmax(1)), "probabilities"),
    "hard labels": (after(lambda z: F.one_hot(z.argmax(1), z.shape[1]).float()), "no-gradient"),
    "rounded logits": (after(lambda z: (4 * z).round()), "no-gradient"),
    "folded margin": (after(folded_margin), "straight-through"),
    "rounded pixels": (before(lambda x: (63 * x).round() / 63), "no-gradient"),
    "bytes": (before(lambda x: (255 * x).to(torch.uint8) / 255), "no-gradient"),
    "thermometer": (before(thermometer), "no-gradient"),
    "jpeg": (before(jpeg), "no-gradient"),
    "detached": (before(torch.detach), "no-gradient"),
    "no_grad": (around(torch.no_grad()(lambda network, x: network(x))), "no-gradient"),
    "inference": (around(torch.inference_mode()(lambda network, x: network(x))), "no-gradient"),
    "not a number": (before(lambda x: x + (x - x).sqrt()), "no-gradient"),
    "reversed": (before(Reversed.apply), "misleading-gradient"),
    "shattered": (before(lambda x: x + 1e-3 * (1e5 * x).sin()), "misleading-gradient"),
    "noise": (before(lambda x: x + 0.02 * torch.randn_like(x)), "random"),
    "shifted and rounded": (before(lambda x: (63 * shifted(x)).round() / 63), "random"),
}
