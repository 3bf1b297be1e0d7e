"""Holds the scenarios that tests/runtime/test_pretend_gpu.py runs on the pretend GPU.

The command line names one function of this module, followed by its arguments.
"""

import copy
import gc
import json
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pretend_gpu
import torch
import yaml
from pretend_gpu import GPU, aten, card
from support import OBJECTIVES, TINY, all_results, noise_images, tiny_model, write_corruptions

import robustlens as rl
from robustlens import RobustlensError, cli, specs
from robustlens.activations.extraction import extract
from robustlens.activations.store import StoreWriter
from robustlens.attacks import ATTACKS
from robustlens.datasets.public import digits
from robustlens.models.networks.building import build as build_network
from robustlens.pipeline.planning.costs import Operation
from robustlens.pipeline.planning.resources import ON_GPU
from robustlens.pipeline.planning.sizes import size_at
from robustlens.pipeline.planning.speed import seconds_per_operation
from robustlens.pipeline.stages import job
from robustlens.runtime.hardware.devices import to_float_images
from robustlens.runtime.hardware.memory import GPU_MARGIN, GPU_RESERVE
from robustlens.runtime.hardware.passes import Passes, fixed_sizes
from robustlens.specs import audits
from robustlens.training.run import trainer as trainers
from robustlens.training.run.loop import train

COUNTED = {
    "linf": {"eps": 0.012},
    "apgd-ce": {"eps": 0.012, "steps": 30},
    "square": {"eps": 0.012, "queries": 50},
    "cw": {"c": 0.0004, "steps": 20},
    "autoattack": {"eps": 0.012, "steps": 5, "queries": 20},
}


def kind_of(result):
    """Return a key that two jobs of the same rule share if they run the same code."""
    match result:
        case specs.Model():
            family, objective = result.arch.rstrip("0123456789-w"), result.objective
            threats = [attack.name for attack in objective.attacks]
            return family, objective.name, *threats, bool(result.freeze)
        case specs.Evaluation():
            attack = result.attack
            return attack and (attack.name, attack.variant, attack.arguments), bool(result.epochs)
        case specs.Extraction():
            return result.activations, bool(result.epochs), bool(result.attack), result.moments
        case specs.Distillation():
            return result.masks, result.after_relu, result.untrained, bool(result.taylor_scales)
    return ()


def every_kind_of_job():
    """Run one job of every kind that uses a GPU, and check that each really uses it."""
    few = {"datasets": {"digits": 64}, "training": {"epochs": 2}, "sweeps": {"freeze_epochs": [1]}}
    few |= {
        "evaluation": {"test_images": 8, "train_images": 8},
        "similarity": {"subspace_images": 8},
    }
    few |= {"bottleneck": {"images": 8, "attack_images": 8, "steps": 3}}
    results = all_results(yaml.safe_load(TINY.read_bytes()), few)
    model = next(
        spec for spec in results if isinstance(spec, specs.Model) and spec.arch == "wrn-10-1"
    )
    brief = {"steps": 2, "queries": 2, "mask_steps": 2, "angles": 2, "shifts": 1}
    attacks = [(name, {}) for name in ATTACKS] + [("linf", {"objective": "features"})]
    attacks += [("linf", {"target": 0}), ("sparse-rs", {"norm": "patch"})]
    attacks += [("autoattack", {"norm": norm}) for norm in ("l2", "l1")]
    for name, settings in attacks:
        settings = settings | {key: brief[key] for key in brief.keys() & ATTACKS[name].settings}
        results.append(specs.Evaluation(model, 16, specs.Attack.of(name, **settings)))
    results += [
        specs.Extraction(model, 8, 8, pool="mean", moments=True),
        audits.Audit(model, 8, "linf", 1e-3, "quick"),
        audits.Certification(model, 1, 0.01, 20, 0.1),
        audits.Transfer((model, model), 4, "l2", 0.1),
        audits.Corruptions(model, 2, write_corruptions(Path("c")).checksum(), "c"),
    ]
    kinds = {
        (spec.rule, kind_of(spec)): spec for spec in reversed(results) if isinstance(spec, ON_GPU)
    }
    seen = []
    card.spoil = lambda operator, result, is_replay: seen.append(is_replay) or result

    def build(result):
        for need in (need for need in result.needs if not need.path.exists()):
            build(need)
        seen.clear()
        job.run(result, device="cuda")
        assert seen or not isinstance(result, ON_GPU), f"{result.path} never used the GPU."

    for result in (spec for spec in kinds.values() if not spec.path.exists()):
        build(result)
    print(f"{len(kinds)} kinds of {len({rule for rule, _ in kinds})} rules")


def doctor(fault):
    """Run `robustlens doctor` on a GPU with the given `fault`: "numbers", "replay" or "none"."""

    def spoil(operator, result, is_replay):
        if fault == "numbers" and operator is aten.convolution.default:
            return result + 0.01 * result.roll(1, 1)
        if fault == "replay" and is_replay and operator is aten.convolution_backward.default:
            return tuple(gradient if gradient is None else -gradient for gradient in result)
        return result

    card.spoil, sys.argv = spoil, ["robustlens", "doctor"]
    cli.main()


def long_training(fault):
    """Train with the checks that precede a long training, on a GPU with the given `fault`."""
    trainers.COMPILE_FROM_STEPS, replays = 0, []

    def spoil(operator, result, is_replay):
        replays.append(is_replay)
        is_wrong = fault == "numbers" or (fault == "replay" and is_replay)
        return 1.5 * result.flip(1) if is_wrong and operator is aten.convolution.default else result

    def train_epoch(trainer, *arguments, original=trainers.Trainer.train_epoch):
        replays.clear()  # The checks replay graphs too, so count only the last epoch's replays.
        return original(trainer, *arguments)

    card.spoil, trainers.Trainer.train_epoch = spoil, train_epoch
    try:
        train(tiny_model(), noise_images(64), None, Path("model"), GPU)
    except RobustlensError as error:
        sys.exit(str(error))
    print(f"replayed: {any(replays)}")


