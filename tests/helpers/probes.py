"""Computes a few numbers from each component, which change whenever its results change.

The numbers do not check correctness: the other tests compare the code with closed forms and other
implementations. The networks are small, smooth and in float64, so that every CPU gives nearly the
same numbers.
"""

import io
import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy.io import savemat
from study_folder import write_pets
from support import (
    DIGITS,
    ROOT,
    build,
    cifar100_files,
    cifar_files,
    mnist_files,
    noise_images,
    quick_attack,
    scored,
    tiny_model,
    write_corruptions,
)
from torch import nn
from torch.utils.data import TensorDataset

import robustlens as rl
from robustlens import specs
from robustlens.attacks import ATTACKS
from robustlens.datasets import DATASETS, OWN_IMAGES
from robustlens.datasets.own.collection import open_images
from robustlens.experiments import layouts
from robustlens.experiments.study import objective_of
from robustlens.models import ARCHITECTURES, FACTORY
from robustlens.models.networks import building
from robustlens.models.tensor_files import read_tensors
from robustlens.pipeline.staleness.revisions import STAGES
from robustlens.similarity import MEASURES
from robustlens.specs import audits
from robustlens.specs.encoding import file_hash
from robustlens.training import LOSSES, OPTIMISERS, SCHEDULES, TRAINER
from robustlens.training.run.trainer import Trainer

GOLDEN = ROOT / "tests" / "golden" / "numbers.json"
REGISTRIES = ATTACKS, LOSSES, SCHEDULES, OPTIMISERS, MEASURES, ARCHITECTURES, DATASETS, STAGES
COMPONENTS = {
    component.key: component
    for component in (
        *(component for registry in REGISTRIES for component in registry.values()),
        *(attack.in_training for attack in ATTACKS.values() if attack.is_for_training),
        *(TRAINER, OWN_IMAGES, FACTORY),
    )
}


def golden():
    """Return the recorded revision and numbers of each component, by its key."""
    return json.loads(GOLDEN.read_bytes())


def revision_of(component):
    """Return the revision that a component declares."""
    return specs.TRAINING_REVISION if component is TRAINER else component.revision


def probe(component):
    """Run a component, and return two numbers for each of its outputs and numeric defaults.

    Some components write files into the current folder.
    """
    torch.manual_seed(0)
    settings = (setting for _, setting in sorted(component.settings.items()))
    defaults = [setting.default for setting in settings if setting.type in (int, float)]
    arrays = [*PROBES[component.kind](component), *filter(None, defaults)]
    return [float(f"{number:.8g}") for array in arrays for number in _summary(array)]


def agree(component, computed, recorded):
    """Return whether a probe's numbers match the recorded numbers.

    Each pair of numbers summarises one array. The tolerance for both is relative to the first,
    which is the array's root mean square.
    """
    if len(computed) != len(recorded):
        return False
    computed, recorded = (np.reshape(numbers, (-1, 2)) for numbers in (computed, recorded))
    tolerance = 2e-3 if component.kind == "stage" else 2e-5  # Stages compute in float32.
    return bool((abs(computed - recorded) <= tolerance * recorded[:, :1] + 1e-9).all())


def _summary(array):
    """Return an array's root mean square, and its projection on a fixed random direction."""
    values = np.asarray(array.detach() if torch.is_tensor(array) else array, np.float64).ravel()
    direction = np.random.RandomState(0).randn(len(values))
    return np.sqrt(np.square(values).mean()), values @ direction / np.sqrt(len(values))


def _task():
    """Return a small network in float64, random images, and its predictions as their labels.

    The network sees every pixel, since Adam would amplify the rounding noise in an unseen pixel.
    """
    layers = nn.Conv2d(3, 8, 8, 4), nn.BatchNorm2d(8), nn.Softplus(), nn.Flatten(), nn.Linear(72, 5)
    network, images = nn.Sequential(*layers).double().eval(), torch.rand(12, 3, 16, 16).double()
    for layer in network[0], network[4]:
        layer.reset_parameters()  # Draw again in float64, since CPUs round float32 differently.
    network[4].weight.data *= 10
    network[4].bias.data -= network(images).detach().mean(0)
    return network, images, network(images).argmax(1)


class _InFloat32(nn.Module):
    """Makes a float64 network look like the float32 network that training gives APGD and FAB.

    The signs of the gradients are still computed in float64.
    """

    def __init__(self, network):
        super().__init__()
        self.float32_parameter, self.network = nn.Parameter(torch.ones(())), network

    def forward(self, images):
        return self.network(images.double()).float()


