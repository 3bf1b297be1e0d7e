"""Runs stages in their own processes, which can be killed or run out of disk as real jobs do."""

import io
import multiprocessing
import os
import resource
import runpy
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

# Children are forked from a server that has imported torch, so each starts at once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "robustlens.training.run.loop",
        "robustlens.pipeline.stages.distill_features",
        "torch._dynamo",
        "tensorboard.summary.writer.record_writer",
    ]
)
KILLED = -signal.SIGKILL


@dataclass(frozen=True)
class KilledWriting:
    """Kills the process as it writes the `nth` file that matches `pattern`.

    The file is left half written, or complete if `after` is true.
    """

    pattern: str
    nth: int = 1
    after: bool = False

    def __call__(self):
        replace, written = Path.replace, []

        def fatal(scratch, target):
            if target.match(self.pattern):
                written.append(target)
            if len(written) == self.nth:
                if self.after:
                    replace(scratch, target)
                else:
                    os.truncate(scratch, scratch.stat().st_size // 2)
                os.kill(os.getpid(), signal.SIGKILL)
            return replace(scratch, target)

        Path.replace = fatal


@dataclass(frozen=True)
class KilledAtLayerCall:
    """Kills the process at the `nth` call of a linear layer after `after_epochs` epochs."""

    nth: int
    after_epochs: int = 0

    def __call__(self):
        calls = iter(range(1, self.nth))

        def fatal(module, *_):
            if self.after_epochs and not any(Path().rglob(f"{self.after_epochs:03}.safetensors")):
                return
            if isinstance(module, torch.nn.Linear) and next(calls, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        torch.nn.modules.module.register_module_forward_pre_hook(fatal)


@dataclass(frozen=True)
class FullDisk:
    """The system refuses to make any file longer than `room` bytes."""

    room: int

    def __call__(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, (self.room, self.room))


def run_stage(spec, fault=None, *options):
    """Run the command that a rule runs, and return its exit code and all that it printed.

    The new process calls `fault` before the command starts.
    """
    with tempfile.NamedTemporaryFile() as output:
        arguments = spec.to_json(), fault, options, Path.cwd(), output.name
        process = PROCESSES.Process(target=_stage, args=arguments)
        process.start()
        process.join()
        return process.exitcode, output.read().decode()


def _stage(spec_json, fault, options, folder, output):
    os.chdir(folder)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    sys.stdin, sys.argv = io.StringIO(spec_json), ["stages", *options]
    if fault:
        fault()
    runpy.run_module("robustlens.pipeline.stages")