def small_gpu():
    """Train with less and less GPU memory, until the training is refused.

    The weights must be the same whether a step fits in memory or has to recompute its activations.
    """
    spec = replace(tiny_model(OBJECTIVES["trades"]), arch="ib-wrn-16-1")
    size, states = size_at(spec.arch, 32), []
    for share in (9, 0.7, 0.4, 0.05):
        room = 16 * size.weights + share * 2 * spec.recipe.batch_size * size.saved
        card.properties.total_memory = GPU_RESERVE + GPU_MARGIN * room
        try:
            trainer = trainers.Trainer(spec, noise_images(32), GPU, trainers.Speedups())
        except RobustlensError as error:
            print(error)
            break
        trainer.train_epoch(1, lambda: None)
        states.append({key: tensor.cpu() for key, tensor in trainer.network.state_dict().items()})
        print(f"recomputes: {trainer.recomputes}")
    for state in states[1:]:
        torch.testing.assert_close(state, states[0], rtol=0, atol=0)


def counted_attacks():
    """Print each attack's waits for the GPU, its passes, and how well it agrees with the CPU."""
    passes, run = [], Passes.map

    def counted(self, function, *rows, key=None):
        if rows[0].is_cuda:
            sizes = list(fixed_sizes(len(rows[0]), self.size(rows[0])))
            passes.append((len(rows[0]), sizes, self.size(rows[0]), key is not None))
        return run(self, function, *rows, key=key)

    Passes.map, (model, images, labels) = counted, digits_task(2000)
    on_gpu = copy.deepcopy(model).to(GPU)
    for name, settings in COUNTED.items():
        attack = rl.attacks.make(name, **settings)
        card.waits, passes[:] = 0, []
        gpu_rows = rl.evaluate(on_gpu, images, labels, attack, 256).per_image
        gpu_rows = gpu_rows.query("attack == @name")
        sizes = [size for _, pass_sizes, _, _ in passes for size in pass_sizes]
        counts = {
            "waits": card.waits / len(sizes),
            "fill": sum(count for count, *_ in passes) / sum(sizes),
            "of_the_largest": sum(count for count, *_ in passes) / len(sizes) / passes[0][2],
            "sizes": len(set(sizes)),
            "replayed": sum(len(pass_sizes) for _, pass_sizes, _, keyed in passes if keyed)
            / len(sizes),
            "withstood": (gpu_rows["prediction"] == gpu_rows["label"]).mean(),
        }
        # The CPU does not pool images across batches, so its passes hold other groups of images.
        cpu_rows = rl.evaluate(model, images[:512], labels[:512], attack, 256).per_image
        cpu_rows = cpu_rows.query("attack == @name")
        counts["alike"] = np.isclose(cpu_rows["l2"], gpu_rows["l2"][:512], 1e-3).mean()
        print(json.dumps({name: counts}))


def digits_task(count):
    """Return a trained model, images and labels. Each attack fools some images, but not all."""
    pixels, labels = map(torch.from_numpy, digits.generate(count, 32, seed=0).train)
    images = torch.nn.functional.avg_pool2d(to_float_images(pixels), 8)
    torch.manual_seed(0)
    model = build_network("wrn-10-1")
    rl.train(model, images, labels, "standard", epochs=4, batch_size=64, augment=False)
    return model.eval(), images, labels


def faulty_replay():
    """Check that a CUDA graph that replays a gradient wrongly does not weaken the attack."""
    model, images = build_network("wrn-10-1").eval(), torch.rand(16, 3, 8, 8)
    attack, labels = rl.attacks.make("bim", eps=0.01, steps=12), model(images).argmax(1)
    expected = attack(model, images, labels)

    def spoil(operator, result, is_replay):
        if is_replay and operator is aten.convolution_backward.default:
            return result[0].flip(2), *result[1:]
        return result

    card.spoil = spoil
    attacked = attack(model.to(GPU), images, labels)
    print(f"as on the CPU: {(attacked == expected).float().mean() > 0.99}")


def counted_extraction():
    """Check that an extraction agrees with the CPU's, and print how often it waited for the GPU."""
    network, ids = build_network("wrn-10-1").eval(), np.arange(24)
    batches, images, stored = np.split(ids, 3), torch.rand(24, 3, 8, 8), []
    for device in ("cpu", GPU):
        with h5py.File(f"{device}.h5", "w") as file:
            writer, placed = StoreWriter(file, ids, ids, "", batches, [1]), network.to(device)
            card.waits = 0
            extract(placed, images.split(8), writer, 1, None, "pooled", with_moments=True)
            stored.append(file["batches/2/gram"][:])
    np.testing.assert_allclose(*stored, rtol=1e-4, atol=1e-4 * stored[0].max())
    print(f"waits: {card.waits}")


def planning():
    """Time each kind of operation, and print how many CUDA graphs are still alive afterwards."""
    graphs, make = weakref.WeakSet(), torch.cuda.CUDAGraph
    torch.cuda.CUDAGraph = lambda: graphs.add(graph := make()) or graph
    gc.disable()
    for kind in ("training", "searching", "measuring"):
        assert seconds_per_operation(Operation(kind, "wrn-10-1", 8), GPU) > 0
    print(f"graphs left: {len(graphs)}")


if __name__ == "__main__":
    pretend_gpu.install()
    globals()[sys.argv[1]](*sys.argv[2:])
