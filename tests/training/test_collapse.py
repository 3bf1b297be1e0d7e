"""Tests that catastrophic overfitting is noticed, and single-step recipes keep their best epoch."""

import copy

import pytest
import torch
from torch import nn

import robustlens as rl
from robustlens.training.run.validation import describe_collapse

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def history(*accuracies):
    """Build a history from each epoch's accuracies under a one-step and a ten-step attack."""
    return [
        {"epoch": epoch, "train_accuracy": one_step, "multi_step_accuracy": ten_steps}
        for epoch, (one_step, ten_steps) in enumerate(accuracies, 1)
    ]


@pytest.mark.parametrize(
    ("rows", "kept", "said"),
    [
        (history((67, 10), (88, 78), (96, 88)), 3, ""),
        (history((50, 45), (55, 40), (60, 30)), 3, ""),
        (history((88, 78), (99, 2), (96, 85)), 3, ""),
        (history((50, 42), (45, 1)), 2, "not robust"),
        (history((99, 0)), 1, "not robust"),
        (history((67, 10), (88, 78), (99, 2)), 2, "weights of epoch 2 are kept"),
    ],
)
def test_a_collapse_is_a_last_epoch_that_withstands_only_one_step(rows, kept, said):
    assert said in (message := describe_collapse(rows, kept))
    assert bool(message) == bool(said)


@pytest.mark.parametrize("recipe", ["fast", "n-fgsm", "fast-mnist"])
def test_a_single_step_recipe_keeps_the_epoch_before_a_collapse_and_says_so(recipe):
    """A network that negates its logits in the last epoch stands in for the collapse."""
    labels = torch.arange(100) % 2
    images = (0.1 + 0.8 * labels).view(-1, 1, 1, 1).expand(-1, 3, 4, 4)

    class Turning(nn.Linear):
        def forward(self, images):
            logits = super().forward(images.flatten(1) - 0.5)
            self.steps += self.training and not images.requires_grad
            return -logits if self.steps > 5 else logits

    start = Turning(48, 2)
    start.register_buffer("steps", torch.tensor(0))
    keys = {"recipe": recipe, "eps": 0.1, "epochs": 6, "folder": "run"}
    keys |= {"learning_rate": 0.05, "schedule": lambda step, steps: float(step < 5)}
    # The second call only loads the finished training from the folder.
    for network in (copy.deepcopy(start), copy.deepcopy(start)):
        with pytest.warns(UserWarning, match=r"collapsed.*ended at 0%.*epoch \d are kept"):
            table = rl.train(network, images, labels, **keys).to_frame()
        assert table["held_out_accuracy"].iloc[-1] == 0
        assert torch.equal(network.eval()(images).argmax(1), labels)
