"""Tests model families with random weights, each against its own library.

The preprocessing, the logits and the embedding must match the library's, or the model is refused.
"""

import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers as tf
from PIL import Image

import robustlens as rl
from robustlens.runtime.reading.features import output_and_features
from robustlens.runtime.reading.layout import is_leaf

pytestmark = pytest.mark.usefixtures("in_empty_folder")

NAMES = {"id2label": {0: "cat", 1: "dog"}, "label2id": {"cat": 0, "dog": 1}}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TOKENS = LAYERS | {"intermediate_size": 16, "image_size": 32, "patch_size": 8}
TEXT = LAYERS | {"intermediate_size": 16, "vocab_size": 9, "bos_token_id": 1, "eos_token_id": 2}
TOWERS = {"vision_config": TOKENS, "text_config": TEXT | {"pad_token_id": 0}}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
WINDOWS = {
    "image_size": 32,
    "embed_dim": 8,
    "depths": [1, 1],
    "num_heads": [1, 2],
    "window_size": 2,
}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
SHORTEST = {"size": {"shortest_edge": 32}}

# Each family has its config's settings, its image processor's name, and the processor's settings.
CLASSIFIERS = {
    "ViT": (TOKENS, "ViT", SQUARE),
    "DeiT": (TOKENS, "DeiT", {"size": {"height": 36, "width": 36}, "crop_size": SQUARE["size"]}),
    "Beit": (TOKENS, "Beit", SQUARE | {"do_center_crop": False}),
    "Dinov2": (TOKENS, "Bit", CROPPED),
    "Swin": (WINDOWS, "ViT", SQUARE),
    "ConvNext": (STAGES | {"num_stages": 2}, "ConvNext", SHORTEST),
    "ResNet": (STAGES | {"embedding_size": 8}, "ConvNext", SHORTEST),
    "RegNet": (STAGES | {"embedding_size": 8, "groups_width": 4}, "ConvNext", SHORTEST),
    "MobileNetV2": ({"depth_multiplier": 0.25, "initializer_range": 0.3}, "MobileNetV2", CROPPED),
    "MobileViT": (
        {"image_size": 32, "hidden_sizes": [16] * 3, "neck_hidden_sizes": [8] * 6 + [16]},
        "MobileViT",
        CROPPED,
    ),
    "EfficientNet": (
        {"width_coefficient": 0.25, "depth_coefficient": 0.1, "hidden_dim": 320},
        "EfficientNet",
        SQUARE,
    ),
    "CLIP": (TOWERS, "CLIP", CROPPED),
    "Siglip": (TOWERS, "Siglip", SQUARE),
}


def joint(model, pixels):
    features = model.get_image_features(pixel_values=pixels)
    return getattr(features, "pooler_output", features)


def pooled(model, pixels):
    return model(pixels).pooler_output.flatten(1)


# Each encoder has its config, its image processor, and the embedding as its library documents it.
ENCODERS = {
    "CLIPModel": (tf.CLIPConfig(**TOWERS, projection_dim=8), "CLIP", CROPPED, joint),
    "SiglipModel": (tf.SiglipConfig(**TOWERS), "Siglip", SQUARE, joint),
    "CLIPVisionModel": (tf.CLIPVisionConfig(**TOKENS), "CLIP", CROPPED, pooled),
    "CLIPVisionModelWithProjection": (
        tf.CLIPVisionConfig(**TOKENS, projection_dim=8),
        *("CLIP", CROPPED, lambda model, pixels: model(pixels).image_embeds),
    ),
    "Dinov2Model": (tf.Dinov2Config(**TOKENS), "Bit", CROPPED, pooled),
    "SwinModel": (tf.SwinConfig(**WINDOWS), "ViT", SQUARE, pooled),
    "ResNetModel": (tf.ResNetConfig(**STAGES, embedding_size=8), "ConvNext", SHORTEST, pooled),
}
TIMM = [
    *("test_resnet", "test_vit", "test_vit3", "test_convnext", "test_efficientnet", "test_nfnet"),
    *("test_byobnet", "test_mambaout", "mobilenetv3_small_050", "levit_128s", "mobilevit_xxs"),
    "deit_tiny_distilled_patch16_224",
]
TORCHVISION = {  # Maps each model to the layer that gives its logits.
    "shufflenet_v2_x0_5": "fc",
    "squeezenet1_1": "classifier.1",
    "mobilenet_v3_small": "classifier.3",
    "regnet_y_400mf": "fc",
}


@pytest.fixture
def pictures():
    images = []
    for seed, (name, shape) in enumerate({"cat": (48, 40, 3), "dog": (41, 66, 3)}.items()):
        images.append(Image.fromarray(np.random.RandomState(seed).randint(0, 256, shape, "u1")))
        Path("pets", name).mkdir(parents=True)
        images[-1].save(f"pets/{name}/0.png")
    return images


