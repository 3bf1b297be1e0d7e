"""Several runs of an attack on the same images: its restarts, its targets, and its parts."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor

from robustlens.attacks.search.victim import Victim

# From the rows of some images to their attacked forms. Several runs may come one below another.
Run = Callable[[Tensor], Tensor]
# From those rows to what sets one run apart, such as its `start` and the classes that it `aims` at.
Setup = Callable[[Tensor], dict[str, Tensor]]


def sharing_passes(
    victim: Victim,
    images: Tensor,
    labels: Tensor,
    search: Callable[..., Tensor],
    setups: Sequence[Setup],
    at_boundary: bool = False,
) -> Iterator[Run]:
    """Yield a run of `search(victim, images, labels, **setup)` for each of `setups`.

    Where too few images are left to fill a pass, several of these runs go side by side.
    """
    waiting = list(setups)

    def run(rows: Tensor) -> Tensor:
        count = victim.passes.runs_at_once(images, len(rows))
        each = [setup(rows) for setup in waiting[:count]]
        del waiting[:count]
        joined = {key: torch.cat([setup[key] for setup in each]) for key in each[0]}
        rows = rows.repeat(len(each))
        batch, answers = images[rows], labels[rows]

        def against(searched: Victim, some: Tensor | slice) -> Tensor:
            own = {key: values[some] for key, values in joined.items()}
            return search(searched, batch[some], answers[some], **own)

        return victim.confirmed(against, batch, answers, at_boundary)

    while waiting:
        yield run


def in_turn(
    victim: Victim, images: Tensor, labels: Tensor, runs: Iterable[Run], rows: Tensor | None = None
) -> Tensor:
    """Give each run those of `rows` that withstood all before it.

    An image keeps what the first run made of it, unless a later one does better. So runs that go
    side by side have the result that they would have had one after another.
    """
    rows = all_rows(images) if rows is None else rows
    result, least = images.clone(), torch.full((len(images),), torch.inf, device=images.device)
    for run in runs:
        if not len(rows):
            break
        found = run(rows)
        shares = victim.share_right(found, labels[rows].repeat(len(found) // len(rows)))
        for attacked, share in zip(found.split(len(rows)), shares.split(len(rows)), strict=True):
            is_better = (share < least[rows]).view(-1, 1, 1, 1)
            result[rows] = torch.where(is_better, attacked, result[rows])
            least[rows] = share.minimum(least[rows])
        rows = rows[least[rows] > 0]
    return result


def all_rows(images: Tensor) -> Tensor:
    return torch.arange(len(images), device=images.device)
