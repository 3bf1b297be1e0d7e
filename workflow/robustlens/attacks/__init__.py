"""Attacks by name. Each takes float images (N, 3, H, W) in [0, 1]."""

from dataclasses import fields
from typing import Any

from robustlens.attacks.autoattack import ApgdCe, AutoAttack, Fab
from robustlens.attacks.base import Attack
from robustlens.attacks.carlini_wagner import CarliniWagner, Nrf, Nrf2, Rf, Rf2
from robustlens.attacks.gabor import Gabor
from robustlens.attacks.jpeg import Jpeg
from robustlens.attacks.norm_balls import L2, Bim, Fgsm, Linf, Pgd
from robustlens.attacks.snow import Snow
from robustlens.errors import RobustlensError, respell, unknown_name

__all__ = ["ATTACKS", "Attack", "make"]

ATTACKS: dict[str, type[Attack]] = {
    "linf": Linf,
    "l2": L2,
    "jpeg": Jpeg,
    "snow": Snow,
    "gabor": Gabor,
    "fgsm": Fgsm,
    "bim": Bim,
    "pgd": Pgd,
    "apgd-ce": ApgdCe,
    "fab": Fab,
    "autoattack": AutoAttack,
    "cw": CarliniWagner,
    "nrf": Nrf,
    "nrf2": Nrf2,
    "rf": Rf,
    "rf2": Rf2,
}


def make(name: str, **settings: Any) -> Attack:
    """An attack, called as `attack(model, images, labels, generator=None)`.

    docs/library.md lists each attack's settings. One that is left out, or None, takes its default.
    """
    kind = ATTACKS.get(respell(name, ATTACKS))
    if kind is None:
        raise unknown_name("attack", name, ATTACKS)
    given = {key: value for key, value in settings.items() if value is not None}
    names = [field.name for field in fields(kind)]
    if extra := sorted(given.keys() - set(names)):
        raise RobustlensError(
            f"The {name} attack has no setting '{extra[0]}'. It has: {', '.join(names)}."
        )
    return kind(**given)
