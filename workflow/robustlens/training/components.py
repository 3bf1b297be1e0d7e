"""Finds the code that a training runs. A key for that code is part of the model's name."""

import json
from dataclasses import replace

from robustlens.attacks import ATTACKS
from robustlens.identity.code import UsersCode
from robustlens.identity.reads import named_by_inputs
from robustlens.models import OWN, family_of
from robustlens.registry import Component, changes
from robustlens.specs import Model
from robustlens.training.declarations import LOSSES, OPTIMISERS, SCHEDULES, TRAINER


def training_components(model: Model) -> list[Component]:
    """Return the trainer, architecture, loss, schedule, optimiser and attacks of a training."""
    objective = model.objective
    attacks = [ATTACKS.find(attack.name).in_training for attack in objective.attacks]
    family = [] if model.arch == OWN else [family_of(model.arch)]
    loss, schedule = LOSSES[objective.name], SCHEDULES[model.recipe.schedule]
    return [TRAINER, *family, loss, schedule, OPTIMISERS.find(model.recipe.optimiser), *attacks]


def users_code_in(model: Model) -> list[UsersCode]:
    """Return the plug-ins and the network factory that a training uses, with their arguments."""
    objective, start = model.objective, model.start
    return [
        *LOSSES[objective.name].users_code_with(json.loads(objective.settings)),
        *SCHEDULES[model.recipe.schedule].users_code_with({}),
        *(
            code
            for attack in objective.attacks
            for code in ATTACKS[attack.name].users_code_with(attack.settings)
        ),
        *([UsersCode(start.factory, start.arguments)] if start and start.factory else []),
    ]


def with_current_code(model: Model) -> Model:
    """Return the spec with a name that reflects the current code and the files that it reads."""
    model = replace(model, code=changes(training_components(model)))
    return named_by_inputs(model, plugins) if (plugins := users_code_in(model)) else model
