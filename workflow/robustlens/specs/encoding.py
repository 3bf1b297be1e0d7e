"""Encodes specs as canonical JSON, and computes the digests that name results."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

DIGEST_LENGTH = 10  # hex digits
NOT_IN_DIGEST = {"digest": False}  # metadata of a field that cannot change a result's numbers


class Spec:
    """`Spec` is the base of the frozen dataclasses that describe work.

    The names of its subclasses must be unique, since JSON identifies a spec's class by name.
    """

    kinds: ClassVar[dict[str, type["Spec"]]] = {}
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        Spec.kinds[cls.__name__] = cls

    @property
    def digest(self) -> str:
        """Return a short hash of the spec's fields, which names its result.

        Fields at their defaults are left out, so adding a field to a class renames no result.
        """
        if "_digest" not in self.__dict__:
            fields = _changed_fields(self, lambda spec: spec.digest, whole=False)
            self.__dict__["_digest"] = short_hash(_canonical(fields).encode())
        return str(self.__dict__["_digest"])

    def to_json(self, whole: bool = True) -> str:
        """Return the spec as canonical JSON. Unless `whole`, omit fields outside the digest."""
        return _canonical(_nested(self, whole))


def from_json(text: str) -> Any:
    """Return the spec that `Spec.to_json` wrote."""

    def revive(fields: dict[str, Any]) -> Spec:
        kind = Spec.kinds[fields.pop("type")]
        return kind(**{name: _tuples(value) for name, value in fields.items()})

    return json.loads(text, object_hook=revive)


def short_hash(content: bytes) -> str:
    """Return the first `DIGEST_LENGTH` hex digits of the content's SHA-256."""
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def file_hash(path: Path) -> str:
    """Return the `short_hash` of a file, without reading all of the file into memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def _canonical(fields: dict[str, Any]) -> str:
    return json.dumps(fields, sort_keys=True, separators=(",", ":"))


def _nested(spec: Spec, whole: bool) -> dict[str, Any]:
    """Return a spec as nested dictionaries."""
    return _changed_fields(spec, lambda child: _nested(child, whole), whole)


def _changed_fields(spec: Spec, child: Callable[[Spec], Any], whole: bool) -> dict[str, Any]:
    """Return the spec's type and its non-default fields. `child` encodes each nested spec."""

    def plain(value: Any) -> Any:
        if isinstance(value, Spec):
            return child(value)
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        if isinstance(value, float):
            # 1 and 1.0 are the same setting, and so are 0.031 * 1.5 and 0.0465.
            return int(value) if value.is_integer() else float(f"{value:.12g}")
        return value

    return {"type": type(spec).__name__} | {
        field.name: plain(getattr(spec, field.name))
        for field in dataclasses.fields(spec)
        if getattr(spec, field.name) != field.default and (whole or field.metadata != NOT_IN_DIGEST)
    }


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
