"""A pretrained model as its own library builds it, and what that library says of its input."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.models.hub import config_of, is_encoder, is_timms
from robustlens.runtime.features import embedding_in
from robustlens.runtime.memory import is_out_of_memory
from robustlens.runtime.traits import Cropping, Traits

IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class Stated:
    """The `mean` and `std` are for pixels in [0, 1]."""

    mean: list[float]
    std: list[float]
    traits: Traits


def build_pretrained(folder: Path, name: str) -> tuple[nn.Module, Stated]:
    """It returns a plain tensor: its logits, or else its embedding."""
    config = config_of(folder)
    try:
        with torch.random.fork_rng([]):
            network, stated = (_timms if is_timms(config) else _transformers)(folder)
    except Exception as error:
        if isinstance(error, RobustlensError) or is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        remedy = (
            "robustlens runs no code that comes with a model. Build it in a factory of your own."
        )
        remedy = remedy if "auto_map" in config else "Check that it is whole, and an image model."
        raise RobustlensError(f"Cannot load {name} ({cause[:200]}). {remedy}") from error
    if (cropping := stated.traits.cropping) and _needs_its_size(network.eval(), cropping.side):
        network.register_forward_pre_hook(partial(_at_its_size, cropping.side))
    return network, stated


def stated_by(network: nn.Module, builder: Any, arguments: Mapping[str, Any]) -> Stated | None:
    """Of a factory's network. One that its user has hooked may standardise its input already."""
    library = type(network).__module__.partition(".")[0]
    if network._forward_pre_hooks or "forward" in vars(network):
        return None
    if library == "timm" and getattr(network, "pretrained_cfg", None):
        return _stated_by_timm(network)
    if library == "transformers" and (origin := getattr(network, "name_or_path", "")):
        with suppress(OSError, ValueError):  # It was saved without an image processor.
            return _stated_by_processor(network, origin)
    if library == "torchvision" and arguments.get("weights") and inspect.isfunction(builder):
        with suppress(ValueError):  # The factory is the user's, and not one of torchvision's.
            return _stated_by_torchvision(builder, arguments["weights"])
    return None


def _timms(folder: Path) -> tuple[nn.Module, Stated]:
    import timm

    network = timm.create_model(f"local-dir:{folder}", pretrained=True)
    return network, _stated_by_timm(network)


def _stated_by_timm(network: Any) -> Stated:
    import timm.data

    data, names = timm.data.resolve_model_data_config(network), network.pretrained_cfg
    cropping = Cropping(
        data["input_size"][1],
        partial(_bytes_of, timm.data.create_transform(**data, normalize=False)),
    )
    classes: list[tuple[str, ...]] = [(str(name),) for name in names.get("label_names") or ()]
    # A new head of another size no longer has the classes that the settings name.
    if (outputs := network.num_classes) != names.get("num_classes", outputs):
        classes = []
    elif not classes and (subset := timm.data.infer_imagenet_subset(network)):
        classes = _imagenet_names(subset)
    traits = Traits("", "", cropping, tuple(classes), not outputs, bool(outputs))
    return Stated(list(data["mean"]), list(data["std"]), traits)


def _transformers(folder: Path) -> tuple[nn.Module, Stated]:
    import transformers

    auto: Any = (
        transformers.AutoModel
        if is_encoder(config_of(folder))
        else transformers.AutoModelForImageClassification
    )
    with _quietly():
        network, report = auto.from_pretrained(
            folder, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
        )
    # A checkpoint without a pooler would get a random one, and then the class token serves.
    if missing := sorted(key for key in report["missing_keys"] if "pooler." not in key):
        raise RobustlensError(f"{folder} lacks {len(missing)} weights, such as {missing[0]}.")
    network = getattr(network, "vision_model", network)  # as CLIP has one
    network.register_forward_hook(partial(_as_tensor, bool(report["missing_keys"])))
    return network, _stated_by_processor(network, str(folder))


