"""The one exception that is shown to users without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class RobustlensError(ValueError):
    """Bad input or a damaged file. The message names the cause and the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> RobustlensError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    names = list(known)
    if nearest := get_close_matches(name.lower(), names, n=1):
        return RobustlensError(f"Unknown {kind} '{name}'. Did you mean '{nearest[0]}'?")
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return RobustlensError(f"Unknown {kind} '{name}'. Choose from: {listed}.")
