"""Files from the network. Pooch keeps a file only once it is whole and its checksum is right."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pooch
import requests

from robustlens.errors import RobustlensError
from robustlens.storage import reporting_a_full_disk

RETRIES = 2  # for each address


def download(urls: Sequence[str], checksum: str | None, target: Path, offline_home: str) -> Path:
    """From the first of `urls` that works. `offline_home` is where users may put it themselves."""
    failures = []
    for url in urls:
        registry, address = {target.name: checksum}, {target.name: url}
        fetcher = pooch.Pooch(target.parent, "", registry, address, retry_if_failed=RETRIES)
        try:
            with reporting_a_full_disk(target):
                fetcher.fetch(target.name, progressbar=True)
        except RobustlensError:
            raise
        except (OSError, ValueError) as error:  # what requests raises is an OSError
            failures.append(f"{url} ({_reason(error)})")
        else:
            # Pooch leaves it to its owner alone, but a group may share the folder.
            with suppress(PermissionError):  # another member fetched it
                target.chmod(target.parent.stat().st_mode & 0o664)
            return target
    raise RobustlensError(
        f"Could not download {' or '.join(failures)}. Try again, or fetch it elsewhere and save "
        f"it as {offline_home}."
    )


def _reason(error: Exception) -> str:
    if isinstance(error, requests.HTTPError):
        return f"HTTP {error.response.status_code}"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "cut short"
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate cannot be verified"
    if isinstance(error, requests.RequestException):
        return "no connection"
    return str(error) if isinstance(error, OSError) else "wrong checksum"  # Pooch's ValueError
