"""Describes the archives of raw datasets, and locates, identifies and reads copies of them.

A copy in the user's folder is preferred to a download, which is verified by its checksum.
"""

import gzip
import hashlib
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from robustlens.errors import RobustlensError
from robustlens.identity.remembering import remembered
from robustlens.specs import OFFICIAL
from robustlens.specs.encoding import DIGEST_LENGTH


@dataclass(frozen=True)
class Archive:
    """Describes one download of a dataset.

    `members` are lower-case glob patterns of the files that are needed, below the archive's
    `folder`. A download without members is a plain file.
    """

    url: str
    checksum: str  # "algorithm:hex digits" of the archive
    folder: str = ""
    members: tuple[str, ...] = ()
    official_members: str | None = None  # hash of the members, to recognise an unpacked copy
    mirrors: tuple[str, ...] = ()  # other URLs, whose downloads must have the same checksum
    kept_in: tuple[str, ...] = ()  # folders in which other tools keep a plain file

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.url).name


def locate(archive: Archive, folder: Path | None) -> Path | None:
    """Find the archive or its unpacked folder in `folder`, or return None.

    `folder` may itself be the unpacked folder.
    """
    if folder is None:
        return None
    names = archive.file_name, *[archive.file_name.removesuffix(".gz")] * (not archive.members)
    candidates = [folder / inner / name for inner in ("", *archive.kept_in) for name in names]
    if archive.folder:
        candidates.append(folder if folder.name == archive.folder else folder / archive.folder)
    return next((path for path in candidates if path.exists()), None)


def identify(archive: Archive, copy: Path) -> str:
    """Return `OFFICIAL` if `copy` holds the official files, and else a hash of its files.

    The hash does not depend on how the files are packed.
    """
    files = [copy] if copy.is_file() else sorted(filter(Path.is_file, _candidates(archive, copy)))
    return remembered(files, repr(archive), partial(_identify, archive, copy))


def _identify(archive: Archive, copy: Path) -> str:
    if copy.is_file():
        algorithm, expected = archive.checksum.split(":")
        with copy.open("rb") as file:
            if hashlib.file_digest(file, algorithm).hexdigest() == expected:
                return OFFICIAL
    checksum = hashlib.sha256()
    for name, content in read_members(archive, copy).items():
        checksum.update(name.encode() + hashlib.sha256(content).digest())
    digest = checksum.hexdigest()
    return OFFICIAL if digest == archive.official_members else digest[:DIGEST_LENGTH]


def read_members(archive: Archive, copy: Path) -> dict[str, bytes]:
    """Return the contents of the archive's members, sorted by name.

    `copy` may be an archive, an unpacked folder or a plain file. An archive is read in memory, and
    never unpacked to the disk.
    """

    def wanted(path: PurePosixPath) -> str | None:
        for pattern in archive.members:
            parts = path.parts[-pattern.count("/") - 1 :]
            hidden = any(part.startswith(".") for part in parts)
            if not hidden and PurePosixPath(*parts[:-1], path.name.lower()).match(pattern):
                return "/".join(parts)
        return None

    files = {}
    try:
        if not archive.members:
            content = copy.read_bytes()
            files[archive.file_name] = gzip.decompress(content) if copy.suffix == ".gz" else content
        elif copy.is_dir():
            for path in _candidates(archive, copy):
                if name := wanted(PurePosixPath(path.relative_to(copy).as_posix())):
                    files[name] = path.read_bytes()
        elif copy.suffix == ".zip":
            with zipfile.ZipFile(copy) as zipped:
                for entry in zipped.namelist():
                    if name := wanted(PurePosixPath(entry)):
                        files[name] = zipped.read(entry)
        else:
            with tarfile.open(copy) as packed:
                for member in packed:
                    name = wanted(PurePosixPath(member.name)) if member.isfile() else None
                    if name and (file := packed.extractfile(member)):
                        files[name] = file.read()
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise RobustlensError(
            f"Cannot read {copy} ({reason}). Replace it with a whole copy of {archive.url}."
        ) from error
    if not files:
        raise RobustlensError(
            f"{copy} holds no files like {archive.members[0]}. Replace it with {archive.url}."
        )
    return dict(sorted(files.items()))


def _candidates(archive: Archive, folder: Path) -> Iterator[Path]:
    """Yield every path in an unpacked copy that lies at the same depth as some member."""
    for levels in {pattern.count("/") for pattern in archive.members}:
        yield from folder.glob("*/" * levels + "*")
