"""The specs of what is measured on a network: accuracies, similarities and channels."""

from dataclasses import dataclass
from pathlib import Path

from robustlens.specs.attacks import Attack
from robustlens.specs.networks import Network
from robustlens.specs.results import RESULTS, Result, without_module


@dataclass(frozen=True)
class Evaluation(Result):
    """Per-image predictions, clean and attacked: of the final weights, or of each of `epochs`."""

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
    """Gram triangles of test images; `activations` ("raw" or "pooled") keeps those as well.

    `moments` adds what the uncentred Gram matrix needs.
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
        """The evaluation that made this extraction's images, unless they are clean."""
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
    """Every tap of the `left` stores against every tap of the `right` ones, or only `layers`."""

    rule = "compare_layers"

    left: tuple[Extraction, ...]
    right: tuple[Extraction, ...]
    metric: str = "cka"
    layers: tuple[str, ...] | None = None
    settings: str = "{}"  # JSON, of the metric

    @property
    def path(self) -> Path:
        return RESULTS / "comparisons" / f"{without_module(self.metric)}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return tuple(dict.fromkeys(self.left + self.right))


@dataclass(frozen=True)
class ModelComparison(Result):
    """The one stored layer of each model against that of every other.

    Each of `closer` is three places among the `stores`: is the first more like the second or third?
    """

    rule = "compare_layers"

    stores: tuple[Extraction, ...]
    metric: str = "cka"
    settings: str = "{}"  # JSON, of the metric
    closer: tuple[tuple[int, int, int], ...] = ()

    @property
    def path(self) -> Path:
        return RESULTS / "comparisons" / f"{without_module(self.metric)}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return tuple(dict.fromkeys(self.stores))


@dataclass(frozen=True)
class Distillation(Result):
    """Channel masks for an evaluation's images. `masks` are methods of bottleneck/masks.py."""

    rule = "distill_features"

    evaluation: Evaluation
    beta: float
    steps: int
    masks: tuple[str, ...] = ("true_label",)
    after_relu: bool = False
    untrained: bool = False
    taylor_scales: tuple[float, ...] = ()
    layer: str | None = None  # None is the last batch norm of our networks
    logit_scale: float | None = None  # multiplies the logits, which leaves every answer as it is

    @property
    def path(self) -> Path:
        return RESULTS / "distillations" / f"{self.evaluation.model.arch}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.evaluation, *self.evaluation.needs


@dataclass(frozen=True)
class Inversion(Result):
    """Examples under each attack. A blend is the weights of the robust and the non-robust part."""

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
    rule = "embed_features"

    distillation: Distillation
    images: int

    @property
    def path(self) -> Path:
        return RESULTS / "embeddings" / f"tsne-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return (self.distillation,)
