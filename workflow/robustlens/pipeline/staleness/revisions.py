"""The part of a result's key that stands for the code that makes it.

Snakemake and each result's lineage record that key, and the result is stale once it differs.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from robustlens.attacks import ATTACKS, BALLS
from robustlens.datasets import DATASETS, OWN_IMAGES
from robustlens.identity.code import UsersCode, context_of
from robustlens.models import FACTORY, OWN, family_of
from robustlens.registry import Component, Registry, changes
from robustlens.similarity import MEASURES
from robustlens.specs import (
    Comparison,
    Dataset,
    Download,
    Evaluation,
    Model,
    ModelComparison,
    Network,
    Result,
)
from robustlens.specs.audits import Audit, Transfer
from robustlens.training import training_components


@dataclass(frozen=True)
class Stage(Component):
    """What a rule runs, apart from the components that its spec names.

    `token` starts the key of each of its results, and so must never change.
    """

    token: str = ""
    also: tuple[str, ...] = ()  # definitions that it runs without naming them

    @property
    def definitions(self) -> tuple[str, ...]:
        return *super().definitions, *self.also


def _stage(rule: str, token: str, *also: str, revision: int = 1) -> tuple[str, Stage]:
    code = f"robustlens.pipeline.stages.{rule}:run"
    return rule, Stage(rule, code, token=token, also=also, revision=revision)


# Downloads and trainings have no such key: their paths say all that they depend on.
STAGES = Registry(
    "stage",
    dict(
        [
            _stage("prepare_dataset", "a6c19e333c"),
            _stage("import_model", "7857cafadd"),
            _stage("evaluate_attack", "1cdc1a40ae", "robustlens.attacks.base:Attack"),
            _stage("audit_model", "audit", "robustlens.attacks.base:Attack", revision=2),
            _stage("transfer_attacks", "transfer", "robustlens.attacks.base:Attack"),
            _stage("certify_model", "certificates"),
            _stage("evaluate_corruptions", "corruptions"),
            _stage("extract_activations", "13b26a6434"),
            _stage("compare_layers", "38da6926f5", "robustlens.similarity:MeasureKind"),
            _stage("distill_features", "250103ea6b"),
            _stage("invert_features", "bdbdbb57df"),
            _stage("embed_features", "275b7b481a"),
            _stage("plot_figure", "5f7c604302", revision=2),
            _stage("write_table", "720fde38d7", revision=2),
            _stage("write_report", "ba01df6f9e"),
        ]
    ),
)


def code_key(result: Result) -> str:
    return (
        STAGES[result.rule].token + changes(components_of(result)) + context_of(plugins_of(result))
    )


def plugins_of(result: Result) -> list[UsersCode]:
    """The user's attack or measure that a measurement runs. A network's name covers its own."""
    if isinstance(result, Evaluation) and result.attack:
        return ATTACKS[result.attack.name].as_used(result.attack.settings)
    if isinstance(result, Audit):
        return [code for own in result.attacks for code in ATTACKS[own.name].as_used(own.settings)]
    if isinstance(result, Comparison | ModelComparison):
        return MEASURES[result.metric].as_used(json.loads(result.settings))
    return []


def components_of(result: Result) -> Iterator[Component]:
    """Those that the result's own job runs. What made its inputs acts through those inputs."""
    if isinstance(result, Model):
        yield from training_components(result)
    elif not isinstance(result, Download):
        yield STAGES[result.rule]
    if isinstance(result, Dataset):
        yield OWN_IMAGES if result.own else DATASETS.find(result.name)
    if isinstance(result, Evaluation) and result.attack:
        yield ATTACKS.find(result.attack.name).with_settings(result.attack.settings)
    if isinstance(result, Audit | Transfer):
        yield ATTACKS.find(result.norm)
    if isinstance(result, Audit):
        parts = "apgd-ce", "apgd-dlr", "apgd-t", "fab", "square"
        names = ["bim", *(parts if result.norm in BALLS else ["sparse-rs"])]
        yield from map(ATTACKS.find, [*names, *(own.name for own in result.attacks)])
    if isinstance(result, Comparison | ModelComparison):
        yield MEASURES.find(result.metric)
    if isinstance(result, Dataset) and (fitting := result.fitting):
        yield from [FACTORY] * bool(fitting.factory or fitting.location)
    elif not isinstance(result, Model):
        networks = (one for one in (result, *result.needs) if isinstance(one, Network))
        yield from [FACTORY] * any(network.arch == OWN for network in networks)
    for one in (result, *result.needs):
        # The path of a trained model, or of a factory's, already changes with its code.
        if isinstance(one, Network) and not isinstance(one, Model) and one.arch != OWN:
            yield family_of(one.arch)
