"""Turns the attacks and the `train` keys that a user writes into specs."""

import json
from dataclasses import fields, replace
from typing import Any

from robustlens.attacks import ATTACKS, CUSTOMARY_BUDGETS, PIXELS
from robustlens.errors import RobustlensError, known_name
from robustlens.evaluation import checked_threat
from robustlens.experiments.study import CIFAR10, Study
from robustlens.registry.settings import changed_settings
from robustlens.settings.attacks import AttackChoice
from robustlens.settings.trainings import Run
from robustlens.specs import Attack, Model, Objective, Recipe
from robustlens.training import LOSSES, LossKind

ATTACK_KEYS = ("eps", "steps", "step_size")  # the keys of `train` that set the training attack
VALIDATION_ATTACK_STEPS = 10  # steps of the attack that validates a one-step training loss
# A recipe's `held_out` count suits the recipe's own dataset. Capping it at this share of the
# training images keeps it from using up a small dataset.
MOST_HELD_OUT = 0.1


class UsersStudy(Study):
    """A `UsersStudy` completes a user's attacks and trainings with the scale's defaults."""

    def chosen_attack(self, choice: AttackChoice) -> Attack:
        """Return the spec of the attack that a user chose, with defaults for what is left out."""
        kind, changes = ATTACKS[choice.name], self.changes_in(choice)
        defaults = {
            key: value
            for key, value in self._default_settings(choice.name).items()
            if changes.keys().isdisjoint(kind.settings[key].follows)
        }
        if "norm" in changes and not kind.is_plugin:
            defaults["eps"] = CUSTOMARY_BUDGETS[changes["norm"]]
        return Attack.of(choice.name, **defaults | changes)

    def audited_threat(self, norm: str, eps: float | None) -> tuple[str, float]:
        """Return the checked norm and budget of an audit.

        An l-inf budget that is left out is the budget under `threats`, at which models are trained.
        """
        return checked_threat(norm, eps or (self.threats["linf"].eps if norm == "linf" else None))

    def changes_in(self, choice: AttackChoice) -> dict[str, Any]:
        """Return the user's settings that make the attack differ from the default of its name."""
        settings, defaults = ATTACKS[choice.name].settings, self._default_settings(choice.name)
        defaults = {key: setting.default for key, setting in settings.items()} | defaults
        changes = changed_settings(choice.settings, defaults)
        return {
            key: value
            for key, value in choice.settings.items()
            if key in changes or changes.keys() & set(settings[key].follows)
        }

    def _default_settings(self, name: str) -> dict[str, Any]:
        """Return an attack's defaults: those under `threats`, or else just a default budget."""
        kind = ATTACKS[name]
        if name in self.threats:
            return self.attack(name).settings
        if kind.unit == PIXELS:
            return {"eps": self.threats["linf"].eps}
        return {"eps": kind.settings["eps"].default} if kind.has_budget else {}

    def attack(
        self, threat: str, factor: float = 1, dataset: str = CIFAR10, training: bool = False
    ) -> Attack:
        """Return the attack under `threats`, whatever the dataset.

        Large images get no separate l-inf settings here, so a model is attacked as it was trained.
        """
        return super().attack(threat, factor, CIFAR10, training)

    def completed(self, run: Run) -> Run:
        """Return `run` with the keys that it leaves out filled in from its recipe.

        A recipe's step size suits only the recipe's budget, so it is scaled to the run's `eps`. If
        the run names its own threat, the recipe's budget, steps and step size are dropped.
        """
        if run.recipe is None:
            return run
        recipe = self.settings.recipes[
            known_name("recipe", run.recipe, self.settings.recipes)
        ].given
        if run.threat or run.threats:
            recipe = {key: value for key, value in recipe.items() if key not in ATTACK_KEYS}
        elif run.eps and {"eps", "step_size"} <= recipe.keys():
            recipe["step_size"] *= run.eps / recipe["eps"]
        if run.loss not in (None, recipe.get("loss")):
            recipe.pop("arguments", None)  # The arguments belong to the recipe's own loss.
        merged = {}
        if "arguments" in recipe:
            merged["arguments"] = recipe["arguments"] | (run.arguments or {})
        return run.model_copy(update=recipe | run.given | merged)

    def trained_by(self, run: Run, standard: Model, loss: LossKind | None = None) -> Model:
        """Return the counterpart of the model `standard` that is trained as `run` says.

        The caller still has to set the model's `code` and its `extra` dataset.
        """
        as_written, run = run, self.completed(run)
        keys = {key: value for key, value in run.given.items() if key in _names_of(Recipe)}
        keys["extra_share"] = run.extra.share if run.extra else 0.0
        if run.held_out and as_written.held_out is None:
            keys["most_held_out"] = MOST_HELD_OUT
        if run.gpus and run.gpus > (batch_size := run.batch_size or standard.recipe.batch_size):
            raise RobustlensError(
                f"A batch of {batch_size} cannot be shared among {run.gpus} gpus."
            )
        is_sgd = run.optimiser in (None, "sgd")
        for key in ("second_beta",) if is_sgd else ("lowest_momentum", "nesterov"):
            if getattr(run, key) is not None and getattr(run, key) is not False:
                owners = "optimisers adam and adamw" if is_sgd else "optimiser sgd"
                raise RobustlensError(f"{key} is for the {owners}. Leave it out.")
        return replace(
            standard,
            recipe=replace(standard.recipe, **keys),
            objective=self._objective(run, loss or LOSSES.find(run.loss or "pgd")),
            seed=standard.seed if run.seed is None else run.seed,
        )

    def _objective(self, run: Run, loss: LossKind) -> Objective:
        """Return the run's training objective: its loss, the loss's settings and its attacks."""
        settings = self.loss_settings(loss.name) | loss.from_arguments(run.arguments or {})
        if run.clean_weight is not None and "clean_weight" in loss.settings:
            settings["clean_weight"] = run.clean_weight
        elif run.clean_weight:
            raise RobustlensError(f"The loss {loss.name} has no clean_weight. Leave it out.")
        completed = loss.completed(settings)
        named = {key: value for key, value in completed.items() if key in _names_of(Objective)}
        others = changed_settings(
            {
                key: value
                for key, value in completed.items()
                if key not in named and value is not None
            },
            loss.completed({}),
        )
        perturbation = run.weight_perturbation
        objective = Objective(
            loss.name,
            settings=json.dumps(others, sort_keys=True),
            weight_perturbation=loss.weight_perturbation if perturbation is None else perturbation,
            **named,
        )
        if not loss.attacked:
            return objective
        first, *more = (
            self._training_attack(threat, run, loss) for threat in self._threats(run, loss)
        )
        # The scale starts training with some steps on clean images. Those would bypass a user's
        # own loss, which may not even use an attack, so a plug-in gets none by default.
        default_start = 0.0 if loss.is_plugin else self.settings.training.clean_start
        if run.eps_warm_up and not all(attack.eps for attack in (first, *more)):
            raise RobustlensError("eps_warm_up needs an attack that has an `eps`. Leave it out.")
        mode = run.attack_mode or loss.attack_mode
        return replace(
            objective,
            attack=first,
            more_attacks=tuple(more),
            clean_start=default_start if run.clean_start is None else run.clean_start,
            evaluation_mode=mode == "eval",
            keeps_statistics=mode == "batch",
            eps_warm_up=run.eps_warm_up or 0.0,
        )

    def _threats(self, run: Run, loss: LossKind) -> tuple[AttackChoice, ...]:
        """Return the run's training threats, after checking that the loss takes them."""
        if not run.threats:
            if loss.joint:
                raise RobustlensError(f"The loss {loss.name} needs `threats`, such as [linf, l2].")
            return (run.threat or AttackChoice(name="linf"),)
        if not (loss.joint or loss.is_plugin):
            raise RobustlensError(
                f"The loss {loss.name} takes one `threat`, and a list there is a sweep. To train "
                "against all `threats` at once, use the loss joint-mean or joint-worst."
            )
        if run.threat or run.given.keys() & set(ATTACK_KEYS):
            raise RobustlensError(
                "Each of `threats` has its own settings. Write them as in {name: l2, eps: 0.5}, "
                "and leave out threat, eps, steps and step_size."
            )
        return run.threats

    def _training_attack(self, threat: AttackChoice, run: Run, loss: LossKind) -> Attack:
        """Return the attack that the run trains against for `threat`.

        If `step_size` is left out, it is chosen so that steps x step_size / eps is the same as in
        the scale's own attack.
        """
        kind = ATTACKS[threat.name]
        requested = threat.settings | kind.checked({key: getattr(run, key) for key in ATTACK_KEYS})
        if loss.searches_ball and threat.name not in ("linf", "pgd", "l2"):
            raise RobustlensError(f"The loss {loss.name} is defined for linf and l2 only.")
        if "restarts" in requested:
            raise RobustlensError("A training attack takes no restarts. Leave them out.")
        if kind.unit == PIXELS and requested.get("eps", 0) >= 1:
            raise RobustlensError(
                f"Pixels range over [0, 1], so write eps as {requested['eps']:g}/255."
            )
        if threat.name not in self.threats:
            return self.chosen_attack(AttackChoice(name=threat.name, settings=requested))
        defaults = self.attack(threat.name, training=True).settings
        if loss.attack_steps:
            defaults = {"eps": defaults["eps"], "steps": VALIDATION_ATTACK_STEPS}
        settings = defaults | changed_settings(requested, defaults)
        if "step_size" in defaults.keys() - requested.keys() and kind.settings["step_size"].follows:
            ratio = (
                settings["eps"] / defaults["eps"] * defaults["steps"] / max(settings["steps"], 1)
            )
            settings["step_size"] *= ratio
        return Attack.of(threat.name, **settings)


def _names_of(spec: type[Recipe | Objective]) -> set[str]:
    return {field.name for field in fields(spec)}
