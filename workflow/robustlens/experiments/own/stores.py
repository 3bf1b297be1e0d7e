"""The activation stores that a user's comparisons read, and `kind: matrix`."""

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

MATRIX_BATCH = 64  # A matrix keeps each image's embedding, so its batches only bound the memory.


def store_of(
    study: OwnStudy,
    network: Network,
    images: int,
    kind: MeasureKind,
    layers: tuple[str, ...] | None,
    pool: str,
    attack: Attack | None = None,
) -> Extraction:
    """It is CKA's own store wherever that holds enough for the measure."""
    batch, passes = study.settings.similarity.batch_size, study.settings.similarity.passes
    own_images = network.dataset.own
    count = min(images, own_images.counts[1]) if own_images else images
    if kind.features or (kind.gram and count > batch):
        batch, passes = batch if kind.features else images, 1
    # Our own architectures have no tokens, and are shown in all their layers.
    is_foreign = network.arch == OWN
    usual = (OUTPUT,) if kind.of_logits else (BLOCKS_IF_LARGE,) if is_foreign else None
    needs_labels = attack and attack.settings.get("objective") != "features"
    return Extraction(
        study.classifier(network) if needs_labels else network,
        images,
        batch,
        passes,
        attack=attack,
        layers=layers or usual,
        activations=kind.features,
        pool=pool if is_foreign or pool != AUTO else "flatten",
        moments=kind.gram == "uncentred",
    )


def matrix_of(figure: own.MatrixEntry, study: OwnStudy) -> Grid:
    naming, kind = Naming(study, figure.labels, ()), MEASURES[figure.metric]
    layers = figure.layer if isinstance(figure.layer, dict) else {}
    layers = {known_name("model", name, figure.models): layer for name, layer in layers.items()}
    usual = (
        figure.layer if isinstance(figure.layer, str) else OUTPUT if kind.of_logits else FEATURES
    )
    stores: dict[str, Extraction] = {}
    places: dict[str, int] = {}
    for label, network in naming.networks(figure.models, figure.dataset, figure.where).items():
        (name, *_) = (
            one for one in figure.models if network in study.networks_of(one, figure.dataset)
        )
        store = store_of(
            study, network, figure.images, kind, (layers.get(name, usual),), figure.pool
        )
        stores[label] = replace(
            store,
            batch_size=MATRIX_BATCH,
            passes=1,
            activations=kind.features or "raw",
            moments=False,
        )
        is_alone = len(study.networks_of(name, figure.dataset)) == 1
        places |= dict.fromkeys([label, *[name] * is_alone], len(stores) - 1)
    if len(stores) < 2:
        raise RobustlensError("A matrix needs at least two models, or a sweep.")
    triples = (
        [places[known_name("model", one, places)] for one in three] for three in figure.closer
    )
    settings = json.dumps(kind.from_arguments(figure.arguments), sort_keys=True)
    closer = tuple((anchor, first, second) for anchor, first, second in triples)
    source = ModelComparison(tuple(stores.values()), figure.metric, settings, closer)
    plot = figure.over(study.settings.plot)
    style = replace(style_of(plot), titled=figure.title != "")
    return Grid([[Clusters(source, tuple(stores), closer)]], style=style, colormap=plot.colormap)
