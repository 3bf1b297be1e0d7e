"""Downloads files with Pooch, which keeps a file only once it is whole and passes its checksum."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pooch
import requests

from robustlens.errors import RobustlensError
from robustlens.storage import reporting_a_full_disk

RETRIES = 2  # for each address


def download(urls: Sequence[str], checksum: str | None, target: Path, offline_home: str) -> Path:
    """Download `target` from the first of `urls` that works, and return its path.

    If all fail, the error tells users to fetch the file themselves and save it as `offline_home`.
    """
    failures = []
    for url in urls:
        registry, address = {target.name: checksum}, {target.name: url}
        fetcher = pooch.Pooch(target.parent, "", registry, address, retry_if_failed=RETRIES)
        try:
            with reporting_a_full_disk(target):
                fetcher.fetch(target.name, progressbar=True)
        except RobustlensError:
            raise
        except (OSError, ValueError) as error:  # The errors of requests are OSErrors.
            failures.append(f"{url} ({_reason(error)})")
        else:
            # Pooch makes the file private to its owner, but a group may share the folder.
            with suppress(PermissionError):  # Another member of the group owns the file.
                target.chmod(target.parent.stat().st_mode & 0o664)
            return target
    raise RobustlensError(
        f"Could not download {' or '.join(failures)}. Try again, or fetch it elsewhere and save "
        f"it as {offline_home}."
    )


def _reason(error: Exception) -> str:
    """Return a few words on why a download failed."""
    if isinstance(error, requests.HTTPError):
        return f"HTTP {error.response.status_code}"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "cut short"
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate cannot be verified"
    if isinstance(error, requests.RequestException):
        return "no connection"
    return str(error) if isinstance(error, OSError) else "wrong checksum"  # Pooch's ValueError
