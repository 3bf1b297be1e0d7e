"""Describes figures of `kind: certified`, which show randomised smoothing's certificates."""

import json
from dataclasses import replace

from robustlens.evaluation import SIGMA, SMOOTHING_CAVEAT, Smoothing
from robustlens.experiments.entries import Grid, style_of
from robustlens.experiments.layouts import Curves, Series
from robustlens.experiments.own.naming import Naming
from robustlens.experiments.own.study import OwnStudy
from robustlens.settings import own
from robustlens.specs import Model, Network
from robustlens.specs.audits import Certification

BOUNDS = {"certified": "certified", "smoothed_attack": "under attack"}  # labels, by kind of series


def certificates_of(figure: own.CertifiedEntry, study: OwnStudy) -> Grid:
    """Return curves of each smoothed model's certified accuracy and its accuracy under attack."""
    variants = Naming(study, figure.labels, ()).chosen(figure.models, figure.dataset, figure.where)
    series, descriptions = [], []
    for label, variant in variants.items():
        sigma = figure.sigma or _trained_sigma(variant.networks[0])
        smoothing = Smoothing.checked(sigma, figure.samples, figure.alpha)
        sources = tuple(
            Certification(
                study.classifier(network), figure.images, **vars(smoothing), first=figure.first
            )
            for network in variant.networks
        )
        for kind, bound in BOUNDS.items():
            series.append(
                Series(f"{label}: {bound}", kind, sources, group=label, runs=len(sources))
            )
        descriptions.append((label, smoothing.described()))
    distinct = dict.fromkeys(text for _, text in descriptions)
    notes = distinct if len(distinct) == 1 else (f"{label}: {text}" for label, text in descriptions)
    panel = Curves("", tuple(series), "ℓ₂ radius", "Accuracy of the smoothed model (%)", top=100)
    style = replace(style_of(figure.over(study.settings.plot)), titled=figure.title != "")
    return Grid([[panel]], " ".join([SMOOTHING_CAVEAT, *notes]), style=style)


def _trained_sigma(network: Network) -> float:
    """Return the sigma of the Gaussian noise that a network was trained on, or else the default."""
    is_gaussian = isinstance(network, Model) and network.objective.name == "gaussian"
    settings = json.loads(network.objective.settings) if isinstance(network, Model) else {}
    return float(settings.get("sigma", SIGMA)) if is_gaussian else SIGMA
