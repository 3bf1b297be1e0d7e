"""Estimates from a job's spec the operations that it runs, and the memory and disk it needs."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from robustlens import specs
from robustlens.attacks import ATTACKS
from robustlens.datasets import DATASETS
from robustlens.datasets.pixels import MOST_HELD
from robustlens.datasets.public.corruptions import CORRUPTIONS, SEVERITIES
from robustlens.evaluation import EFFORTS, PGD_STEPS
from robustlens.models.loading import hub
from robustlens.pipeline.planning.sizes import (
    Architecture,
    Size,
    architecture_of,
    runnable_or_fallback,
    size_at,
)
from robustlens.runtime.hardware.memory import GB, GPU_MARGIN
from robustlens.similarity import MEASURES
from robustlens.specs import audits
from robustlens.storage import WEIGHTS
from robustlens.training import LOSSES, LossKind

PROCESS_BYTES = GB  # Python and its libraries
MOST_PIXELS_ON_GPU = 3 * GB  # the most image data that a training holds on a 16 GB GPU
IMAGENET_CLASSES = 1000
# Each of these masks needs a further fit of the bottleneck, beside the fit for the true label.
FITTED_MASKS = ("wrong_label", "predicted_label", "other_seed", "clean_image", "training_vote")


Kind = Literal["training", "searching", "measuring", "rendering", "product", "elementwise"]


class Operation(NamedTuple):
    """An `Operation` is a unit of work, whose duration `speed.py` measures.

    The kinds "training", "searching" (within an attack) and "measuring" are one image's forward or
    backward pass through `subject`. The first two use bfloat16 where the device supports it
    natively. "rendering" is an attack's own arithmetic for one image and one step, and `subject`
    then names the attack. "product" is one floating-point operation of a matrix product, and
    "elementwise" is a few simple operations on one value. `side` is the images' side in pixels.
    """

    kind: Kind
    subject: Architecture = ""
    side: int = 0


Work = dict[Operation, float]  # how often each operation runs
PRODUCT, ELEMENTWISE = Operation("product"), Operation("elementwise")


@dataclass(frozen=True)
class Cost:
    """A `Cost` is one job's estimated work, and the disk and memory that it needs in bytes."""

    work: Work = field(default_factory=dict)
    disk: float = 0
    memory: float = 0  # on the host, beyond `PROCESS_BYTES`
    device_memory: float = 0  # on the GPU or, where there is no GPU, on the host
    setting: str = ""  # the setting to lower if the job is too large
    min_gpu_memory: float = 0  # even with activations recomputed and attacks run in chunks


def is_trained(result: specs.Result) -> bool:
    """Return whether `result` is a model whose final weights are already on disk."""
    return isinstance(result, specs.Model) and (result.folder / WEIGHTS).exists()


def cost_of(result: specs.Result) -> Cost:
    """Estimate the cost of the job that makes `result`. A job of negligible cost gets zeros."""
    match result:
        case specs.Dataset():
            pixels = sum(_image_counts(result)) * 3 * result.size**2
            # A user's images, and those that are resized for a model, are prepared in chunks.
            host_bytes = 0 if result.own else 4 * min(pixels, _unfitted_pixels(result))
            return Cost(
                {ELEMENTWISE: pixels}, pixels, host_bytes, 0, "datasets.digits or large_images"
            )
        case specs.Model() if not is_trained(result):
            return _training(result)
        case specs.ImportedModel():
            clean = _evaluation(specs.Evaluation(result, _image_counts(result.dataset)[1]))
            weight_bytes = 4 * _size_of(result).weights
            return Cost(
                clean.work,
                2 * weight_bytes,
                4 * weight_bytes,
                clean.device_memory,
                "robustbench",
                clean.min_gpu_memory,
            )
        case specs.OwnModel():
            return _import(result)
        case specs.ModelComparison():
            return _comparison(specs.Comparison(result.stores, result.stores, result.metric))
        case specs.Evaluation():
            return _evaluation(result)
        case audits.Audit(norm="spatial"):
            return _evaluation(
                specs.Evaluation(result.model, result.images, specs.Attack("spatial"))
            )
        case audits.Certification():
            # This assumes that a quarter of the images are misclassified, and so stop early.
            return _repeated_passes(result.model, result.images, 0.75 * result.samples, "searching")
        case audits.Audit():
            # This assumes that half of the images withstand the first attack.
            return _repeated_passes(
                result.model, result.images, EFFORTS[result.effort].passes / 2, "searching"
            )
        case audits.Transfer():
            passes = 2 * PGD_STEPS + 2 * len(result.models)
            costs = [_repeated_passes(model, result.images, passes) for model in result.models]
            largest = max(costs, key=lambda cost: cost.device_memory)
            return replace(largest, work=total(*(cost.work for cost in costs)))
        case audits.Corruptions():
            return _repeated_passes(result.model, result.images, len(CORRUPTIONS) * len(SEVERITIES))
        case specs.Extraction():
            return _extraction(result)
        case specs.Comparison():
            return _comparison(result)
        case specs.Distillation():
            return _distillation(result)
        case specs.Inversion():
            model = result.clean.evaluation.model
            tiles = 4 * len(result.attacked) * len(result.blends)
            work = {_pass("measuring", model): 2.0 * tiles * result.steps}
            return Cost(work, device_memory=4 * tiles * _size_of(model).values)
    return Cost()


