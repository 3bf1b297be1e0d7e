"""The exceptions that are shown to users without a traceback, and names as typed."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class RobustlensError(ValueError):
    """Bad input or a damaged file. The message names the cause and the remedy."""


class UnmeasurableError(RobustlensError):
    """No attack gives a sound number for this model. Its training may still go on."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> RobustlensError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    names = list(known)
    if nearest := nearest_name(name, names):
        return RobustlensError(f"Unknown {kind} '{name}'. Did you mean '{nearest}'?")
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return RobustlensError(f"Unknown {kind} '{name}'. Choose from: {listed}.")


def known_name(kind: str, name: str, known: Iterable[str]) -> str:
    """The known name that `name` spells, or else the error of `unknown_name`."""
    names = list(known)
    if (respelt := respell(name, names)) not in names:
        raise unknown_name(kind, name, names)
    return respelt


def nearest_name(name: str, known: Iterable[str]) -> str | None:
    by_letters = {_letters(one): one for one in reversed(list(known))}
    nearest = get_close_matches(_letters(name), by_letters, n=1)
    return by_letters[nearest[0]] if nearest else None


def respell(name: str, known: Iterable[str]) -> str:
    """The known name that differs only in case and separators ("CIFAR-10"), or else `name`."""
    names = list(known)
    alike = (one for one in names if _letters(one) == _letters(name))
    return name if name in names else next(alike, name)


def _letters(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.casefold()).replace("\N{INFINITY}", "inf")
