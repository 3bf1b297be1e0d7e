"""One network and its optimiser, advanced an epoch at a time on data that stays on the device."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from robustlens.datasets.images import Images
from robustlens.models.architectures import build
from robustlens.runtime.devices import channels_last, has_bfloat16
from robustlens.specs import Model, Objective
from robustlens.training import SCHEDULES
from robustlens.training.augmentation import padded_crop, resized_crop
from robustlens.training.objectives import BatchLoss
from robustlens.training.replay import Replayed

COMPILE_FROM_STEPS = 20_000  # compiling takes about a minute, which only a long GPU run repays


class Autocast(nn.Module):
    """bfloat16 inside the network alone: images, attacks and losses stay float32."""

    def __init__(self, network: nn.Module, enabled: bool) -> None:
        super().__init__()
        self.network, self.enabled = network, enabled

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, self.enabled, cache_enabled=False):
            logits: Tensor = self.network(images.contiguous(memory_format=torch.channels_last))
        return logits.float()


class Trainer:
    """Seeds torch's global generators: use it inside `runtime.private_random_state`.

    By default the network is `compiled` for a long run on a GPU. On a CPU that gains little.
    """

    def __init__(
        self, spec: Model, data: Images, device: torch.device, compiled: bool | None = None
    ) -> None:
        self.spec, self.device, self._mirror = spec, device, data.mirror
        self._pixels = torch.from_numpy(data.pixels).to(device)
        self._labels = torch.from_numpy(data.labels).to(device)
        self.steps_per_epoch = math.ceil(len(data.labels) / spec.recipe.batch_size)
        self.steps = self.steps_per_epoch * spec.recipe.epochs
        on_gpu = device.type == "cuda"
        self._generator = (
            torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
        )

        self._seed(epoch=0)
        self.network = channels_last(build(spec.arch, len(data.classes)), device)
        self.bfloat16 = has_bfloat16(device)
        self._forward: nn.Module = Autocast(self.network, self.bfloat16)
        if (on_gpu and self.steps >= COMPILE_FROM_STEPS) if compiled is None else compiled:
            self._forward = cast(nn.Module, torch.compile(self._forward, dynamic=False))
        self._momentum = {
            name: torch.zeros_like(weight) for name, weight in self.network.named_parameters()
        }
        if spec.freeze:
            self.network.get_submodule(spec.freeze.module).requires_grad_(False)

        # A step reads and writes only these tensors, so that a GPU can replay it.
        self._batch = torch.zeros(spec.recipe.batch_size, dtype=torch.long, device=device)
        self._rate = torch.zeros((), device=device)
        self._totals = torch.zeros(2, device=device)
        self._schedule = SCHEDULES.find(spec.recipe.schedule).load()
        self._clean_step, self._main_step = map(self._stepper, (Objective(), spec.objective))

    def state(self) -> dict[str, Tensor]:
        """Live views of all that the next epoch depends on. Its random draws follow its number."""
        momentum = {f"momentum/{name}": value for name, value in self._momentum.items()}
        return self.network.state_dict() | momentum

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])

    def train_epoch(self, epoch: int, on_step: Callable[[], None]) -> dict[str, float]:
        """Train the 1-based `epoch`."""
        self._seed(epoch)
        self.network.train()
        if self.spec.freeze:
            self.network.get_submodule(self.spec.freeze.module).eval()
        self._totals.zero_()
        # The shuffle wraps around to fill the last batch.
        count = len(self._labels)
        slots = torch.arange(self.steps_per_epoch * len(self._batch)) % count
        batches = torch.randperm(count)[slots].to(self.device).view(self.steps_per_epoch, -1)
        for step, batch in enumerate(batches, start=(epoch - 1) * self.steps_per_epoch):
            self._batch.copy_(batch)
            self._rate.fill_(self.spec.recipe.learning_rate * self._schedule(step, self.steps))
            if step < self.spec.objective.clean_start * self.steps:
                self._clean_step()
            else:
                self._main_step()
            on_step()
        loss, accuracy = (self._totals / self.steps_per_epoch).tolist()
        return {
            "learning_rate": float(self._rate),
            "train_loss": loss,
            "train_accuracy": 100 * accuracy,
        }

    def _seed(self, epoch: int) -> None:
        """Each objective has its own stream: networks that began as one would look too alike."""
        entropy = [self.spec.seed, int(self.spec.objective.digest, 16), epoch]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        self._generator.manual_seed(seed)

    def _stepper(self, objective: Objective) -> Callable[[], None]:
        loss = BatchLoss(objective, self._forward, self._generator)
        step = partial(self._step, loss)
        return Replayed(step) if self.device.type == "cuda" and loss.replayable else step

    def _step(self, batch_loss: BatchLoss) -> None:
        pixels, labels = self._pixels[self._batch], self._labels[self._batch]
        size = self.spec.dataset.size
        if pixels.shape[1] == size:
            images = padded_crop(pixels, self._mirror, self._generator)
        else:
            images = resized_crop(pixels, size, self._mirror, self._generator)
        loss, logits = batch_loss(images, labels)
        self._descend(loss)
        self._totals[0] += loss.detach()
        self._totals[1] += (
            math.nan if logits is None else (logits.argmax(1) == labels).float().mean()
        )

    def _descend(self, loss: Tensor) -> None:
        """torch.optim.SGD's update, with its rate and momentum in tensors that stay in place."""
        recipe = self.spec.recipe
        trainable = [item for item in self.network.named_parameters() if item[1].requires_grad]
        weights: list[Tensor] = [weight for _, weight in trainable]
        momentum = [self._momentum[name] for name, _ in trainable]
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            torch._foreach_mul_(momentum, recipe.momentum)
            torch._foreach_add_(momentum, gradients)
            torch._foreach_add_(momentum, weights, alpha=recipe.weight_decay)
            torch._foreach_sub_(weights, torch._foreach_mul(momentum, self._rate))
