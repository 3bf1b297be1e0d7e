"""Defines how figures look. The keys go under `plot`, or in one of the user's own figures."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from robustlens.errors import known_name
from robustlens.registry.settings import read_fraction
from robustlens.settings.fields import AS_LIST, Accepts, Part

# Each venue's text width in inches, or its column width if it has two. "-wide" spans both columns.
VENUES = {
    "neurips": 5.5,
    "iclr": 5.5,
    "icml": 3.25,
    "icml-wide": 6.75,
    "cvpr": 3.25,
    "cvpr-wide": 6.875,
    "aaai": 3.3,
    "aaai-wide": 7.0,
    "ieee": 3.5,
    "ieee-wide": 7.16,
}


def _inches(width: Any) -> Any:
    """Return a width in inches, from a number or from a venue's name."""
    is_name = isinstance(width, str) and width[:1].isalpha()
    return VENUES[known_name("venue", width, VENUES)] if is_name else read_fraction(width)


def _colormap(name: str) -> str:
    if name == "inferno":  # The default is known to be valid, so skip matplotlib's slow import.
        return name
    from matplotlib import colormaps  # Checking here reports a typo before training, not after it.

    return known_name("colormap", name, colormaps)


def _colour(name: str) -> str:
    from matplotlib.colors import is_color_like

    if not is_color_like(name):
        raise ValueError('is not a colour. Write a name such as teal, or "#0072b2" in quotes')
    return name


Width = Annotated[
    float,
    Field(ge=2, le=30),
    Accepts(_inches, lambda _: {"anyOf": [{"enum": list(VENUES)}, {"type": "number"}]}),
]
Colours = Annotated[
    tuple[Annotated[str, AfterValidator(_colour)], ...], AS_LIST, Field(min_length=1)
]


class Plot(Part):
    """Sets how figures look: their size, font size, colours and footer."""

    colormap: Annotated[str, AfterValidator(_colormap)] | None = None
    width: Width | None = None
    font_size: Annotated[float, Field(ge=4, le=24)] | None = None
    colours: Colours | None = None
    footer: bool | None = None

    def over(self, other: "Plot") -> "Plot":
        """Return a copy of `other` in which every plot key that is set here takes this value."""
        overrides = {
            key: value for key in Plot.model_fields if (value := getattr(self, key)) is not None
        }
        return other.model_copy(update=overrides)
