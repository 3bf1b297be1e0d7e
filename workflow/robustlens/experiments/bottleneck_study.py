"""The vocabulary of Kim et al. 2021: its networks, attacks and distillations as specs."""

from dataclasses import dataclass, replace
from typing import Any

from robustlens.experiments.labels import dataset_name, training_name
from robustlens.experiments.study import CIFAR10, Study
from robustlens.models.names import VGG, display_name
from robustlens.specs import (
    TRAINING_REVISION,
    Attack,
    Distillation,
    Evaluation,
    Model,
    Objective,
    Recipe,
)

LINF_ATTACKS = ("fgsm", "bim", "pgd", "apgd-ce", "fab", "autoattack")
L2_ATTACKS = ("cw", "nrf", "nrf2", "rf", "rf2")
CONTROLS = ("true_label", "wrong_label", "predicted_label", "random", "largest_weights")
KIM_DIVERGENCE_WEIGHT = 0.5


@dataclass(frozen=True)
class Subject:
    """One network on one dataset. `method` is a training objective."""

    study: Study
    dataset: str
    arch: str
    method: str = "pgd"

    @property
    def model(self) -> Model:
        settings = self.study.settings.bottleneck
        training, standard = settings.training, self.method == "standard"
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
        objective = Objective()
        if not standard:
            weight = KIM_DIVERGENCE_WEIGHT if "kim" in self.method else training.divergence_weight
            objective = Objective(
                self.method,
                Attack("pgd", settings.eps, training.attack_steps),
                divergence_weight=0 if self.method == "pgd" else weight,
                clean_start=training.clean_start,
                evaluation_mode=True,
            )
        data, seed = self.study.dataset(self.dataset), self.study.settings.training.seed
        return Model(data, self.arch, recipe, objective, TRAINING_REVISION, seed)

    @property
    def beta(self) -> float:
        betas = self.study.settings.bottleneck.beta
        by_dataset = betas.vgg if VGG.fullmatch(self.arch) else betas.wrn
        return float(getattr(by_dataset, self.dataset.replace("-", "_")))

    @property
    def names(self) -> list[str]:
        """Of the dataset, the network and its training."""
        data = dataset_name(self.model.dataset, self.dataset)
        return [data, display_name(self.arch), training_name(self.model)]

    def attack(self, name: str, **changes: Any) -> Attack:
        settings = self.study.settings.bottleneck
        chosen = settings.attacks
        if name in L2_ATTACKS:
            attack = Attack(name, steps=chosen.cw_steps, c=chosen.c)
            if name != "cw":
                attack = replace(
                    attack, push=chosen.push, beta=self.beta, mask_steps=settings.steps
                )
        else:
            steps = {"fgsm": None, "bim": None, "pgd": chosen.pgd_steps}.get(
                name, chosen.auto_steps
            )
            queries = chosen.square_queries if name == "autoattack" else None
            attack = Attack(name, settings.eps, steps, queries=queries)
        return replace(attack, **changes)

    def evaluation(
        self, attack: str | None, images: int | None = None, **changes: Any
    ) -> Evaluation:
        count = images or self.study.settings.bottleneck.images
        return Evaluation(self.model, count, self.attack(attack, **changes) if attack else None)

    def distillation(self, attack: str | None, **changes: Any) -> Distillation:
        """With the controls, which a table of the paper's numbers is never shown without."""
        steps = self.study.settings.bottleneck.steps
        return replace(Distillation(self.evaluation(attack), self.beta, steps, CONTROLS), **changes)


def subjects(study: Study, method: str = "pgd") -> list[Subject]:
    settings = study.settings.bottleneck
    return [
        Subject(study, dataset, arch, method)
        for dataset in settings.datasets
        for arch in settings.networks
    ]


def main_subject(study: Study, dataset: str = CIFAR10) -> Subject:
    return Subject(study, dataset, study.settings.bottleneck.networks[0])
