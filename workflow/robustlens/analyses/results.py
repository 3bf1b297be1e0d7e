"""What every result of the library can do, and what surrounds the call that makes it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
import torch
from torch import nn
from tqdm.auto import tqdm

from robustlens.errors import RobustlensError
from robustlens.reporting.text import to_csv
from robustlens.runtime.devices import device_of
from robustlens.runtime.memory import reporting_no_memory
from robustlens.runtime.modes import private_random_state
from robustlens.storage import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".csv", ".pdf", ".png")
FIGURE_SUFFIXES = (".pdf", ".png", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff")


class Findings(ABC):
    """matplotlib is slow to import, so only drawing does."""

    named_rows: ClassVar[bool] = False  # whether the frame's index belongs in the CSV

    @abstractmethod
    def to_frame(self) -> pd.DataFrame: ...

    @abstractmethod
    def _draw(self, colormap: str) -> "Figure": ...

    def plot(self, path: str | Path | None = None, colormap: str = "inferno") -> "Figure":
        """The figure, saved to `path` if one is given."""
        import matplotlib

        from robustlens.reporting.plots.canvas import STYLE, save

        with matplotlib.rc_context(STYLE):
            figure = self._draw(colormap)
            if path is not None:
                save(figure, Path(path))
        return figure

    def save(self, path: str | Path) -> list[Path]:
        """One file if `path` ends in .csv or an image format; else PATH.csv, .pdf and .png."""
        path = Path(path)
        if path.suffix.lower() in (".h5", ".npz", ".npy", ".pt", ".json", ".xlsx"):
            raise RobustlensError(f"Cannot save as {path.suffix}. Use .csv, or call to_frame().")
        whole = path.suffix.lower() in (".csv", *FIGURE_SUFFIXES)
        paths = [path] if whole else [Path(f"{path}{suffix}") for suffix in SUFFIXES]
        for one in paths:
            if one.suffix.lower() == ".csv":
                frame = self.to_frame()
                write_text(one, to_csv(frame.reset_index() if self.named_rows else frame))
            else:
                self.plot(one)
        return paths


@contextmanager
def analysing(
    title: str, images: int, model: nn.Module, seed: int, progress: bool | None
) -> "Iterator[tqdm[Any]]":
    """A progress bar, which None shows only in a terminal or a notebook.

    Inside, torch's generator is seeded for a Dataset with random transforms, and then restored.
    """
    hidden = None if progress is None else not progress
    with (
        private_random_state(device_of(model, torch.device("cpu"))),
        reporting_no_memory(),
        tqdm(desc=title, total=images, unit="image", disable=hidden, leave=False) as bar,
    ):
        torch.default_generator.manual_seed(seed)
        yield bar
