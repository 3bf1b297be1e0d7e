"""Which GPU a job may use. This must be settled before CUDA starts, so it never imports torch."""

import fcntl
import itertools
import math
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

VISIBLE = "CUDA_VISIBLE_DEVICES"
RETRY_SECONDS = 1


def visible_gpus() -> list[str]:
    if VISIBLE in os.environ:
        named = (card.strip() for card in os.environ[VISIBLE].split(","))
        return list(itertools.takewhile(lambda card: card not in ("", "-1"), named))
    return of_each_gpu("index")


def of_each_gpu(fact: str) -> list[str]:
    """What nvidia-smi says, such as "driver_version". It is empty without a working driver."""
    if not shutil.which("nvidia-smi"):
        return []
    command = "nvidia-smi", f"--query-gpu={fact}", "--format=csv,noheader,nounits"
    listing = subprocess.run(command, capture_output=True, text=True)
    return [] if listing.returncode else listing.stdout.strip().splitlines()


def smallest_gpu() -> float:
    """The memory in bytes of the smallest visible card. It is infinite if that is unknown."""
    visible, cards = (
        visible_gpus(),
        zip(of_each_gpu("index"), of_each_gpu("memory.total"), strict=False),
    )
    sizes = (
        int(mebibytes) for card, mebibytes in cards if card in visible and mebibytes.isdecimal()
    )
    return min(sizes, default=math.inf) * 2**20


@contextmanager
def reserve_gpu(jobs: int, count: int = 1) -> Iterator[None]:
    """Wait for `count` cards, and hide the others. Cards are shared only if `jobs` outnumber them.

    The system frees a lock when its holder dies, so a killed job never blocks a card.
    """
    cards = visible_gpus()
    if not cards:
        yield
        return
    folder = Path(tempfile.gettempdir(), f"robustlens-cards-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    seats = list(itertools.product(range(math.ceil(jobs / len(cards))), cards))
    while True:
        # A job that gets too few gives them back, so that two such jobs cannot block each other.
        with ExitStack() as locks:
            taken: list[str] = []
            for seat, card in (pair for pair in seats if pair[1] not in taken):
                lock = locks.enter_context((folder / f"{card.replace('/', '-')}.{seat}").open("w"))
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    taken.append(card)
                if len(taken) == min(count, len(cards)):
                    os.environ[VISIBLE] = ",".join(taken)
                    yield
                    return
        time.sleep(RETRY_SECONDS)
