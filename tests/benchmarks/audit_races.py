"""Times AutoAttack and a whole curve on a robust WRN, and PGD on a pretrained ResNet-18."""

from functools import partial

import numpy as np
import torch
from isolation import in_a_fresh_process
from race import distance_to_limit, fastest_dtype, race, report, target_here
from race_sizes import CHOSEN
from torch.utils.flop_counter import FlopCounterMode
from torchvision import transforms

import robustlens as rl
from robustlens.datasets.public import digits
from robustlens.models.networks.building import build
from robustlens.runtime.hardware.devices import best_device, to_float_images
from robustlens.runtime.hardware.passes import Passes
from robustlens.runtime.modes import measuring

ARCH, WEIGHTS, IMAGES, EPS = CHOSEN.robust, "robust.pt", CHOSEN.autoattack_images, 8 / 255
EFFORT = {"steps": CHOSEN.autoattack_effort, "queries": 50 * CHOSEN.autoattack_effort}
CURVE_IMAGES = 48
BUDGETS = [levels / 255 for levels in (2, 4, 6, 8, 10, 12, 14, 16)]
RESNET_IMAGES, RESNET_EPS = CHOSEN.pretrained_images, 4 / 255


def autoattack():
    in_a_fresh_process(train)
    compete(
        "Standard AutoAttack", our_autoattack, peer_autoattack, "pyautoattack", (3, 1.5, 5), runs=1
    )


def curve():
    in_a_fresh_process(train)
    peer = "eight runs of torchattacks' APGD"
    inputs = partial(wrn_task, CURVE_IMAGES)
    compete("The accuracy at eight budgets", our_curve, peer_curve, peer, (4, 2, 4), inputs, runs=1)


def pretrained():
    for title, until_fooled in (("PGD-20, every step", False), ("PGD-20, until fooled", True)):
        ours = partial(our_pgd, until_fooled)
        compete(title, ours, peer_pgd, "torchattacks", (2.5, 1.3, 3), inputs=resnet_task)


def wrn_task(count=IMAGES):
    pixels, labels = map(torch.from_numpy, digits.generate(count, 32, seed=1).train)
    model = rl.load_model(WEIGHTS, ARCH).to(on := best_device())
    return model, to_float_images(pixels).contiguous().to(on), labels.to(on)


def resnet_task():
    """Return a pretrained ResNet-18, images, and the network's own predictions as labels."""
    import timm

    pixels = torch.from_numpy(digits.generate(RESNET_IMAGES, 224, 0).train[0])
    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    standardize = transforms.Normalize(network.default_cfg["mean"], network.default_cfg["std"])
    model = torch.nn.Sequential(standardize, network).eval().to(on := best_device())
    images = to_float_images(pixels).contiguous().to(on)
    return model, images, model(images).argmax(1)


def compete(title, ours, theirs, peer_name, targets, inputs=wrn_task, runs=CHOSEN.runs):
    """Race two attacks, report their times, and check that ours is no weaker.

    Each side returns the number of images that withstood, at each of its budgets.
    """
    sides = (partial(prepared, side, inputs, side is ours) for side in (ours, theirs))
    our_timing, peer_timing = race(*sides, runs=runs)
    (withstood, passes), (left_by_peer, peer_passes) = our_timing.answer, peer_timing.answer
    count, flops = in_a_fresh_process(size_of, inputs)
    report(
        f"{title}, {count} images on {best_device()}",
        *(our_timing, {peer_name: peer_timing}, target_here(*targets)),
        f"withstood: ours {withstood}, theirs {left_by_peer}",
        f"passes for each image: ours {passes / count:,.0f}, theirs {peer_passes / count:,.0f}",
        distance_to_limit(our_timing, {fastest_dtype(): passes * flops}),
    )
    assert (np.array(withstood) <= np.array(left_by_peer) + max(count // 100, 1)).all()


def prepared(side, inputs, is_ours):
    """Return a side's work, wrapped so that it counts each image's forward and backward passes.

    Our side is counted in `Passes.map`, because a hook would keep it from replaying CUDA graphs.
    """
    model, images, labels = inputs()
    passes, work = [], side(model, images, labels)
    send = Passes.map

    def counted(self, function, *rows, **key):
        results = send(self, function, *rows, **key)
        passes.append(len(rows[0]) * min(len(results), 2))  # Logits alone take no backward pass.
        return results

    if is_ours:
        Passes.map = counted
    else:
        model.register_forward_hook(lambda _, __, z: passes.append(len(z) * (1 + z.requires_grad)))
    return lambda: (work(), sum(passes))


def size_of(inputs):
    model, images, _ = inputs()
    with FlopCounterMode(display=False) as counter:
        model(images[:1])
    return len(images), counter.get_total_flops()


def train():
    pixels, labels = map(
        torch.from_numpy, digits.generate(CHOSEN.victims_training_images, 32, seed=0).train
    )
    torch.manual_seed(0)
    model = build(ARCH).to(best_device())
    options = {"epochs": 3, "batch_size": 32, "attack": "linf", "steps": 3}
    rl.train(model, to_float_images(pixels), labels, loss="pgd", **options)
    torch.save(model.state_dict(), WEIGHTS)


def withstanding(model, attacked, labels):
    with torch.no_grad():
        return int((model(attacked).argmax(1) == labels).sum())


def our_autoattack(model, images, labels):
    attack = rl.attacks.make("autoattack", eps=EPS, **EFFORT)
    generator = torch.Generator().manual_seed(0)
    return lambda: [withstanding(model, attack(model, images, labels, generator), labels)]


def peer_autoattack(model, images, labels):
    from pyautoattack import AutoAttack

    attack = AutoAttack(model, eps=EPS, seed=0, device=images.device)
    attack.apgd.n_iter = attack.apgd_targeted.n_iter = attack.fab.n_iter = EFFORT["steps"]
    attack.square.n_queries = EFFORT["queries"]

    def work():
        with measuring(model):  # no TF32 for either
            return [withstanding(model, attack.run_standard_evaluation(images, labels)[0], labels)]

    return work


def our_curve(model, images, labels):
    curve = rl.curve

    def work():
        distances = curve(model, images, labels).distances
        return [int((distances > eps).sum()) for eps in BUDGETS]

    return work


def peer_curve(model, images, labels):
    import torchattacks

    def work():
        with measuring(model):
            runs = (torchattacks.APGD(model, eps=eps, steps=100) for eps in BUDGETS)
            return [withstanding(model, run(images, labels), labels) for run in runs]

    return work


def our_pgd(until_fooled, model, images, labels):
    attack, generator = rl.attacks.make("linf", eps=RESNET_EPS), torch.Generator().manual_seed(0)
    attacked = partial(attack, model, images, labels, generator, until_fooled=until_fooled)
    return lambda: [withstanding(model, attacked(), labels)]


def peer_pgd(model, images, labels):
    import torchattacks

    attack = torchattacks.PGD(model, RESNET_EPS, RESNET_EPS / 4, 20)

    def work():
        with measuring(model):
            return [withstanding(model, attack(images, labels), labels)]

    return work
