"""What every result of the library can do, and what surrounds the call that makes it."""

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
    """What surrounds a result's own figure. Sizes are in inches."""

    width: float
    height: float
    title: str
    footer: str


class Findings(ABC):
    """matplotlib is slow to import, so only drawing does."""

    named_rows: ClassVar[bool] = False  # whether the frame's index belongs in the CSV

    @abstractmethod
    def to_frame(self) -> pd.DataFrame: ...

    @abstractmethod
    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None: ...

    @abstractmethod
    def _page(self) -> Page: ...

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
        """The figure, saved to `path` if one is given.

        `width` is in inches, or a venue. `labels` replace the names of models and attacks, and a
        `title` of "" leaves it out. On `ax` it draws in your figure's style, with no footer.
        """
        from matplotlib.figure import Figure

        from robustlens.experiments.entries import style_of
        from robustlens.reporting.plots import canvas
        from robustlens.settings.loading import checked
        from robustlens.settings.plots import Plot

        given = {"width": width, "font_size": font_size, "colours": colours, "footer": footer}
        style = replace(style_of(checked(Plot, given, "plot()")), titled=title != "")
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
        """One file if `path` ends in .csv or an image format; else PATH.csv, .pdf and .png."""
        paths = files_named(Path(path), SUFFIXES)
        for one in paths:
            if one.suffix.lower() == ".csv":
                frame = self.to_frame()
                # A call's rows bear the user's own names, which must stay those of its columns.
                frame = frame.reset_index() if self.named_rows else frame
                write_text(one, to_csv(frame, spells_out=not self.named_rows))
            else:
                self.plot(one)
        return paths


def files_named(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """The one file that `path` names, or else one for each suffix."""
    if path.suffix.lower() in (".h5", ".npz", ".npy", ".pt", ".json", ".xlsx"):
        raise RobustlensError(f"Cannot save as {path.suffix}. Use .csv, or call to_frame().")
    if path.suffix.lower() in (*suffixes, *FIGURE_SUFFIXES):
        return [path]
    return [Path(f"{path}{suffix}") for suffix in suffixes]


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
