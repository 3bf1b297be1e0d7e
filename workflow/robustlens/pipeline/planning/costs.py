"""What each job takes, estimated from its spec: operations, and bytes of memory and of disk."""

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
from robustlens.pipeline.planning.sizes import Size, Subject, size_at, subject_of, usable
from robustlens.runtime.hardware.memory import GB, GPU_MARGIN
from robustlens.similarity import MEASURES
from robustlens.specs import audits
from robustlens.storage import WEIGHTS
from robustlens.training import LOSSES, LossKind

PROCESS_BYTES = GB  # Python and its libraries
MOST_PIXELS_ON_GPU = 3 * GB  # what a training holds of its images on a card of 16 GB
IMAGENET_CLASSES = 1000
FITTED_MASKS = ("wrong_label", "predicted_label", "other_seed", "clean_image", "training_vote")


Kind = Literal["training", "searching", "measuring", "rendering", "product", "elementwise"]


class Operation(NamedTuple):
    """A unit of work, whose time speed.py measures.

    "training", "searching" and "measuring" are one image's pass through `subject`, forward or
    backward. The first two use bfloat16 where it is native. "rendering" is one image's step under
    that threat model. "product" is one floating-point operation of a matrix product, and
    "elementwise" one value through a few plain ones.
    """

    kind: Kind
    subject: Subject = ""
    side: int = 0


Work = dict[Operation, float]
PRODUCT, ELEMENTWISE = Operation("product"), Operation("elementwise")


@dataclass(frozen=True)
class Cost:
    work: Work = field(default_factory=dict)
    disk: float = 0
    memory: float = 0  # of the host, beyond the process itself
    device_memory: float = 0  # the host's too, where there is no GPU
    setting: str = ""  # what to lower if it is too large
    least_on_gpu: float = 0  # bytes, with recomputed activations and attacks in pieces


def is_trained(result: specs.Result) -> bool:
    return isinstance(result, specs.Model) and (result.folder / WEIGHTS).exists()


