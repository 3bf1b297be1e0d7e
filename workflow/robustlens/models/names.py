"""The grammar of architecture names. Settings are checked against it without importing torch."""

import re

from robustlens.errors import RobustlensError

WIDE_RESNET = re.compile(r"(?P<form>dm-|ib-)?wrn-(?P<depth>\d+)-(?P<width>[1-9]\d*)")
RESNET = re.compile(r"resnet-(?P<depth>18|50)(?:-w(?P<width>[1-9]\d*))?")
VGG = re.compile(r"vgg-16(?:-w(?P<width>[1-9]\d*))?")

OWN = "own"  # in place of an architecture, for a network that a user's factory builds

PUBLISHED_WIDTH = 64  # channels of a ResNet's or a VGG's first layer
RESNET_STAGES = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}  # units in each
VGG_BLOCKS = ((2, 1), (2, 2), (3, 4), (3, 8), (3, 8))  # convolutions, and channels over the first's


def check_architecture(arch: str) -> str:
    """The name in its one spelling."""
    name = re.sub(r"^(resnet|vgg|wrn)(?=\d)", r"\1-", re.sub(r"[_ ]", "-", arch.lower()))
    if match := WIDE_RESNET.fullmatch(name):
        if int(match["depth"]) % 6 != 4 or int(match["depth"]) < 10:
            raise RobustlensError(f"There is no {name}. Use a depth of 10, 16, 22, 28, ...")
    elif not (RESNET.fullmatch(name) or VGG.fullmatch(name)):
        raise RobustlensError(
            f"Unknown architecture '{arch}'. Use wrn-DEPTH-WIDTH (such as wrn-28-10), "
            "dm-wrn-DEPTH-WIDTH, ib-wrn-DEPTH-WIDTH, resnet-18, resnet-50 or vgg-16 (narrowed as "
            "in resnet-18-w16)."
        )
    return name


def display_name(arch: str) -> str:
    name = re.sub(r"-W(\d+)$", r" (width \1)", arch.upper()).replace("RESNET", "ResNet")
    return name.replace("DM-", "DeepMind ").replace("IB-", "Dropout ")
