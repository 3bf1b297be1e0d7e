"""Builds control masks, which show how much of the "robust accuracy" comes from the label alone."""

import torch
from torch import Generator, Tensor


def wrong_labels(labels: Tensor, classes: int, generator: Generator) -> Tensor:
    """Draw for each image a uniformly random class other than its label."""
    return (labels + torch.randint(1, classes, labels.shape, generator=generator)) % classes


def highest(scores: Tensor, counts: Tensor) -> Tensor:
    """Return a mask that selects the `counts[i]` highest scores in each row i."""
    ranks = scores.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return ranks < counts[:, None]


def from_a_classmate(masks: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Give each image the mask of the next image of its class.

    Return those masks, and for each image whether its class had another image to take a mask from.
    """
    donors = torch.arange(len(labels))
    for label in labels.unique():
        (members,) = torch.where(labels == label)
        donors[members] = members.roll(-1)
    return masks[donors], donors != torch.arange(len(labels))


def voted(masks: Tensor) -> Tensor:
    """Return one mask (1, C) of average size, from the channels that are chosen most often."""
    votes = masks.float().mean(0, keepdim=True)
    return highest(votes, votes.sum(1).round())
