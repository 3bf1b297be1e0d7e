"""Provides small inputs, and plain implementations to check the fast implementations against."""

import io
import tarfile
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image

from robustlens import attacks, specs
from robustlens.datasets.images import Images
from robustlens.datasets.public.corruptions import CORRUPTIONS, CorruptedImages
from robustlens.experiments.catalogue import Catalogue
from robustlens.settings.loading import SCALES, load_settings
from robustlens.specs import Attack, Objective
from robustlens.training import with_current_code
from robustlens.training.batches.epochs import Batch
from robustlens.training.objectives import BatchLoss
from robustlens.training.step.forward import Forward

ROOT = Path(__file__).parents[2]
TINY = ROOT / "tests" / "tiny.yaml"
DIGITS = specs.Dataset("digits", train_images=48)
OBJECTIVES = {
    "standard": Objective(),
    "mart": Objective("mart", Attack("pgd", 0.03, 2), divergence_weight=6, evaluation_mode=True),
    "trades": Objective("trades", Attack("linf", 0.03, 2), divergence_weight=6),
} | {
    name: Objective("pgd", Attack(name, eps, 2), clean_weight=0.5, clean_start=0.3)
    for name, eps in {"linf": 0.03, "l2": 1, "jpeg": 25, "gabor": 75, "snow": 2}.items()
}


def plain_hsic(x, y):
    """Return the unbiased HSIC of Song et al. 2012, equation 5, in float64 and with no shortcut."""
    x, y = (np.asarray(side, np.float64).reshape(len(side), -1) for side in (x, y))
    m = len(x)
    first, second = x @ x.T * (1 - np.eye(m)), y @ y.T * (1 - np.eye(m))
    sums = first.sum() * second.sum() / ((m - 1) * (m - 2))
    # These are the trace and the sum of the product of the two symmetric matrices.
    trace, total = np.vdot(first, second), first.sum(0) @ second.sum(1)
    return (trace + sums - 2 * total / (m - 2)) / (m * (m - 3))


def plain_cka(x, y, batches):
    """Return minibatch CKA, from the mean of `plain_hsic` over `batches`."""

    def mean_hsic(a, b):
        return np.mean([plain_hsic(a[rows], b[rows]) for rows in batches])

    return mean_hsic(x, y) / np.sqrt(mean_hsic(x, x) * mean_hsic(y, y))


def quick_attack(name, **settings):
    """Return the named attack with very few steps or queries, unless `settings` give others."""
    few = {"steps": 3, "queries": 3, "mask_steps": 3, "angles": 3, "shifts": 2}
    known = attacks.ATTACKS[name].settings.keys()
    return attacks.make(name, **{key: few[key] for key in few.keys() & known} | settings)


def scored(objective, network, images, labels, generator=None):
    """Return the result of a training objective on one batch."""
    loss = BatchLoss(objective, Forward(network), generator or torch.Generator().manual_seed(0))
    return loss(Batch(images, labels, torch.arange(len(labels))))


def noise_images(count, side=32):
    """Return `count` images of uniform noise, in ten classes."""
    random = np.random.RandomState(0)
    pixels = random.randint(0, 256, (count, side, side, 3), np.uint8)
    return Images(pixels, np.arange(count) % 10, np.arange(count), tuple("0123456789"), True, "sum")


def tiny_model(objective=None, epochs=2, **changes):
    """Return the spec of a WRN-10-1 that trains briefly on a few digits."""
    recipe = specs.Recipe(epochs, 16, "one-cycle", 0.1, 0.9, 5e-4, 8, branch_epochs=(1,))
    usual = {"dataset": DIGITS, "arch": "wrn-10-1", "recipe": recipe, "revision": 1}
    return with_current_code(specs.Model(objective=objective or Objective(), **usual | changes))


def build(result, data_dir=None):
    """Run the stages that lead to `result`, in this process and the current folder."""
    for needed in result.needs:
        if not needed.path.exists():
            build(needed, data_dir)
    extras = [data_dir] if isinstance(result, specs.Source | specs.Dataset | specs.OwnModel) else []
    import_module(f"robustlens.pipeline.stages.{result.rule}").run(result, *extras)
    return result.path


def all_results(*config):
    """Return every result that the targets need under `config`, each after its inputs."""
    catalogue, seen, ordered = Catalogue(load_settings(*config)), set(), []

    def add(result):
        if result.path not in seen:
            seen.add(result.path)
            for needed in result.needs:
                add(needed)
            ordered.append(result)

    for name in catalogue.entries:
        add(catalogue.layout(name))
    return ordered


def networks_of(*config):
    """Return the architecture and image size of every network that `config` uses."""
    networks = (spec for spec in all_results(*config) if isinstance(spec, specs.Network))
    return sorted({(network.arch, network.dataset.size) for network in networks})


def networks_of_the_scales():
    """Return the architecture and image size of every network of the scales and of tiny.yaml."""
    configs = *({"scale": scale} for scale in SCALES), yaml.safe_load(TINY.read_bytes())
    return sorted({network for config in configs for network in networks_of(config)})


def cifar_files(records=20, seed=0):
    """Return files of noise in CIFAR-10's binary layout, as contents by path."""
    random = np.random.RandomState(seed)
    files = {}
    for name in [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]:
        rows = random.randint(0, 256, (records, 3073), np.uint8)
        rows[:, 0] = np.arange(records) % 10
        files[f"cifar-10-batches-bin/{name}"] = rows.tobytes()
    return files


def cifar100_files(records=20):
    """Return files of noise in CIFAR-100's binary layout, as contents by name."""
    rows = np.random.RandomState(0).randint(0, 256, (records, 3074), np.uint8)
    rows[:, 0], rows[:, 1] = np.arange(records) % 20, 99 - np.arange(records)
    names = "".join(f"class_{number}\n" for number in range(100)).encode()
    return {
        "train.bin": rows.tobytes(),
        "test.bin": rows[:5].tobytes(),
        "fine_label_names.txt": names,
    }


def mnist_files(records=20):
    """Return files of noise in MNIST's layout, as uncompressed contents by name."""
    files, random = {}, np.random.RandomState(0)
    for split in ("train", "t10k"):
        pixels = random.randint(0, 256, records * 28 * 28, np.uint8)
        files[f"{split}-images-idx3-ubyte.gz"] = bytes(16) + pixels.tobytes()
        files[f"{split}-labels-idx1-ubyte.gz"] = bytes(8) + bytes(n % 10 for n in range(records))
    return files


def jpeg(colour, size=(50, 40), mode="RGB"):
    """Return the bytes of a JPEG image of one colour."""
    content = io.BytesIO()
    Image.new("RGB", size, colour).convert(mode).save(content, "JPEG")
    return content.getvalue()


def write_folder(folder, files):
    """Write `files`, which maps paths to bytes, under `folder`, and return `folder`."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_archive(path, files):
    """Write `files`, which maps paths to bytes, as a .tar.gz archive, and return its path."""
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_corruptions(folder, per_severity=10, side=32):
    """Write noise in the layout of CIFAR-10-C, `per_severity` images each, and open it."""
    random = np.random.RandomState(0)
    folder.mkdir()
    np.save(folder / "labels.npy", np.tile(np.arange(per_severity) % 10, 5).astype(np.uint8))
    for name in (*CORRUPTIONS, "spatter"):
        np.save(folder / name, random.randint(0, 256, (5 * per_severity, side, side, 3), np.uint8))
    return CorruptedImages(folder, 2)