def _attack(kind):
    network, images, labels = _task()
    layer = {"layer": "1", "mask_steps": 20} if "layer" in kind.settings else {}
    variants = kind.settings["variant"].choices if "variant" in kind.settings else ()
    others = [{}, *({key: 0.1} for key in kind.earlier_revisions)]
    for settings in [{"variant": name} for name in variants] or others:
        attack = quick_attack(kind.name, **layer, **settings)
        yield attack(network, images, labels, torch.Generator().manual_seed(0)) - images


def _training_attack(kind):
    network, images, labels = _task()
    if "autoattack" in kind.definitions[0]:
        network, images = _InFloat32(network), images.float()
    generator = torch.Generator().manual_seed(0)
    return (quick_attack(kind.name).perturb(network, images, labels, generator) - images,)


def _factory(_):
    arguments = {"in_channels": 3, "out_channels": 4, "kernel_size": 8, "dtype": torch.float64}
    network = rl.load_model(None, factory="torch.nn:Conv2d", arguments=arguments, std=[0.5])
    return (network(torch.rand(4, 3, 8, 8).double()),)


def _loss(kind):
    network, images, labels = _task()
    weights = dict.fromkeys(kind.settings.keys() & {"clean_weight"}, 0.3)
    objective = objective_of(kind.name, weights, specs.Attack("linf", 0.03, 2), 0)
    objective = replace(objective, more_attacks=(specs.Attack("l2", 0.5, 2),) * kind.joint)
    loss = scored(objective, network.train(), images, labels, torch.default_generator).loss
    return loss, *torch.autograd.grad(loss, [network[0].weight, network[4].weight])


def _optimiser(kind):
    weight = torch.linspace(-1, 1, 8).double()
    recipe = specs.Recipe(1, 2, "cosine", 0.1, 0.9, 0.01, 1)
    optimiser = kind.load()({"weight": weight}, recipe)
    for share in (0.5, 1, 0.25):
        optimiser.follow_schedule(share)
        optimiser.step({"weight": weight.cos()})
    return (weight,)


def _schedule(kind):
    return ([kind.load()(step, 30) for step in range(30)],)


def _measure(kind):
    x = torch.randn(120, 24).double()
    network = nn.Sequential(nn.Linear(24, 23), nn.Tanh(), nn.Linear(23, 6)).double()
    images = TensorDataset(x, torch.arange(120) % 3)
    # A layer's distance from itself is only rounding error, so these measures get a second network.
    if kind.gram or kind.is_distance:
        other = nn.Sequential(nn.Linear(24, 6), nn.Softplus()).double()
        return (rl.compare(network, other, images, metric=kind.name, batch_size=40).values,)
    return (rl.compare(network, network, images, metric=kind.name, batch_size=40).values,)


def _architecture(family):
    for sizes in [family.example, *{"resnet": ["-50-w4"]}.get(family.name, [])]:
        network = building.build(family.name + sizes).double()
        channels, side = family.only_takes or (3, 64)
        images = torch.rand(3, channels, side, side).double()
        yield from (network.train()(images), network.eval()(images))


def _picture(seed):
    content = io.BytesIO()  # PNG, since decoders of JPEG differ in their last bit.
    pixels = np.random.RandomState(seed).randint(0, 256, (70, 90, 3), np.uint8)
    Image.fromarray(pixels).save(content, "PNG")
    return content.getvalue()


def _svhn_file(seed):
    content, random = io.BytesIO(), np.random.RandomState(seed)
    savemat(content, {"X": random.randint(0, 256, (32, 32, 3, 2), np.uint8), "y": [[10], [3]]})
    return content.getvalue()


def _raw_files(name):
    """Return a few files in the layout of a dataset's download. Add any new dataset here."""
    fastai = "train/a/0.jpg", "train/b/1.jpg", "val/a/2.jpg", "val/b/3.jpg"
    tiny = "train/a/images/0.jpg", "train/b/images/1.jpg", "val/images/2.jpg"
    return {
        "cifar10": {Path(path).name: content for path, content in cifar_files().items()},
        "cifar100": cifar100_files(),
        "mnist": mnist_files(),
        "svhn": {"train_32x32.mat": _svhn_file(0), "test_32x32.mat": _svhn_file(1)},
        "imagenette": {path: _picture(seed) for seed, path in enumerate(fastai)},
        "imagewoof": {path: _picture(seed) for seed, path in enumerate(fastai)},
        "tiny-imagenet": {path: _picture(seed) for seed, path in enumerate(tiny)}
        | {"val/val_annotations.txt": b"2.jpg\tb", "words.txt": b"a\tant"},
    }[name]


