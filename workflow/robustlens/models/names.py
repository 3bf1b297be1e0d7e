"""The grammar of architecture names. Settings are checked against it without importing torch."""

import re

from robustlens.errors import RobustlensError

WIDE_RESNET = re.compile(r"(?P<deepmind>dm-)?wrn-(?P<depth>\d+)-(?P<width>[1-9]\d*)")
RESNET = re.compile(r"resnet-(?P<depth>18|50)(?:-w(?P<width>[1-9]\d*))?")


def check_architecture(arch: str) -> str:
    """The name in its one spelling."""
    name = re.sub(r"^resnet(?=\d)", "resnet-", arch.lower())
    if match := WIDE_RESNET.fullmatch(name):
        if int(match["depth"]) % 6 != 4 or int(match["depth"]) < 10:
            raise RobustlensError(f"There is no {name}. Use a depth of 10, 16, 22, 28, ...")
    elif not RESNET.fullmatch(name):
        raise RobustlensError(
            f"Unknown architecture '{arch}'. Use wrn-DEPTH-WIDTH (such as wrn-28-10), "
            "dm-wrn-DEPTH-WIDTH, resnet-18 or resnet-50 (narrowed as in resnet-18-w16)."
        )
    return name


def display_name(arch: str) -> str:
    if match := RESNET.fullmatch(arch):
        return f"ResNet-{match['depth']}" + (f" (width {match['width']})" if match["width"] else "")
    return arch.upper().replace("DM-", "DeepMind ")
