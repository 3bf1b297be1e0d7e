"""Imports the slow libraries, and then runs each client's command in a fork of itself."""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import types
from pathlib import Path

import threadpoolctl
import torch

LIBRARIES = (
    *("h5py", "jinja2", "matplotlib.backends.backend_pdf", "pandas", "pydantic", "scipy.stats"),
    *("seaborn", "sklearn.datasets", "sklearn.manifold", "snakemake.api", "snakemake.cli"),
    *("snakemake.workflow", "torch._dynamo", "torchvision", "typer"),
    *("psutil", "requests", "safetensors.torch", "tensorboard.summary", "tqdm", "yaml"),
)


def next_client(address):
    """Accept clients until standard input closes, and fork for each client.

    The function returns only in a fork, where it gives the connection to that fork's client.
    """
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then reaps the forks.
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            client, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return client
            client.close()
    os._exit(0)


def report_exit(client, pid):
    """Send the client its command's exit code. If the client is killed, so is the command."""
    if client in select.select([client, os.pidfd_open(pid)], [], [])[0]:
        os.kill(pid, signal.SIGKILL)
    else:
        client.sendall(bytes([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) % 256]))
    os._exit(0)


def run(command, streams):
    """Take on the client's streams, folder and environment, and run its command."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(command["folder"])
    os.environ.clear()
    os.environ.update(command["environment"])
    sys.argv, sys.path[:], sys.executable = command["argv"], command["path"], command["executable"]
    importlib.invalidate_caches()
    # The libraries read this variable when they were imported, before the job's value was known.
    threads = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))
    torch.set_num_threads(threads)
    THREAD_POOLS.limit(limits=threads, user_api="blas")
    if "module" in command:
        runpy.run_module(command["module"], run_name="__main__", alter_sys=True)
    elif "script" in command:
        sys.path.insert(0, str(Path(command["script"]).parent))
        runpy.run_path(command["script"], run_name="__main__")
    else:
        sys.path.insert(0, "")
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        exec(compile(sys.stdin.read(), "<stdin>", "exec"), vars(main))


for library in LIBRARIES:
    importlib.import_module(library)
assert "robustlens" not in sys.modules
THREAD_POOLS = threadpoolctl.ThreadpoolController()
gc.freeze()
client = next_client(sys.argv[1])
streams = socket.recv_fds(client, 1, 3)[1]
command = json.loads(client.makefile().readline())
if pid := os.fork():
    report_exit(client, pid)
client.close()
run(command, streams)
