"""Builds a pretrained model with its own library, and reads how its input is preprocessed."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.models.loading.hub import config_of, is_encoder, is_timm_config
from robustlens.models.loading.weight_files import read_weights
from robustlens.runtime.hardware.memory import is_out_of_memory
from robustlens.runtime.reading.features import embedding_in
from robustlens.runtime.reading.traits import Cropping, Traits

IMAGENET_CLASSES = 1000
RGB = 0, 1, 2
SAFETENSORS = "model.safetensors"
PROJECTION = "visual_projection"  # CLIP's layer from its image tower into the space of its texts

Inputs = tuple[Tensor, ...]


@dataclass(frozen=True)
class LibraryInfo:
    """Holds what a model's library states about its preprocessing and its classes.

    `mean` and `std` are for pixels in [0, 1].
    """

    mean: list[float]
    std: list[float]
    traits: Traits
    channels: tuple[int, ...] = RGB  # the image's channel that feeds each of the network's channels
    is_certain: bool = True  # whether the weights are known to be trained with this preprocessing

    def reorder_channels(self, network: nn.Module) -> None:
        """Add a hook that reorders the input's channels, if the network does not take RGB."""
        if self.channels != RGB:
            network.register_forward_pre_hook(partial(_reorder_channels, self.channels))


def build_pretrained(folder: Path, name: str) -> tuple[nn.Module, LibraryInfo]:
    """Build the model in `folder`, and return it with what its library states about it.

    The network returns a plain tensor: its logits if it is a classifier, or else its embedding.
    """
    config = config_of(folder)
    try:
        with torch.random.fork_rng([]):
            network, info = (_from_timm if is_timm_config(config) else _from_transformers)(folder)
    except Exception as error:
        if isinstance(error, RobustlensError) or is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        remedy = (
            "robustlens runs no code that comes with a model. Build it in a factory of your own."
        )
        remedy = remedy if "auto_map" in config else "Check that it is a complete image model."
        raise RobustlensError(f"Cannot load {name} ({cause[:200]}). {remedy}") from error
    if (cropping := info.traits.cropping) and _needs_fixed_size(network.eval(), cropping.shape):
        network.register_forward_pre_hook(partial(_resize_input, cropping.shape))
    info.reorder_channels(network)
    return network, info


def library_info_of(
    network: nn.Module, builder: Any, arguments: Mapping[str, Any]
) -> LibraryInfo | None:
    """Return what timm, transformers or torchvision states about a network that a factory built.

    Return None if nothing is known. Also return None if the user has added a pre-hook or replaced
    `forward`, since the network may then standardise its input already.
    """
    library = type(network).__module__.partition(".")[0]
    if network._forward_pre_hooks or "forward" in vars(network):
        return None
    if library == "timm" and getattr(network, "pretrained_cfg", None):
        # timm states a preprocessing for every architecture, also where it loaded no weights.
        is_certain = arguments.get("pretrained") or _has_published_weights(network)
        return replace(_info_from_timm(network), is_certain=bool(is_certain))
    if library == "transformers" and (origin := getattr(network, "name_or_path", "")):
        with suppress(OSError, ValueError):  # The model was saved without an image processor.
            return _info_from_processor(network, origin)
    if library == "torchvision" and arguments.get("weights") and inspect.isfunction(builder):
        with suppress(ValueError):  # The factory is the user's, and not one of torchvision's.
            return _info_from_torchvision(builder, arguments["weights"])
    return None


def _has_published_weights(network: Any) -> bool:
    """Return whether the network's first weights are in the file that timm would load."""
    from huggingface_hub import try_to_load_from_cache

    source = network.pretrained_cfg
    file = source.get("file") or source.get("hf_hub_id")
    file = file and (file if Path(file).exists() else try_to_load_from_cache(file, SAFETENSORS))
    if not isinstance(file, str | Path):
        return False
    first = next(weight for weight in network.parameters() if weight.ndim > 1)
    published, _ = read_weights(Path(file) / SAFETENSORS if Path(file).is_dir() else Path(file))
    return any(torch.equal(first, tensor.to(first.dtype)) for tensor in published.values())


def _from_timm(folder: Path) -> tuple[nn.Module, LibraryInfo]:
    import timm

    network = timm.create_model(f"local-dir:{folder}", pretrained=True)
    return network, _info_from_timm(network)


