"""Attacks by name. Each takes float images (N, 3, H, W) in [0, 1]."""

from typing import Any

from robustlens.attacks.apgd import ApgdCe
from robustlens.attacks.base import Attack
from robustlens.attacks.gabor import Gabor
from robustlens.attacks.jpeg import Jpeg
from robustlens.attacks.norm_balls import L2, Fgsm, Linf
from robustlens.attacks.snow import Snow
from robustlens.errors import RobustlensError, unknown_name

__all__ = ["ATTACKS", "Attack", "make"]

ATTACKS: dict[str, type[Attack]] = {
    "linf": Linf,
    "l2": L2,
    "jpeg": Jpeg,
    "snow": Snow,
    "gabor": Gabor,
    "fgsm": Fgsm,
    "apgd-ce": ApgdCe,
}


def make(name: str, **settings: Any) -> Attack:
    """An attack, called as `attack(model, images, labels, generator=None)`.

    The settings are `eps`, `steps` and `step_size`, and `variant` for Snow and Gabor. One that is
    left out, or None, takes the value that Cianfarani et al. 2022 evaluate with.
    """
    kind = ATTACKS.get(name.lower())
    if kind is None:
        raise unknown_name("attack", name, ATTACKS)
    given = {key: value for key, value in settings.items() if value is not None}
    if extra := sorted(given.keys() - kind.__dataclass_fields__.keys()):
        raise RobustlensError(
            f"The {name} attack has no setting '{extra[0]}'. "
            f"It has: {', '.join(kind.__dataclass_fields__)}."
        )
    return kind(**given)
