"""Defines the specs of audits, transfer attacks, corruptions and certificates.

The results behind an audit's page are separate specs, so that adding a model to the page repeats no
other model's audit.
"""

from dataclasses import dataclass, field
from pathlib import Path

from robustlens.specs.attacks import Attack
from robustlens.specs.encoding import NOT_IN_DIGEST
from robustlens.specs.networks import Network
from robustlens.specs.results import RESULTS, Result


@dataclass(frozen=True)
class Audit(Result):
    """An `Audit` records each test image's outcome under every attack of one threat model."""

    rule = "audit_model"

    model: Network
    images: int
    norm: str
    eps: float
    effort: str
    attacks: tuple[Attack, ...] = ()  # the user's own attacks
    pixels: float | None = None  # the largest shift, under the spatial threat
    first: bool = False  # whether the images are the first ones, and not a random subset

    @property
    def path(self) -> Path:
        return RESULTS / "audits" / f"{self.norm}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.model, self.model.dataset


@dataclass(frozen=True)
class Transfer(Result):
    """A `Transfer` records each model's predictions on the PGD images made against every model."""

    rule = "transfer_attacks"

    models: tuple[Network, ...]
    images: int
    norm: str
    eps: float
    first: bool = False

    @property
    def path(self) -> Path:
        return RESULTS / "transfers" / f"{self.norm}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return *dict.fromkeys(self.models), self.models[0].dataset


@dataclass(frozen=True)
class Corruptions(Result):
    """`Corruptions` records predictions on the first `images` of each corruption and severity.

    `contents` is a hash of the corrupted images, which lie at `location`.
    """

    rule = "evaluate_corruptions"

    model: Network
    images: int
    contents: str
    location: str = field(default="", metadata=NOT_IN_DIGEST)

    @property
    def path(self) -> Path:
        return RESULTS / "corruptions" / f"{self.model.arch}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return (self.model,)


@dataclass(frozen=True)
class Certification(Result):
    """A `Certification` records each test image's votes under Gaussian noise.

    It also records the outcome of an attack on the smoothed model that these votes define.
    """

    rule = "certify_model"

    model: Network
    images: int
    sigma: float
    samples: int
    alpha: float
    first: bool = False

    @property
    def path(self) -> Path:
        return RESULTS / "certificates" / f"{self.model.arch}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.model, self.model.dataset
