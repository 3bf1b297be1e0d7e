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
from contextlib import contextmanager
from pathlib import Path

VISIBLE = "CUDA_VISIBLE_DEVICES"
RETRY_SECONDS = 1


def visible_cards() -> list[str]:
    if VISIBLE in os.environ:
        named = (card.strip() for card in os.environ[VISIBLE].split(","))
        return list(itertools.takewhile(lambda card: card not in ("", "-1"), named))
    return of_each_card("index")


def of_each_card(fact: str) -> list[str]:
    """What nvidia-smi says, such as "driver_version". It is empty without a working driver."""
    if not shutil.which("nvidia-smi"):
        return []
    command = "nvidia-smi", f"--query-gpu={fact}", "--format=csv,noheader,nounits"
    listing = subprocess.run(command, capture_output=True, text=True)
    return [] if listing.returncode else listing.stdout.strip().splitlines()


def smallest_card() -> float:
    """The memory in bytes of the smallest visible card. It is infinite if that is unknown."""
    visible, cards = (
        visible_cards(),
        zip(of_each_card("index"), of_each_card("memory.total"), strict=False),
    )
    sizes = (
        int(mebibytes) for card, mebibytes in cards if card in visible and mebibytes.isdecimal()
    )
    return min(sizes, default=math.inf) * 2**20


@contextmanager
def reserve_gpu(jobs: int) -> Iterator[None]:
    """Wait for a card, and hide the others. Cards are shared only if `jobs` outnumber them.

    The system frees a lock when its holder dies, so a killed job never blocks a card.
    """
    cards = visible_cards()
    if not cards:
        yield
        return
    folder = Path(tempfile.gettempdir(), f"robustlens-cards-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    seats = list(itertools.product(range(math.ceil(jobs / len(cards))), cards))
    while True:
        for seat, card in seats:
            with (folder / f"{card.replace('/', '-')}.{seat}").open("w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                os.environ[VISIBLE] = card
                yield
                return
        time.sleep(RETRY_SECONDS)
