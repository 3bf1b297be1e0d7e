"""What tests/test_pretend_gpu.py runs. Each function is named on the command line."""

import gc
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import pretend_gpu
import torch
import yaml
from pretend_gpu import GPU, aten, card
from support import OBJECTIVES, TINY, all_results, noise_images, tiny_model, write_corruptions

from robustlens import RobustlensError, cli, specs
from robustlens.attacks import ATTACKS
from robustlens.pipeline.costs import Operation
from robustlens.pipeline.resources import ON_GPU
from robustlens.pipeline.sizes import size_at
from robustlens.pipeline.speed import seconds_each
from robustlens.pipeline.stages import job
from robustlens.runtime.memory import GPU_MARGIN, GPU_RESERVE
from robustlens.specs import audits
from robustlens.training import trainer as trainers
from robustlens.training.run import train


def kind_of(result):
    """Jobs of one kind run the same code."""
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
    few = {"datasets": {"digits": 64}, "training": {"epochs": 2}, "sweeps": {"freeze_epochs": [1]}}
    few |= {
        "evaluation": {"test_images": 8, "train_images": 8},
        "similarity": {"subspace_images": 8},
    }
    few |= {"bottleneck": {"images": 8, "attack_images": 8, "steps": 3}}
    results = all_results(yaml.safe_load(TINY.read_bytes()), few)
    model = next(one for one in results if isinstance(one, specs.Model) and one.arch == "wrn-10-1")
    brief = {"steps": 2, "queries": 2, "mask_steps": 2}
    attacks = [(name, {}) for name in ATTACKS] + [("linf", {"objective": "features"})]
    attacks += [("autoattack", {"norm": norm}) for norm in ("l2", "l1")]
    for name, settings in attacks:
        settings = settings | {key: brief[key] for key in brief.keys() & ATTACKS[name].settings}
        results.append(specs.Evaluation(model, 16, specs.Attack.of(name, **settings)))
    results += [
        specs.Extraction(model, 8, 8, pool="mean", moments=True),
        audits.Audit(model, 8, "linf", 1e-3, "quick"),
        audits.Transfer((model, model), 4, "l2", 0.1),
        audits.Corruptions(model, 2, write_corruptions(Path("c")).checksum(), "c"),
    ]
    kinds = {(one.rule, kind_of(one)): one for one in reversed(results) if isinstance(one, ON_GPU)}
    seen = []
    card.spoil = lambda operator, result, is_replay: seen.append(is_replay) or result

    def build(result):
        for need in (need for need in result.needs if not need.path.exists()):
            build(need)
        seen.clear()
        job.run(result, device="cuda")
        assert seen or not isinstance(result, ON_GPU), f"{result.path} never used the GPU."

    for result in (one for one in kinds.values() if not one.path.exists()):
        build(result)
    print(f"{len(kinds)} kinds of {len({rule for rule, _ in kinds})} rules")


def doctor(fault):
    def spoil(operator, result, is_replay):
        if fault == "numbers" and operator is aten.convolution.default:
            return result + 0.01 * result.roll(1, 1)
        if fault == "replay" and is_replay and operator is aten.convolution_backward.default:
            return tuple(one if one is None else -one for one in result)
        return result

    card.spoil, sys.argv = spoil, ["robustlens", "doctor"]
    cli.main()


def long_training(fault):
    trainers.COMPILE_FROM_STEPS, replays = 0, []

    def spoil(operator, result, is_replay):
        replays.append(is_replay)
        is_wrong = fault == "numbers" or (fault == "replay" and is_replay)
        return 1.5 * result.flip(1) if is_wrong and operator is aten.convolution.default else result

    def train_epoch(trainer, *arguments, original=trainers.Trainer.train_epoch):
        replays.clear()  # The checks replay too, but the last epoch is the run's own.
        return original(trainer, *arguments)

    card.spoil, trainers.Trainer.train_epoch = spoil, train_epoch
    try:
        train(tiny_model(), noise_images(64), None, Path("model"), GPU)
    except RobustlensError as error:
        sys.exit(str(error))
    print(f"replayed: {any(replays)}")


def small_card():
    """The weights are the same whether the step fits whole or not. Nothing smaller starts."""
    spec = replace(tiny_model(OBJECTIVES["trades"]), arch="ib-wrn-16-1")
    size, states = size_at(spec.arch, 32), []
    for share in (9, 0.7, 0.1):
        room = 16 * size.weights + share * 2 * spec.recipe.batch_size * size.saved
        card.properties.total_memory = GPU_RESERVE + GPU_MARGIN * room
        try:
            trainer = trainers.Trainer(spec, noise_images(32), GPU, trainers.Speedups())
        except RobustlensError as error:
            print(error)
            break
        trainer.train_epoch(1, lambda: None)
        states.append({key: one.cpu() for key, one in trainer.network.state_dict().items()})
        print(f"recomputes: {trainer.recomputes}")
    torch.testing.assert_close(*states, rtol=0, atol=0)


def planning():
    graphs, make = weakref.WeakSet(), torch.cuda.CUDAGraph
    torch.cuda.CUDAGraph = lambda: graphs.add(graph := make()) or graph
    gc.disable()
    for kind in ("training", "searching", "measuring"):
        assert seconds_each(Operation(kind, "wrn-10-1", 8), GPU) > 0
    print(f"graphs left: {len(graphs)}")


if __name__ == "__main__":
    pretend_gpu.install()
    globals()[sys.argv[1]](*sys.argv[2:])