def _info_from_timm(network: Any) -> LibraryInfo:
    import timm.data

    data, names = timm.data.resolve_model_data_config(network), network.pretrained_cfg
    cropping = Cropping(
        tuple(data["input_size"][1:]),
        partial(_bytes_of, timm.data.create_transform(**data, normalize=False)),
    )
    classes: list[tuple[str, ...]] = [(str(name),) for name in names.get("label_names") or ()]
    # A new head of another size no longer has the classes that the settings name.
    if (outputs := network.num_classes) != names.get("num_classes", outputs):
        classes = []
    elif not classes and (subset := timm.data.infer_imagenet_subset(network)):
        classes = _imagenet_names(subset)
    traits = Traits("", "", cropping, tuple(classes), not outputs, bool(outputs))
    return LibraryInfo(list(data["mean"]), list(data["std"]), traits)


def _from_transformers(folder: Path) -> tuple[nn.Module, LibraryInfo]:
    """Build a transformers model's image side, and check that it gives the whole model's output."""
    import transformers

    config = config_of(folder)
    auto: Any = transformers.AutoModelForImageClassification
    if is_encoder(config):  # AutoModel would build such a tower without its projection.
        with_projection = [
            name for name in config.get("architectures") or () if "WithProjection" in name
        ]
        auto = (
            getattr(transformers, with_projection[0]) if with_projection else transformers.AutoModel
        )
    with silencing_transformers():
        model, report = auto.from_pretrained(
            folder, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
        )
    # A missing pooler is allowed. It would have random weights, so the class token is used instead.
    if missing := sorted(key for key in report["missing_keys"] if "pooler." not in key):
        raise RobustlensError(f"{folder} lacks {len(missing)} weights, such as {missing[0]}.")
    info = _info_from_processor(model, str(folder))
    assert info.traits.cropping is not None
    pixels = torch.randn(1, 3, *info.traits.cropping.shape)
    as_tensor = partial(_as_tensor, bool(report["missing_keys"]))
    with torch.no_grad():
        call = getattr(model.eval(), "get_image_features", model)
        expected = as_tensor(model, pixels, call(pixel_values=pixels))
        network = model if info.traits.is_classifier else getattr(model, "vision_model", model)
        network.register_forward_hook(as_tensor)
        if network is not model and hasattr(model, PROJECTION):
            network.add_module(PROJECTION, getattr(model, PROJECTION))
            network.register_forward_hook(_projected)
        output = network(pixels)
    if output.shape != expected.shape or not torch.allclose(output, expected, 1e-3, 1e-4):
        raise RobustlensError(
            f"The image tower of {folder} does not give the output of the whole model. Build the "
            "model in a factory of your own."
        )
    return network, info