def _image_counts(dataset: specs.Dataset) -> tuple[int, int]:
    """Return the numbers of training and test images. A sample counts as the whole dataset."""
    train, test = dataset.own.counts if dataset.own else DATASETS.find(dataset.name).counts
    train = dataset.train_images or train
    limit = dataset.fitting.train_images if dataset.fitting else None
    return train if limit is None else min(limit, train), test


def _unfitted_pixels(dataset: specs.Dataset) -> int:
    """Return the dataset's number of pixel values before it is resized or cropped for a model."""
    kind = DATASETS.find(dataset.name)
    return sum(_image_counts(replace(dataset, fitting=None))) * 3 * (kind.side or dataset.size) ** 2


def _import(model: specs.OwnModel) -> Cost:
    """Estimate the cost of importing a user's model, including any linear probe fitted to it."""
    path = Path(model.location)
    files = hub.files_of(path) if model.origin else [path] * bool(model.location)
    size = sum(file.stat().st_size for file in files) or GB // 2
    probing = (
        _repeated_passes(model, 32, _image_counts(model.dataset)[0] / 32)
        if model.head == "linear"
        else Cost()
    )
    return replace(probing, disk=size, memory=4 * size, setting="the size of its checkpoint")


def _size_of(model: specs.Network) -> Size:
    return size_at(architecture_of(model), model.dataset.size)


def _pass(kind: Kind, model: specs.Network) -> Operation:
    """Return the operation that is one image's forward or backward pass through `model`."""
    return Operation(
        kind, runnable_or_fallback(architecture_of(model), model.dataset.size), model.dataset.size
    )


def _attack_work(
    kind: Kind, model: specs.Network, attack: specs.Attack | None, images: float
) -> Work:
    """Return the work of running `attack` on this many `images`."""
    if attack is None:
        return {}
    declaration = ATTACKS.find(attack.name)
    passes = images * declaration.passes(
        declaration.completed(attack.settings)
        | {"classes": _classes(model), "trains": kind == "training"}
    )
    kind = "searching" if kind == "measuring" and declaration.may_round else kind
    rendering = Operation("rendering", attack.name, model.dataset.size)
    return {_pass(kind, model): passes} | ({rendering: passes / 2} if declaration.renders else {})


def _classes(model: specs.Network) -> int:
    dataset = model.dataset
    if dataset.fitting and dataset.fitting.labels == "outputs":
        return IMAGENET_CLASSES  # as most pretrained models have
    return dataset.own.class_count if dataset.own else DATASETS.find(dataset.name).classes


def total(*parts: Work) -> Work:
    """Add up the counts of each operation in `parts`."""
    summed: Counter[Operation] = Counter()
    for part in parts:
        summed.update(part)
    return dict(summed)


