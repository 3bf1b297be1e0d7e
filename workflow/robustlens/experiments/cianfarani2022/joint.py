"""Tests the closing proposal of Cianfarani et al. 2022: training against several threats."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations, product

from robustlens.experiments.cianfarani2022.regions import SAME_LAYER
from robustlens.experiments.cianfarani2022.threat_models import NORMS, WEATHER
from robustlens.experiments.claims import BETTER, about, claim, mean, measured
from robustlens.experiments.entries import Grid, figure
from robustlens.experiments.labels import attack_label, training_name
from robustlens.experiments.layouts import Bar, Bars, Claim, Quantity, Statistic
from robustlens.experiments.study import Study
from robustlens.specs import Comparison, Model
from robustlens.training import with_current_code


@figure(
    "Training against several threats at once",
    "How alike the jointly trained network is to each of Figure 31's five, layer by layer on clean "
    "images; and the accuracy of all six, clean and under each attack.",
)
def joint_threats(study: Study) -> Grid:
    joint, singles = _joint_model(study), [study.model(threat) for threat in study.threats]

    def bar(model: Model, value: Statistic) -> Bar:
        label, group = (
            ("Joint", training_name(joint))
            if model is joint
            else (training_name(model), "One threat")
        )
        return Bar(label, group, value)

    def likeness(model: Model) -> Bar:
        source = Comparison((study.activations(joint),), (study.activations(model),))
        return bar(model, Statistic("similarity", (source,), region=SAME_LAYER))

    def accuracies(title: str, statistic: str, threat: str) -> Bars:
        sources = (
            (model, study.evaluation(model, study.attack(threat))) for model in (*singles, joint)
        )
        bars = tuple(bar(model, Statistic(statistic, (source,))) for model, source in sources)
        return Bars(title, bars, "Accuracy (%)")

    shown = {
        "similarity": Bars(
            "Like the joint network", tuple(map(likeness, singles)), "Mean CKA of counterparts", 1
        ),
        "clean": accuracies("Clean", "clean_accuracy", "linf"),
    }
    shown |= {
        threat: accuracies(f"Under {attack_label(threat)}", "accuracy", threat)
        for threat in study.threats
    }
    return Grid.of(shown, 3, "Each bar is a network, named by its training.")


@about(joint_threats)
def joint_threats_claims(study: Study) -> Iterator[Claim]:
    """Yield the claims of Appendices E.2 and E.3.

    The paper trains no network against several threats, so we chose the statistics ourselves.
    """

    def under(threat: str, model: Model) -> Quantity:
        return measured("accuracy", study.evaluation(model, study.attack(threat)))

    joint = _joint_model(study)
    yield claim(
        "joint_training_costs",
        "With no constraint on its representations, a network that is trained against several "
        "threats is less robust than those trained against one.",
        "Accuracy under each attack, that threat's own network minus the joint one, averaged",
        mean(
            under(threat, study.model(threat)) - under(threat, joint)
            for threat in study.settings.joint.threats
        ),
        above=BETTER,
    )

    def lead(group: tuple[str, ...], others: tuple[str, ...]) -> Quantity:
        within, between = permutations(group, 2), product(group, others)
        near, far = (
            mean(under(threat, study.model(trained)) for threat, trained in pairs)
            for pairs in (within, between)
        )
        return near - far

    yield claim(
        "similar_threats_transfer",
        "Similarity shows which threats go together: an attack is withstood better by the other "
        "networks of its group than by those of the other group.",
        "Accuracy under a threat's attack: the rest of its group's networks minus the other "
        "group's",
        {"l-inf, l2 and JPEG": lead(NORMS, WEATHER), "Snow and Gabor": lead(WEATHER, NORMS)},
        above=BETTER,
    )


def _joint_model(study: Study) -> Model:
    """Return the model that is trained against all the threats in the config's `joint` section."""
    settings = study.settings.joint
    first, *more = (study.attack(threat, training=True) for threat in settings.threats)
    model = study.trained_with(settings.loss, attack=first)
    return with_current_code(
        replace(model, objective=replace(model.objective, more_attacks=tuple(more)))
    )
