"""Defines the specs of raw downloads and of prepared datasets."""

from dataclasses import dataclass, field
from pathlib import Path

from robustlens.specs.encoding import NOT_IN_DIGEST, Spec
from robustlens.specs.results import RESULTS, Download, Result

OFFICIAL = "official"


@dataclass(frozen=True)
class Source(Download):
    """A `Source` is a dataset's raw files.

    `contents` is a hash of the files, unless they are the official ones.
    """

    rule = "download_dataset"

    name: str
    contents: str = OFFICIAL

    @property
    def path(self) -> Path:
        return RESULTS / "downloads" / f"{self.name}-{self.digest}.json"


@dataclass(frozen=True)
class OwnImages(Spec):
    """`OwnImages` describes a user's class folders or .npz file.

    The images are identified by the hash `contents`, so moving them changes no result.
    """

    contents: str
    # Each class's name and output index, if the user gave any. `contents` covers their effect.
    classes: tuple[tuple[str, int], ...] = field(default=(), metadata=NOT_IN_DIGEST)
    complete: bool = True  # whether a model must have these classes and no others
    mirror: bool = True
    split: str = field(default="test", metadata=NOT_IN_DIGEST)
    resized: bool = field(default=True, metadata=NOT_IN_DIGEST)
    counts: tuple[int, int] = field(default=(0, 0), metadata=NOT_IN_DIGEST)  # (training, test)
    class_count: int = field(default=10, metadata=NOT_IN_DIGEST)
    location: str = field(default="", metadata=NOT_IN_DIGEST)


@dataclass(frozen=True)
class Fitting(Spec):
    """A `Fitting` adapts a dataset to one model's crop and to that model's output classes.

    The model is built by `factory`, or is the pretrained model at `location`. `contents` is a hash
    of that model's configuration, which describes its input.

    `labels` is "outputs" for labels that index the model's outputs, "restricted" for labels that
    index only the outputs of this dataset's classes, or "own" for the dataset's own labels.
    """

    contents: str = ""
    factory: str | None = None
    arguments: str = "{}"
    labels: str = "outputs"
    crops: bool = True  # whether the model's own crop is used. It is, unless the user gave a size.
    train_images: int | None = 0  # how many training images are kept. None keeps them all.
    location: str = field(default="", metadata=NOT_IN_DIGEST)


@dataclass(frozen=True)
class Dataset(Result):
    """A `Dataset` is a prepared file of labelled square images of side `size`.

    Without a `source` or `own` images, it holds digits that are generated from `seed`.
    `train_images` is the number of such digits, or else the number of training images that are
    kept.
    """

    rule = "prepare_dataset"

    name: str
    source: Source | None = None
    size: int = 32
    train_images: int | None = None
    seed: int = 0
    test_source: Source | None = None  # set if the test images are a separate download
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
        """Return a key that is the same for every size and crop of one set of images."""
        return self.name, self.sources, self.own and self.own.contents, self.seed

    @property
    def sources(self) -> tuple[Source, ...]:
        """Return all the downloads that the dataset is prepared from."""
        return *filter(None, (self.source, self.test_source)), *self.more_sources
