"""Defines the errors that users see without a traceback, and matches the names that they type."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class RobustlensError(ValueError):
    """Reports bad input or a damaged file. The message names the cause and the remedy."""


class UnmeasurableError(RobustlensError):
    """Reports that no attack can measure this model soundly. The model's training may continue."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> RobustlensError:
    """Return the error for a name that is not among `known`. It suggests the nearest known name."""
    names = list(known)
    if nearest := nearest_name(name, names):
        return RobustlensError(f"Unknown {kind} '{name}'. Did you mean '{nearest}'?")
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return RobustlensError(f"Unknown {kind} '{name}'. Choose from: {listed}.")


def known_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Return the known name that `name` spells, or else raise the error of `unknown_name`."""
    names = list(known)
    if (respelt := respell(name, names)) not in names:
        raise unknown_name(kind, name, names)
    return respelt


def nearest_name(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that is most like `name`, or None if no name is close."""
    by_letters = {_letters(candidate): candidate for candidate in reversed(list(known))}
    nearest = get_close_matches(_letters(name), by_letters, n=1)
    return by_letters[nearest[0]] if nearest else None


def respell(name: str, known: Iterable[str]) -> str:
    """Return the known name that differs from `name` only in case and separators, or else `name`.

    For example, "CIFAR-10" becomes "cifar10".
    """
    names = list(known)
    alike = (candidate for candidate in names if _letters(candidate) == _letters(name))
    return name if name in names else next(alike, name)


def _letters(name: str) -> str:
    """Return the name in lower case, without separators, and with the infinity sign as "inf"."""
    return re.sub(r"[-_\s]", "", name.casefold()).replace("\N{INFINITY}", "inf")
