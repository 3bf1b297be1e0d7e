"""Declares each family of architectures, and parses names such as wrn-16-1."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from robustlens.errors import RobustlensError
from robustlens.registry import Component, Registry

OWN = "own"  # the architecture's name for any network that a user's factory builds
HEADS = "linear", "zero-shot"  # the kinds of classifier that can be put on an encoder
PROMPT = "a photo of a {}"
LARGEST_SIZE = 1000  # the largest depth or width that a name may ask for

# This component stands for the code that builds and reads factory and pretrained networks.
# Raising its revision makes the pipeline measure all such networks again.
FACTORY = Component(
    "Factory",
    "robustlens.models.loading.factories:build_with",
    revision=3,
    kind="model",
    name="factory",
)


@dataclass(frozen=True)
class Family(Component):
    """A `Family` is a set of architectures that differ only in size, such as the WideResNets.

    An architecture's name is the family's name, followed by a match of the regular expression
    `sizes`. `code` builds a network from `classes`, `standardize` and the numbers that the named
    groups of `sizes` capture. `check` raises an error if those numbers are invalid.
    """

    sizes: str = ""
    example: str = ""  # an example of what follows the family's name, such as "-16-1"
    check: Callable[..., None] = lambda **numbers: None
    # The channel count and side length that images must have, or None if any RGB image will do.
    only_takes: tuple[int, int] | None = None
    # The family's key under the setting `bottleneck.beta`, if its networks have `heads_after`.
    bottleneck_beta: str = ""

    def numbers(self, arch: str) -> dict[str, int] | None:
        """Return the sizes in the name `arch`, or None if it is not a name of this family."""
        match = re.fullmatch(re.escape(self.name) + self.sizes, arch)
        return match and {key: int(value) for key, value in match.groupdict().items() if value}


def _check_depth(depth: int, width: int) -> None:
    if depth % 6 != 4 or depth < 10:
        raise RobustlensError(f"There is no WRN of depth {depth}. Use a depth of 10, 16, 22, ...")


def _wrn_family(label: str, builder: str) -> Family:
    code, sizes = (
        f"robustlens.models.networks.wide_resnet:{builder}",
        r"-(?P<depth>\d+)-(?P<width>[1-9]\d*)",
    )
    return Family(label, code, {}, sizes, "-16-1", _check_depth, bottleneck_beta="wrn")


def _preact_resnet_family(label: str, builder: str) -> Family:
    code = f"robustlens.models.networks.preact_resnet:{builder}"
    return Family(label, code, {}, "-18", "-18", bottleneck_beta="wrn")


_OPTIONAL_WIDTH = r"(?:-w(?P<width>[1-9]\d*))?"

ARCHITECTURES = Registry(
    "architecture",
    {
        "wrn": _wrn_family("WRN", "WideResNet"),
        "dm-wrn": _wrn_family("DeepMind WRN", "deepmind_wrn"),
        "ib-wrn": _wrn_family("Dropout WRN", "dropout_wrn"),
        "resnet": Family(
            "ResNet",
            "robustlens.models.networks.resnet:ResNet",
            sizes=f"-(?P<depth>18|50){_OPTIONAL_WIDTH}",
            example="-18",
        ),
        "preact-resnet": _preact_resnet_family("PreActResNet", "PreActResNet"),
        "fast-resnet": _preact_resnet_family("Fast's PreActResNet", "fast_resnet"),
        "mnist-net": Family(
            "MNIST network", "robustlens.models.networks.mnist_net:mnist_net", only_takes=(1, 28)
        ),
        "vgg": Family(
            "VGG",
            "robustlens.models.networks.vgg:Vgg",
            sizes=f"-16{_OPTIONAL_WIDTH}",
            example="-16",
            bottleneck_beta="vgg",
        ),
    },
)


def family_of(arch: str) -> Family:
    """Return the family of `arch`, and refuse an unknown name or an invalid size."""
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
    """Validate an architecture's name and return its standard spelling: WRN_16_1 is wrn-16-1."""
    families = "|".join(map(re.escape, ARCHITECTURES))
    name = re.sub(rf"^({families})(?=\d)", r"\1-", re.sub(r"[_ ]", "-", arch.lower()))
    family_of(name)
    return name


def beta_key(arch: str) -> str:
    """Return the key of `arch` under `bottleneck.beta`, or refuse it if it cannot be split."""
    if not (family := family_of(arch)).bottleneck_beta:
        raise RobustlensError(
            f"The bottleneck's targets cannot split a {family.label}, since no last batch norm "
            "feeds its head alone. Use a VGG, a WRN or a PreActResNet."
        )
    return family.bottleneck_beta


def display_name(arch: str) -> str:
    """Return the name that figures print for `arch`, such as "ResNet-18 (width 16)"."""
    family = family_of(arch)
    return family.label + re.sub(r"-w(\d+)$", r" (width \1)", arch.removeprefix(family.name))
