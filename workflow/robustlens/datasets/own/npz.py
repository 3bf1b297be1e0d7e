"""Reads single rows of an array in an .npz file. NumPy itself can only read such an array whole."""

import math
import shutil
import struct
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np

from robustlens.datasets.pixels import Array, LazyPixels, Rows
from robustlens.errors import RobustlensError

# The ZIP header before each member ends in the lengths of two fields that follow it.
MEMBER_HEADER = struct.Struct("<26xHH")


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open an .npz file as a ZIP archive, and report any damage as a `RobustlensError`."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise RobustlensError(
            f"Cannot read {path} ({error}). Save plain arrays with numpy.savez."
        ) from error


class StoredArray:
    """Reads one array of an .npz file on demand.

    The constructor reads only the header. A compressed array is unpacked to a temporary file when
    its rows are first read.
    """

    def __init__(self, path: Path, member: str) -> None:
        self.path, self._member = path.absolute(), member
        with self._stream() as stream:
            is_first_version = np.lib.format.read_magic(stream) == (1, 0)
            self.shape, self._is_by_columns, self.dtype = (
                np.lib.format.read_array_header_1_0(stream)
                if is_first_version
                else np.lib.format.read_array_header_2_0(stream)
            )
            self._header_size = stream.tell()
            if self.dtype.hasobject:
                raise ValueError("it holds Python objects")

    @property
    def rows(self) -> LazyPixels:
        """Return a lazy view of the array, which reads only the rows that are indexed."""
        return LazyPixels(self._read, np.arange(self.shape[0]), self.shape[1:], (self.path,))

    @cached_property
    def whole(self) -> Array:
        """Read the whole array into memory."""
        with self._stream() as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    def _read(self, rows: Rows) -> Array:
        if self._is_by_columns:  # In Fortran's order, each row is spread over the whole array.
            return self.whole[rows]
        values = np.empty((len(rows), math.prod(self.shape[1:])), self.dtype)
        path, start = self._location
        with path.open("rb") as file:
            for row, target in zip(rows.tolist(), values.view(np.uint8), strict=True):
                file.seek(start + self._header_size + row * len(target))
                if file.readinto(target.data) < len(target):
                    raise RobustlensError(f"{self.path} is cut short. Save it again.")
        return values.reshape(-1, *self.shape[1:])

    @cached_property
    def _location(self) -> tuple[Path, int]:
        """Return the file that holds the array uncompressed, and the byte at which it starts."""
        with opened(self.path) as archive, archive.open(self._member) as stream:
            member = archive.getinfo(self._member)
            if member.compress_type != zipfile.ZIP_STORED:
                with tempfile.NamedTemporaryFile(suffix=".npy", delete=False) as unpacked:
                    weakref.finalize(self, Path(unpacked.name).unlink, missing_ok=True)
                    shutil.copyfileobj(stream, unpacked)
                return Path(unpacked.name), 0
            while stream.read(2**22):  # Reaching the end verifies the member's checksum.
                pass
        with self.path.open("rb") as file:
            file.seek(member.header_offset)
            lengths = MEMBER_HEADER.unpack(file.read(MEMBER_HEADER.size))
            return self.path, file.tell() + sum(lengths)

    @contextmanager
    def _stream(self) -> Iterator[IO[bytes]]:
        with opened(self.path) as archive, archive.open(self._member) as stream:
            yield stream
