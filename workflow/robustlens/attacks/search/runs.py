"""Combines several runs of an attack on the same images: restarts, targets and ensemble parts."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor

from robustlens.attacks.search.victim import Victim

# Maps the row numbers of some images to their attacked versions. If one call makes several runs,
# their results are concatenated along the batch dimension.
Run = Callable[[Tensor], Tensor]
# Maps row numbers to the keyword arguments of one run, such as its start and its target classes.
Setup = Callable[[Tensor], dict[str, Tensor]]


def sharing_passes(
    victim: Victim,
    images: Tensor,
    labels: Tensor,
    search: Callable[..., Tensor],
    setups: Sequence[Setup],
    at_boundary: bool = False,
) -> Iterator[Run]:
    """Yield runs that call `search(victim, images, labels, **setup)` for each of `setups`.

    When too few images are left to fill a forward pass, one run takes several setups at once and
    stacks their images into a single batch.
    """
    waiting = list(setups)

    def run(rows: Tensor) -> Tensor:
        count = victim.passes.runs_at_once(images, len(rows))
        stacked = [setup(rows) for setup in waiting[:count]]
        del waiting[:count]
        joined = {key: torch.cat([setup[key] for setup in stacked]) for key in stacked[0]}
        rows = rows.repeat(len(stacked))
        batch, batch_labels = images[rows], labels[rows]

        def search_rows(run_victim: Victim, subset: Tensor | slice) -> Tensor:
            arguments = {key: values[subset] for key, values in joined.items()}
            return search(run_victim, batch[subset], batch_labels[subset], **arguments)

        return victim.confirmed(search_rows, batch, batch_labels, at_boundary)

    while waiting:
        yield run


def run_in_turn(
    victim: Victim, images: Tensor, labels: Tensor, runs: Iterable[Run], rows: Tensor | None = None
) -> Tensor:
    """Make the runs in turn, each on those of `rows` that withstood all earlier runs.

    An image keeps its result from the first run, unless the model is correct less often on a later
    run's result. So runs that are stacked into one batch give the same result as they would have
    given one after another.
    """
    rows = all_rows(images) if rows is None else rows
    result, lowest = (images.clone(), torch.full((len(images),), torch.inf, device=images.device))
    for run in runs:
        if not len(rows):
            break
        adversarial = run(rows)
        shares = victim.share_correct(
            adversarial, labels[rows].repeat(len(adversarial) // len(rows))
        )
        for attacked, share in zip(
            adversarial.split(len(rows)), shares.split(len(rows)), strict=True
        ):
            is_better = (share < lowest[rows]).view(-1, 1, 1, 1)
            result[rows] = torch.where(is_better, attacked, result[rows])
            lowest[rows] = share.minimum(lowest[rows])
        rows = rows[lowest[rows] > 0]
    return result


def all_rows(images: Tensor) -> Tensor:
    """Return the row numbers 0 to N - 1, on the device of `images`."""
    return torch.arange(len(images), device=images.device)
