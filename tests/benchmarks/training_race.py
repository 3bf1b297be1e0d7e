"""Ten batches of PGD-10 training, on a GPU if there is one."""

from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from race import distance_to_limit, race, report

from robustlens import specs
from robustlens.datasets import digits
from robustlens.datasets.images import Images
from robustlens.pipeline.sizes import size_at
from robustlens.runtime.devices import best_device, has_bfloat16
from robustlens.training import trainer as trainers

ARCH, BATCH, BATCHES, STEPS = "wrn-28-2", 128, 10, 10
EPS, STEP_SIZE, RATE, MOMENTUM, DECAY = 8 / 255, 2 / 255, 0.01, 0.9, 1e-4
LOSS_TOLERANCE = 0.03  # the two draw their own crops, batches and random starts


def main():
    device = best_device()
    ours, peer = race(our_loop, plain_loop)
    passes = BATCHES * BATCH * (2 * STEPS + 3)  # an attack's step needs no weight gradients
    dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
    report(
        f"PGD-{STEPS} training of a {ARCH} on {device}, {BATCHES} batches",
        *(ours, peer, "float32 DataLoader loop", 3 if device.type == "cuda" else 2.2),
        f"mean loss: ours {ours.answer:.3f}, theirs {peer.answer:.3f}",
        distance_to_limit(ours, {dtype: passes * size_at(ARCH, 32).flops}),
    )
    assert abs(ours.answer / peer.answer - 1) <= LOSS_TOLERANCE, (ours.answer, peer.answer)


def warm_up_batches():
    return BATCHES if best_device().type == "cuda" else 1  # enough to record a CUDA graph


def make_trainer():
    pixels, labels = digits.generate(BATCH * BATCHES, 32, seed=0).train
    data = Images(pixels, labels, np.arange(len(labels)), tuple("0123456789"), True, "")
    # So long a run is compiled as the paper's are, and its rate stays where it starts.
    recipe = specs.Recipe(4000, BATCH, "cosine", RATE, MOMENTUM, DECAY, 1)
    attack = specs.Attack("linf", EPS, STEPS, STEP_SIZE)
    objective = specs.Objective("pgd", attack, evaluation_mode=False)
    spec = specs.Model(specs.Dataset("digits"), ARCH, recipe, objective, 1)
    return trainers.Trainer(spec, data, best_device()), data


def our_loop():
    trainer, _ = make_trainer()
    start = {name: tensor.clone() for name, tensor in trainer.state().items()}
    for batch in islice(trainer.batches.epoch(1, trainer._generator), warm_up_batches()):
        trainer._main_step(batch)
    trainer._totals.take_means(trainer.processes)
    trainer.restore(start)
    return lambda: trainer.train_epoch(1, lambda: None)["train_loss"]


def plain_loop():
    import torchattacks
    from PIL import Image
    from torch.utils.data import DataLoader, Dataset
    from torchvision import transforms

    trainer, data = make_trainer()
    device, model = trainer.device, trainer.network.to(memory_format=torch.contiguous_format)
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
            loss = F.cross_entropy(model(attack(images, labels)), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach()
        return float(total) / batches

    train(warm_up_batches())
    return lambda: train(BATCHES)
