"""Matches the class names of a dataset to a model's outputs, or to another dataset's classes."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robustlens.errors import RobustlensError, nearest_name

OutputNames = Sequence[
    Sequence[str]
]  # for each output, its WordNet id if it has one, and its label
REMEDY = "Rename the folder, or give each class's output under `classes`."
WORDNET_ID = r"n\d{8}"


def as_outputs(
    classes: Sequence[str], named: OutputNames
) -> tuple[NDArray[np.int64], tuple[str, ...], str]:
    """Match a dataset's `classes` by name to a model's outputs, whose names are in `named`.

    Return the output index of each class, the names of all the outputs, and an empty string. If the
    names do not match, return the labels and classes unchanged, with a message that says why.
    """
    outputs, mismatch = _outputs_for(classes, named) if named and classes else ({}, "")
    if not outputs:
        return np.arange(len(classes)), tuple(classes), mismatch and f"{mismatch} {REMEDY}"
    return np.array([outputs[name] for name in classes]), _first_names(named), ""


def labels_among(extra: Sequence[str], classes: Sequence[str]) -> NDArray[np.int64]:
    """Return the label that each class of the `extra` training images has among `classes`.

    Classes are matched by name. Labels that came as numbers have no names, and stay as they are.
    """
    if set(extra) <= set(classes):
        return np.array([classes.index(name) for name in extra])
    if list(extra) == list(map(str, range(min(len(extra), len(classes))))):
        return np.arange(len(extra))
    unknown = next(name for name in extra if name not in classes)
    raise RobustlensError(
        f"The extra images have a class '{unknown}', which the training images lack. Give both "
        "datasets the same classes."
    )


def _outputs_for(folders: Sequence[str], named: OutputNames) -> tuple[dict[str, int], str]:
    """Return the output index of every folder, or else an empty dict and the reason.

    A folder is matched first by WordNet id or whole label, then by a label's first name, and last
    by the label's synonyms. Case and separators are ignored.
    """
    levels: list[defaultdict[str, set[int]]] = [defaultdict(set) for _ in range(3)]
    for output, names in enumerate(named):
        synonyms = names[-1].split(",")
        for level, words in zip(levels, (names, synonyms[:1], synonyms), strict=True):
            for word in words:
                level[_normalised(word)].add(output)
    outputs = {}
    for folder in folders:
        key = wordnet_id[0] if (wordnet_id := re.match(WORDNET_ID, folder)) else _normalised(folder)
        matches = next((level[key] for level in levels if key in level), set())
        if len(matches) > 1:
            listed = " or ".join(map(str, sorted(matches)))
            return {}, f"The class '{folder}' may be the model's output {listed}."
        if not matches:
            nearest = nearest_name(folder, levels[2])
            hint = f" The nearest name is '{nearest}'." if nearest else ""
            return {}, f"The model has no class '{folder}'.{hint}"
        (outputs[folder],) = matches
    return outputs, ""


def _first_names(named: OutputNames) -> tuple[str, ...]:
    """Return the first of the comma-separated synonyms in each output's label."""
    return tuple(names[-1].partition(",")[0] for names in named)


def _normalised(name: str) -> str:
    return " ".join(re.split(r"[-_\s]+", name.casefold().strip()))