def _training(model: specs.Model) -> Cost:
    recipe, objective, size = model.recipe, model.objective, _size_of(model)
    train, test = _image_counts(model.dataset)
    epochs = recipe.epochs - (model.freeze.epoch if model.freeze else 0)
    attacked_images = train * min(epochs, recipe.epochs * (1 - objective.clean_start))
    loss = LOSSES.find(objective.name)
    views = loss.views + bool(objective.clean_weight)
    validated_images = epochs * (min(recipe.validated, test) + recipe.held_out)
    work = total(
        {_pass("training", model): 3 * (train * epochs + (views - 1) * attacked_images)},
        *(
            _attack_work("training", model, _attack_as_run_by(loss, attack), attacked_images)
            for attack in objective.attacks
        ),
        {_pass("measuring", model): 2 * validated_images},
        *(
            _attack_work("measuring", model, attack, validated_images)
            for attack in objective.attacks
        ),
    )
    branches = 0 if model.freeze else len(recipe.branch_epochs)
    copies = 2 + (epochs * recipe.snapshots + 2 * branches) * recipe.watched
    batch_size = math.ceil(recipe.batch_size / recipe.gpus)
    images_held = batch_size * loss.passes_held(objective)
    recomputed = images_held * size.saved_between + batch_size * size.saved_in_a_block
    least_activations = max(min(recomputed, images_held * size.saved), _forward_bytes(model))
    # Images that do not fit are read from the disk, a batch at a time.
    pixels = (train + test) * 3 * model.dataset.size**2
    on_host, on_gpu = min(pixels, 2 * MOST_HELD), min(pixels, MOST_PIXELS_ON_GPU)
    batch = max(views * recipe.batch_size, _evaluation_batch(model))
    return Cost(
        work,
        disk=4 * size.weights * copies,
        memory=recipe.gpus * (2 * on_host + 16 * size.weights + PROCESS_BYTES) - PROCESS_BYTES,
        device_memory=3 * batch * size.values + 16 * size.weights,
        setting="training.batch_size, training.epochs or the network's width",
        min_gpu_memory=GPU_MARGIN * (least_activations + 20 * size.weights) + 1.3 * on_gpu,
    )


def _attack_as_run_by(loss: LossKind, attack: specs.Attack) -> specs.Attack:
    """Return `attack` with the number of steps that this loss runs it for."""
    return replace(attack, steps=loss.attack_steps or attack.steps)


