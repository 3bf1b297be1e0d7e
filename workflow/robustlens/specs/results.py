"""Defines `Result`, the base of the specs that each stand for one job and its file."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from robustlens.specs.encoding import Spec

RESULTS = Path("results")
DOCTORS_REPORT = RESULTS / "doctor" / "report.json"


class Result(Spec):
    """A `Result` is a spec that one job turns into one file, from the results that it `needs`."""

    rule: ClassVar[str]  # the name of the job's rule, and of its module in pipeline/stages/

    @property
    def path(self) -> Path:
        """Return the path of the file that the job writes."""
        raise NotImplementedError

    @property
    def needs(self) -> tuple["Result", ...]:
        """Return the results that the job reads."""
        return ()


def with_upstream(result: Result, seen: set[Path]) -> Iterator[Result]:
    """Yield the result and every result that it needs, directly or not.

    Results whose paths are in `seen` are skipped, and each yielded path is added to `seen`.
    """
    if result.path not in seen:
        seen.add(result.path)
        yield result
        for needed in result.needs:
            yield from with_upstream(needed, seen)


def without_module(component: str) -> str:
    """Return a component's name for use in a file name. A plug-in loses its "module:" prefix."""
    return component.rpartition(":")[2]


class Download(Result):
    """A `Download` fetches files from elsewhere.

    The job's output is a receipt, since the files themselves may lie in `data_dir`.
    """
