"""Times a loss that is a plug-in against the same loss built in."""

from functools import partial
from pathlib import Path

from race import race, report, some_images, some_network

import robustlens as rl

PLUGIN = """
import torch.nn.functional as F


def my_loss(network, images, labels, attack):
    return F.cross_entropy(network(attack(images, labels)), labels)
"""


def main():
    Path("mine.py").write_text(PLUGIN)
    plugin, built_in = race(partial(training, "mine:my_loss"), partial(training, "pgd"))
    report(
        "PGD-10 training of a wrn-16-1, 4 batches, by a plug-in",
        plugin,
        {"built in": built_in},
        0.95,
    )


def training(loss):
    network, (images, labels) = some_network("wrn-16-1"), some_images(512)
    train = partial(rl.train, network, loss=loss, epochs=1, clean_weight=0)
    train(images[:128], labels[:128])  # Imports are not timed.
    return lambda: train(images, labels).to_frame()
