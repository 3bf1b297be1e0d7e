"""Sets up a user's folder with the files that the docs mention, and runs commands in it."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch
import torchvision
import warm_start
from PIL import Image

from robustlens.models.networks.building import build


def write_pets(folder, seed=0):
    """Write a tiny dataset of noise images, with the classes cat and dog."""
    random = np.random.RandomState(seed)
    for split in ("train", "test"):
        for name in ("cat", "dog"):
            (folder / split / name).mkdir(parents=True, exist_ok=True)
            for number in range(6):
                pixels = random.randint(0, 256, (36 + number, 40, 3), np.uint8)
                Image.fromarray(pixels).save(folder / split / name / f"{number}.png")


def furnish(folder):
    """Write the images and checkpoints that the docs and --help mention, and return `folder`."""
    write_pets(folder / "pets")
    for name in ("standard", "robust"):
        torch.save(build("wrn-16-1", 2).state_dict(), folder / f"{name}.pt")
    torch.save(torchvision.models.resnet18(num_classes=2).state_dict(), folder / "resnet.pt")
    return folder


def shell(command, folder, programs=None, cold=False):
    """Run a shell command, and return its exit code and all that it printed.

    With `cold`, the command does not use `warm_start`.
    """
    variables = {} if cold else warm_start.environment(os.environ.get("PYTHONPATH"))
    path = f"{programs or Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    finished = subprocess.run(
        ["bash", "-ec", command],
        cwd=folder,
        env=os.environ | variables | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    return finished.returncode, finished.stdout


def succeed(command, folder, programs=None, cold=False):
    """Run a shell command, which must succeed, and return the number of jobs that each rule ran."""
    code, output = shell(command, folder, programs, cold)
    assert code == 0, output[-5000:]
    return Counter(re.findall(r"^(?:local)?rule (\w+):", output, re.MULTILINE))


def code_blocks(page):
    """Return the language and text of each runnable code block of a Markdown page.

    Blocks of output, and blocks marked `bash`, are not meant to be run and are left out.
    """
    blocks = re.findall(r"^```(\S*)\n(.*?)^```", page, re.M | re.S)
    return [block for block in blocks if re.fullmatch("sh|py|python|yaml|snakemake", block[0])]
