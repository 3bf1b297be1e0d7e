"""Times PGD-20 and CW against torchattacks on a briefly trained network, on a GPU if present."""

from functools import partial

import torch
from isolation import in_a_fresh_process
from race import plain_pgd, race, report
from race_sizes import CHOSEN

import robustlens as rl
from robustlens import specs
from robustlens.datasets.images import Images
from robustlens.datasets.public import digits
from robustlens.models.tensor_files import write_tensors
from robustlens.runtime.hardware.devices import best_device, to_float_images
from robustlens.runtime.modes import measuring
from robustlens.training.run.trainer import Trainer

ARCH, IMAGES, WEIGHTS = (
    CHOSEN.attacked,
    CHOSEN.attacked_images,
    specs.RESULTS / "weights.safetensors",
)
EPS, STEP_SIZE, C, CW_RATE, CW_STEPS = 8 / 255, 2 / 255, 1, 0.01, 50  # torchattacks' defaults
SLACK = max(IMAGES // 100, 1)  # images, since each side draws its own random starts


def main():
    in_a_fresh_process(train)
    # torchattacks' CW stops once its batch's cost rises. Ours never does, so it gets as many steps.
    cw_steps = in_a_fresh_process(count_steps, "cw")
    for name, steps in (("pgd", 20), ("cw", cw_steps)):
        contenders = partial(our_attack, name, steps), partial(peer_attack, name)
        ours, peer, *loops = race(*contenders, *[tuned_loop] * (name == "pgd"))
        scores, peer_scores = (judge(timing.answer) for timing in (ours, peer))
        names = "torchattacks", "a loop with autocast and channels-last"
        report(
            f"{name.upper()}, {steps} steps on {IMAGES} images, {ARCH} on {best_device()}",
            *(ours, dict(zip(names, (peer, *loops), strict=False)), 1.3),
            f"ours: {scores}",
            f"theirs: {peer_scores}",
        )
        assert scores["withstood"] <= peer_scores["withstood"] + SLACK, (scores, peer_scores)
        if name == "pgd":
            assert scores["loss"] >= 0.98 * peer_scores["loss"], (scores, peer_scores)
        else:
            assert scores["l2 of successes"] <= 1.02 * peer_scores["l2 of successes"], (
                scores,
                peer_scores,
            )


def train():
    pixels, labels = digits.generate(CHOSEN.victims_training_images, 32, seed=0).train
    data = Images(pixels, labels, labels, tuple("0123456789"), False, "")
    recipe = specs.Recipe(3, 32, "one-cycle", 0.1, 0.9, 5e-4, 1)
    spec = specs.Model(specs.Dataset("digits"), ARCH, recipe, specs.Objective(), 1)
    trainer = Trainer(spec, data, best_device())
    for epoch in range(1, recipe.epochs + 1):
        trainer.train_epoch(epoch, lambda: None)
    write_tensors(WEIGHTS, trainer.network.state_dict(), {"arch": ARCH})


def inputs():
    pixels, labels = map(torch.from_numpy, digits.generate(IMAGES, 32, seed=1).train)
    on = best_device()
    return rl.load_model(WEIGHTS).to(on), to_float_images(pixels).contiguous().to(on), labels.to(on)


def our_attack(name, steps):
    model, images, labels = inputs()
    attack = (
        rl.attacks.make("linf", eps=EPS, steps=steps, step_size=STEP_SIZE)
        if name == "pgd"
        else rl.attacks.make("cw", c=C, steps=steps, step_size=CW_RATE)
    )
    return lambda: attack(model, images, labels, torch.Generator().manual_seed(0)).cpu().numpy()


def peer_attack(name, on_pass=None):
    import torchattacks

    model, images, labels = inputs()
    if on_pass:
        model.register_forward_hook(on_pass)
    torch.manual_seed(0)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its imports are not timed
    attack = (
        torchattacks.PGD(model, EPS, STEP_SIZE, 20)
        if name == "pgd"
        else torchattacks.CW(model, C, steps=CW_STEPS, lr=CW_RATE)
    )

    def work():
        with measuring(model):  # no TF32 for either
            return attack(images, labels).cpu().numpy()

    return work


def tuned_loop():
    model, images, labels = inputs()
    model.requires_grad_(False).to(memory_format=torch.channels_last)
    return lambda: plain_pgd(model, images, labels, EPS, STEP_SIZE, 20).cpu().numpy()


def count_steps(name):
    passes = []
    peer_attack(name, lambda *_: passes.append(1))()
    return len(passes)


@torch.no_grad()
def judge(adversarial):
    model, images, labels = inputs()
    adversarial = torch.from_numpy(adversarial).to(images)
    logits = model(adversarial)
    fooled = logits.argmax(1) != labels
    distance = (adversarial - images).flatten(1).norm(dim=1)[fooled].mean()
    return {
        "correct when clean": int((model(images).argmax(1) == labels).sum()),
        "withstood": int((~fooled).sum()),
        "loss": round(float(torch.nn.functional.cross_entropy(logits, labels)), 3),
        "l2 of successes": round(float(distance), 4),
    }
