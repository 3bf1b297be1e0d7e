"""Defines the whole config as one typed object, with the checks that span several sections."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from robustlens.settings.bottleneck import Bottleneck
from robustlens.settings.fields import (
    Count,
    Section,
    one_of,
)
from robustlens.settings.own import Own
from robustlens.settings.plots import Plot
from robustlens.settings.sections import (
    Cluster,
    Datasets,
    EvaluationSection,
    Fast,
    Joint,
    LargeImages,
    Limits,
    Networks,
    Pretrained,
    ResNetTraining,
    RobustBench,
    Similarity,
    Sweeps,
    TrainingSection,
)
from robustlens.settings.threats import Threats
from robustlens.settings.trainings import Natural, Run


def _folder(path: Path) -> Path:
    if not path.expanduser().is_dir():
        raise ValueError("must be an existing folder")
    return path.expanduser()


Scale = Literal["demo", "small", "long", "paper"]
MOST_SEEDS = 100
Seeds = (
    Annotated[Count, Field(le=MOST_SEEDS)]
    | Annotated[tuple[Natural, ...], Field(min_length=1, max_length=MOST_SEEDS)]
)


class Settings(Section):
    """This is the whole config of a study. A key that you leave out follows the `scale`."""

    scale: Scale
    seeds: Seeds
    device: Annotated[str, one_of("device", ("auto", "cpu", "cuda"))]
    cluster: Cluster
    limits: Limits
    data_dir: Annotated[Path, AfterValidator(_folder)] | None = None
    threats: Threats
    datasets: Datasets
    large_images: LargeImages
    networks: Networks
    training: TrainingSection
    resnet_training: ResNetTraining
    evaluation: EvaluationSection
    similarity: Similarity
    sweeps: Sweeps
    robustbench: RobustBench
    bottleneck: Bottleneck
    plot: Plot
    recipes: dict[str, Run]
    joint: Joint
    fast: Fast
    pretrained: Pretrained
    own: Own

    @field_validator("seeds", mode="wrap")
    @classmethod
    def _seeds_are_distinct(cls, value: Any, read: Callable[[Any], Any]) -> Any:
        with suppress(ValidationError):
            if isinstance(seeds := read(value), int) or len({*seeds}) == len(seeds):
                return seeds
        raise ValueError(
            f"give a number of seeds from 1 to {MOST_SEEDS}, or a list of different ones such as "
            "[0, 1, 2]"
        )

    @property
    def training_seeds(self) -> tuple[int, ...]:
        """Return the seeds that each network is trained with. A count starts at `training.seed`."""
        if isinstance(self.seeds, int):
            return tuple(range(self.training.seed, self.training.seed + self.seeds))
        return self.seeds

    def with_seed(self, seed: int) -> Self:
        """Return a copy of the settings in which `seed` is the only training seed."""
        training = self.training.model_copy(update={"seed": seed})
        return self.model_copy(update={"seeds": 1, "training": training})

    @model_validator(mode="after")
    def _sweeps_are_within_the_limit(self) -> Self:
        seeds = len(self.training_seeds)
        count = sum(
            sweep.count * len(model.arch or [None]) * (1 if sweep.has_seed else seeds)
            for model in self.own.models.values()
            if (sweep := model.train)
        )
        if count > self.limits.trainings:
            raise ValueError(
                f"own.models sweeps over {count:,} trainings with its seeds, and the limit is "
                f"{self.limits.trainings:,}. Shorten the lists, or raise limits.trainings."
            )
        return self
