"""Declares each family of architectures, and reads an architecture's name."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from robustlens.errors import RobustlensError
from robustlens.registry import Component, Registry

OWN = "own"  # in place of an architecture, for a network that a user's factory builds
HEADS = "linear", "zero-shot"  # that an encoder may be given
PROMPT = "a photo of a {}"
LARGEST_SIZE = 1000  # of a depth or a width

# How a factory's or a pretrained network is built and read.
# A new revision measures all such networks again.
FACTORY = Component(
    "Factory",
    "robustlens.models.loading.factories:build_with",
    revision=3,
    kind="model",
    name="factory",
)


@dataclass(frozen=True)
class Family(Component):
    """Networks whose names are the family's, followed by a match of `sizes`.

    `code` builds one from `classes`, `standardize` and the numbers that `sizes` has groups for.
    """

    sizes: str = ""
    example: str = ""  # of what follows the family's name
    check: Callable[..., None] = lambda **numbers: None
    only_takes: tuple[int, int] | None = None  # channels and side, unless any RGB image will do
    bottleneck_beta: str = ""  # its key under `bottleneck.beta`, if it has `heads_after`

    def numbers(self, arch: str) -> dict[str, int] | None:
        """None if `arch` is not of this family."""
        match = re.fullmatch(re.escape(self.name) + self.sizes, arch)
        return match and {key: int(value) for key, value in match.groupdict().items() if value}


def _check_depth(depth: int, width: int) -> None:
    if depth % 6 != 4 or depth < 10:
        raise RobustlensError(f"There is no WRN of depth {depth}. Use a depth of 10, 16, 22, ...")


def _wide(label: str, builder: str) -> Family:
    code, sizes = (
        f"robustlens.models.networks.wide_resnet:{builder}",
        r"-(?P<depth>\d+)-(?P<width>[1-9]\d*)",
    )
    return Family(label, code, {}, sizes, "-16-1", _check_depth, bottleneck_beta="wrn")


def _preactivated(label: str, builder: str) -> Family:
    code = f"robustlens.models.networks.preact_resnet:{builder}"
    return Family(label, code, {}, "-18", "-18", bottleneck_beta="wrn")


_NARROWED = r"(?:-w(?P<width>[1-9]\d*))?"

ARCHITECTURES = Registry(
    "architecture",
    {
        "wrn": _wide("WRN", "WideResNet"),
        "dm-wrn": _wide("DeepMind WRN", "deepmind_wrn"),
        "ib-wrn": _wide("Dropout WRN", "dropout_wrn"),
        "resnet": Family(
            "ResNet",
            "robustlens.models.networks.resnet:ResNet",
            sizes=f"-(?P<depth>18|50){_NARROWED}",
            example="-18",
        ),
        "preact-resnet": _preactivated("PreActResNet", "PreActResNet"),
        "fast-resnet": _preactivated("Fast's PreActResNet", "fast_resnet"),
        "mnist-net": Family(
            "MNIST network", "robustlens.models.networks.mnist_net:mnist_net", only_takes=(1, 28)
        ),
        "vgg": Family(
            "VGG",
            "robustlens.models.networks.vgg:Vgg",
            sizes=f"-16{_NARROWED}",
            example="-16",
            bottleneck_beta="vgg",
        ),
    },
)


def family_of(arch: str) -> Family:
    for family in ARCHITECTURES.values():
        if (numbers := family.numbers(arch)) is not None:
            if max(numbers.values(), default=0) > LARGEST_SIZE:
                raise RobustlensError(
                    f"{arch} is too large. Keep depth and width to {LARGEST_SIZE}."
                )
            family.check(**numbers)
            return family
    examples = ", ".join(name + family.example for name, family in ARCHITECTURES.items())
    raise RobustlensError(
        f"Unknown architecture '{arch}'. Use a name such as {examples}. "
        "docs/own-models.md lists their other sizes."
    )


def check_architecture(arch: str) -> str:
    """The name in its one spelling."""
    families = "|".join(map(re.escape, ARCHITECTURES))
    name = re.sub(rf"^({families})(?=\d)", r"\1-", re.sub(r"[_ ]", "-", arch.lower()))
    family_of(name)
    return name


def beta_key(arch: str) -> str:
    """Return the key under `bottleneck.beta`, and refuse a network that cannot be split."""
    if not (family := family_of(arch)).bottleneck_beta:
        raise RobustlensError(
            f"The bottleneck's targets cannot split a {family.label}, since no last batch norm "
            "feeds its head alone. Use a VGG, a WRN or a PreActResNet."
        )
    return family.bottleneck_beta


def display_name(arch: str) -> str:
    family = family_of(arch)
    return family.label + re.sub(r"-w(\d+)$", r" (width \1)", arch.removeprefix(family.name))
