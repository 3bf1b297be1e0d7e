"""Makes a scratch copy of the project, in which tests edit files and run the real Snakemake."""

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
    """A `Checkout` is a copy of the project in `folder`, whose commands run the copied code."""

    def __init__(self, folder, source=None, cold=False):
        """Copy the project, or another checkout `source` together with its results.

        With `cold`, commands do not use `warm_start`, so every job starts a new interpreter.
        """
        self.folder, self.tiny, self.cold = folder, TINY, cold
        if source:
            shutil.copytree(source.folder, folder, dirs_exist_ok=True)
            return
        shutil.copy(ROOT / "Snakefile", folder)
        for name in ("config", "workflow"):
            shutil.copytree(ROOT / name, folder / name)

    def attempt(self, *arguments, tiny=True):
        """Run Snakemake, and return the finished process even if it failed."""
        command = [
            "snakemake",
            *arguments,
            "--cores",
            "2",
            *["--configfile", str(self.tiny)] * tiny,
        ]
        return self._launch(subprocess.run, command, subprocess.PIPE)

    def start(self, *arguments):
        """Start Snakemake in the background, and return its process."""
        with (self.folder / "output.txt").open("w") as output:
            command = ["snakemake", *arguments, "--configfile", str(self.tiny)]
            return self._launch(subprocess.Popen, command, output)

    def output(self):
        """Return the end of what Snakemake has printed since `start`."""
        return (self.folder / "output.txt").read_text(encoding="utf-8")[-8000:]

    def robustlens(self, *arguments):
        """Run a `robustlens` command, and return what it printed."""
        return self._launch(subprocess.run, ["robustlens", *arguments], subprocess.PIPE).stdout

    def python(self, code):
        """Run Python code, which must succeed, and return what it printed."""
        finished = self._launch(subprocess.run, ["python", "-c", code], subprocess.PIPE)
        assert finished.returncode == 0, finished.stdout[-6000:]
        return finished.stdout

    def run(self, *arguments, tiny=True):
        """Run Snakemake, which must succeed, and return the number of jobs that each rule ran."""
        finished = self.attempt(*arguments, tiny=tiny)
        assert finished.returncode == 0, finished.stdout[-6000:]
        return Counter(re.findall(r"^(?:local)?rule (\w+):", finished.stdout, re.MULTILINE))

    def due(self, *arguments):
        """Return the number of jobs that each rule would run."""
        return self.run(*arguments, "--dry-run")

    def edit(self, module, old, new):
        """Replace `old` with `new` in one file of the copied package."""
        path = self.folder / "workflow" / "robustlens" / module
        source = path.read_text(encoding="utf-8")
        assert old in source
        path.write_text(source.replace(old, new), encoding="utf-8")

    def weights(self):
        """Return the time at which each model's final weights were written, by model folder."""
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
