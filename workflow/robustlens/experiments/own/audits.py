"""`kind: audit`: every run of the named models, with the transfer between them."""

from dataclasses import replace

from robustlens.datasets.corruptions import CorruptedImages
from robustlens.evaluation import checked_threat
from robustlens.experiments.entries import style_of
from robustlens.experiments.layouts import Audits
from robustlens.experiments.own.naming import Naming
from robustlens.experiments.own.study import OwnStudy
from robustlens.settings import own
from robustlens.specs.audits import Audit, Corruptions, Transfer


def audits_of(name: str, figure: own.Audit, study: OwnStudy) -> Audits:
    """An l-inf budget that is left out is as under `threats`, which the models are trained at."""
    named = Naming(study, figure.labels, ()).networks(figure.models, figure.dataset, figure.where)
    models = tuple(map(study.classifier, named.values()))
    usual = study.threats["linf"].eps if figure.norm == "linf" else None
    threat, corruptions = checked_threat(figure.norm, figure.eps or usual), []
    if folder := figure.corruptions:
        images = CorruptedImages(folder, figure.images)
        contents = images.checksum()
        corruptions = [Corruptions(one, images.count, contents, str(folder)) for one in models]
    # An attack on one crop of an image says nothing of another crop.
    are_alike = len({model.dataset.path for model in models}) == 1
    return Audits(
        name,
        figure.title or name,
        "",
        tuple(named),
        tuple(Audit(model, figure.images, *threat, figure.effort) for model in models),
        Transfer(models, figure.images, *threat) if models[1:] and are_alike else None,
        tuple(corruptions),
        replace(style_of(figure.over(study.settings.plot)), titled=figure.title != ""),
    )
