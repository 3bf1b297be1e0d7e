"""Reads Tiny-ImageNet (Le and Yang 2015).

Classes are sorted by their WordNet ids, and the `val` split serves as the test set.
"""

from collections.abc import Mapping

import numpy as np

from robustlens.datasets.images import Contents, Split
from robustlens.datasets.own.pictures import central_square, decode
from robustlens.errors import RobustlensError


def parse(files: Mapping[str, bytes], size: int) -> Contents:
    """Decode both splits from the archive's files, and resize the images to `size`."""
    train = {name: name.split("/")[1] for name in files if name.startswith("train/")}
    wnids = {wnid: label for label, wnid in enumerate(sorted(set(train.values())))}
    annotations, words = (_table(files, name) for name in ("val/val_annotations.txt", "words.txt"))
    test = {f"val/images/{name}": wnid for name, wnid in annotations.items()}
    present = {name for name in files if name.startswith("val/images/")}
    if odd := sorted(present ^ {name for name, wnid in test.items() if wnid in wnids}):
        raise RobustlensError(
            f"{odd[0]} is missing, or val_annotations.txt gives it no class of the training set. "
            "Use a whole copy of Tiny-ImageNet, in its original layout."
        )

    def split(members: Mapping[str, str]) -> Split:
        pixels = [central_square(decode(name, files[name]), size) for name in members]
        return np.stack(pixels), np.array([wnids[wnid] for wnid in members.values()], np.int64)

    classes = tuple(words.get(wnid, wnid).split(",")[0] for wnid in wnids)
    return Contents(split(train), split(test), classes)


def _table(files: Mapping[str, bytes], name: str) -> dict[str, str]:
    """Read a tab-separated file as a mapping from its first column to its second."""
    rows = [line.split("\t") for line in files.get(name, b"").decode("utf-8-sig").splitlines()]
    table = {row[0]: row[1] for row in rows if len(row) > 1}
    if not table:
        raise RobustlensError(f"Tiny-ImageNet's {name} is missing or empty. Use a whole copy.")
    return table
