"""Sets the sizes of the training, attack and CKA races, which every contender's process reads."""

import os
from dataclasses import dataclass, replace

SIZE, IMAGES, RUNS, RECORD = (
    f"ROBUSTLENS_RACE_{key}" for key in ("SIZE", "IMAGES", "RUNS", "RECORD")
)


@dataclass(frozen=True)
class Sizes:
    runs: int = 3
    trained: str = "wrn-28-10"
    training_batch: int = 16
    training_batches: int = 1
    attacked: str = "wrn-28-2"  # by PGD and CW
    attacked_images: int = 128
    robust: str = "wrn-16-1"  # under AutoAttack
    victims_training_images: int = 2048
    autoattack_images: int = 512
    autoattack_effort: int = 100  # steps, with 50 queries for each
    pretrained_images: int = 16
    compared: str = "wrn-28-2"
    compared_images: int = 512
    compared_batch: int = 256
    timed: tuple[str, str] = "wrn-28-1", "wrn-28-10"  # for the rates in the table of costs


SIZES = {
    "cpu": Sizes(),
    "paper": Sizes(
        runs=1,
        training_batch=128,
        training_batches=20,
        attacked="wrn-28-10",
        attacked_images=512,
        pretrained_images=128,
        compared="wrn-28-10",
        compared_images=1024,
    ),
    "tiny": Sizes(
        runs=1,
        trained="wrn-10-1",
        training_batch=4,
        attacked="wrn-10-1",
        attacked_images=4,
        robust="wrn-10-1",
        victims_training_images=64,
        autoattack_images=2,
        autoattack_effort=2,
        pretrained_images=1,
        compared="wrn-10-1",
        compared_images=16,
        compared_batch=8,
        timed=("vgg-16-w2", "wrn-10-1"),
    ),
}


def _chosen():
    sizes = SIZES[os.environ.get(SIZE, "cpu")]
    images = int(os.environ.get(IMAGES, sizes.autoattack_images))
    return replace(sizes, autoattack_images=images, runs=int(os.environ.get(RUNS, sizes.runs)))


CHOSEN = _chosen()
