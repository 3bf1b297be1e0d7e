"""Defines the target `pretrained` as a user's config would. It is not part of `all`."""

from dataclasses import replace

from robustlens.experiments.entries import Entry
from robustlens.experiments.own.figures import own_entries
from robustlens.settings import Settings, own

NAME = "pretrained"
CAPTION = (
    "The CKA of each block's output on clean and on attacked images. Each network is attacked "
    "through its own classifier, which for DINOv2 is a linear probe."
)
MODELS = {
    "ResNet-18": "hf://timm/resnet18.a1_in1k",
    "ViT-B-16": "hf://google/vit-base-patch16-224",
    "DINOv2-S": "hf://facebook/dinov2-small",
}


def pretrained_entry(settings: Settings) -> Entry:
    """Return the figure of clean-to-attacked CKA by layer in three pretrained networks."""
    sizes, eps = settings.pretrained, settings.large_images.linf.eps
    models: dict[str, dict[str, object]] = {
        name: {"checkpoint": location} for name, location in MODELS.items()
    }
    models["DINOv2-S"] |= {"head": "linear", "head_images": sizes.probe_images}
    attack = {"name": "linf", "eps": eps, "steps": sizes.steps}
    figure = {
        "kind": "curves",
        "title": "How an attack travels through three pretrained networks",
        "dataset": "imagenette",
        "images": sizes.images,
        "panels": [{"model": name, "attacks": attack} for name in MODELS],
    }
    study = {"datasets": {}, "labels": {}, "models": models, "figures": {NAME: figure}}
    (entry,) = own_entries(settings.model_copy(update={"own": own.Own.model_validate(study)}))
    return replace(entry, caption=CAPTION, origin="Pretrained models")
