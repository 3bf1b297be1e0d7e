"""Measures the memory of training on folders of large JPEGs, and its speed beside a plain loop."""

import io
import os
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from race import race, report
from torch import nn
from torch.utils.data import DataLoader

import robustlens as rl

SIDE, BATCH, STEPS, EPS, RATE = 224, 32, 3, 4 / 255, 0.01
FEW, MANY = 2_000, 20_000


def write_jpegs(folder, count):
    """Write `count` files, which are a hundred different pictures under many names."""
    random = np.random.RandomState(0)
    for number in range(count):
        file = Path(folder, "ab"[number % 2], f"{number}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        if number >= 100:
            os.link(file.with_stem(str(number % 100)), file)
            continue
        coarse = Image.fromarray(random.randint(0, 256, (28, 28, 3), np.uint8))
        coarse.resize((SIDE, SIDE), Image.BICUBIC).save(content := io.BytesIO(), "JPEG")
        file.write_bytes(content.getvalue())
    return folder


def small_network():
    """Build a network so small that reading the images is a large part of a step."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 8, 8), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 32, 3, 2)
    return nn.Sequential(
        *layers, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2)
    )


def memory():
    folders = (write_jpegs(f"set-{count}", count) for count in (FEW, MANY))
    few, many = race(*(partial(standard_epoch, folder) for folder in folders), runs=1)
    growth = many.gibibytes / few.gibibytes - 1
    print(f"Hashing and one epoch, on JPEGs of {SIDE} pixels\n  {FEW:,}: {few}\n  {MANY:,}: {many}")
    meets = abs(growth) < 0.2 and many.gibibytes * 2**30 < 3e9
    print(f"  growth: {growth:.1%} ({'meets' if meets else 'MISSES'} 20% and 3 GB)\n")


def standard_epoch(folder):
    keys = {"loss": "standard", "epochs": 1, "batch_size": BATCH, "folder": f"{folder}-run"}
    return lambda: len(rl.train(small_network(), rl.load_images(folder, SIDE), **keys).to_frame())


def training():
    folder = write_jpegs("set", FEW)
    ours, peer = race(partial(our_epoch, folder), partial(plain_epoch, folder))
    report(
        f"PGD-{STEPS} training of a small CNN on {FEW:,} JPEGs from the disk, in float32",
        *(ours, {"ImageFolder and DataLoader loop with two workers": peer}, 1),
        f"mean loss: ours {ours.answer:.3f}, theirs {peer.answer:.3f}",
    )
    assert abs(ours.answer / peer.answer - 1) <= 0.03, (ours.answer, peer.answer)


def our_epoch(folder):
    keys = {"epochs": 1, "batch_size": BATCH, "learning_rate": RATE, "schedule": "constant"}
    keys |= {"eps": EPS, "steps": STEPS, "step_size": EPS / 2, "clean_weight": 0, "weight_decay": 0}
    rl.train(small_network(), rl.load_images(folder, count=BATCH), **keys)  # Imports are not timed.

    def work():
        images = rl.load_images(folder)
        assert not isinstance(images.stored, np.ndarray)
        return rl.train(small_network(), images, **keys).to_frame()["train_loss"][0]

    return work


def plain_epoch(folder):
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import ToTensor

    def work():
        network, losses = small_network(), []
        optimiser = torch.optim.SGD(network.parameters(), RATE, 0.9)
        images = ImageFolder(folder, ToTensor())
        for clean, labels in DataLoader(
            images, BATCH, True, num_workers=2, multiprocessing_context="fork"
        ):
            attacked = (clean + torch.empty_like(clean).uniform_(-EPS, EPS)).clamp(0, 1)
            for _ in range(STEPS):
                loss = F.cross_entropy(network(attacked.requires_grad_()), labels)
                moved = attacked.detach() + EPS / 2 * torch.autograd.grad(loss, attacked)[0].sign()
                attacked = (clean + (moved - clean).clamp(-EPS, EPS)).clamp(0, 1)
            optimiser.zero_grad()
            (loss := F.cross_entropy(network(attacked), labels)).backward()
            optimiser.step()
            losses.append(loss.item())
        return np.mean(losses)

    torch.optim.SGD(small_network().parameters())  # Imports are not timed.
    return work
