"""Collects what a reader needs to cite a measurement and repeat it, without importing torch."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py

from robustlens.specs import ImportedModel, Model, Network, OwnModel
from robustlens.specs.credentials import SECRET_TEXT, scrubbed
from robustlens.specs.encoding import from_json
from robustlens.storage.provenance import provenance
from robustlens.version import __version__

HOMES = re.compile(r"(?<![\w.~-])/(?:home|Users)/[^/\s'\"]+")


@dataclass(frozen=True)
class Citation:
    """A `Citation` records the model, images, seed, software and hardware of a measurement.

    `weights` is a hash of the model's tensors, and `built` says where the model came from. `ids`
    are the images' positions in their split.
    """

    weights: str
    built: str
    ids: Sequence[int]
    seed: int
    versions: str
    device: str
    date: str
    command: str = ""

    @classmethod
    def now(cls, weights: str, built: str, ids: Sequence[int], seed: int, command: str) -> Self:
        """Return the citation of a measurement that this process has just made."""
        return cls._with(
            provenance() | {"package_version": __version__}, weights, built, ids, seed, command
        )

    @classmethod
    def stored_in(cls, file: h5py.File) -> Self:
        """Read a citation from a result file. An audit from before 0.2 lacks the weights' hash."""
        built = built_by(from_json(file.attrs["spec"]).model)
        weights = file.attrs.get("weights", "not recorded")
        return cls._with(file.attrs, weights, built, file["ids"][:].tolist(), 0, "")

    @classmethod
    def _with(
        cls,
        facts: Mapping[str, str],
        weights: str,
        built: str,
        ids: Sequence[int],
        seed: int,
        command: str,
    ) -> Self:
        packages = {"robustlens": facts["package_version"]} | json.loads(facts["versions"])
        versions = ", ".join(f"{name} {version}" for name, version in packages.items())
        return cls(
            weights, built, ids, seed, versions, facts["hardware"], facts["written"], command
        )

    def facts(self) -> dict[str, str]:
        """Return each fact by its heading, without any credential or home folder."""
        facts = {
            "Weights (SHA-256)": self.weights,
            "Model": self.built,
            "Image ids": as_ranges(self.ids),
            "Seed": str(self.seed),
            "Versions": self.versions,
            "Device": self.device,
            "Date": self.date,
            "Command": self.command,
        }
        return {heading: made_public(text) for heading, text in facts.items() if text}


def weights_hash(model: Any) -> str:
    """Hash each tensor's shape and values in order, whatever its device and its layout."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        if hasattr(tensor, "shape"):  # A layer may keep other state too.
            digest.update(repr(tuple(tensor.shape)).encode())
            digest.update(tensor.cpu().double().numpy().tobytes())
    return digest.hexdigest()


def built_by(network: Network) -> str:
    """Describe a network of the pipeline: its architecture, and where its weights came from."""
    if isinstance(network, Model):
        return f"{network.arch}, trained by robustlens as {network.folder.as_posix()}"
    if isinstance(network, ImportedModel):
        return f"{network.arch}, RobustBench's {network.key}"
    assert isinstance(network, OwnModel)
    file = network.location and f"{Path(network.location).name} (SHA-256 {network.contents}...)"
    parts = {
        "from": network.origin or file,
        "factory" if network.factory else "arch": network.factory
        or network.arch * (not network.origin),
        "arguments": network.arguments if network.arguments != "{}" else "",
        "mean": network.mean,
        "std": network.std,
        "head": network.head,
    }
    return ", ".join(f"{key} {value}" for key, value in parts.items() if value)


def as_ranges(ids: Sequence[int]) -> str:
    """Write ids such as 0, 1, 2 and 7 as "0-2, 7"."""
    runs: list[list[int]] = []
    for number in ids:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def made_public(text: str) -> str:
    """Hide credentials, and write ~ for a home folder, which would give away a person's name."""
    text = SECRET_TEXT.sub(lambda match: match[0].replace(match[match.lastindex or 0], "***"), text)
    home = re.escape(str(Path.home()))
    return scrubbed(HOMES.sub("~", re.sub(rf"(?<![\w.~-]){home}(?![\w.-])", "~", text)))
