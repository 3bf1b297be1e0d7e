"""A result is a spec that one job turns into one file, from the results that it needs."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from robustlens.specs.encoding import Spec

RESULTS = Path("results")
DOCTORS_REPORT = RESULTS / "doctor" / "report.json"


class Result(Spec):
    """A spec that one job turns into one file."""

    rule: ClassVar[str]  # the name of the job's rule, and of its module in pipeline/stages/

    @property
    def path(self) -> Path:
        raise NotImplementedError

    @property
    def needs(self) -> tuple["Result", ...]:
        """The results that the job reads."""
        return ()


def with_upstream(result: Result, seen: set[Path]) -> Iterator[Result]:
    """The result and all that it rests on, leaving out and extending the paths in `seen`."""
    if result.path not in seen:
        seen.add(result.path)
        yield result
        for needed in result.needs:
            yield from with_upstream(needed, seen)


def without_module(component: str) -> str:
    """In a file's name, a plug-in goes without its module."""
    return component.rpartition(":")[2]


class Download(Result):
    """Files from elsewhere. The job's output is a receipt, since they may lie in `data_dir`."""
