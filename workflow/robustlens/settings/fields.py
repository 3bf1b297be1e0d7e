"""Defines the types of value that settings can have, and the base classes of config sections."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    model_validator,
)

from robustlens.errors import known_name, unknown_name
from robustlens.identity.sources import code_name
from robustlens.models import check_architecture
from robustlens.registry.settings import read_fraction
from robustlens.runtime.sampling import SMALLEST_BATCH
from robustlens.specs.arguments import to_text
from robustlens.training import SCHEDULES

Schema = dict[str, Any]
PLUGIN: Schema = {"type": "string", "pattern": ":"}  # module:name


@dataclass(frozen=True)
class Accepts:
    """Annotates a pydantic field that can be written in several ways.

    `convert` turns any accepted spelling into the field's type, before validation. `schema`
    rewrites the field's JSON schema, so that editors accept the same spellings.
    """

    convert: Callable[[Any], Any]
    schema: Callable[[Schema], Schema]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return BeforeValidator(self.convert).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> Schema:
        return self.schema(handler(core))


def one_of(
    kind: str, names: Iterable[str] | Callable[[], Iterable[str]], plugins: bool = False
) -> Accepts:
    """Return an annotation that accepts one of `names`, and also "module:name" if `plugins`.

    `kind` is what an error message calls the value. The names are read only when they are needed,
    so components that are registered later count too.
    """

    def known() -> list[str]:
        return list(names() if callable(names) else names)

    def read(value: Any) -> str:
        is_plugin = plugins and ":" in str(value)
        return code_name(str(value)) if is_plugin else known_name(kind, str(value), known())

    return Accepts(
        read, lambda _: {"anyOf": [{"enum": known()}, PLUGIN]} if plugins else {"enum": known()}
    )


def _not_negative(value: float) -> float:
    if value < 0:
        raise ValueError("cannot be negative")
    return value


def _ascending(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(set(values)))


# A finite number of at least 0, which may be written as a fraction such as 8/255.
Number = Annotated[
    float, Field(allow_inf_nan=False), BeforeValidator(read_fraction), AfterValidator(_not_negative)
]
Whole = Annotated[int, BeforeValidator(read_fraction)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(lt=1)]  # a proportion, in [0, 1)
Count = Annotated[Whole, Field(ge=1, le=10**9)]
Epochs = Annotated[Count, Field(le=100_000)]
# A number of images that fills at least the smallest batch that can be measured.
Samples = Annotated[Whole, Field(ge=SMALLEST_BATCH, le=10**9)]
Counts = Annotated[
    tuple[Count, ...], Field(min_length=1, max_length=100), AfterValidator(_ascending)
]
Architecture = Annotated[str, AfterValidator(check_architecture)]
Positives = Annotated[
    tuple[Positive, ...], Field(min_length=1, max_length=100), AfterValidator(_ascending)
]
Architectures = Annotated[tuple[Architecture, ...], Field(min_length=1)]
Schedule = Annotated[str, one_of("schedule", SCHEDULES, plugins=True)]


def on_the_unit_scale(eps: float) -> float:
    """Return a budget in pixel units, and refuse 1 or more, which suggests a forgotten /255."""
    if eps >= 1:
        raise ValueError(f"pixels range over [0, 1], so write {eps:g} levels as {eps:g}/255")
    return eps


PixelChange = Annotated[Positive, AfterValidator(on_the_unit_scale)]


class Section(BaseModel):
    """A `Section` is an immutable part of the config that refuses unknown keys."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise unknown_name("setting", str(key), cls.model_fields)
        return values


def _writable(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments, and refuse any value that a spec could not store as text."""
    to_text(arguments)
    return arguments


def refuse_float_name(name: Any) -> Any:
    """Return a layer's name, and refuse a name that YAML has already turned into a float.

    Our own reader keeps 0.10 as text. Only the config of a Snakefile that includes ours has been
    read with YAML's own types.
    """
    if isinstance(name, float):
        raise ValueError("was read as a number, so 0.1 may have been 0.10. Put it in quotes")
    return name


def short_for(key: str) -> Accepts:
    """Return an annotation that reads a lone value as shorthand for the mapping `{key: value}`."""
    return Accepts(
        lambda value: {key: value} if isinstance(value, str | int) else value,
        lambda schema: {"anyOf": [{"type": "string"}, schema]},
    )


# Reads a lone value as a list of one item.
AS_LIST = Accepts(
    lambda value: value if isinstance(value, list | tuple) else [value],
    lambda schema: {"anyOf": [schema, schema["items"]]},
)


class Part(Section):
    """A `Part` is a section whose text fields also accept numbers."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # A class or a layer may be called 0.


Arguments = Annotated[dict[str, Any], AfterValidator(_writable)]