def cost_of(result: specs.Result) -> Cost:
    match result:
        case specs.Dataset():
            pixels = sum(_counts(result)) * 3 * result.size**2
            # A user's images, and those that are resized for a model, are prepared in chunks.
            held = 0 if result.own else 4 * min(pixels, _unfitted_pixels(result))
            return Cost({ELEMENTWISE: pixels}, pixels, held, 0, "datasets.digits or large_images")
        case specs.Model() if not is_trained(result):
            return _training(result)
        case specs.ImportedModel():
            clean = _evaluation(specs.Evaluation(result, _counts(result.dataset)[1]))
            size = 4 * _shape(result).weights
            return Cost(
                clean.work,
                2 * size,
                4 * size,
                clean.device_memory,
                "robustbench",
                clean.least_on_gpu,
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
            # This assumes that a quarter of the images are answered wrongly, and so left early.
            return _passing(result.model, result.images, 0.75 * result.samples, "searching")
        case audits.Audit():
            # This assumes that half of the images withstand the first attack.
            return _passing(
                result.model, result.images, EFFORTS[result.effort].passes / 2, "searching"
            )
        case audits.Transfer():
            passes = 2 * PGD_STEPS + 2 * len(result.models)
            each = [_passing(model, result.images, passes) for model in result.models]
            largest = max(each, key=lambda cost: cost.device_memory)
            return replace(largest, work=total(*(cost.work for cost in each)))
        case audits.Corruptions():
            return _passing(result.model, result.images, len(CORRUPTIONS) * len(SEVERITIES))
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
            return Cost(work, device_memory=4 * tiles * _shape(model).values)
    return Cost()


def _counts(dataset: specs.Dataset) -> tuple[int, int]:
    """A sample is costed as the whole set."""
    train, test = dataset.own.counts if dataset.own else DATASETS.find(dataset.name).counts
    train = dataset.train_images or train
    kept = dataset.fitting.train_images if dataset.fitting else None
    return train if kept is None else min(kept, train), test


def _unfitted_pixels(dataset: specs.Dataset) -> int:
    kind = DATASETS.find(dataset.name)
    return sum(_counts(replace(dataset, fitting=None))) * 3 * (kind.side or dataset.size) ** 2


def _import(model: specs.OwnModel) -> Cost:
    path = Path(model.location)
    files = hub.files_of(path) if model.origin else [path] * bool(model.location)
    size = sum(file.stat().st_size for file in files) or GB // 2
    probing = (
        _passing(model, 32, _counts(model.dataset)[0] / 32) if model.head == "linear" else Cost()
    )
    return replace(probing, disk=size, memory=4 * size, setting="the size of its checkpoint")


def _shape(model: specs.Network) -> Size:
    return size_at(subject_of(model), model.dataset.size)


def _pass(kind: Kind, model: specs.Network) -> Operation:
    return Operation(kind, usable(subject_of(model), model.dataset.size), model.dataset.size)


def _attacking(
    kind: Kind, model: specs.Network, attack: specs.Attack | None, images: float
) -> Work:
    if attack is None:
        return {}
    declared = ATTACKS.find(attack.name)
    passes = images * declared.passes(
        declared.completed(attack.settings)
        | {"classes": _classes(model), "trains": kind == "training"}
    )
    kind = "searching" if kind == "measuring" and declared.may_round else kind
    rendering = Operation("rendering", attack.name, model.dataset.size)
    return {_pass(kind, model): passes} | ({rendering: passes / 2} if declared.renders else {})


def _classes(model: specs.Network) -> int:
    dataset = model.dataset
    if dataset.fitting and dataset.fitting.labels == "outputs":
        return IMAGENET_CLASSES  # as most pretrained models have
    return dataset.own.class_count if dataset.own else DATASETS.find(dataset.name).classes


def total(*parts: Work) -> Work:
    summed: Counter[Operation] = Counter()
    for part in parts:
        summed.update(part)
    return dict(summed)


def _training(model: specs.Model) -> Cost:
    recipe, objective, shape = model.recipe, model.objective, _shape(model)
    train, test = _counts(model.dataset)
    epochs = recipe.epochs - (model.freeze.epoch if model.freeze else 0)
    attacked = train * min(epochs, recipe.epochs * (1 - objective.clean_start))
    loss = LOSSES.find(objective.name)
    views = loss.views + bool(objective.clean_weight)
    validated = epochs * (min(recipe.validated, test) + recipe.held_out)
    work = total(
        {_pass("training", model): 3 * (train * epochs + (views - 1) * attacked)},
        *(_attacking("training", model, _as_in(loss, one), attacked) for one in objective.attacks),
        {_pass("measuring", model): 2 * validated},
        *(_attacking("measuring", model, one, validated) for one in objective.attacks),
    )
    branches = 0 if model.freeze else len(recipe.branch_epochs)
    copies = 2 + (epochs * recipe.snapshots + 2 * branches) * recipe.watched
    batch_size = math.ceil(recipe.batch_size / recipe.gpus)
    held = batch_size * loss.passes_held(objective)
    recomputed = held * shape.saved_between + batch_size * shape.saved_in_a_block
    least = max(min(recomputed, held * shape.saved), _without_gradient(model))
    # Images that do not fit are read from the disk, a batch at a time.
    pixels = (train + test) * 3 * model.dataset.size**2
    on_host, on_gpu = min(pixels, 2 * MOST_HELD), min(pixels, MOST_PIXELS_ON_GPU)
    batch = max(views * recipe.batch_size, _evaluation_batch(model))
    return Cost(
        work,
        disk=4 * shape.weights * copies,
        memory=recipe.gpus * (2 * on_host + 16 * shape.weights + PROCESS_BYTES) - PROCESS_BYTES,
        device_memory=3 * batch * shape.values + 16 * shape.weights,
        setting="training.batch_size, training.epochs or the network's width",
        least_on_gpu=GPU_MARGIN * (least + 20 * shape.weights) + 1.3 * on_gpu,
    )


def _as_in(loss: LossKind, attack: specs.Attack) -> specs.Attack:
    return replace(attack, steps=loss.attack_steps or attack.steps)


def _evaluation_batch(model: specs.Network) -> int:
    return max(256 * 32**2 // model.dataset.size**2, 32)


def _without_gradient(model: specs.Network, batch: int | None = None) -> float:
    """A pass holds about three of its largest outputs at once."""
    return 12.0 * (batch or _evaluation_batch(model)) * _shape(model).widest


def _evaluation(spec: specs.Evaluation) -> Cost:
    model, pixels = spec.model, 3 * spec.model.dataset.size**2
    count = min(spec.images, _counts(model.dataset)[spec.split == "test"])
    images = count * max(len(spec.epochs), 1)
    work = total(
        {_pass("measuring", model): images * (2 if spec.attack else 1)},
        _attacking("measuring", model, spec.attack, images),
    )
    kept = 4 * pixels if spec.attack and spec.split == "test" else 0
    working = 3 * min(count, _evaluation_batch(model)) * _shape(model).values
    # The NRF family reads a layer of the whole batch, and so cannot go in pieces.
    is_whole = spec.attack and "mask_steps" in ATTACKS.find(spec.attack.name).settings
    least = _evaluation_batch(model) * _shape(model).saved if is_whole else _without_gradient(model)
    on_gpu = GPU_MARGIN * least + 8 * _shape(model).weights
    held = 2 * min(count * pixels, MOST_HELD)
    return Cost(work, images * (kept + 60), held, working, "evaluation.test_images", on_gpu)


def _passing(model: specs.Network, images: int, passes: float, kind: Kind = "measuring") -> Cost:
    """Of a measurement that stores a few numbers for each image."""
    once = _evaluation(specs.Evaluation(model, images))
    work = {_pass(kind, model): passes * sum(once.work.values())}
    return replace(once, work=work, disk=4 * once.disk, setting="the figure's `images`")


def _store(spec: specs.Extraction) -> tuple[int, int, int]:
    """Its images, their largest batch, and its taps in each snapshot."""
    images = min(spec.images, _counts(spec.model.dataset)[1])
    batch = math.ceil(images / math.ceil(images / spec.batch_size))
    return images, batch, len(spec.layers) if spec.layers else _shape(spec.model).taps


def _extraction(spec: specs.Extraction) -> Cost:
    shape, snapshots = _shape(spec.model), max(len(spec.epochs), 1)
    images, batch, taps = _store(spec)
    values, seen = shape.values * taps / shape.taps, images * spec.passes * snapshots
    entries = seen * taps * (batch + 1) / 2
    raw = 4 * values if spec.activations == "raw" else 0
    return Cost(
        {
            _pass("measuring", spec.model): seen,
            PRODUCT: seen * batch * values,
            ELEMENTWISE: entries + seen * values / 4,
        },
        disk=4 * entries + raw * images * snapshots,
        memory=(10 * taps + 32) * batch**2 + 2 * raw * batch,
        device_memory=16 * batch * shape.widest,
        setting="similarity.batch_size, similarity.passes or similarity.subspace_images",
        least_on_gpu=GPU_MARGIN * _without_gradient(spec.model, batch) + 4 * shape.weights,
    )


def _comparison(spec: specs.Comparison) -> Cost:
    images, batch, _ = _store(spec.left[0])
    left, right = (
        sum(len(spec.layers or range(_store(one)[2])) * max(len(one.epochs), 1) for one in side)
        for side in (spec.left, spec.right)
    )
    taps = left if spec.left == spec.right else left + right
    measure = MEASURES.find(spec.metric)
    if measure.is_batched:
        entries = images * spec.left[0].passes * batch / 2
        work = {PRODUCT: 4 * left * right * entries, ELEMENTWISE: 2 * taps * entries}
        return Cost(work, 8 * left * right, 14 * taps * batch**2, 0, "similarity.batch_size")
    shape = _shape(spec.left[0].model)
    # A decomposition of n by n takes about as long as 100 n^3 operations of a product.
    pairs = left * right * (1.5 if measure.needs_baseline else 0.5)
    decompositions = taps + (pairs if measure.decomposes_pairs else 0)
    work = {PRODUCT: 100 * decompositions * images**3 + 4 * images**2 * shape.values}
    if measure.gram:
        work[ELEMENTWISE] = pairs * images**2
        return Cost(work, 8 * left * right, 40 * taps * images**2, 0, "the figure's `images`")
    # A measure that keeps a few directions holds one layer, and any other a basis for each layer.
    directions = measure.completed({}).get("components", images)
    memory = (
        8 * taps * images * directions + (16 if directions == images else 6) * images * shape.widest
    )
    return Cost(work, 8 * left * right, memory, 0, "similarity.subspace_images")


def _distillation(spec: specs.Distillation) -> Cost:
    model = spec.evaluation.model
    images = min(spec.evaluation.images, _counts(model.dataset)[1])
    fits, shape = 1 + len(set(spec.masks) & set(FITTED_MASKS)), _shape(model)
    work = {
        _pass("measuring", model): images * (fits + 2.0),
        ELEMENTWISE: images * fits * spec.steps * shape.last / 2,
    }
    memory = 12 * images * 3 * model.dataset.size**2
    working = 16 * _evaluation_batch(model) * shape.widest
    return Cost(work, 4_000 * images * fits, memory, working, "bottleneck.images", working)
