"""Hands this process's command to the server, if it is one that tests run often.

Python runs a module of this name as it starts, before it runs the command itself.
"""

import json
import os
import socket
import sys
from pathlib import Path

MODULES = "robustlens.cli", "robustlens.pipeline.stages", "snakemake"
SCRIPTS = "/bin/robustlens", "/bin/snakemake", "/on_pretend_gpu.py"


def command_to_hand_over():
    """Return the module or the script that was asked for, and the command's arguments."""
    match sys.orig_argv[1:]:
        case ["-P", "-m", module, *arguments] | ["-m", module, *arguments] if module in MODULES:
            return {"module": module, "argv": [module, *arguments]}
        case ["-"]:
            return {"argv": ["-"]}
        case [script, *arguments] if script.endswith(SCRIPTS):
            return {"script": script, "argv": [script, *arguments]}
    return None


if command := command_to_hand_over():
    command |= {"folder": str(Path.cwd()), "environment": dict(os.environ)}
    command |= {"path": sys.path, "executable": sys.executable}
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ["WARM_START_SOCKET"])
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps(command).encode() + b"\n")
        os._exit(server.recv(1)[0])
