"""Remembers how `load_model` built each network, so that a report can say so.

The records are kept in a table of this module, and not on the networks themselves.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from torch import nn


@dataclass(frozen=True)
class Origin:
    """An `Origin` records the text of a `load_model` call, and the location that the call read."""

    call: str
    location: str = ""
    modified: int | None = None  # the file's modification time when it was read, in nanoseconds

    def described(self) -> str:
        """Return the call and, unless its file has changed since, the hash of that file."""
        file = Path(self.location)
        if not (file.is_file() and file.stat().st_mtime_ns == self.modified):
            return self.call
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        return f"{self.call}, from a file with the SHA-256 {digest}"


_ORIGINS: WeakKeyDictionary[nn.Module, Origin] = WeakKeyDictionary()


def note_origin(network: nn.Module, call: str, location: str | Path | None) -> None:
    """Record that `call` loaded the network from `location`."""
    path = Path(location or "").expanduser()
    if location and path.exists():
        _ORIGINS[network] = Origin(call, str(path.absolute()), path.stat().st_mtime_ns)
    else:
        _ORIGINS[network] = Origin(call, str(location or ""))


def origin_of(model: nn.Module) -> Origin | None:
    """Find the origin of the model, or of the first loaded network inside it."""
    return next((_ORIGINS[part] for part in model.modules() if part in _ORIGINS), None)


def how_built(model: nn.Module) -> str:
    """Describe in words where the model came from: a `load_model` call, or the caller's code."""
    kind = f"{type(model).__module__}.{type(model).__qualname__}"
    if not (origin := origin_of(model)):
        return f"{kind}, built by the caller"
    return origin.described() + ("" if model in _ORIGINS else f", inside a {kind}")
