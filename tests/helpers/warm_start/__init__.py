"""Lets the commands and jobs that a test starts skip seconds of imports.

The workflow tests start over a thousand Python processes, and importing torch, Snakemake and
matplotlib would take most of their time. So a server imports those libraries once, and each command
runs in a fork of it. The server never imports robustlens, so every command still loads the
package afresh from its own checkout. Tests of imports, of installation and of killed runs start
their commands in the ordinary way.
"""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent


def environment(*python_path):
    """Return the environment variables under which commands are handed to the server."""
    folders = ":".join(map(str, (*filter(None, python_path), HERE / "client")))
    return {"PYTHONPATH": folders, "WARM_START_SOCKET": f"{_server()[0].name}/socket"}


@cache
def _server():
    """Start this test process's server, whose input closes and stops it when this process ends."""
    folder = tempfile.TemporaryDirectory()
    server = subprocess.Popen(
        [sys.executable, "-P", HERE / "server.py", f"{folder.name}/socket"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=folder.name,
    )
    assert server.stdout.readline() == b"ready\n"
    return folder, server
