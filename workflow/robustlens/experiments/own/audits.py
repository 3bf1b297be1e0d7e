"""Describes figures of `kind: audit`: an audit of each network, and transfer attacks among them."""

from dataclasses import replace

from robustlens.datasets.public.corruptions import CorruptedImages
from robustlens.evaluation import TRANSFERRED, checked_shift
from robustlens.experiments.entries import style_of
from robustlens.experiments.layouts import Audits
from robustlens.experiments.own.naming import Naming
from robustlens.experiments.own.study import OwnStudy
from robustlens.settings import own
from robustlens.specs import Attack
from robustlens.specs.audits import Audit, Corruptions, Transfer


def audits_of(name: str, figure: own.AuditEntry, study: OwnStudy) -> Audits:
    """Return the layout of the audit figure `name`, with any transfer and corruption results."""
    named = Naming(study, figure.labels, ()).networks(figure.models, figure.dataset, figure.where)
    models = tuple(map(study.classifier, named.values()))
    threat, corruptions = study.audited_threat(figure.norm, figure.eps), []
    norm, eps = threat
    attacks = tuple(Attack.of(choice.name, **choice.settings) for choice in figure.attacks or ())
    method = figure.effort, attacks, checked_shift(figure.norm, figure.pixels), figure.first
    if folder := figure.corruptions:
        images = CorruptedImages(folder, figure.images)
        contents = images.checksum()
        corruptions = [Corruptions(model, images.count, contents, str(folder)) for model in models]
    # Attacks are transferred only between models that take the same images, because an attack on
    # one crop of an image says nothing about another crop.
    share_images = len({model.dataset.path for model in models}) == 1
    is_transferred = len(models) > 1 and share_images and figure.norm in TRANSFERRED
    return Audits(
        name,
        figure.title or name,
        "",
        tuple(named),
        tuple(Audit(model, figure.images, norm, eps, *method) for model in models),
        Transfer(models, figure.images, *threat, figure.first) if is_transferred else None,
        tuple(corruptions),
        replace(style_of(figure.over(study.settings.plot)), titled=figure.title != ""),
    )