def _info_from_processor(network: Any, origin: str) -> LibraryInfo:
    """Infer the standardisation and the channel order by giving the processor plain colours."""
    import transformers

    auto: Any = transformers.AutoImageProcessor
    with silencing_transformers():
        processor = auto.from_pretrained(origin, trust_remote_code=False, local_files_only=True)
    colours = "black", "white", "red", "lime", "blue", (51, 102, 204)
    images = [_processed(processor, Image.new("RGB", (96, 64), colour)) for colour in colours]
    height, width = images[0].shape[-2:]
    is_one_image = all(image.shape == (3, height, width) for image in images)
    low, high, *primaries, mixed = (image[..., height // 2, width // 2] for image in images)
    channels = tuple(((torch.stack(primaries) - low) / (high - low)).argmax(0).flatten().tolist())
    if not (
        is_one_image
        and sorted(channels) == list(RGB)
        and _processed(processor, Image.new("RGB", (64, 96))).shape == images[0].shape
        and torch.allclose(
            mixed, low.lerp(high, low.new_tensor((0.2, 0.4, 0.8))[[*channels]]), 0, 1e-4
        )
    ):
        raise RobustlensError(
            f"The image processor of {origin} does not resize images to one size and standardise "
            "them. Build the model in a factory of your own, which takes pixels in [0, 1]."
        )
    mean, std = (
        statistic.round(decimals=6).tolist()
        for statistic in (-low / (high - low), 1 / (high - low))
    )
    classifies = "ImageClassification" in type(network).__name__
    labels = [name for _, name in sorted(network.config.id2label.items())] if classifies else []
    levels = partial(_unstandardised, processor, low, high, channels)
    cropping = Cropping((height, width), partial(_bytes_of, levels))
    traits = Traits("", "", cropping, _class_names(labels), not classifies, classifies)
    return LibraryInfo(mean, std, traits, channels)


def _info_from_torchvision(builder: Callable[..., Any], weights: Any) -> LibraryInfo:
    import torchvision

    published = torchvision.models.get_model_weights(builder).verify(weights)
    preset = published.transforms()
    crop = Cropping(
        (preset.crop_size[0],) * 2, partial(_bytes_of, partial(_crop_as_torchvision, preset))
    )
    traits = Traits("", "", crop, _class_names(published.meta["categories"]), is_classifier=True)
    return LibraryInfo(list(preset.mean), list(preset.std), traits)


def _class_names(labels: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """Return each class's names. Labels that match ImageNet's, in order, also get WordNet ids.

    Placeholder labels such as "LABEL_3" name nothing, so they give no names.
    """
    if all(re.fullmatch(r"LABEL_\d+", label) for label in labels):
        return ()
    with suppress(ImportError):
        imagenet = _imagenet_names("imagenet-1k") if len(labels) == IMAGENET_CLASSES else []
        first_names = (label.partition(",")[0].casefold() for label in labels)
        matches = sum(
            first in names[1].casefold()
            for first, names in zip(first_names, imagenet, strict=False)
        )
        if matches > 0.95 * IMAGENET_CLASSES:
            return tuple((names[0], label) for label, names in zip(labels, imagenet, strict=True))
    return tuple((label,) for label in labels)


def _imagenet_names(subset: str) -> list[tuple[str, ...]]:
    """Return the WordNet id and the description of each class in a subset of ImageNet."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    return [(name, info.label_name_to_description(name, True)) for name in info.label_names()]


def _processed(processor: Any, image: Image.Image) -> Tensor:
    return torch.as_tensor(processor(image, return_tensors="pt")["pixel_values"][0]).double()


def _unstandardised(
    processor: Any, black: Tensor, white: Tensor, channels: tuple[int, ...], image: Image.Image
) -> Tensor:
    """Run the processor and undo all but its resizing, which gives RGB values in [0, 255].

    A processor's own switches do not turn off all of its other steps.
    """
    levels = 255 * (_processed(processor, image).permute(1, 2, 0) - black) / (white - black)
    return levels.permute(2, 0, 1)[np.argsort(channels).tolist()]


def _crop_as_torchvision(preset: Any, image: Image.Image) -> Tensor:
    from torchvision.transforms.v2 import functional as transforms

    resized = transforms.resize(image, preset.resize_size, preset.interpolation)
    return torch.as_tensor(
        transforms.pil_to_tensor(transforms.center_crop(resized, preset.crop_size))
    )


def _bytes_of(transform: Callable[[Image.Image], Tensor], image: Image.Image) -> Any:
    """Apply a transform that gives values in [0, 255], and return 8-bit pixels (H, W, 3)."""
    return transform(image).float().round().clamp(0, 255).permute(1, 2, 0).numpy().astype(np.uint8)


def _as_tensor(lacks_pooler: bool, network: nn.Module, _inputs: Any, output: Any) -> Tensor:
    """Reduce a transformers output to one tensor: the logits, or else the library's embedding.

    If the library gives no embedding, return the class token, or all tokens if there is no class
    token.
    """
    if isinstance(projected := getattr(output, "image_embeds", None), Tensor):
        return projected
    embedding: Tensor = output.last_hidden_state if lacks_pooler else embedding_in(output)
    has_class_token = any(name.endswith("cls_token") for name, _ in network.named_parameters())
    return embedding[:, 0] if embedding.ndim == 3 and has_class_token else embedding


def _projected(network: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
    return torch.as_tensor(network.get_submodule(PROJECTION)(output))


def _reorder_channels(channels: tuple[int, ...], _network: nn.Module, inputs: Inputs) -> Inputs:
    return inputs[0][:, list(channels)], *inputs[1:]


@torch.no_grad()
def _needs_fixed_size(network: nn.Module, shape: tuple[int, int]) -> bool:
    """Return whether the network fails on images of half the size that it was made for."""
    try:
        network(torch.zeros(1, 3, shape[0] // 2, shape[1] // 2))
    except (AssertionError, RuntimeError, ValueError):
        return True
    return False


def _resize_input(shape: tuple[int, int], _network: nn.Module, inputs: Inputs) -> Inputs:
    """Crop the centre of the images and resize it to `shape`, as a forward pre-hook.

    The gradient passes through this step, so an attack's budget applies to the original pixels.
    """
    from torchvision.transforms.v2 import functional as transforms

    if (images := inputs[0]).shape[2:] != shape:
        scale = min(have / want for have, want in zip(images.shape[2:], shape, strict=True))
        central = transforms.center_crop(images, [round(scale * side) for side in shape])
        images = transforms.resize(central, list(shape))
    return images, *inputs[1:]


@contextmanager
def silencing_transformers() -> Iterator[None]:
    """Silence the progress bar and the report that transformers prints for every model it loads."""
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
