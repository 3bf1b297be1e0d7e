"""Describes curves of accuracy against a swept key, loss argument, attack setting or the epoch."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from robustlens.attacks import ATTACKS
from robustlens.errors import RobustlensError, known_name
from robustlens.experiments.layouts import Curves, Series, Statistic
from robustlens.experiments.own.accuracies import ACCURACY, AccuracyLayouts, value_of
from robustlens.experiments.own.naming import CLEAN, csv_value
from robustlens.experiments.own.study import Variant
from robustlens.settings import own
from robustlens.settings.attacks import AuditChoice
from robustlens.settings.trainings import Where
from robustlens.specs import Evaluation, Model

EPOCH = "epoch"
ATTACK_PREFIX = "attack."  # tells an attack's setting from a training's, as in `x: attack.eps`
MOST_EPOCHS = 40  # the most points on a curve over epochs
SPLITS = {"test": "", "train": ", training images"}


@dataclass(frozen=True)
class Point:
    """A `Point` is one accuracy at the value `x`, on the curve for one model and one column."""

    model: str
    column: str
    x: Any
    tick: str
    accuracy: Statistic


def sweep_curves(accuracies: AccuracyLayouts, panel: own.CurvesPanel, x: str) -> Curves:
    """Return a panel of accuracy against `x`, with a curve for each model and attack.

    If `x` names both a key that a model sweeps and an attack's setting, the model's key is used.
    """
    variants, naming = accuracies.variants(panel), accuracies.naming
    swept = {key for variant in variants.values() for key in variant.swept}
    arguments = {key for variant in variants.values() for key in variant.swept.get("arguments", ())}
    listed = {key for choice in panel.attacks for key in choice.swept}
    known = [
        EPOCH,
        *Where.model_fields,
        *arguments,
        *listed,
        *(ATTACK_PREFIX + key for key in listed),
    ]
    key = known_name("x", x, known)
    words = naming.of(key.removeprefix(ATTACK_PREFIX)).replace("_", " ")
    if key == EPOCH:
        points, label = _by_epoch(accuracies, panel, variants), "Epoch"
    elif key in swept | arguments:
        label = words if key == "arch" else f"Training {words}"
        points = _by_training(accuracies, panel, variants, key, key not in swept)
    elif key.removeprefix(ATTACK_PREFIX) in listed:
        points = _by_attack(accuracies, panel, variants, key.removeprefix(ATTACK_PREFIX))
        label = f"Attack's {words}"
    else:
        raise RobustlensError(
            f"x is {key}, but none of {', '.join(panel.names)} sweeps that, and no attack lists it."
        )
    return _curves(list(points), panel.title, naming.of(key, label), has_ticks=key != EPOCH)


def _by_training(
    accuracies: AccuracyLayouts,
    panel: own.CurvesPanel,
    variants: Mapping[str, Variant],
    key: str,
    is_argument: bool,
) -> Iterator[Point]:
    """Yield the points along a swept `train` key or, with `is_argument`, a loss's argument."""
    naming = accuracies.naming
    for variant in variants.values():
        others = dict(variant.swept.get("arguments", {}))
        value = others.pop(key, None) if is_argument else value_of(key, variant)
        if value is None:
            raise RobustlensError(f"{variant.name} has no {key}, so it has no place on x.")
        if is_argument and others:
            model = naming.variant(replace(variant, swept=variant.swept | {"arguments": others}))
        else:
            model = naming.variant(variant, without="arguments" if is_argument else key)
        tick = str(value) if is_argument else naming.value(key, value, variant.networks[0])
        for label, column in accuracies.columns(panel).items():
            yield Point(
                model, label, csv_value(value), tick, accuracies.accuracy(variant, panel, column)
            )


def _by_attack(
    accuracies: AccuracyLayouts, panel: own.CurvesPanel, variants: Mapping[str, Variant], key: str
) -> Iterator[Point]:
    """Yield the points along a setting for which each attack or audit lists several values."""
    naming = accuracies.naming
    for choice in panel.attacks:
        if key not in choice.swept:
            raise RobustlensError(f"x is {key}, so give {choice.name} a list of its values.")
        if isinstance(choice, AuditChoice):
            value, kind = getattr(choice, key), ATTACKS[choice.norm]
            others = {name: setting for name, setting in choice.settings.items() if name != key}
            label = naming.of(choice.name, "Audit")
        else:
            others, kind = dict(choice.settings), ATTACKS[choice.name]
            value, label = others.pop(key), naming.of(choice.name, kind.label)
        label = " ".join([label, csv_value(others)]).strip()
        tick = kind.budget_text(value) if key in ("eps", "step_size") else str(value)
        for model, variant in variants.items():
            yield Point(model, label, value, tick, accuracies.accuracy(variant, panel, choice))


def _by_epoch(
    accuracies: AccuracyLayouts, panel: own.CurvesPanel, variants: Mapping[str, Variant]
) -> Iterator[Point]:
    """Yield the points along the epochs of training.

    Each attack has a curve for training images as well as test images, so that overfitting shows.
    """
    attacks = accuracies.naming.attacks(panel.plain_attacks)
    curves = [(accuracies.naming.of(CLEAN, "Clean"), next(iter(attacks.values())), "test", True)]
    curves += [
        (label + suffix, attack, split, False)
        for label, attack in attacks.items()
        for split, suffix in SPLITS.items()
    ]
    for model, variant in variants.items():
        if not isinstance(first := variant.networks[0], Model):
            raise RobustlensError(f"{variant.name} is not trained here, so it has no epochs.")
        last = first.recipe.epochs
        epochs = tuple(reversed(range(last, 0, -math.ceil(last / MOST_EPOCHS))))
        for label, attack, split, is_clean in curves:
            sources = tuple(
                Evaluation(network, accuracies.images, attack, split, epochs)
                for network in variant.networks
            )
            name = "clean_accuracy" if is_clean else "accuracy"
            for epoch in epochs:
                accuracy = Statistic(name, sources, epoch=epoch, runs=len(sources))
                yield Point(model, label, epoch, str(epoch), accuracy)


def _curves(points: list[Point], title: str | None, x_label: str, has_ticks: bool) -> Curves:
    """Join the points into curves. Values of x that are not all numbers are evenly spaced."""
    ticks = {point.x: point.tick for point in points}
    is_number = all(isinstance(x, Real) and not isinstance(x, bool) for x in ticks)
    places = {x: float(x if is_number else place) for place, x in enumerate(ticks)}
    curves: dict[tuple[str, str], list[Point]] = {}
    for point in points:
        curves.setdefault((point.model, point.column), []).append(point)
    models, series = list(dict.fromkeys(model for model, _ in curves)), []
    for (model, column), curve in curves.items():
        curve.sort(key=lambda point: places[point.x])
        x, y = tuple(places[point.x] for point in curve), tuple(point.accuracy for point in curve)
        name, group = (f"{model}: {column}", model) if models[1:] else (column, "")
        series.append(Series(name, "statistics", (), x=x, y=y, group=group))
    named = tuple((places[x], text) for x, text in ticks.items()) if has_ticks else ()
    title = title or ("" if models[1:] else models[0])
    return Curves(title, tuple(series), x_label, ACCURACY, top=100, ticks=named)
