"""Fast adversarial training (Wong et al. 2020) on CIFAR-10. These targets are no part of `all`.

Its network is really robust, and two cores can train it. So beside its published accuracy, the
papers' main figures and our controls are repeated on it, each under the name `fast_NAME`.
"""

from collections.abc import Iterator
from dataclasses import replace

from robustlens.experiments.cianfarani2022 import attacked_inputs, clean_inputs, controls
from robustlens.experiments.claims import (
    MATCHES,
    Topic,
    about,
    as_published,
    claim,
    training_method,
)
from robustlens.experiments.entries import Entry, Rows, style_of, table
from robustlens.experiments.kim2021 import attacks, channels, confidence
from robustlens.experiments.layouts import Audits, Claim, Quantity, Statistic
from robustlens.experiments.own.trainings import UsersStudy
from robustlens.experiments.study import CIFAR10, Study
from robustlens.settings.loading import shipped
from robustlens.specs import Attack, Evaluation, Model, Objective, Start
from robustlens.specs.audits import Audit
from robustlens.training import with_current_code

PAPER = "Wong et al. 2020"
STANDARDISED = Start(mean=(0.4914, 0.4822, 0.4465), std=(0.2471, 0.2435, 0.2616))
PUBLISHED_ATTACK = Attack.of("linf", eps=8 / 255, steps=50, step_size=2 / 255, restarts=10)
TEST_SET = 10_000
REPEATED = (
    (clean_inputs.fig2, clean_inputs.fig2_claims),
    (attacked_inputs.fig20, attacked_inputs.fig20_claims),
    (attacked_inputs.fig21, attacked_inputs.fig21_claims),
    (controls.cka_controls, controls.cka_controls_claims),
    (channels.ib_features, channels.ib_features_claims),
    (channels.ib_controls, channels.ib_controls_claims),
    (confidence.ib_confidence, confidence.ib_confidence_claims),
    (attacks.ib_nrf_converged, attacks.ib_nrf_converged_claims),
)


class FastStudy(Study):
    """Its only networks are the one that Fast trains, and a standard counterpart."""

    def __init__(self, study: Study) -> None:
        settings, fast = study.settings, study.settings.fast
        changes = {
            "networks": settings.networks.model_copy(update={"shown_widths": (1,)}),
            "bottleneck": settings.bottleneck.model_copy(
                update={"datasets": (CIFAR10,), "networks": (fast.network,)}
            ),
        }
        super().__init__(settings.model_copy(update=changes))
        self.threats = {"linf": self.threats["linf"]}
        plain = replace(study.model(None, fast.network), start=STANDARDISED)
        robust = UsersStudy(settings).trained_by(fast.train, plain)
        shorter = replace(robust.recipe, epochs=fast.standard_epochs)
        self._standard = with_current_code(replace(robust, recipe=shorter, objective=Objective()))
        self._datasets[CIFAR10], self.subject = robust.dataset, with_current_code(robust)

    def model(self, threat: str | None = None, *_: object, **__: object) -> Model:
        assert self.subject is not None
        return self.subject if threat else self._standard


@table(
    "Accuracy after Fast adversarial training",
    "Test accuracy in percent, clean and under PGD-50 with ten restarts. The published values are "
    "from an author's run of 15 epochs.",
)
def fast_accuracy(study: Study) -> Rows:
    columns = {"training": "Training", "clean": "Clean", "attacked": "PGD-50, ten restarts"}
    return Rows(columns, [["Fast", *_accuracies(study).values()]], intervals=True)


@about(fast_accuracy)
def fast_accuracy_claims(study: Study) -> Iterator[Claim]:
    differs = _method(study) != _method(as_published())
    for inputs, cell in _accuracies(study).items():
        assert cell.published is not None
        yield claim(
            f"fast_{inputs}",
            f"Fast adversarial training reaches its published accuracy on {inputs} images.",
            "Test accuracy in percent",
            Quantity(((1, cell),)),
            origin=PAPER,
            above=cell.published - MATCHES,
            below=cell.published + MATCHES,
            published=cell.published,
            obstacle="Not the paper's network, recipe or training set." * differs,
        )


def _audit(study: Study) -> Audits:
    model, style = FastStudy(study).model("linf"), style_of(study.settings.plot)
    audit = Audit(model, study.settings.fast.images, "linf", 8 / 255, "quick")
    return Audits(fast_audit.name, fast_audit.title, "", ("Fast",), (audit,), style=style)


fast_audit = Entry(
    "fast_audit",
    "Audit of the network from Fast adversarial training",
    False,
    _audit,
    "Its accuracy against the budget. The checks for gradient masking are in fast_audit.html.",
)


def _accuracies(study: Study) -> dict[str, Statistic]:
    model, (clean, attacked) = FastStudy(study).model("linf"), shipped("published")["fast"]
    evaluation = Evaluation(model, study.settings.fast.images, PUBLISHED_ATTACK)
    return {
        "clean": Statistic("clean_accuracy", (Evaluation(model, TEST_SET),), published=clean),
        "attacked": Statistic("accuracy", (evaluation,), published=attacked),
    }


def _method(study: Study) -> tuple[object, ...]:
    return training_method(FastStudy(study).model("linf"))


def _repeated(entry: Entry, topic: Topic) -> tuple[Entry, Topic]:
    def claims(study: Study) -> Iterator[Claim]:
        # One network has no widths, so a claim about those is left out.
        for one in (one for one in topic.describe(FastStudy(study)) if not one.obstacle):
            statement = f"{one.statement} (After Fast training.)"
            yield replace(one, name=f"fast_{one.name}", statement=statement, published=None)

    again = replace(
        entry,
        name=f"fast_{entry.name}",
        title=f"{entry.title.removesuffix(', by width')}: Fast training",
        describe=lambda study: entry.describe(FastStudy(study)),
    )
    return again, about(again)(claims)


_entries, _topics = zip(*(_repeated(*pair) for pair in REPEATED), strict=True)
ENTRIES = tuple(replace(one, origin=PAPER) for one in (fast_accuracy, fast_audit, *_entries))
TOPICS: tuple[Topic, ...] = fast_accuracy_claims, *_topics
