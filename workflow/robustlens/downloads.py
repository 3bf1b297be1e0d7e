"""Files from the network. Pooch keeps a file only once it is whole and its checksum is right."""

from pathlib import Path

import pooch

from robustlens.errors import RobustlensError


def download(url: str, checksum: str | None, target: Path, offline_home: str) -> Path:
    """`offline_home` tells users where to put the file if they fetch it by other means."""
    try:
        pooch.retrieve(url, checksum, target.name, target.parent, progressbar=True)
    except (OSError, ValueError) as error:  # what requests raises is an OSError
        reason = "wrong checksum" if "hash of downloaded" in str(error) else type(error).__name__
        raise RobustlensError(
            f"Could not download {url} ({reason}). Try again, or fetch it elsewhere and save it "
            f"as {offline_home}."
        ) from error
    return target
