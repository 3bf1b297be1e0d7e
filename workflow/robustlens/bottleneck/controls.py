"""Other masks, which show how much of the "robust accuracy" comes from the label alone."""

import torch
from torch import Generator, Tensor


def wrong_labels(labels: Tensor, classes: int, generator: Generator) -> Tensor:
    return (labels + torch.randint(1, classes, labels.shape, generator=generator)) % classes


def highest(scores: Tensor, counts: Tensor) -> Tensor:
    """For each row, a mask of its `counts` highest scores."""
    ranks = scores.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return ranks < counts[:, None]


def from_a_classmate(masks: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each image gets the mask of the next one of its class; and whether there was another."""
    donors = torch.arange(len(labels))
    for label in labels.unique():
        (members,) = torch.where(labels == label)
        donors[members] = members.roll(-1)
    return masks[donors], donors != torch.arange(len(labels))


def voted(masks: Tensor) -> Tensor:
    """One mask (1, C) of the average size, from the channels that are chosen most often."""
    votes = masks.float().mean(0, keepdim=True)
    return highest(votes, votes.sum(1).round())
