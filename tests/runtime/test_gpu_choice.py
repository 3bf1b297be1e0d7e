"""Tests how jobs reserve and share GPUs, and how CUDA_VISIBLE_DEVICES is read."""

import os
import select
import subprocess
import sys

import pytest

from robustlens.gpu_choice import VISIBLE, visible_gpus

JOB = """
import os, sys
from robustlens.gpu_choice import reserve_gpu
print("waiting", flush=True)
with reserve_gpu(*map(int, sys.argv[1:])):
    print(os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
    input()
"""


@pytest.fixture
def start_job(tmp_path):
    started = []

    def start(at_once, cards=1):
        environment = os.environ | {VISIBLE: "2,5", "TMPDIR": str(tmp_path)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        job = subprocess.Popen(
            [sys.executable, "-c", JOB, str(at_once), str(cards)], env=environment, **pipes
        )
        started.append(job)
        assert job.stdout.readline() == "waiting\n"
        return job

    yield start
    for job in started:
        job.kill()
        job.communicate()


def gpus_of(job):
    return job.stdout.readline().strip()


def test_each_job_has_its_reserve_gpu_and_a_killed_job_frees_it(start_job):
    first = start_job(2)
    assert gpus_of(first) == "2"
    second = start_job(2)
    assert gpus_of(second) == "5"
    third = start_job(2)
    second.kill()
    assert gpus_of(third) == "5"


def test_a_job_for_two_gpus_waits_until_both_are_free(start_job):
    first = start_job(2)
    assert gpus_of(first) == "2"
    both, single = start_job(2, cards=2), start_job(2)
    assert gpus_of(single) == "5"
    first.kill()
    assert not select.select([both.stdout], [], [], 1)[0]
    single.kill()
    assert gpus_of(both) == "2,5"


def test_more_jobs_than_gpus_share_them_evenly(start_job):
    assert [gpus_of(start_job(4)) for _ in range(4)] == ["2", "5", "2", "5"]


@pytest.mark.parametrize(
    ("setting", "cards"), [("", []), ("-1", []), ("1, 0", ["1", "0"]), ("GPU-a,-1,2", ["GPU-a"])]
)
def test_the_users_choice_of_gpus_is_read_as_cuda_reads_it(monkeypatch, setting, cards):
    monkeypatch.setenv(VISIBLE, setting)
    assert visible_gpus() == cards
