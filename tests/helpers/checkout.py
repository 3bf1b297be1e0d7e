"""A scratch copy of the project, in which tests edit files and run the real Snakemake."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import warm_start
from support import ROOT, TINY


class Checkout:
    def __init__(self, folder, source=None, cold=False):
        """`cold` does without the warm start, so that every job is a process of its own."""
        self.folder, self.tiny, self.cold = folder, TINY, cold
        if source:
            shutil.copytree(source.folder, folder, dirs_exist_ok=True)
            return
        shutil.copy(ROOT / "Snakefile", folder)
        for name in ("config", "workflow"):
            shutil.copytree(ROOT / name, folder / name)

    def attempt(self, *arguments, tiny=True):
        command = [
            "snakemake",
            *arguments,
            "--cores",
            "2",
            *["--configfile", str(self.tiny)] * tiny,
        ]
        return self._launch(subprocess.run, command, subprocess.PIPE)

    def start(self, *arguments):
        """Snakemake in the background. `output` is what it has printed."""
        with (self.folder / "output.txt").open("w") as output:
            command = ["snakemake", *arguments, "--configfile", str(self.tiny)]
            return self._launch(subprocess.Popen, command, output)

    def output(self):
        return (self.folder / "output.txt").read_text(encoding="utf-8")[-8000:]

    def robustlens(self, *arguments):
        return self._launch(subprocess.run, ["robustlens", *arguments], subprocess.PIPE).stdout

    def python(self, code):
        finished = self._launch(subprocess.run, ["python", "-c", code], subprocess.PIPE)
        assert finished.returncode == 0, finished.stdout[-6000:]
        return finished.stdout

    def run(self, *arguments, tiny=True):
        """The number of jobs that each rule ran."""
        finished = self.attempt(*arguments, tiny=tiny)
        assert finished.returncode == 0, finished.stdout[-6000:]
        return Counter(re.findall(r"^(?:local)?rule (\w+):", finished.stdout, re.MULTILINE))

    def due(self, *arguments):
        """The number of jobs that each rule would run."""
        return self.run(*arguments, "--dry-run")

    def edit(self, module, old, new):
        path = self.folder / "workflow" / "robustlens" / module
        source = path.read_text(encoding="utf-8")
        assert old in source
        path.write_text(source.replace(old, new), encoding="utf-8")

    def weights(self):
        """When each model's final weights were written."""
        paths = self.folder.glob("results/models/**/weights.safetensors")
        return {path.parent: path.stat().st_mtime_ns for path in paths}

    def _launch(self, how, command, output):
        package = str(self.folder / "workflow")
        variables = {"PYTHONPATH": package} if self.cold else warm_start.environment(package)
        return how(
            [Path(sys.executable).with_name(command[0]), *command[1:]],
            cwd=self.folder,
            env=os.environ | variables,
            stdout=output,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
