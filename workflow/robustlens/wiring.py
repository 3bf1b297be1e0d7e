"""What the Snakemake rules ask of the catalogue: each job's inputs and its one parameter."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robustlens.configuration import load_settings
from robustlens.errors import RobustlensError
from robustlens.experiments.catalogue import ENTRIES, Catalogue
from robustlens.fingerprint import fingerprint
from robustlens.specs import Result

Wildcards = Mapping[str, str]


class Wiring:
    """Snakemake tracks a parameter only if its function takes wildcards alone."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        with _short_errors():
            self.settings = load_settings(config)
        self._catalogue = Catalogue(self.settings)
        self.targets = [entry.target for entry in ENTRIES.values()]

    def inputs(self, output: str) -> Callable[[Wildcards], list[str]]:
        return lambda wildcards: [str(need.path) for need in self._spec(output, wildcards).needs]

    def spec(self, output: str) -> Callable[[Wildcards], str]:
        return lambda wildcards: self._spec(output, wildcards).to_json(whole=False)

    def untracked_spec(self, output: str) -> Callable[[Wildcards, Any], str]:
        """For a network, whose path says all that matters. The rest must rerun nothing."""
        return lambda wildcards, input: self._spec(output, wildcards).to_json()

    def code(self, stage: str) -> str:
        return fingerprint(f"robustlens.stages.{stage}")

    def _spec(self, output: str, wildcards: Wildcards) -> Result:
        with _short_errors():
            return self._catalogue.result_at(Path(output.format(**dict(wildcards.items()))))


@contextmanager
def _short_errors() -> Iterator[None]:
    """Snakemake would wrap an ordinary exception in a traceback."""
    try:
        yield
    except RobustlensError as error:
        sys.exit(f"robustlens: {error}")
