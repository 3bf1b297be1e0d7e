"""Writes the manual's reference from the code into `_generated/`, as a Sphinx extension."""

import inspect
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import typer
from sphinx.application import Sphinx

import robustlens as rl
from robustlens.analyses.results import Findings
from robustlens.attacks import ATTACKS, in_levels
from robustlens.cli import app
from robustlens.datasets import DATASETS
from robustlens.models import ARCHITECTURES
from robustlens.registry import Component
from robustlens.registry.settings import Setting
from robustlens.settings.loading import SCALES, shipped_path
from robustlens.similarity import MEASURES, MeasureKind
from robustlens.training import LOSSES, OPTIMISERS, SCHEDULES


def setup(sphinx: Sphinx) -> None:
    """Write the four generated pages. Sphinx calls this when it loads the extension."""
    folder = Path(sphinx.srcdir, "_generated")
    folder.mkdir(exist_ok=True)
    for page in (library, commands, config, components):
        (folder / f"{page.__name__}.md").write_text("\n\n".join(page()) + "\n", encoding="utf-8")


def library() -> Iterator[str]:
    """Yield the paragraphs that document the library's functions and their results."""
    functions = {
        name: member for name in rl.__all__ if inspect.isfunction(member := getattr(rl, name))
    }
    yield "## Functions"
    yield from (_rst(f"autofunction:: robustlens.{name}") for name in [*functions, "attacks.make"])
    yield "## Measures of two arrays"
    for name in rl.similarity.__all__:
        if inspect.isfunction(getattr(rl.similarity, name)):
            yield _rst(f"autofunction:: robustlens.similarity.{name}")
    yield "## Results"
    yield "Every result has these methods."
    yield _documented(Findings, "to_frame, plot, save")
    for name, function in functions.items():
        kind = typing.get_type_hints(function)["return"]
        if inspect.isclass(kind) and issubclass(kind, Findings):
            yield f"What `{name}` returns:"
            yield _documented(kind, "", ":undoc-members:", ":exclude-members: named_rows")


def commands() -> Iterator[str]:
    """Yield a heading and the help text for each command."""
    group: Any = typer.main.get_command(app)
    root = group.make_context("robustlens", [], resilient_parsing=True)
    for name, command in group.commands.items():
        context = command.context_class(command, root, name, terminal_width=84)
        yield f"## {name}"
        yield f"```none\n{command.get_help(context)}\n```"


def config() -> Iterator[str]:
    """Yield the shipped YAML of each scale and of the recipes."""
    for scale in reversed(SCALES):
        yield (
            "## Every key, at the `paper` scale"
            if scale == "paper"
            else f"## What `{scale}` changes"
        )
        yield f"```yaml\n{shipped_path(f'scales/{scale}').read_text(encoding='utf-8')}```"
    yield "## Recipes"
    yield f"```yaml\n{shipped_path('recipes').read_text(encoding='utf-8')}```"


def components() -> Iterator[str]:
    """Yield a heading and a table for each kind of component."""
    yield "## Attacks"
    yield _table(ATTACKS, Settings=_settings)
    yield "## Losses"
    yield _table(LOSSES, Arguments=_settings)
    yield "## Measures"
    yield _table(
        MEASURES,
        Range=_range,
        Ignores=lambda measure: measure.invariant,
        Reads=_reads,
        Baseline=lambda measure: "yes" * measure.needs_baseline,
        Arguments=_settings,
    )
    yield "## Architectures"
    yield _table(ARCHITECTURES, Example=lambda family: f"`{family.name}{family.example}`")
    yield "## Datasets"
    yield _table(
        DATASETS,
        Classes=lambda dataset: dataset.classes,
        Side=lambda dataset: dataset.side or "any",
    )
    yield "## Schedules"
    yield _table(SCHEDULES)
    yield "## Optimisers"
    yield _table(OPTIMISERS)


def _rst(directive: str, *options: str) -> str:
    return "\n".join(
        ["```{eval-rst}", f".. {directive}", *(f"   {option}" for option in options), "```"]
    )


def _documented(kind: type, members: str, *options: str) -> str:
    """Return a class's autodoc directive, without the constructor, which users never call."""
    directive = f"autoclass:: {kind.__module__}.{kind.__name__}()"
    return _rst(directive, f":members: {members}", *options)


def _table(registry: Mapping[str, Component], **columns: Any) -> str:
    def line(cells: Iterable[object]) -> str:
        return f"| {' | '.join(map(str, cells))} |"

    rows = (
        [f"`{name}`", component.label, *(cell(component) for cell in columns.values())]
        for name, component in registry.items()
    )
    headings = ["Name", "On figures", *columns]
    return "\n".join(map(line, [headings, ["---"] * len(headings), *rows]))


def _settings(component: Component) -> str:
    def written(name: str, setting: Setting) -> str:
        default = setting.default
        if setting.choices:
            return f"`{name}` ({', '.join(setting.choices)})"
        if default is None:
            return f"`{name}`"
        return f"`{name}` = {in_levels(default) if 0 < default < 0.05 else f'{default:g}'}"

    return ", ".join(written(*item) for item in component.settings.items())


def _range(measure: MeasureKind) -> str:
    limits = f"{measure.lowest:g} to {measure.highest:.3g}" if measure.highest else "from 0"
    return limits + ", lower is more alike" * measure.is_distance


def _reads(measure: MeasureKind) -> str:
    if measure.of_logits:
        return "logits"
    features = {"raw": "activations", "pooled": "means over space"}
    return features.get(measure.features or "") or f"{measure.gram or 'centred'} Gram matrix"