def _stated_by_processor(network: Any, origin: str) -> Stated:
    """The standardisation is read off what the processor does to black and to white."""
    import transformers

    auto: Any = transformers.AutoImageProcessor
    with _quietly():
        processor = auto.from_pretrained(origin, trust_remote_code=False, local_files_only=True)
    black, white, red = (
        processor(Image.new("RGB", (96, 64), colour), return_tensors="pt")["pixel_values"][0]
        for colour in ("black", "white", "red")
    )
    side = black.shape[1]
    low, high, seen = (one[:, side // 2, side // 2].double() for one in (black, white, red))
    if black.shape != (3, side, side) or not torch.allclose(seen, torch.cat([high[:1], low[1:]])):
        raise RobustlensError(
            f"The image processor of {origin} does not give square RGB images. Build the model in "
            "a factory of your own, which takes pixels in [0, 1]."
        )
    mean, std = (one.round(decimals=6).tolist() for one in (-low / (high - low), 1 / (high - low)))
    classifies = "ImageClassification" in type(network).__name__
    labels = [name for _, name in sorted(network.config.id2label.items())] if classifies else []
    cropping = Cropping(side, partial(_bytes_of, partial(_unstandardised, processor)))
    return Stated(mean, std, Traits("", "", cropping, _named(labels), not classifies, classifies))


def _stated_by_torchvision(builder: Callable[..., Any], weights: Any) -> Stated:
    import torchvision

    known = torchvision.models.get_model_weights(builder).verify(weights)
    preset = known.transforms()
    crop = Cropping(preset.crop_size[0], partial(_bytes_of, partial(_as_torchvision, preset)))
    traits = Traits("", "", crop, _named(known.meta["categories"]), is_classifier=True)
    return Stated(list(preset.mean), list(preset.std), traits)


def _named(labels: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Labels that are ImageNet's, in its order, get their WordNet ids. "LABEL_3" names nothing."""
    if all(re.fullmatch(r"LABEL_\d+", label) for label in labels):
        return ()
    with suppress(ImportError):
        known = _imagenet_names("imagenet-1k") if len(labels) == IMAGENET_CLASSES else []
        firsts = (label.partition(",")[0].casefold() for label in labels)
        alike = sum(
            first in names[1].casefold() for first, names in zip(firsts, known, strict=False)
        )
        if alike > 0.95 * IMAGENET_CLASSES:
            return tuple((names[0], label) for label, names in zip(labels, known, strict=True))
    return tuple((label,) for label in labels)


def _imagenet_names(subset: str) -> list[tuple[str, ...]]:
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    return [(one, info.label_name_to_description(one, True)) for one in info.label_names()]


def _unstandardised(processor: Any, image: Image.Image) -> Tensor:
    options = {"do_rescale": False, "do_normalize": False, "return_tensors": "pt"}
    return torch.as_tensor(processor(image, **options)["pixel_values"][0])


def _as_torchvision(preset: Any, image: Image.Image) -> Tensor:
    from torchvision.transforms.v2 import functional as transforms

    resized = transforms.resize(image, preset.resize_size, preset.interpolation)
    return torch.as_tensor(
        transforms.pil_to_tensor(transforms.center_crop(resized, preset.crop_size))
    )


def _bytes_of(transform: Callable[[Image.Image], Tensor], image: Image.Image) -> Any:
    return transform(image).float().round().clamp(0, 255).permute(1, 2, 0).numpy().astype(np.uint8)


def _as_tensor(lacks_pooler: bool, _network: nn.Module, _inputs: Any, output: Any) -> Tensor:
    found = output.last_hidden_state if lacks_pooler else embedding_in(output)
    return found[:, 0] if found.ndim == 3 else found


@torch.no_grad()
def _needs_its_size(network: nn.Module, side: int) -> bool:
    try:
        network(torch.zeros(1, 3, side // 2, side // 2))
    except (AssertionError, RuntimeError, ValueError):
        return True
    return False


def _at_its_size(side: int, _network: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The gradient passes through this, so a budget stays in the pixels that were given."""
    from torchvision.transforms.v2 import functional as transforms

    if (images := inputs[0]).shape[2:] != (side, side):
        images = transforms.resize(
            transforms.center_crop(images, min(images.shape[2:])), [side] * 2
        )
    return images, *inputs[1:]


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers would print a bar and a report for every model."""
    from transformers.utils import logging

    logs: Any = logging
    level, had_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(level)
        if had_bars:
            logs.enable_progress_bar()
