"""Gives the Snakemake rules each job's inputs, spec and resources, from the catalogue."""

import json
import re
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from snakemake.io import ancient

from robustlens.errors import RobustlensError
from robustlens.experiments.catalogue import Catalogue
from robustlens.experiments.layouts import REPORT
from robustlens.pipeline import locks
from robustlens.pipeline.planning import resources
from robustlens.pipeline.planning.limits import check_limits
from robustlens.pipeline.staleness.damage import (
    check_inputs,
    check_was_trained_at_its_size,
)
from robustlens.pipeline.staleness.freshness import Freshness
from robustlens.pipeline.staleness.revisions import code_key
from robustlens.settings.loading import load_settings, merged_overrides, read_layers
from robustlens.specs import Model, Result

Wildcards = Mapping[str, str]

# This file is an input of every job, but its age counts only for results that their own record
# shows to be stale. Snakemake's records of finished jobs hold its name, so renaming it would rerun
# them all.
RERUN_TRIGGER = Path(".snakemake", "robustlens-alarm")


class Wiring:
    """Connects the Snakefile's rules to the catalogue of results.

    Most methods take a rule's `output` pattern, and return a function that Snakemake calls with
    each job's wildcards. Snakemake tracks a parameter (reruns the job when it changes) only if its
    function takes the wildcards alone. So the untracked ones also take an unused `input`.
    """

    def __init__(self, workflow: Any, config: Mapping[str, Any], is_main: bool) -> None:
        self._workflow, self._is_main = workflow, is_main
        with _short_errors():
            # The config is read again here, because Snakemake's own parser turns the layer name
            # 0.10 into 0.1, and silently drops a duplicate key.
            config_settings = workflow.config_settings
            layers = (
                read_layers(config_settings.configfiles, config_settings.config_args or ())
                if is_main
                else [config]
            )
            self.settings = load_settings(*layers)
            self._config = json.dumps(merged_overrides(*layers))
            if is_main:  # `snakemake --report` prints the workflow's config.
                workflow.config.clear()
                workflow.config.update(merged_overrides(*layers))
            self._catalogue, self._freshness = Catalogue(self.settings), Freshness()
        self._triggered = self._checked = False
        self._results: dict[Path, Result] = {}  # every result that Snakemake has asked about
        if workflow.is_main_process and "--unlock" in sys.argv:
            locks.forget_runs()
        elif workflow.is_main_process:
            locks.release_dead_runs()
            locks.register_run()
        self.targets = [*(entry.target for entry in self._catalogue.entries.values()), str(REPORT)]
        if not RERUN_TRIGGER.exists():
            RERUN_TRIGGER.parent.mkdir(exist_ok=True)
            RERUN_TRIGGER.touch()

    def command(self, with_config: bool = False) -> Callable[[Wildcards, Any], list[str]]:
        """Return a function that gives the command line which runs any stage.

        The command says only where the stage runs, so it is untracked and causes no rerun.
        """
        # With -P, no file in the working directory is imported in place of a package.
        command_line = [
            sys.executable,
            "-P",
            "-m",
            "robustlens.pipeline.stages",
            f"--device={self.settings.device}",
        ]
        if self.settings.data_dir:
            command_line.append(f"--data-dir={self.settings.data_dir}")
        if with_config:  # The report uses the config to say how to rebuild a figure.
            command_line.append(f"--config={self._config}")
        return lambda wildcards, input: (
            command_line + [f"--gpu-jobs={self._gpu_jobs}"] * bool(self._gpu_jobs)
        )

    @property
    def threads(self) -> int:
        """Return the number of threads for one job.

        On this host, a job gets at most a quarter of the cores, because narrow networks run faster
        side by side than on many threads each.
        """
        if not self._on_this_host:
            return self.settings.cluster.cores
        return max(1, int(self._workflow.resource_settings.cores or 1) // max(4, self._gpu_jobs))

    def training_threads(self, output: str) -> Callable[[Wildcards], int]:
        """Return a function that gives a training's threads: `threads` for each process."""
        return lambda wildcards: self.threads * resources.processes(self._spec(output, wildcards))

    def names(self, tables: bool) -> str:
        """Return a regular expression for the names of all tables, or of all figures.

        When another workflow includes this one, the names of its own files do not match.
        """
        if self._is_main:
            return "[^/]+"  # Any name matches, so that the catalogue can explain a misspelling.
        entries = self._catalogue.targets.values()
        return "|".join(re.escape(entry.name) for entry in entries if entry.is_table == tables)

    def inputs(self, output: str) -> Callable[[Wildcards], list[str]]:
        """Return a function that gives a job's input files."""
        return lambda wildcards: self._inputs(self._spec(output, wildcards))

    def spec(self, output: str) -> Callable[[Wildcards], str]:
        """Return a function that gives a job's spec as JSON, as a tracked parameter."""
        return lambda wildcards: self._spec(output, wildcards).to_json(whole=False)

    def untracked_spec(self, output: str) -> Callable[[Wildcards, Any], str]:
        """Return a function that gives a job's whole spec as JSON, as an untracked parameter.

        This suits a result whose path covers every setting that affects it. A change in any other
        field of its spec must not cause a rerun.
        """
        return lambda wildcards, input: self._spec(output, wildcards).to_json()

    def caption(self) -> Callable[[Wildcards, Any], str]:
        """Return a function that gives a target's caption for `snakemake --report`.

        The caption is reStructuredText, with all punctuation escaped so that nothing is markup.
        """

        def text(wildcards: Wildcards, input: Any) -> str:
            entry = self._catalogue.targets[wildcards["name"]]
            provenance = self._catalogue.layout(entry.name).provenance
            words = f"{entry.title}. {entry.caption} {provenance}".split()
            return re.sub(r"[^\w\s]|_", r"\\\g<0>", " ".join(words))

        return text

    def code(self, output: str) -> Callable[[Wildcards], str]:
        """Return a function that gives a job's code key, so that changed code reruns the job."""

        def key(wildcards: Wildcards) -> str:
            with _short_errors():
                return code_key(self._spec(output, wildcards))

        return key

    def resources(self, output: str) -> dict[str, Any]:
        """Return a rule's resources: GPUs, memory, time, and where on a cluster its jobs go."""
        settings = self.settings

        def estimated(estimate: Callable[..., int]) -> Callable[[Wildcards, int], int]:
            def amount(wildcards: Wildcards, attempt: int) -> int:
                # An included workflow gets no `onstart`, so the checks run here instead, when the
                # scheduler first asks for a job's resources.
                if not self._is_main and self._workflow.scheduler and not self._workflow.dryrun:
                    self._check_from_within_the_scheduler()
                return estimate(self._spec(output, wildcards), settings, attempt)

            return amount

        def by_device(on_gpu: Any, on_cpu: Any) -> Callable[[Wildcards], Any]:
            return lambda wildcards: (
                on_gpu if resources.gpus(self._spec(output, wildcards), settings) else on_cpu
            )

        requests: dict[str, Any] = {
            "gpu": lambda wildcards: resources.gpus(self._spec(output, wildcards), settings),
            "mem_mb": estimated(resources.memory_mb),
            "runtime": estimated(resources.minutes),
        }
        return requests | self._placement(by_device)

    def doctors_resources(self) -> dict[str, Any]:
        """Return the resources of the `robustlens doctor` job, which runs where trainings do."""
        on_gpu = self.settings.device != "cpu"
        requests = {"gpu": int(on_gpu), "mem_mb": 8000, "runtime": resources.START_MINUTES}
        return requests | self._placement(lambda with_gpu, without: with_gpu if on_gpu else without)

    @property
    def doctors_command(self) -> list[str]:
        """Return the command line of the `robustlens doctor` job.

        On a cluster that job has asked for a GPU, so "auto" becomes "cuda": it must find the GPU.
        """
        device = self.settings.device
        device = "cuda" if device == "auto" and not self._on_this_host else device
        return [
            sys.executable,
            "-P",
            "-m",
            "robustlens.cli",
            "doctor",
            "--config",
            f"device={device}",
        ]

    def _placement(self, by_device: Callable[[Any, Any], Any]) -> dict[str, Any]:
        """Return the Slurm partition, GPU model and account that the config asks for.

        `by_device` chooses between a value for GPU jobs and a value for all other jobs.
        """
        cluster, requests = self.settings.cluster, dict[str, Any]()
        # What the config leaves out is left to --default-resources, and then to the cluster.
        # With gpu_partition alone, the other jobs go to the cluster's default partition.
        if partition := cluster.gpu_partition or cluster.partition:
            requests["slurm_partition"] = by_device(partition, cluster.partition or "")
        if cluster.gpu_model:
            requests["gpu_model"] = by_device(cluster.gpu_model, "")
        if cluster.account:
            requests["slurm_account"] = cluster.account
        return requests

    def refuse(self, wildcards: Wildcards) -> NoReturn:
        """Exit with the catalogue's message about an unknown target."""
        with _short_errors():
            raise self._catalogue.unknown_target(wildcards["target"])

    def check_before_starting(self) -> None:
        """Exit if a pending job has a damaged input, or would not fit in memory or on disk."""
        outputs = (Path(job.output[0]) for job in self._workflow.dag.needrun_jobs() if job.output)
        pending = [self._results[path] for path in outputs if path in self._results]
        with _short_errors():
            check_inputs(pending)
            check_limits(pending, self.settings, self._on_this_host)

    def _check_from_within_the_scheduler(self) -> None:
        """Run `check_before_starting` once, and print its message if it exits.

        The scheduler takes a `SystemExit` for the user's wish to stop, and drops the message.
        """
        if self._workflow.is_main_process and not self._checked:
            self._checked = True
            try:
                self.check_before_starting()
            except SystemExit as refusal:
                print(refusal.code, file=sys.stderr)
                raise

    @property
    def _on_this_host(self) -> bool:
        """Return whether this is the main process and runs its jobs locally, not on a cluster."""
        return bool(self._workflow.is_main_process and not self._workflow.non_local_exec)

    @property
    def _gpu_jobs(self) -> int:
        """Return how many GPU jobs the user or a profile lets run at once here, or else 0."""
        gpu_limit = self._workflow.resource_settings.resources.get("gpu")
        return int(gpu_limit.value or 0) if self._on_this_host else 0

    def _inputs(self, result: Result) -> list[str]:
        """Return the paths that a job reads, followed by `RERUN_TRIGGER`.

        Where a result's own record shows whether it is stale, that overrules modification times.
        """
        paths = [str(need.path) for need in result.needs]
        with _short_errors():
            if isinstance(result, Model):
                check_was_trained_at_its_size(result)
            if self._workflow.is_main_process:
                self._freshness.restore_file_times(result)
            stale_reason = self._freshness.why_stale(result)
        if stale_reason:
            # Only the main process touches this file. If a cluster job did, jobs finishing at that
            # moment would look out of date.
            if self._workflow.is_main_process and not self._triggered:
                RERUN_TRIGGER.write_text(secrets.token_hex())
                self._triggered = True
            return [*paths, str(RERUN_TRIGGER)]
        return [*paths, ancient(str(RERUN_TRIGGER))]

    def _spec(self, output: str, wildcards: Wildcards) -> Result:
        with _short_errors():
            result = self._catalogue.result_at(Path(output.format(**dict(wildcards.items()))))
        self._results[result.path] = result
        return result


@contextmanager
def _short_errors() -> Iterator[None]:
    """Turn a `RobustlensError` into an exit with its message.

    Snakemake would wrap an ordinary exception in a traceback.
    """
    try:
        yield
    except RobustlensError as error:
        sys.exit(f"robustlens: {error}")
