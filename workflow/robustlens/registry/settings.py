"""A component's typed settings, read alike from a call, a command line and the config."""

import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any

from robustlens.errors import RobustlensError, known_name


@dataclass(frozen=True)
class Setting:
    """An `int` or a `float` is at least 0, and a `str` is one of `choices` if there are any.

    A default of None leaves the value to the component's code. So does any default, once a setting
    that it `follows` is given.
    """

    type: type
    default: Any = None
    choices: tuple[str, ...] = ()
    follows: tuple[str, ...] = ()

    def read(self, name: str, value: Any, owner: str) -> Any:
        if self.choices:
            return known_name(f"{owner} {name}", str(value), self.choices)
        if self.type is str:
            return str(value)
        if self.type not in (int, float):
            return value
        number = read_number(name, value)
        if not (0 <= number < math.inf and (self.type is float or number % 1 == 0)):
            kind = "whole number" if self.type is int else "number"
            raise RobustlensError(f"{name} must be a {kind} of at least 0: {value!r}.")
        return self.type(number)

    @property
    def schema(self) -> dict[str, Any]:
        """As JSON Schema, for editors."""
        types = {int: {"type": "integer"}, float: {"type": "number"}}
        kind: dict[str, Any] = (
            {"enum": list(self.choices)} if self.choices else types.get(self.type, {})
        )
        return kind | ({} if self.default is None else {"default": self.default})


def read_number(name: str, value: Any) -> float:
    try:
        number: Any = read_fraction(value if isinstance(value, Real) else str(value))
    except ValueError as error:
        raise RobustlensError(f"{name} {error}.") from None
    return number if isinstance(number, int) else float(number)


def read_fraction(value: Any) -> Any:
    """Reads "8/255" and "1e-3", which YAML and Snakemake's command line leave as text."""
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if not isinstance(value, str):
        return value
    if value.isdecimal():
        return int(value)  # a long seed would lose digits as a float
    numerator, _, denominator = value.partition("/")
    try:
        return float(Fraction(numerator) / Fraction(denominator or 1))
    except (ValueError, ZeroDivisionError):
        raise ValueError("must be a number such as 0.5 or 8/255") from None