def assert_close(actual, expected):
    """Compare with a tolerance relative to the largest value, since outputs can all be tiny."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3 * float(expected.abs().max()))


@torch.no_grad()
def assert_agrees(loaded, pixels, output, embedding):
    images = rl.load_images("pets", model=loaded, classes={"cat": 0, "dog": 1})[:][0]
    actual, features = output_and_features(loaded, images, output is not embedding)
    # The first convolution is handed what the library's preprocessing made, perhaps with padding.
    first = next(
        layer
        for layer in loaded.modules()
        if getattr(layer, "in_channels", 0) == 3 and is_leaf(layer)
    )
    _, received = with_input_of(first, lambda: loaded(images))
    assert_close(received[..., : pixels.shape[2], : pixels.shape[3]], pixels)
    assert_close(actual, output)
    assert_close(features, embedding)


def with_input_of(layer, call):
    inputs = []
    with torch.no_grad(), layer.register_forward_pre_hook(lambda _, args: inputs.append(args[0])):
        return call(), inputs[0]


def saved(model, processor_name, settings, pictures):
    processor = getattr(tf, f"{processor_name}ImageProcessor")(**settings)
    for part in (model.eval(), processor):
        part.save_pretrained("model")
    return processor(pictures, return_tensors="pt")["pixel_values"]


@pytest.mark.parametrize("family", CLASSIFIERS)
def test_a_classifier_of_transformers(family, pictures):
    settings, *processor = CLASSIFIERS[family]
    config = getattr(tf, f"{family}Config")(**settings, **NAMES)
    model = getattr(tf, f"{family}ForImageClassification")(config)
    pixels = saved(model, *processor, pictures)
    last = [layer for layer in model.classifier.modules() if isinstance(layer, torch.nn.Linear)][-1]
    logits, embedding = with_input_of(last, lambda: model(pixels).logits)
    assert_agrees(rl.load_model("model"), pixels, logits, embedding)


@pytest.mark.parametrize("family", ENCODERS)
def test_an_encoder_of_transformers(family, pictures):
    config, *processor, embed = ENCODERS[family]
    pixels = saved(model := getattr(tf, family)(config), *processor, pictures)
    embedding = embed(model, pixels).detach()
    assert_agrees(rl.load_model("model"), pixels, embedding, embedding)


@pytest.mark.parametrize("name", TIMM)
def test_a_model_of_timm(name, pictures):
    model = timm.create_model(name, num_classes=2).eval().requires_grad_(False)
    timm.models._hub.save_for_hf(model, "model", safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = torch.stack(list(map(transform, pictures)))
    embedding = model.forward_head(model.forward_features(pixels), pre_logits=True)
    assert_agrees(rl.load_model("model"), pixels, model(pixels), embedding)


@pytest.mark.parametrize("name", TORCHVISION)
def test_a_model_of_torchvision(name, pictures, monkeypatch):
    model = torchvision.models.get_model(name).eval()
    weights = torchvision.models.get_model_weights(name).DEFAULT
    monkeypatch.setattr(type(weights), "get_state_dict", lambda *_, **__: model.state_dict())
    pixels = torch.stack(list(map(weights.transforms(), pictures)))
    logits, embedding = with_input_of(model.get_submodule(TORCHVISION[name]), lambda: model(pixels))
    loaded = rl.load_model(
        None, factory=f"torchvision.models:{name}", arguments={"weights": "DEFAULT"}
    )
    assert_agrees(loaded, pixels, logits, embedding)


def test_a_processor_that_gives_no_one_size_is_refused(pictures):
    model = tf.ViTForImageClassification(tf.ViTConfig(**TOKENS, **NAMES))
    saved(model, "CLIP", SHORTEST | {"do_center_crop": False}, pictures[:1])
    with pytest.raises(rl.RobustlensError, match="does not resize images to one size"):
        rl.load_model("model")


def test_weights_that_timm_did_not_publish_need_their_own_standardisation():
    arguments = {"model_name": "test_resnet", "num_classes": 2}
    model, images = timm.create_model(**arguments).eval(), torch.rand(2, 3, 32, 32)
    torch.save(model.state_dict(), "own.pt")
    described = {"factory": "timm:create_model", "arguments": arguments}
    with pytest.raises(rl.RobustlensError, match="mean"):
        rl.load_model("own.pt", **described)
    assert_close(
        rl.load_model("own.pt", **described, mean=0, std=1)(images), model(images).detach()
    )


@pytest.mark.parametrize(("family", "has_one"), [("SiglipVision", False), ("CLIPVision", True)])
def test_only_a_model_with_a_class_token_can_be_pooled_by_it(family, has_one):
    model = getattr(tf, f"{family}Model")(getattr(tf, f"{family}Config")(**TOKENS)).eval()

    def compare():
        return rl.compare(model, model, torch.rand(16, 3, 32, 32), layers=":blocks", pool="cls")

    if has_one:
        np.testing.assert_allclose(np.diag(compare().to_frame()), 1, atol=1e-4)
    else:
        with pytest.raises(rl.RobustlensError, match="class token"):
            compare()


def test_a_cached_model_that_lacks_a_shard_is_fetched_again(monkeypatch):
    model = tf.ViTForImageClassification(tf.ViTConfig(**TOKENS, **NAMES))
    tf.ViTImageProcessor(**SQUARE).save_pretrained("whole")
    model.save_pretrained("whole", max_shard_size="16KB")
    max(Path(shutil.copytree("whole", "cached")).glob("*.safetensors")).unlink()

    def snapshot_download(*_, local_files_only=False, **__):
        return str(Path("cached" if local_files_only else "whole").absolute())

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    assert rl.load_model("hf://owner/vit")(torch.rand(1, 3, 32, 32)).shape == (1, 2)
