"""Computes a result's code key, which stands for the code that makes the result.

Snakemake and each result's lineage both record that key, and the result is stale once it differs.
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
    """A `Stage` declares the code that a rule runs, apart from the components that a spec names.

    `token` is the start of the key of each of the stage's results, and so must never change.
    """

    token: str = ""
    also: tuple[str, ...] = ()  # definitions that the stage runs although its code never names them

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
    """Return the code key of `result`.

    It joins the stage's token, any revisions or edits of the components, and the context of any
    plug-ins.
    """
    return (
        STAGES[result.rule].token + changes(components_of(result)) + context_of(plugins_of(result))
    )


def plugins_of(result: Result) -> list[UsersCode]:
    """Return the user's attacks or similarity measure that the job of `result` runs.

    A user's network is not among them, because the network's name already covers its code.
    """
    if isinstance(result, Evaluation) and result.attack:
        return ATTACKS[result.attack.name].users_code_with(result.attack.settings)
    if isinstance(result, Audit):
        return [
            code
            for attack in result.attacks
            for code in ATTACKS[attack.name].users_code_with(attack.settings)
        ]
    if isinstance(result, Comparison | ModelComparison):
        return MEASURES[result.metric].users_code_with(json.loads(result.settings))
    return []


def components_of(result: Result) -> Iterator[Component]:
    """Yield the components that the job of `result` itself runs.

    The components that made its inputs are left out, since they act through those inputs.
    """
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
        yield from map(ATTACKS.find, [*names, *(attack.name for attack in result.attacks)])
    if isinstance(result, Comparison | ModelComparison):
        yield MEASURES.find(result.metric)
    if isinstance(result, Dataset) and (fitting := result.fitting):
        yield from [FACTORY] * bool(fitting.factory or fitting.location)
    elif not isinstance(result, Model):
        networks = (spec for spec in (result, *result.needs) if isinstance(spec, Network))
        yield from [FACTORY] * any(network.arch == OWN for network in networks)
    for spec in (result, *result.needs):
        # The path of a trained model, or of a factory's network, already changes with its code.
        if isinstance(spec, Network) and not isinstance(spec, Model) and spec.arch != OWN:
            yield family_of(spec.arch)
