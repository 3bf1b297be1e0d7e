"""What the Snakemake rules ask of the catalogue: each job's inputs, spec and resources."""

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
from robustlens.settings.loading import as_given, load_settings, read_layers
from robustlens.specs import Model, Result

Wildcards = Mapping[str, str]

# An input of every job, whose age counts only for results that their own record shows to be stale.
# Its name is in Snakemake's records of finished jobs, and another name would rerun them all.
RERUN_TRIGGER = Path(".snakemake", "robustlens-alarm")


class Wiring:
    """Snakemake tracks a parameter only if its function takes wildcards alone."""

    def __init__(self, workflow: Any, config: Mapping[str, Any], is_main: bool) -> None:
        self._workflow, self._is_main = workflow, is_main
        with _short_errors():
            # Snakemake's own reading turns the layer 0.10 into 0.1, and drops a key's twin.
            given = workflow.config_settings
            layers = (
                read_layers(given.configfiles, given.config_args or ()) if is_main else [config]
            )
            self.settings = load_settings(*layers)
            self._config = json.dumps(as_given(*layers))
            if is_main:  # `snakemake --report` prints it.
                workflow.config.clear()
                workflow.config.update(as_given(*layers))
            self._catalogue, self._freshness = Catalogue(self.settings), Freshness()
        self._triggered = self._checked = False
        self._results: dict[Path, Result] = {}  # those that Snakemake has asked about
        if workflow.is_main_process and "--unlock" in sys.argv:
            locks.forget_runs()
        elif workflow.is_main_process:
            locks.release_dead_runs()
            locks.sign_in()
        self.targets = [*(entry.target for entry in self._catalogue.entries.values()), str(REPORT)]
        if not RERUN_TRIGGER.exists():
            RERUN_TRIGGER.parent.mkdir(exist_ok=True)
            RERUN_TRIGGER.touch()

    def command(self, with_config: bool = False) -> Callable[[Wildcards, Any], list[str]]:
        """Of every stage. It says where the stage runs, so it is untracked and reruns nothing."""
        # With -P, no file in the working directory is imported in place of a package.
        words = [
            sys.executable,
            "-P",
            "-m",
            "robustlens.pipeline.stages",
            f"--device={self.settings.device}",
        ]
        if self.settings.data_dir:
            words.append(f"--data-dir={self.settings.data_dir}")
        if with_config:  # from which the report tells how to rebuild a figure
            words.append(f"--config={self._config}")
        return lambda wildcards, input: (
            words + [f"--gpu-jobs={self._gpu_jobs}"] * bool(self._gpu_jobs)
        )

    @property
    def threads(self) -> int:
        """Narrow networks run faster side by side than on many threads each."""
        if not self._on_this_host:
            return self.settings.cluster.cores
        return max(1, int(self._workflow.resource_settings.cores or 1) // max(4, self._gpu_jobs))

    def training_threads(self, output: str) -> Callable[[Wildcards], int]:
        """Each process of a training gets as many as any other job."""
        return lambda wildcards: self.threads * resources.processes(self._spec(output, wildcards))

    def names(self, tables: bool) -> str:
        """A pattern for the names of all tables, or of all figures. No other workflow's match."""
        if self._is_main:
            return "[^/]+"  # so that the catalogue answers a misspelt one
        entries = self._catalogue.targets.values()
        return "|".join(re.escape(entry.name) for entry in entries if entry.is_table == tables)

    def inputs(self, output: str) -> Callable[[Wildcards], list[str]]:
        return lambda wildcards: self._inputs(self._spec(output, wildcards))

    def spec(self, output: str) -> Callable[[Wildcards], str]:
        return lambda wildcards: self._spec(output, wildcards).to_json(whole=False)

    def untracked_spec(self, output: str) -> Callable[[Wildcards, Any], str]:
        """For a result whose path says all that matters. The rest must rerun nothing."""
        return lambda wildcards, input: self._spec(output, wildcards).to_json()

    def caption(self) -> Callable[[Wildcards, Any], str]:
        """For `snakemake --report`, as reStructuredText in which nothing is markup."""

        def text(wildcards: Wildcards, input: Any) -> str:
            entry = self._catalogue.targets[wildcards["name"]]
            provenance = self._catalogue.layout(entry.name).provenance
            words = f"{entry.title}. {entry.caption} {provenance}".split()
            return re.sub(r"[^\w\s]|_", r"\\\g<0>", " ".join(words))

        return text

    def code(self, output: str) -> Callable[[Wildcards], str]:
        def key(wildcards: Wildcards) -> str:
            with _short_errors():
                return code_key(self._spec(output, wildcards))

        return key

    def resources(self, output: str) -> dict[str, Any]:
        settings = self.settings

        def sized(rule: Callable[..., int]) -> Callable[[Wildcards, int], int]:
            def size(wildcards: Wildcards, attempt: int) -> int:
                # An included workflow gets no `onstart`, but its jobs are sized as they are due.
                if not self._is_main and self._workflow.scheduler and not self._workflow.dryrun:
                    self._check_from_within_the_scheduler()
                return rule(self._spec(output, wildcards), settings, attempt)

            return size

        def by_device(on_gpu: Any, on_cpu: Any) -> Callable[[Wildcards], Any]:
            return lambda wildcards: (
                on_gpu if resources.gpus(self._spec(output, wildcards), settings) else on_cpu
            )

        asked: dict[str, Any] = {
            "gpu": lambda wildcards: resources.gpus(self._spec(output, wildcards), settings),
            "mem_mb": sized(resources.memory_mb),
            "runtime": sized(resources.minutes),
        }
        return asked | self._placement(by_device)

    def doctors_resources(self) -> dict[str, Any]:
        """It goes where a training would."""
        on_gpu = self.settings.device != "cpu"
        asked = {"gpu": int(on_gpu), "mem_mb": 8000, "runtime": resources.START_MINUTES}
        return asked | self._placement(lambda with_gpu, without: with_gpu if on_gpu else without)

    @property
    def doctors_command(self) -> list[str]:
        """A cluster's job has asked for a card, so it must find one."""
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
        cluster, asked = self.settings.cluster, dict[str, Any]()
        # What the config leaves out is left to --default-resources, and then to the cluster.
        # With gpu_partition alone, the other jobs go to the cluster's default partition.
        if partition := cluster.gpu_partition or cluster.partition:
            asked["slurm_partition"] = by_device(partition, cluster.partition or "")
        if cluster.gpu_model:
            asked["gpu_model"] = by_device(cluster.gpu_model, "")
        if cluster.account:
            asked["slurm_account"] = cluster.account
        return asked

    def refuse(self, wildcards: Wildcards) -> NoReturn:
        with _short_errors():
            raise self._catalogue.unknown_target(wildcards["target"])

    def check_before_starting(self) -> None:
        outputs = (Path(job.output[0]) for job in self._workflow.dag.needrun_jobs() if job.output)
        pending = [self._results[path] for path in outputs if path in self._results]
        with _short_errors():
            check_inputs(pending)
            check_limits(pending, self.settings, self._on_this_host)

    def _check_from_within_the_scheduler(self) -> None:
        """The scheduler takes an exit for the user's wish, and drops its message."""
        if self._workflow.is_main_process and not self._checked:
            self._checked = True
            try:
                self.check_before_starting()
            except SystemExit as refusal:
                print(refusal.code, file=sys.stderr)
                raise

    @property
    def _on_this_host(self) -> bool:
        return bool(self._workflow.is_main_process and not self._workflow.non_local_exec)

    @property
    def _gpu_jobs(self) -> int:
        """How many GPU jobs may run at once on this host, if the user or a profile says so."""
        cards = self._workflow.resource_settings.resources.get("gpu")
        return int(cards.value or 0) if self._on_this_host else 0

    def _inputs(self, result: Result) -> list[str]:
        """Where a result's own record settles the matter, it overrules modification times."""
        paths = [str(need.path) for need in result.needs]
        with _short_errors():
            if isinstance(result, Model):
                check_was_trained_at_its_size(result)
            if self._workflow.is_main_process:
                self._freshness.redate(result)
            fault = self._freshness.fault(result)
        if fault:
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
    """Snakemake would wrap an ordinary exception in a traceback."""
    try:
        yield
    except RobustlensError as error:
        sys.exit(f"robustlens: {error}")