def _pixels_and_labels(contents):
    # Average each row of pixels, since another resampler may round a few pixels the other way.
    splits = contents.train, contents.test
    means = [pixels[:].mean((0, 2), dtype=np.float64).round(0) for pixels, _ in splits]
    return *means, *(labels for _, labels in splits), float(contents.mirror)


def _dataset(kind):
    if not kind.archives:
        return _pixels_and_labels(kind.load()(8, 32, 0))
    return _pixels_and_labels(kind.load()(_raw_files(kind.name), kind.side or 48))


def _own_images(reader):
    write_pets(folder := Path("pets"))
    spec = specs.OwnImages(open_images(folder).checksum(), location=str(folder))
    return _pixels_and_labels(reader.load()(spec, 32))


def _training():
    for side in (32, 36):  # Larger images are cropped in another way.
        with patch("robustlens.training.run.trainer.has_bfloat16", lambda device: False):
            trainer = Trainer(tiny_model(), noise_images(24, side), torch.device("cpu"))
        yield list(trainer.train_epoch(1, lambda: None).values())[:2]
        yield trainer.network.fc.weight


def _stage(stage):
    if stage is TRAINER:
        return list(_training())
    torch.save(building.build("wrn-10-1").state_dict(), "net.pt")
    model = specs.OwnModel(DIGITS, "wrn-10-1", "net", file_hash(Path("net.pt")), location="net.pt")
    evaluation = specs.Evaluation(model, 12, specs.Attack("l2", 0.5, 0))
    store = specs.Extraction(model, 24, 8, layers=("conv1", "block2", "fc"), activations="pooled")
    comparison = specs.Comparison((store,), (store,))
    fitted = specs.Distillation(evaluation, 0.3, 5, ("true_label", "wrong_label", "random"))
    accuracy = layouts.Statistic("accuracy", (evaluation,))
    panels = ((layouts.Heatmap((comparison,), "", ""),),)
    row = accuracy, replace(accuracy, name="rms")
    results = (
        *(DIGITS, model, evaluation, store, comparison, fitted, specs.Embedding(fitted, 12)),
        audits.Audit(model, 4, "l2", 0.01, "quick"),
        audits.Certification(model, 3, 0.01, 20, 0.1),
        audits.Transfer((model, model), 6, "l2", 0.01),
        audits.Corruptions(model, 2, write_corruptions(Path("c")).checksum(), "c"),
        specs.Inversion(fitted, (fitted,), ((1.0, 1.0),), 2),
        layouts.Figure("figure", "", "", panels, "inferno"),
        layouts.Table("table", "", "", ("a", "b"), ("A", "B"), (row,), intervals=True),
    )
    # The report stage is left out, since it has no numbers. t-SNE is chaotic, so it is replaced
    # by a simple function of its input and its perplexity.
    with patch("sklearn.manifold.TSNE.fit_transform", lambda tsne, x: x * tsne.perplexity):
        paths = [build(result) for result in results if result.rule == stage.name]
    return [array for path in paths for array in _stored_arrays(path)]


def _stored_arrays(path):
    if path.name == "receipt.json":
        return [read_tensors(path.with_name("weights.safetensors"))[0]["fc.weight"]]
    if path.suffix != ".h5":
        return [pd.read_csv(path.with_suffix(".csv")).select_dtypes("number").dropna(axis=1)]
    items = []
    with h5py.File(path) as file:
        file.visititems(lambda _, item: items.append(item))
        arrays = [item[()] for item in items if isinstance(item, h5py.Dataset)]
    arrays = [np.nan_to_num(array, posinf=0) for array in arrays]
    numeric = [array for array in arrays if array.dtype.kind in "biuf" and array.size]
    return [array.mean((0, 2)) if array.dtype == np.uint8 else array for array in numeric]


PROBES = {
    "optimiser": _optimiser,
    "training attack": _training_attack,
    "model": _factory,
    "attack": _attack,
    "loss": _loss,
    "schedule": _schedule,
    "metric": _measure,
    "architecture": _architecture,
    "dataset": _dataset,
    "reader": _own_images,
    "stage": _stage,
}
