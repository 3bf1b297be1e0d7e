"""Reads a component's typed settings, alike from a call, a command line and the config."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any

from robustlens.errors import RobustlensError, known_name

LARGEST_COUNT = 10**6  # the most steps, queries and the like


@dataclass(frozen=True)
class Setting:
    """A `Setting` declares the type and the default of one parameter of a component.

    An `int` or a `float` is at least 0, and a `str` is one of `choices` if there are any.

    A default of None leaves the value to the component's code. `follows` names the settings that
    this value is derived from: if any of them is given, the default becomes None too.
    """

    type: type
    default: Any = None
    choices: tuple[str, ...] = ()
    follows: tuple[str, ...] = ()

    def read(self, name: str, value: Any, owner: str) -> Any:
        """Return the value in the setting's type, or refuse it. `owner` labels the component."""
        if self.choices:
            return known_name(f"{owner} {name}", str(value), self.choices)
        if self.type is str:
            return str(value)
        if self.type is bool:
            return known_name(f"{owner} {name}", str(value), ("true", "false")) == "true"
        if self.type not in (int, float):
            return value
        number = read_number(name, value)
        if not (0 <= number < math.inf and (self.type is float or number % 1 == 0)):
            kind = "whole number" if self.type is int else "number"
            raise RobustlensError(f"{name} must be a {kind} of at least 0: {value!r}.")
        if self.type is int and name != "seed" and number > LARGEST_COUNT:
            raise RobustlensError(f"{name} must be at most {LARGEST_COUNT:,}: {value!r}.")
        return self.type(number)

    @property
    def schema(self) -> dict[str, Any]:
        """Return the setting's JSON schema, for editors."""
        types = {int: {"type": "integer"}, float: {"type": "number"}}
        kind: dict[str, Any] = (
            {"enum": list(self.choices)} if self.choices else types.get(self.type, {})
        )
        return kind | ({} if self.default is None else {"default": self.default})


def changed_settings(settings: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings whose values differ from their `usual` values.

    Callers drop the other settings, because writing out a usual value must change nothing, not even
    the settings that are derived from it.
    """

    def is_usual(value: Any, known: Any) -> bool:
        are_numbers = isinstance(value, Real) and isinstance(known, Real)
        return math.isclose(value, known, rel_tol=1e-7) if are_numbers else bool(value == known)

    return {key: value for key, value in settings.items() if not is_usual(value, usual.get(key))}


def read_number(name: str, value: Any) -> float:
    """Return the value as a number, or raise an error that names the setting."""
    try:
        number: Any = read_fraction(value if isinstance(value, Real) else str(value))
    except ValueError as error:
        raise RobustlensError(f"{name} {error}.") from None
    return number if isinstance(number, int) else float(number)


def read_fraction(value: Any) -> Any:
    """Convert text such as "8/255" or "1e-3" to a number, and return a number as it is.

    YAML and Snakemake's command line leave both of these spellings as text.
    """
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if not isinstance(value, str):
        return value
    if value.isdecimal():
        return int(value)  # A long seed would lose digits as a float.
    numerator, _, denominator = value.partition("/")
    try:
        return float(
            Fraction(_without_huge_exponent(numerator))
            / Fraction(_without_huge_exponent(denominator or "1"))
        )
    except (ValueError, ZeroDivisionError, OverflowError):
        raise ValueError("must be a number such as 0.5 or 8/255") from None


def _without_huge_exponent(number: str) -> str:
    """Round an extreme number to a float, since Fraction would expand all of 1e999999999."""
    if not 1e-300 < abs(float(number)) < math.inf:
        return repr(float(number))
    return number
