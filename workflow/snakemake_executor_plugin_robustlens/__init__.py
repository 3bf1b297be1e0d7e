"""Extends Snakemake's Slurm executor with job monitoring that never hangs.

Version 2.8 of the Slurm plugin waits for ever for a job that was pre-empted, cancelled or
forgotten, and silently drops all jobs once its queries fail. Only the monitoring is replaced:
submission and the --slurm-* options remain the plugin's.

This package lies outside `robustlens` because Snakemake finds an executor by the name of its
top-level package. Snakemake imports it at every start, so `robustlens` itself is imported only once
the executor is used.
"""

import sys
from collections.abc import AsyncIterator
from typing import Any

import snakemake_executor_plugin_slurm as slurm
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

common_settings = slurm.common_settings


class Executor(slurm.Executor):  # type: ignore[misc]
    """Submits jobs as the Slurm plugin does, but follows them with a `JobMonitor`."""

    def __post_init__(self, test_mode: bool = False) -> None:
        from snakemake.cli import parse_args

        from robustlens.pipeline.slurm import JobMonitor

        _, arguments = parse_args(sys.argv[1:])
        plugin = ExecutorPluginRegistry().get_plugin("slurm")
        self.workflow.executor_settings = plugin.get_settings(arguments)
        super().__post_init__(test_mode)
        self._monitor = JobMonitor(self.run_uuid)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        """Yield the jobs that are still active, and report the others as succeeded or failed."""
        from robustlens.errors import RobustlensError
        from robustlens.pipeline.slurm import COMPLETED, FORGOTTEN, cancel, nodes_of

        if not (jobs := {str(job.external_jobid): job for job in active_jobs}):
            return
        clusters = {number: _cluster_of(job.job.resources) for number, job in jobs.items()}
        try:
            ended = self._monitor.ended(jobs, any(clusters.values()))
        except RobustlensError as error:
            raise WorkflowError(str(error)) from None
        for number, job in jobs.items():
            state, log = ended.get(number), job.aux["slurm_logfile"]
            if state is None:
                yield job
            elif state in (COMPLETED, FORGOTTEN):
                # Snakemake looks for the job's outputs next, and resubmits if they are missing.
                self.report_job_success(job)
                if state == COMPLETED and not self.workflow.executor_settings.keep_successful_logs:
                    log.unlink(missing_ok=True)
            else:
                cancel(number, clusters[number])
                if state == "NODE_FAIL":  # The plugin keeps these nodes out of later submissions.
                    self._failed_nodes |= nodes_of(number, clusters[number])
                message = f"Slurm's job {number} ended as {state}. "
                self.report_job_error(job, msg=message, aux_logs=[str(log)])


def _cluster_of(resources: Any) -> str | None:
    """Return the cluster that a job was sent to, if its resources name one.

    The Slurm plugin accepts any of these three resources for sbatch's --clusters.
    """
    return next(filter(None, map(resources.get, ("cluster", "clusters", "slurm_cluster"))), None)
