"""Defines the specs of what is measured on a network: accuracies, similarities and channels."""

from dataclasses import dataclass
from pathlib import Path

from robustlens.specs.attacks import Attack
from robustlens.specs.networks import Network
from robustlens.specs.results import RESULTS, Result, without_module


@dataclass(frozen=True)
class Evaluation(Result):
    """An `Evaluation` records a model's prediction for each image, clean and attacked.

    It evaluates the final weights, or the snapshot after each of `epochs`.
    """

    rule = "evaluate_attack"

    model: Network
    images: int
    attack: Attack | None = None
    split: str = "test"
    epochs: tuple[int, ...] = ()

    @property
    def path(self) -> Path:
        attack = self.attack.name if self.attack else "clean"
        return RESULTS / "evaluations" / f"{without_module(attack)}-{self.split}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.model, self.model.dataset


@dataclass(frozen=True)
class Extraction(Result):
    """An `Extraction` stores a triangle of each layer's Gram matrix on batches of test images.

    With `activations` set to "raw" or "pooled", it stores the activations as well. `moments` adds
    what is needed to recover the uncentred Gram matrix.
    """

    rule = "extract_activations"

    model: Network
    images: int
    batch_size: int
    passes: int = 1
    seed: int = 0
    attack: Attack | None = None
    layers: tuple[str, ...] | None = None
    epochs: tuple[int, ...] = ()
    activations: str | None = None
    pool: str = "flatten"
    moments: bool = False

    @property
    def adversarial(self) -> Evaluation | None:
        """Return the evaluation that makes this extraction's images, or None if they are clean."""
        if self.attack is None:
            return None
        return Evaluation(self.model, self.images, self.attack, epochs=self.epochs)

    @property
    def path(self) -> Path:
        return RESULTS / "activations" / f"{self.model.arch}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.model, self.adversarial or self.model.dataset


@dataclass(frozen=True)
class Comparison(Result):
    """A `Comparison` measures each layer of the `left` stores against each of the `right` stores.

    If `layers` is given, only those layers are compared.
    """

    rule = "compare_layers"

    left: tuple[Extraction, ...]
    right: tuple[Extraction, ...]
    metric: str = "cka"
    layers: tuple[str, ...] | None = None
    settings: str = "{}"  # the metric's settings, as JSON

    @property
    def path(self) -> Path:
        return RESULTS / "comparisons" / f"{without_module(self.metric)}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return tuple(dict.fromkeys(self.left + self.right))


@dataclass(frozen=True)
class ModelComparison(Result):
    """A `ModelComparison` measures each model's one stored layer against every other model's.

    Each entry of `closer` is three indices into `stores`. It asks whether the first model is more
    like the second than like the third.
    """

    rule = "compare_layers"

    stores: tuple[Extraction, ...]
    metric: str = "cka"
    settings: str = "{}"  # the metric's settings, as JSON
    closer: tuple[tuple[int, int, int], ...] = ()

    @property
    def path(self) -> Path:
        return RESULTS / "comparisons" / f"{without_module(self.metric)}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return tuple(dict.fromkeys(self.stores))


@dataclass(frozen=True)
class Distillation(Result):
    """A `Distillation` splits a layer's channels into robust and non-robust, for each image.

    The images are those of `evaluation`. Each of `masks` names a method of `Masks`, in
    bottleneck/masks.py.
    """

    rule = "distill_features"

    evaluation: Evaluation
    beta: float
    steps: int
    masks: tuple[str, ...] = ("true_label",)
    after_relu: bool = False
    untrained: bool = False
    taylor_scales: tuple[float, ...] = ()
    layer: str | None = None  # None means the last batch norm of a built-in network.
    logit_scale: float | None = None  # a factor on the logits, which changes no prediction

    @property
    def path(self) -> Path:
        return RESULTS / "distillations" / f"{self.evaluation.model.arch}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.evaluation, *self.evaluation.needs


@dataclass(frozen=True)
class Inversion(Result):
    """An `Inversion` reconstructs example images from their channels, under each attack.

    Each of `blends` is a pair of weights, for the robust and for the non-robust channels.
    """

    rule = "invert_features"

    clean: Distillation
    attacked: tuple[Distillation, ...]
    blends: tuple[tuple[float, float], ...]
    steps: int
    failures: bool = True  # whether each attack also shows an image that withstood it

    @property
    def path(self) -> Path:
        return RESULTS / "inversions" / f"{self.clean.evaluation.model.arch}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        sources = self.clean, *self.attacked
        return *sources, *dict.fromkeys(need for source in sources for need in source.needs)


@dataclass(frozen=True)
class Embedding(Result):
    """An `Embedding` is a t-SNE of a distillation's robust and non-robust channels."""

    rule = "embed_features"

    distillation: Distillation
    images: int

    @property
    def path(self) -> Path:
        return RESULTS / "embeddings" / f"tsne-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return (self.distillation,)
