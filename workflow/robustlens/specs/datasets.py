"""The specs of raw downloads and of prepared datasets."""

from dataclasses import dataclass, field
from pathlib import Path

from robustlens.specs.encoding import NOT_IN_DIGEST, Spec
from robustlens.specs.results import RESULTS, Download, Result

OFFICIAL = "official"


@dataclass(frozen=True)
class Source(Download):
    """A dataset's raw files. `contents` is a hash of them unless they are the official ones."""

    rule = "download_dataset"

    name: str
    contents: str = OFFICIAL

    @property
    def path(self) -> Path:
        return RESULTS / "downloads" / f"{self.name}-{self.digest}.json"


@dataclass(frozen=True)
class OwnImages(Spec):
    """A user's class folders or .npz file, known by the hash `contents` wherever they lie."""

    contents: str
    # Names and outputs, if the user gave any. `contents` covers what follows from them.
    classes: tuple[tuple[str, int], ...] = field(default=(), metadata=NOT_IN_DIGEST)
    complete: bool = True  # whether a model must have these classes and no others
    mirror: bool = True
    split: str = field(default="test", metadata=NOT_IN_DIGEST)
    resized: bool = field(default=True, metadata=NOT_IN_DIGEST)
    counts: tuple[int, int] = field(default=(0, 0), metadata=NOT_IN_DIGEST)  # training and test
    class_count: int = field(default=10, metadata=NOT_IN_DIGEST)
    location: str = field(default="", metadata=NOT_IN_DIGEST)


@dataclass(frozen=True)
class Fitting(Spec):
    """A dataset as one model takes it: with its crop, and with labels that are its outputs.

    The model is a factory's, or the pretrained one at `location`. `contents` is a hash of what it
    says of its input. `labels` are "outputs", "restricted" to those of this dataset, or "own".
    """

    contents: str = ""
    factory: str | None = None
    arguments: str = "{}"
    labels: str = "outputs"
    crops: bool = True  # unless the user gave a size
    train_images: int | None = 0  # None is all of them
    location: str = field(default="", metadata=NOT_IN_DIGEST)


@dataclass(frozen=True)
class Dataset(Result):
    """Images of side `size`. From no source, and not `own`, they are digits drawn from `seed`.

    `train_images` is the number of such digits, or else of the training images that are kept.
    """

    rule = "prepare_dataset"

    name: str
    source: Source | None = None
    size: int = 32
    train_images: int | None = None
    seed: int = 0
    test_source: Source | None = None  # where the test set is a download of its own
    own: OwnImages | None = None
    more_sources: tuple[Source, ...] = ()
    fitting: Fitting | None = None

    @property
    def path(self) -> Path:
        return RESULTS / "datasets" / f"{self.name}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.sources

    @property
    def pictures(self) -> tuple[object, ...]:
        """It is the same for every size and crop of one set of images."""
        return self.name, self.sources, self.own and self.own.contents, self.seed

    @property
    def sources(self) -> tuple[Source, ...]:
        return *filter(None, (self.source, self.test_source)), *self.more_sources
