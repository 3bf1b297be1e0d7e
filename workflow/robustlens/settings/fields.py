"""The kinds of value that settings have, and the base of every section of them."""

from fractions import Fraction
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from robustlens.errors import respell, unknown_name
from robustlens.models.names import check_architecture
from robustlens.sampling import SMALLEST_BATCH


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


def one_of(kind: str, *names: str) -> BeforeValidator:
    def check(value: Any) -> str:
        if (name := respell(str(value), names)) not in names:
            raise unknown_name(kind, name, names)
        return name

    return BeforeValidator(check)


def _not_negative(value: float) -> float:
    if value < 0:
        raise ValueError("cannot be negative")
    return value


def _ascending(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(set(values)))


Number = Annotated[
    float, Field(allow_inf_nan=False), BeforeValidator(read_fraction), AfterValidator(_not_negative)
]
Whole = Annotated[int, BeforeValidator(read_fraction)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(lt=1)]
Count = Annotated[Whole, Field(ge=1)]
Epochs = Annotated[Count, Field(le=100_000)]
Samples = Annotated[Whole, Field(ge=SMALLEST_BATCH)]
Counts = Annotated[tuple[Count, ...], Field(min_length=1), AfterValidator(_ascending)]
Architecture = Annotated[str, AfterValidator(check_architecture)]
Positives = Annotated[tuple[Positive, ...], Field(min_length=1), AfterValidator(_ascending)]
Architectures = Annotated[tuple[Architecture, ...], Field(min_length=1)]
Schedule = Annotated[str, one_of("schedule", "cosine", "one-cycle", "thirds")]


def on_the_unit_scale(eps: float) -> float:
    if eps >= 1:
        raise ValueError(f"pixels range over [0, 1], so write {eps:g} levels as {eps:g}/255")
    return eps


PixelChange = Annotated[Positive, AfterValidator(on_the_unit_scale)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise unknown_name("setting", str(key), cls.model_fields)
        return values