def _evaluation_batch(model: specs.Network) -> int:
    return max(256 * 32**2 // model.dataset.size**2, 32)


def _forward_bytes(model: specs.Network, batch: int | None = None) -> float:
    """Return the bytes that a forward pass without gradients needs.

    Such a pass holds about three of its largest outputs at once.
    """
    return 12.0 * (batch or _evaluation_batch(model)) * _size_of(model).widest


def _evaluation(spec: specs.Evaluation) -> Cost:
    model, pixels = spec.model, 3 * spec.model.dataset.size**2
    count = min(spec.images, _image_counts(model.dataset)[spec.split == "test"])
    images = count * max(len(spec.epochs), 1)
    work = total(
        {_pass("measuring", model): images * (2 if spec.attack else 1)},
        _attack_work("measuring", model, spec.attack, images),
    )
    bytes_per_image = 4 * pixels if spec.attack and spec.split == "test" else 0
    device_bytes = 3 * min(count, _evaluation_batch(model)) * _size_of(model).values
    # The NRF attacks read a layer's output for the whole batch, and so cannot run in chunks.
    needs_whole_batch = spec.attack and "mask_steps" in ATTACKS.find(spec.attack.name).settings
    least_activations = (
        _evaluation_batch(model) * _size_of(model).saved
        if needs_whole_batch
        else _forward_bytes(model)
    )
    on_gpu = GPU_MARGIN * least_activations + 8 * _size_of(model).weights
    host_bytes = 2 * min(count * pixels, MOST_HELD)
    return Cost(
        work,
        images * (bytes_per_image + 60),
        host_bytes,
        device_bytes,
        "evaluation.test_images",
        on_gpu,
    )


def _repeated_passes(
    model: specs.Network, images: int, passes: float, kind: Kind = "measuring"
) -> Cost:
    """Estimate the cost of a measurement that runs `passes` passes for each image.

    The measurement is taken to store a few numbers for each image.
    """
    one_pass = _evaluation(specs.Evaluation(model, images))
    work = {_pass(kind, model): passes * sum(one_pass.work.values())}
    return replace(one_pass, work=work, disk=4 * one_pass.disk, setting="the figure's `images`")


def _store_dimensions(spec: specs.Extraction) -> tuple[int, int, int]:
    """Return a store's number of images, its largest batch, and its layers in each snapshot."""
    images = min(spec.images, _image_counts(spec.model.dataset)[1])
    batch = math.ceil(images / math.ceil(images / spec.batch_size))
    return images, batch, len(spec.layers) if spec.layers else _size_of(spec.model).taps


def _extraction(spec: specs.Extraction) -> Cost:
    size, snapshots = _size_of(spec.model), max(len(spec.epochs), 1)
    images, batch, taps = _store_dimensions(spec)
    values, images_run = size.values * taps / size.taps, images * spec.passes * snapshots
    entries = images_run * taps * (batch + 1) / 2
    raw_bytes = 4 * values if spec.activations == "raw" else 0
    return Cost(
        {
            _pass("measuring", spec.model): images_run,
            PRODUCT: images_run * batch * values,
            ELEMENTWISE: entries + images_run * values / 4,
        },
        disk=4 * entries + raw_bytes * images * snapshots,
        memory=(10 * taps + 32) * batch**2 + 2 * raw_bytes * batch,
        device_memory=16 * batch * size.widest,
        setting="similarity.batch_size, similarity.passes or similarity.subspace_images",
        min_gpu_memory=GPU_MARGIN * _forward_bytes(spec.model, batch) + 4 * size.weights,
    )


def _comparison(spec: specs.Comparison) -> Cost:
    images, batch, _ = _store_dimensions(spec.left[0])
    left, right = (
        sum(
            len(spec.layers or range(_store_dimensions(store)[2])) * max(len(store.epochs), 1)
            for store in side
        )
        for side in (spec.left, spec.right)
    )
    taps = left if spec.left == spec.right else left + right
    measure = MEASURES.find(spec.metric)
    if measure.is_batched:
        entries = images * spec.left[0].passes * batch / 2
        work = {PRODUCT: 4 * left * right * entries, ELEMENTWISE: 2 * taps * entries}
        return Cost(work, 8 * left * right, 14 * taps * batch**2, 0, "similarity.batch_size")
    size = _size_of(spec.left[0].model)
    # Decomposing an n by n matrix takes about as long as 100 n^3 operations of a matrix product.
    pairs = left * right * (1.5 if measure.needs_baseline else 0.5)
    decompositions = taps + (pairs if measure.decomposes_pairs else 0)
    work = {PRODUCT: 100 * decompositions * images**3 + 4 * images**2 * size.values}
    if measure.gram:
        work[ELEMENTWISE] = pairs * images**2
        return Cost(work, 8 * left * right, 40 * taps * images**2, 0, "the figure's `images`")
    # A measure that keeps only a few directions holds one whole layer at a time. Any other measure
    # holds a full basis for each layer.
    directions = measure.completed({}).get("components", images)
    memory = (
        8 * taps * images * directions + (16 if directions == images else 6) * images * size.widest
    )
    return Cost(work, 8 * left * right, memory, 0, "similarity.subspace_images")


def _distillation(spec: specs.Distillation) -> Cost:
    model = spec.evaluation.model
    images = min(spec.evaluation.images, _image_counts(model.dataset)[1])
    fits, size = 1 + len(set(spec.masks) & set(FITTED_MASKS)), _size_of(model)
    work = {
        _pass("measuring", model): images * (fits + 2.0),
        ELEMENTWISE: images * fits * spec.steps * size.last / 2,
    }
    memory = 12 * images * 3 * model.dataset.size**2
    device_bytes = 16 * _evaluation_batch(model) * size.widest
    return Cost(
        work, 4_000 * images * fits, memory, device_bytes, "bottleneck.images", device_bytes
    )
