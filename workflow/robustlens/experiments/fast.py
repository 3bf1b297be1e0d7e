"""Defines the fast test bed: the `fast_*` targets, on robust networks that two CPU cores can train.

On CIFAR-10 the network is that of Fast adversarial training (Wong et al. 2020), and on MNIST it is
a narrow VGG after PGD training. Besides measuring its accuracy, the targets repeat the papers' main
figures and our controls on that network, each under the name `fast_NAME`. None of these targets is
part of `all`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from robustlens.datasets import DATASETS
from robustlens.experiments.cianfarani2022 import (
    attacked_inputs,
    clean_inputs,
    controls,
    preliminaries,
)
from robustlens.experiments.claims import (
    MATCHES,
    Topic,
    about,
    as_published,
    claim,
    training_method,
)
from robustlens.experiments.entries import Entry, Rows, style_of, table
from robustlens.experiments.kim2021 import attacks, channels, confidence, pictures
from robustlens.experiments.layouts import Audits, Claim, Quantity, Statistic
from robustlens.experiments.own.trainings import UsersStudy
from robustlens.experiments.study import CIFAR10, Study
from robustlens.settings import Settings
from robustlens.settings.loading import shipped
from robustlens.specs import Attack, Evaluation, Model, Objective, Start
from robustlens.specs.audits import Audit
from robustlens.training import LOSSES, with_current_code

PAPER = "Wong et al. 2020"
KIMS_EPS = 0.03  # the budget that the bottleneck's step sizes and limits are made for
TEST_IMAGES = 10_000  # images: the whole test set of CIFAR-10 or MNIST
# The papers' targets that are repeated on this network, each with its claims.
REPEATED = (
    (clean_inputs.fig2, clean_inputs.fig2_claims),
    (preliminaries.fig10, preliminaries.fig10_claims),
    (attacked_inputs.fig17, attacked_inputs.fig17_claims),
    (attacked_inputs.fig20, attacked_inputs.fig20_claims),
    (attacked_inputs.fig21, attacked_inputs.fig21_claims),
    (attacked_inputs.fig23, attacked_inputs.fig23_claims),
    (controls.cka_controls, controls.cka_controls_claims),
    (channels.ib_features, channels.ib_features_claims),
    (channels.ib_agreement, channels.ib_agreement_claims),
    (channels.ib_fig2, channels.ib_fig2_claims),
    (channels.ib_beta, channels.ib_beta_claims),
    (channels.ib_taylor, channels.ib_taylor_claims),
    (pictures.ib_fig1, pictures.ib_fig1_claims),
    (channels.ib_controls, channels.ib_controls_claims),
    (confidence.ib_confidence, confidence.ib_confidence_claims),
    (attacks.ib_nrf_converged, attacks.ib_nrf_converged_claims),
)


@dataclass(frozen=True)
class Setup:
    """Holds the network, recipe and attack that the targets use on one dataset.

    The config's `fast` section can override the network, the recipe and the standard model's
    epochs. The `published_*` fields are as in Wong et al. `eps` replaces the scale's l-inf budgets,
    which are meant for CIFAR-10.
    """

    claim_prefix: str
    network: str
    recipe: str
    standard_epochs: int
    published_network: str
    published_recipe: str
    published_attack: Attack
    start: Start | None = None
    eps: float | None = None


SETUPS = {
    "cifar10": Setup(
        claim_prefix="fast",
        network="fast-resnet-18",
        recipe="fast",
        standard_epochs=5,
        published_network="fast-resnet-18",
        published_recipe="fast",
        published_attack=Attack.of("linf", eps=8 / 255, steps=50, step_size=2 / 255, restarts=10),
        start=Start(mean=(0.4914, 0.4822, 0.4465), std=(0.2471, 0.2435, 0.2616)),
    ),
    "mnist": Setup(
        claim_prefix="mnist",
        network="vgg-16-w8",  # The published network has too few layers to compare.
        recipe="pgd-mnist",
        standard_epochs=3,
        published_network="mnist-net",
        published_recipe="fast-mnist",
        published_attack=Attack.of("linf", eps=0.3, steps=50, step_size=0.01, restarts=10),
        eps=0.3,
    ),
}


class FastStudy(Study):
    """A `FastStudy` has only two networks: a robust network and its standard counterpart."""

    shares_networks = True

    def __init__(self, study: Study) -> None:
        settings, fast = study.settings, study.settings.fast
        self.setup = setup = SETUPS[fast.dataset]
        arch = fast.network or setup.network
        self.distortion_factor = round(setup.eps / KIMS_EPS, 9) if setup.eps else 1.0
        narrowed = _on_one_network(settings, arch)
        super().__init__(_at_budget(narrowed, setup.eps) if setup.eps else narrowed)
        self.threats = {"linf": self.threats["linf"]}
        base = replace(study.model(None, arch, dataset=fast.dataset), start=setup.start)
        run = fast.train.model_copy(update={"recipe": fast.train.recipe or setup.recipe})
        robust = UsersStudy(settings).trained_by(run, base)
        shorter = replace(robust.recipe, epochs=fast.standard_epochs or setup.standard_epochs)
        self._standard = with_current_code(replace(robust, recipe=shorter, objective=Objective()))
        # The papers' targets ask for CIFAR-10, and get the chosen dataset in its place.
        self._datasets[CIFAR10], self._robust = robust.dataset, with_current_code(robust)

    def model(self, threat: str | None = None, *_: object, **__: object) -> Model:
        """Return the robust network for any `threat`, and else the standard network."""
        return self._robust if threat else self._standard

    @property
    def training_label(self) -> str:
        """The label of the loss that the robust network is trained with."""
        return LOSSES.find(self.model("linf").objective.name).label


def _on_one_network(settings: Settings, arch: str) -> Settings:
    """Return settings under which figures show one width, and the bottleneck only `arch`."""
    networks = settings.networks.model_copy(update={"shown_widths": (1,)})
    subjects = {"datasets": (CIFAR10,), "networks": (arch,)}
    bottleneck = settings.bottleneck.model_copy(update=subjects)
    return settings.model_copy(update={"networks": networks, "bottleneck": bottleneck})


def _at_budget(settings: Settings, eps: float) -> Settings:
    """Give every l-inf attack the budget `eps`. Step sizes grow or shrink with it."""
    linf, bottleneck = settings.threats.linf, settings.bottleneck
    search = linf.evaluation.model_copy(update={"step_size": None})
    linf = linf.model_copy(update={"eps": eps, "evaluation": search})
    step_size = round(bottleneck.converged.step_size * eps / KIMS_EPS, 9)
    converged = bottleneck.converged.model_copy(update={"step_size": step_size})
    changes = {
        "threats": settings.threats.model_copy(update={"linf": linf}),
        "bottleneck": bottleneck.model_copy(update={"eps": eps, "converged": converged}),
    }
    return settings.model_copy(update=changes)


COLUMNS = {"training": "Training", "clean": "Clean", "attacked": "PGD-50, ten restarts"}


@table(
    "Accuracy of the robust network (fast test bed)",
    "Test accuracy in percent, clean and under PGD-50 with ten restarts. The published values are "
    "those of Wong et al.'s network and recipe.",
)
def fast_accuracy(study: Study) -> Rows:
    cells = _accuracies(study).values()
    return Rows(COLUMNS, [[FastStudy(study).training_label, *cells]], intervals=True)


@table(
    "Accuracy of the robust network after its last epoch (fast test bed)",
    "As fast_accuracy, but for the last epoch's weights, which Wong et al. report. Our recipes "
    "keep the epoch that is best on held-out images.",
)
def fast_last_epoch(study: Study) -> Rows:
    last = FastStudy(study).model("linf").recipe.epochs
    cells = _accuracies(study, last).values()
    return Rows(COLUMNS, [[FastStudy(study).training_label, *cells]], intervals=True)


@about(fast_accuracy)
def fast_accuracy_claims(study: Study) -> Iterator[Claim]:
    dataset = study.settings.fast.dataset
    for inputs, cell in _accuracies(study).items():
        published = cell.published or 0
        yield claim(
            f"{SETUPS[dataset].claim_prefix}_{inputs}",
            f"Fast adversarial training reaches its published accuracy on {inputs} images of "
            f"{DATASETS[dataset].label}.",
            "Test accuracy in percent",
            Quantity(((1, cell),)),
            origin=PAPER,
            above=published - MATCHES,
            below=published + MATCHES,
            published=cell.published,
            obstacle="Not the paper's network, recipe or training set." * (not _is_wongs(study)),
        )


def _audit(study: Study) -> Audits:
    fast, style = FastStudy(study), style_of(study.settings.plot)
    eps = fast.setup.published_attack.eps or 0
    audit = Audit(fast.model("linf"), study.settings.fast.images, "linf", eps, "quick")
    names = (fast.training_label,)
    return Audits(fast_audit.name, fast_audit.title, "", names, (audit,), style=style)


fast_audit = Entry(
    "fast_audit",
    "Audit of the robust network (fast test bed)",
    False,
    _audit,
    "Its accuracy against the budget. The checks for gradient masking are in fast_audit.html.",
)


def _accuracies(study: Study, epoch: int | None = None) -> dict[str, Statistic]:
    """Return the robust network's clean and attacked accuracy, each with its published value.

    They are measured on the weights that training kept, or else on the weights after `epoch`.
    """
    fast, settings = FastStudy(study), study.settings.fast
    model, epochs = fast.model("linf"), (epoch,) if epoch else ()
    clean, attacked = shipped("published")["fast"][settings.dataset]
    on_all = Evaluation(model, TEST_IMAGES, epochs=epochs)
    under_attack = Evaluation(model, settings.images, fast.setup.published_attack, epochs=epochs)
    return {
        "clean": Statistic("clean_accuracy", (on_all,), epoch=epoch, published=clean),
        "attacked": Statistic("accuracy", (under_attack,), epoch=epoch, published=attacked),
    }


def _is_wongs(study: Study) -> bool:
    """Return whether the network and its training are those that Wong et al. published."""
    dataset = study.settings.fast.dataset
    setup = SETUPS[dataset]
    fast = {"dataset": dataset, "network": setup.published_network}
    published = as_published({"fast": fast | {"train": {"recipe": setup.published_recipe}}})
    our_model, paper_model = (FastStudy(source).model("linf") for source in (study, published))
    return training_method(our_model) == training_method(paper_model)


def _repeated(entry: Entry, topic: Topic) -> tuple[Entry, Topic]:
    """Return copies of a paper's target and its claims that use the `FastStudy`'s networks."""

    def claims(study: Study) -> Iterator[Claim]:
        fast, data = FastStudy(study), DATASETS[study.settings.fast.dataset].label
        test_bed = f"On {data}, where the robust network has {fast.training_label} training"
        # Claims with an obstacle are left out: a single network cannot test those about widths.
        for original in (original for original in topic.describe(fast) if not original.obstacle):
            yield replace(
                original,
                name=f"{fast.setup.claim_prefix}_{original.name}",
                statement=f"{original.statement} ({test_bed}.)",
                published=None,
                # Any further results that these claims read are the clean images' heatmaps.
                targets=("fast_fig2",) if original.targets else (),
            )

    fast_entry = replace(
        entry,
        name=f"fast_{entry.name}",
        title=f"{entry.title.removesuffix(', by width')} (fast test bed)",
        describe=lambda study: entry.describe(FastStudy(study)),
    )
    return fast_entry, about(fast_entry)(claims)


_entries, _topics = zip(*(_repeated(*pair) for pair in REPEATED), strict=True)
_OWN_ENTRIES = fast_accuracy, fast_last_epoch, fast_audit
ENTRIES = tuple(replace(entry, origin="The fast test bed") for entry in (*_OWN_ENTRIES, *_entries))
TOPICS: tuple[Topic, ...] = fast_accuracy_claims, *_topics
