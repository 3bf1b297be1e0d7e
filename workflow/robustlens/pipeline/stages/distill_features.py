"""Splits a layer's channels into robust and non-robust ones, for each image of an evaluation."""

from collections import defaultdict

import torch
from torch import Tensor

from robustlens.bottleneck import BATCH_SIZE
from robustlens.bottleneck.distillation import noise_for, predict_from
from robustlens.bottleneck.masks import Mask, Masks
from robustlens.bottleneck.split import Split, own_heads
from robustlens.bottleneck.taylor import expansion_errors
from robustlens.datasets.images import read_images
from robustlens.evaluation.stored import clean_and_attacked
from robustlens.pipeline.stages.networks import load_network
from robustlens.runtime.hardware.devices import best_device, to_float_images
from robustlens.runtime.progress import Progress
from robustlens.runtime.reading.classifier import classifying
from robustlens.specs import Distillation
from robustlens.storage import create_hdf5, open_hdf5


def run(spec: Distillation) -> None:
    """Fit the spec's masks, controls included, and store them with each part's predictions."""
    model = spec.evaluation.model
    network = load_network(model, 0 if spec.untrained else None)
    if spec.logit_scale:
        for parameter in next(iter(own_heads(network).values())).linear.parameters():
            parameter.detach().mul_(spec.logit_scale)
    split = Split.at(network, list(own_heads(network))[1] if spec.after_relu else spec.layer)
    clean, images = clean_and_attacked(spec.evaluation.path, model.dataset.path)
    with open_hdf5(spec.evaluation.path) as file:
        ids, labels = file["ids"][:], torch.from_numpy(file["labels"][:])

    def training_batch() -> tuple[Tensor, Tensor]:
        data = read_images(model.dataset.path, "train", len(ids))
        return to_float_images(torch.from_numpy(data.pixels[:])), torch.from_numpy(data.labels)

    mask_maker = Masks(split, images, clean, labels, spec.beta, spec.steps, training_batch)
    masks, progress = {}, Progress(spec.path.stem, len(spec.masks))
    for name in spec.masks:
        masks[name] = getattr(mask_maker, name)()
        progress.advance()
    columns = _measure(spec, mask_maker, masks) | {
        "labels": labels,
        "variance": mask_maker.fitted.variance,
    }
    for name, mask in masks.items():
        columns |= {
            f"masks/{name}/{key}": tensor
            for key, tensor in vars(mask).items()
            if tensor is not None
        }
    with create_hdf5(spec.path, spec.to_json()) as file:
        file.attrs.update(layer=split.layer, split="test", taylor_scales=spec.taylor_scales)
        file.update({name: column.numpy() for name, column in columns.items()}, ids=ids)


@torch.no_grad()
def _measure(spec: Distillation, mask_maker: Masks, masks: dict[str, Mask]) -> dict[str, Tensor]:
    """Return the per-image columns: predictions, pooled features and any Taylor errors.

    Each mask gets a prediction from its robust channels alone, and another from the rest.
    """
    split, device = mask_maker.split, best_device()
    columns: defaultdict[str, list[Tensor]] = defaultdict(list)
    with classifying(split.network, mask_maker.images[:1], mask_maker.labels[:1]):
        for rows in torch.arange(len(mask_maker.labels)).split(BATCH_SIZE):
            images, labels = mask_maker.images[rows].to(device), mask_maker.labels[rows].to(device)
            (features, logits), head = split.run(images), split.head(images)
            clean_logits = split.run(mask_maker.clean_images[rows].to(device))[1]
            batch_columns = {
                "prediction": logits.argmax(1),
                "clean_prediction": clean_logits.argmax(1),
                "runner_up": clean_logits.scatter(1, labels[:, None], -torch.inf).argmax(1),
                "pooled": features.mean((2, 3)),
            }
            if spec.logit_scale:
                batch_columns["confidence"] = logits.softmax(1).amax(1)
            for name, mask in masks.items():
                robust = mask.robust[rows].to(device)
                batch_columns[f"masks/{name}/robust_prediction"] = predict_from(
                    features, robust, head
                )
                batch_columns[f"masks/{name}/non_robust_prediction"] = predict_from(
                    features, ~robust, head
                )
            if spec.taylor_scales:
                sigma, robust = mask_maker.fitted.sigma[rows], mask_maker.fitted.robust[rows]
                noise = sigma.to(device) * noise_for(images, features.shape[1], 1, seed=-1)[0]
                batch_columns["taylor_errors"] = expansion_errors(
                    features, head, noise, robust.to(device), spec.taylor_scales
                )
            for name, column in batch_columns.items():
                columns[name].append(column.cpu())
    return {name: torch.cat(parts) for name, parts in columns.items()}
