"""Describes the activation stores that a user's comparisons read, and figures of `kind: matrix`."""

import json
from dataclasses import replace

from robustlens.activations import AUTO, BLOCKS_IF_LARGE, FEATURES, OUTPUT
from robustlens.errors import RobustlensError, known_name
from robustlens.experiments.entries import Grid, style_of
from robustlens.experiments.layouts import Clusters
from robustlens.experiments.own.naming import Naming
from robustlens.experiments.own.study import OwnStudy
from robustlens.models import OWN
from robustlens.settings import own
from robustlens.similarity import MEASURES, MeasureKind
from robustlens.specs import Attack, Extraction, ModelComparison, Network

MATRIX_BATCH = 64  # A matrix keeps every image's embedding, so the batch size only bounds memory.


def store_of(
    study: OwnStudy,
    network: Network,
    images: int,
    kind: MeasureKind,
    layers: tuple[str, ...] | None,
    pool: str,
    attack: Attack | None = None,
) -> Extraction:
    """Return the store of a network's `layers` that the similarity measure `kind` needs.

    Wherever CKA's store holds enough for the measure, the result is that same store, so that the
    two measures share it.
    """
    batch, passes = study.settings.similarity.batch_size, study.settings.similarity.passes
    own_images = network.dataset.own
    count = min(images, own_images.counts[1]) if own_images else images
    if kind.features or (kind.gram and count > batch):
        batch, passes = batch if kind.features else images, 1
    # The built-in architectures have no tokens to pool, and by default all their layers are shown.
    is_users_arch = network.arch == OWN
    default_layers = (OUTPUT,) if kind.of_logits else (BLOCKS_IF_LARGE,) if is_users_arch else None
    needs_labels = attack and attack.settings.get("objective") != "features"
    return Extraction(
        study.classifier(network) if needs_labels else network,
        images,
        batch,
        passes,
        attack=attack,
        layers=layers or default_layers,
        activations=kind.features,
        pool=pool if is_users_arch or pool != AUTO else "flatten",
        moments=kind.gram == "uncentred",
    )


def matrix_of(figure: own.MatrixEntry, study: OwnStudy) -> Grid:
    """Return a clustered matrix of every model against every other, at one layer of each."""
    naming, kind = Naming(study, figure.labels, ()), MEASURES[figure.metric]
    layers = figure.layer if isinstance(figure.layer, dict) else {}
    layers = {known_name("model", name, figure.models): layer for name, layer in layers.items()}
    default_layer = (
        figure.layer if isinstance(figure.layer, str) else OUTPUT if kind.of_logits else FEATURES
    )
    stores: dict[str, Extraction] = {}
    indices: dict[str, int] = {}
    for label, network in naming.networks(figure.models, figure.dataset, figure.where).items():
        (name, *_) = (
            candidate
            for candidate in figure.models
            if network in study.networks_of(candidate, figure.dataset)
        )
        store = store_of(
            study, network, figure.images, kind, (layers.get(name, default_layer),), figure.pool
        )
        stores[label] = replace(
            store,
            batch_size=MATRIX_BATCH,
            passes=1,
            activations=kind.features or "raw",
            moments=False,
        )
        has_one_network = len(study.networks_of(name, figure.dataset)) == 1
        indices |= dict.fromkeys([label, *[name] * has_one_network], len(stores) - 1)
    if len(stores) < 2:
        raise RobustlensError("A matrix needs at least two models, or a sweep.")
    triples = (
        [indices[known_name("model", model, indices)] for model in triple]
        for triple in figure.closer
    )
    settings = json.dumps(kind.from_arguments(figure.arguments), sort_keys=True)
    closer = tuple((anchor, first, second) for anchor, first, second in triples)
    source = ModelComparison(tuple(stores.values()), figure.metric, settings, closer)
    plot = figure.over(study.settings.plot)
    style = replace(style_of(plot), titled=figure.title != "")
    return Grid([[Clusters(source, tuple(stores), closer)]], style=style, colormap=plot.colormap)
