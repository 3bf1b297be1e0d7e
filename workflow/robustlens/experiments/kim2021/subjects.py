"""Turns the settings into specs of the networks, attacks and distillations of Kim et al. 2021."""

from dataclasses import dataclass, replace
from typing import Any

from robustlens.attacks import ATTACKS
from robustlens.experiments.labels import dataset_name, training_name
from robustlens.experiments.study import CIFAR10, Study, objective_of
from robustlens.models import beta_key, display_name
from robustlens.specs import (
    TRAINING_REVISION,
    Attack,
    Distillation,
    Evaluation,
    Model,
    Recipe,
)
from robustlens.training import with_current_code

# The attacks of the table `ib_attacks`. The first group has an l-inf budget, and the second has
# no budget.
LINF_ATTACKS = ("fgsm", "bim", "pgd", "apgd-ce", "fab", "autoattack")
L2_ATTACKS = ("cw", "nrf", "nrf2", "rf", "rf2")
# The masks that a distillation fits by default: the paper's mask, and then our controls.
CONTROLS = ("true_label", "wrong_label", "predicted_label", "random", "largest_weights")


@dataclass(frozen=True)
class Subject:
    """A `Subject` is one network on one dataset, trained with the loss `method`."""

    study: Study
    dataset: str
    arch: str
    method: str = "pgd"

    @property
    def model(self) -> Model:
        """The model, trained as the `bottleneck` section says, unless the study has its own."""
        settings = self.study.settings.bottleneck
        training, standard = settings.training, self.method == "standard"
        if self.study.shares_networks:
            return self.study.model(None if standard else "linf")
        recipe = Recipe(
            training.epochs,
            training.batch_size,
            training.schedule,
            training.learning_rate,
            training.standard_momentum if standard else training.momentum,
            training.standard_weight_decay if standard else training.weight_decay,
            training.validation_images,
            snapshots=False,
        )
        weight = {"divergence_weight": training.divergence_weight}
        objective = objective_of(
            self.method,
            weight if self.method in ("trades", "mart") else {},
            Attack("pgd", settings.eps, training.attack_steps),
            training.clean_start,
            evaluation_mode=True,
        )
        data, seed = self.study.dataset(self.dataset), self.study.settings.training.seed
        return with_current_code(Model(data, self.arch, recipe, objective, TRAINING_REVISION, seed))

    @property
    def beta(self) -> float:
        """The weight β of the information loss, for this architecture and dataset."""
        betas = self.study.settings.bottleneck.beta
        by_dataset = getattr(betas, beta_key(self.arch))
        return float(getattr(by_dataset, self.dataset.replace("-", "_")))

    @property
    def names(self) -> list[str]:
        """The printed names of the dataset, the architecture and the training, in that order."""
        data = dataset_name(self.model.dataset, self.dataset)
        return [data, display_name(self.arch), training_name(self.model)]

    def attack(self, name: str, **changes: Any) -> Attack:
        """Return the attack `name` with the `bottleneck` section's settings, and any `changes`."""
        settings, kind = self.study.settings.bottleneck, ATTACKS.find(name)
        chosen = settings.attacks
        steps = {"pgd": chosen.pgd_steps} | dict.fromkeys(L2_ATTACKS, chosen.cw_steps)
        steps |= dict.fromkeys(("apgd-ce", "fab", "autoattack"), chosen.auto_steps)
        available = {
            "eps": settings.eps,
            "steps": steps.get(name),
            "queries": chosen.square_queries,
            "c": chosen.c,
            "push": chosen.push,
            "beta": self.beta,
            "mask_steps": settings.steps,
        }
        applicable = {key: value for key, value in available.items() if key in kind.settings}
        return Attack.of(kind.name, **applicable | changes)

    def evaluation(
        self, attack: str | None, images: int | None = None, **changes: Any
    ) -> Evaluation:
        """Return the model's evaluation under `attack`. `changes` are settings of the attack."""
        count = images or self.study.settings.bottleneck.images
        return Evaluation(self.model, count, self.attack(attack, **changes) if attack else None)

    def distillation(self, attack: str | None, **changes: Any) -> Distillation:
        """Return the distillation of images under `attack`, with `changes` to its fields.

        By default it includes the control masks, because a table never shows the paper's numbers
        without them.
        """
        steps = self.study.settings.bottleneck.steps
        return replace(Distillation(self.evaluation(attack), self.beta, steps, CONTROLS), **changes)


def subjects(study: Study, method: str = "pgd") -> list[Subject]:
    """Return a subject for each dataset and network in the config's `bottleneck` section."""
    settings = study.settings.bottleneck
    return [
        Subject(study, dataset, arch, method)
        for dataset in settings.datasets
        for arch in settings.networks
    ]


def main_subject(study: Study, dataset: str = CIFAR10) -> Subject:
    """Return the first network of the config's `bottleneck` section, on `dataset`."""
    return Subject(study, dataset, study.settings.bottleneck.networks[0])
