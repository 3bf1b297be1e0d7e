"""Defines the base class of the library's results, and the context in which its calls run."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
import torch
from torch import nn
from tqdm.auto import tqdm

from robustlens.errors import RobustlensError
from robustlens.reporting.text import to_csv
from robustlens.runtime.hardware.devices import device_of
from robustlens.runtime.hardware.memory import reporting_no_memory
from robustlens.runtime.modes import private_random_state
from robustlens.storage import write_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SUFFIXES = (".csv", ".pdf", ".png")
FIGURE_SUFFIXES = (".pdf", ".png", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff")


@dataclass(frozen=True)
class Page:
    """A `Page` gives the size in inches, the title and the footer of a result's own figure."""

    width: float
    height: float
    title: str
    footer: str


class Findings(ABC):
    """`Findings` is the base class of the library's results, which can be tabulated and plotted.

    matplotlib is slow to import, so it is imported only when a result is drawn.
    """

    named_rows: ClassVar[bool] = False  # whether the frame's index belongs in the CSV

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """Return the result's numbers as a pandas DataFrame."""

    @abstractmethod
    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        """Draw the result on `axes`. `labels` replace the names of models and attacks."""

    @abstractmethod
    def _page(self) -> Page:
        """Return the size, the title and the footer of the result's own figure."""

    def plot(
        self,
        path: str | Path | None = None,
        colormap: str = "inferno",
        *,
        ax: "Axes | None" = None,
        width: float | str | None = None,
        font_size: float | None = None,
        colours: Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        title: str | None = None,
        footer: bool = True,
    ) -> "Figure":
        """Draw the result and return the figure, which is also saved if you give a `path`.

        `width` is a number of inches, or the name of a venue such as "neurips". `labels` replace
        the names of models and attacks. A `title` of "" leaves the title out. If you pass `ax`, the
        result is drawn on those axes, in your figure's style and with no footer.
        """
        from matplotlib.figure import Figure

        from robustlens.experiments.entries import style_of
        from robustlens.reporting.plots import canvas
        from robustlens.settings.loading import checked
        from robustlens.settings.plots import Plot

        options = {"width": width, "font_size": font_size, "colours": colours, "footer": footer}
        style = replace(style_of(checked(Plot, options, "plot()")), titled=title != "")
        with canvas.styled(style, only_colours=ax is not None and font_size is None):
            page = self._page()
            axes = ax or Figure((page.width, page.height), layout="compressed").add_subplot()
            self._draw(axes, colormap, labels or {})
            figure = axes.get_figure(root=True)
            assert figure is not None
            if ax is None:
                canvas.caption(figure, title or page.title, page.footer)
            elif title:
                ax.set_title(title)
            if path is not None:
                canvas.save(figure, Path(path))
        return figure

    def save(self, path: str | Path) -> list[Path]:
        """Save the table and the figure, and return the paths of the files that were written.

        If `path` ends in .csv or an image format, only that file is written. Otherwise the files
        are PATH.csv, PATH.pdf and PATH.png.
        """
        paths = files_to_save(Path(path), SUFFIXES)
        for file in paths:
            if file.suffix.lower() == ".csv":
                frame = self.to_frame()
                # Named rows carry the user's own names, which must match the column headings. So
                # the symbols in those names are not spelt out.
                frame = frame.reset_index() if self.named_rows else frame
                write_text(file, to_csv(frame, spells_out=not self.named_rows))
            else:
                self.plot(file)
        return paths


def files_to_save(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return the files to write: `path` if it names a format, or else `path` with each suffix."""
    if path.suffix.lower() in (".h5", ".npz", ".npy", ".pt", ".json", ".xlsx"):
        raise RobustlensError(f"Cannot save as {path.suffix}. Use .csv, or call to_frame().")
    if path.suffix.lower() in (*suffixes, *FIGURE_SUFFIXES):
        return [path]
    return [Path(f"{path}{suffix}") for suffix in suffixes]


@contextmanager
def analysing(
    title: str, images: int, model: nn.Module, seed: int, progress: bool | None
) -> "Iterator[tqdm[Any]]":
    """Set up a library call, and yield its progress bar.

    If `progress` is None, the bar is shown only in a terminal or a notebook. Within the context,
    torch's generator is seeded, for the sake of a Dataset with random transforms. The generator's
    state is restored afterwards.
    """
    hidden = None if progress is None else not progress
    with (
        private_random_state(device_of(model, torch.device("cpu"))),
        reporting_no_memory(),
        tqdm(desc=title, total=images, unit="image", disable=hidden, leave=False) as bar,
    ):
        torch.default_generator.manual_seed(seed)
        yield bar
