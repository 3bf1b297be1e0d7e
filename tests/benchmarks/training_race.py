"""Times PGD-10 training against two hand-written loops, on a GPU if there is one."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from race import autocast, distance_to_limit, fastest_dtype, plain_pgd, race, report, target_here
from race_sizes import CHOSEN

from robustlens import specs
from robustlens.datasets.images import Images
from robustlens.datasets.public import digits
from robustlens.pipeline.planning.sizes import size_at
from robustlens.runtime.hardware.devices import best_device
from robustlens.training.run import trainer as trainers

ARCH, BATCH, BATCHES, STEPS = CHOSEN.trained, CHOSEN.training_batch, CHOSEN.training_batches, 10
EPS, STEP_SIZE, RATE, MOMENTUM, DECAY = 8 / 255, 2 / 255, 0.01, 0.9, 1e-4
# Each contender draws its own crops, batches and random starts, so fewer images agree less.
LOSS_TOLERANCE = max(0.03, 1 / (BATCH * BATCHES) ** 0.5)


def main():
    device = best_device()
    ours, tuned, plain = race(our_loop, partial(plain_loop, True), partial(plain_loop, False))
    passes = BATCHES * BATCH * (2 * STEPS + 3)  # an attack's step needs no weight gradients
    peers = {
        "a loop with autocast and channels-last": tuned,
        "a float32 loop with torchattacks": plain,
    }
    report(
        f"PGD-{STEPS} training of a {ARCH} on {device}, {BATCHES} x {BATCH} images",
        *(ours, peers, target_here(1, 1, 1.5)),
        f"mean loss: ours {ours.answer:.3f}, theirs {tuned.answer:.3f} and {plain.answer:.3f}",
        distance_to_limit(ours, {fastest_dtype(): passes * size_at(ARCH, 32).flops}),
    )
    for peer in (tuned, plain):
        assert abs(ours.answer / peer.answer - 1) <= LOSS_TOLERANCE, (ours.answer, peer.answer)


def make_trainer():
    pixels, labels = digits.generate(BATCH * BATCHES, 32, seed=0).train
    data = Images(pixels, labels, np.arange(len(labels)), tuple("0123456789"), True, "")
    # A run this long is compiled, as the paper's runs are, and its learning rate barely moves.
    recipe = specs.Recipe(20_000, BATCH, "cosine", RATE, MOMENTUM, DECAY, 1)
    attack = specs.Attack("linf", EPS, STEPS, STEP_SIZE)
    objective = specs.Objective("pgd", attack, evaluation_mode=False)
    spec = specs.Model(specs.Dataset("digits"), ARCH, recipe, objective, 1)
    return trainers.Trainer(spec, data, best_device()), data


def our_loop():
    trainer, _ = make_trainer()
    start = {name: tensor.clone() for name, tensor in trainer.state().items()}
    trainer.train_epoch(1, lambda: None)  # On a GPU, this compiles and records the step.
    trainer.restore(start)
    return lambda: trainer.train_epoch(1, lambda: None)["train_loss"]


def plain_loop(is_tuned):
    import torchattacks
    from PIL import Image
    from torch.utils.data import DataLoader, Dataset
    from torchvision import transforms

    trainer, data = make_trainer()
    layout = torch.channels_last if is_tuned else torch.contiguous_format
    device, model = trainer.device, trainer.network.to(memory_format=layout)
    torch.backends.cudnn.benchmark = is_tuned
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    augment = transforms.Compose(
        [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    )

    class Augmented(Dataset):
        def __len__(self):
            return len(data.labels)

        def __getitem__(self, index):
            return augment(Image.fromarray(data.pixels[index])), data.labels[index]

    attack = torchattacks.PGD(model, EPS, STEP_SIZE, STEPS)
    attack.set_model_training_mode(model_training=True, batchnorm_training=True)

    def train(batches):
        model.load_state_dict(start)
        optimiser = torch.optim.SGD(model.parameters(), RATE, MOMENTUM, weight_decay=DECAY)
        total = 0
        for _, batch in zip(range(batches), DataLoader(Augmented(), BATCH, True), strict=False):
            images, labels = (part.to(device) for part in batch)
            if is_tuned:
                attacked = plain_pgd(model, images, labels, EPS, STEP_SIZE, STEPS)
                with autocast():
                    loss = F.cross_entropy(model(attacked), labels)
            else:
                loss = F.cross_entropy(model(attack(images, labels)), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach()
        return float(total) / batches

    train(BATCHES)
    return lambda: train(BATCHES)
