"""Saves tiny models as their own libraries publish them, and images of their classes."""

from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf

LABELS = ["sky", "leaf, green thing", "sand", "brick", "night"]
COLOURS = {"brick": (200, 40, 30), "leaf": (30, 180, 40), "sky": (60, 90, 220)}
VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
VIT |= {"intermediate_size": 16, "image_size": 32, "initializer_range": 0.2}


def save_models_and_images():
    """Write the folders vit, dino, cnn and things into the working directory."""
    torch.manual_seed(0)
    config = transformers.ViTConfig(**VIT, id2label=dict(enumerate(LABELS)))
    transformers.ViTForImageClassification(config).save_pretrained("vit")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("vit")
    transformers.Dinov2Model(transformers.Dinov2Config(**VIT)).save_pretrained("dino")
    sizes = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
    transformers.BitImageProcessor(**sizes).save_pretrained("dino")
    stated = {"input_size": (3, 32, 32), "mean": (0.2, 0.3, 0.4), "num_classes": 5}
    network = timm.create_model("test_resnet", num_classes=5, pretrained_cfg_overlay=stated)
    save_for_hf(network, "cnn", {"label_names": LABELS}, safe_serialization=True)
    random = np.random.RandomState(0)
    for split, (name, colour) in (
        (s, entry) for s in ("train", "val") for entry in COLOURS.items()
    ):
        (folder := Path("things", split, name)).mkdir(parents=True)
        for number in range(15):
            pixels = colour + 50 * random.randn(36 + number, 50, 3)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number:02}.png")
