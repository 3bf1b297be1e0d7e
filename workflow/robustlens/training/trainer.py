"""One network and its optimiser, advanced an epoch at a time on data that stays on the device."""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from robustlens.datasets.images import Images
from robustlens.errors import RobustlensError
from robustlens.models.checkpoints import Standardisation
from robustlens.models.streamlining import is_ours
from robustlens.runtime.devices import channels_last, has_bfloat16, to_float_images
from robustlens.runtime.footprint import footprint, recomputing, room_on
from robustlens.runtime.inputs import as_taken, check_takes
from robustlens.runtime.memory import GB
from robustlens.specs import Model, Objective
from robustlens.training import OPTIMISERS, SCHEDULES
from robustlens.training.augmentation import padded_crop, resized_crop
from robustlens.training.objectives import BatchLoss, Parts
from robustlens.training.replay import Replayed
from robustlens.training.start import starting_network
from robustlens.training.weight_perturbation import perturbed_weights

COMPILE_FROM_STEPS = 20_000  # compiling takes about a minute, which only a long GPU run repays


@dataclass(frozen=True)
class Speedups:
    """What a training may use to be faster. It `replays` its step as a CUDA graph."""

    bfloat16: bool = False
    replays: bool = False
    compiles: bool = False

    @classmethod
    def usual(cls, device: torch.device, steps: int) -> "Speedups":
        """On a CPU compiling gains little."""
        on_gpu = device.type == "cuda"
        return cls(has_bfloat16(device), on_gpu, on_gpu and steps >= COMPILE_FROM_STEPS)


class Autocast(nn.Module):
    """bfloat16 inside the network alone: images, attacks and losses stay float32."""

    def __init__(self, network: nn.Module, enabled: bool) -> None:
        super().__init__()
        self.network, self.enabled, self.recomputes = network, enabled, False
        self._layout = torch.channels_last if is_ours(network) else torch.contiguous_format

    def forward(self, images: Tensor) -> Tensor:
        with (
            torch.autocast(images.device.type, torch.bfloat16, self.enabled, cache_enabled=False),
            recomputing(self.network) if self.recomputes else nullcontext(),
        ):
            logits: Tensor = self.network(images.contiguous(memory_format=self._layout))
        return logits.float()

    def __getattr__(self, name: str) -> Tensor | nn.Module:
        """A user's loss may reach for the layers or the methods of the network."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            return cast(nn.Module, getattr(super().__getattr__("network"), name))


def steps_of(spec: Model, data: Images) -> int:
    return math.ceil(len(data.labels) / spec.recipe.batch_size) * spec.recipe.epochs


class Trainer:
    """Seeds torch's global generators: use it inside `runtime.private_random_state`.

    `network` and `parts` replace those that the spec names.
    """

    def __init__(
        self,
        spec: Model,
        data: Images,
        device: torch.device,
        speedups: Speedups | None = None,
        network: nn.Module | None = None,
        parts: Parts | None = None,
    ) -> None:
        self.spec, self.device, self._mirror = spec, device, data.mirror
        self.parts = parts or Parts.of(spec.objective)
        self.steps = steps_of(spec, data)
        self.steps_per_epoch = self.steps // spec.recipe.epochs
        speedups = speedups or Speedups.usual(device, self.steps)
        on_gpu = device.type == "cuda"
        self._generator = (
            torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
        )

        self._seed(epoch=0)
        self.standardisation: Standardisation = None, None
        if network is None:
            network, self.standardisation = starting_network(spec, len(data.classes))
        self.network = channels_last(network, device) if is_ours(network) else network.to(device)
        self._pixels = self._as_taken(torch.from_numpy(data.pixels)).to(device)
        self._labels = torch.from_numpy(data.labels).to(device)
        self.bfloat16, forward = speedups.bfloat16, Autocast(self.network, speedups.bfloat16)
        self.recomputes = forward.recomputes = self._must_recompute(forward)
        # Another's network may branch on its tensors, which a CUDA graph does not allow.
        is_static = is_ours(network) and not self.recomputes
        self._replays = is_static and speedups.replays
        self._forward: nn.Module = forward
        if is_static and speedups.compiles:
            self._forward = cast(nn.Module, torch.compile(forward, dynamic=False))
        self._weights = dict(self.network.named_parameters())
        self._optimiser = OPTIMISERS.find(spec.recipe.optimiser).load()(
            self._weights, spec.recipe, device
        )
        averaged = self._weights if spec.recipe.averaging else {}
        self._average = {name: weight.detach().clone() for name, weight in averaged.items()}
        if spec.freeze:
            self.network.get_submodule(spec.freeze.module).requires_grad_(False)

        # A step reads and writes only these tensors, so that a GPU can replay it.
        self._batch = torch.zeros(spec.recipe.batch_size, dtype=torch.long, device=device)
        self._totals = torch.zeros(2, device=device)
        self._schedule = SCHEDULES.find(spec.recipe.schedule).load()
        self._loss = BatchLoss(spec.objective, self._forward, self._generator, self.parts)
        self._clean_step = self._stepper(BatchLoss(Objective(), self._forward, self._generator), 0)
        self._main_step = self._stepper(self._loss, spec.objective.weight_perturbation)

    @property
    def examples(self) -> Tensor:
        """Two images, as the network takes them."""
        return to_float_images(self._pixels[:2]).contiguous()

    def state(self) -> dict[str, Tensor]:
        """Live views of all that the next epoch depends on. Its random draws follow its number."""
        average = {f"average/{name}": value for name, value in self._average.items()}
        return self.network.state_dict() | dict(self._optimiser.state) | average

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside, the network has the weights to keep. Batch norms keep their live statistics."""
        self._swap_average()
        try:
            yield
        finally:
            self._swap_average()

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
            self._optimiser.follow_schedule(share := self._schedule(step, self.steps))
            self._loss.progress = step / max(self.steps - 1, 1)
            if step < self.spec.objective.clean_start * self.steps:
                self._clean_step()
            else:
                self._main_step()
            self._update_average(step)
            on_step()
        loss, accuracy = (self._totals / self.steps_per_epoch).tolist()
        return {
            "learning_rate": float(np.float32(self.spec.recipe.learning_rate * share)),
            "train_loss": loss,
            "train_accuracy": 100 * accuracy,
        }

    def _seed(self, epoch: int) -> None:
        """Each objective has its own stream: networks that began as one would look too alike."""
        entropy = [self.spec.seed, int(self.spec.objective.digest, 16), epoch]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        self._generator.manual_seed(seed)

    def _as_taken(self, pixels: Tensor) -> Tensor:
        if is_ours(self.network):
            return pixels
        check_takes(self.network, images := to_float_images(pixels[:2]).contiguous(), "The network")
        if as_taken(self.network, images).shape[1] == pixels.shape[3]:
            return pixels
        if (pixels != pixels[..., :1]).any():
            raise RobustlensError("The network takes one channel, so all its images must be grey.")
        return pixels[..., :1].contiguous()

    def _must_recompute(self, forward: Autocast) -> bool:
        """Whether a step fits the device only if its blocks' activations are made twice."""
        weights = sum(weight.nbytes for weight in self.network.parameters())
        if (room := room_on(self.device) - 4 * weights) == math.inf:
            return False
        side, batch = self.spec.dataset.size, self.spec.recipe.batch_size
        each = footprint(self.network, forward, self.examples[..., :side, :side])
        held = batch * self.parts.loss.passes_held(self.spec.objective)
        if held * each.whole <= room:
            return False
        if (needed := held * each.between + batch * each.block) > room:
            raise RobustlensError(
                f"A step of this training needs about {needed / GB:,.1f} GB on the GPU even if it "
                f"recomputes its activations, and {max(room, 0) / GB:,.1f} GB are left. Lower its "
                "batch_size, or use a larger card."
            )
        return True

    def _stepper(self, loss: BatchLoss, weight_perturbation: float) -> Callable[[], None]:
        # Without a cycle of references, a trainer's graphs leave the GPU as soon as it is dropped.
        step = partial(Trainer._step, weakref.proxy(self), loss, weight_perturbation)
        replayable = self._replays and loss.replayable and self._optimiser.replayable
        return Replayed(step) if replayable else step

    def _step(self, batch_loss: BatchLoss, weight_perturbation: float) -> None:
        images, labels = self._view_of(self._pixels[self._batch]), self._labels[self._batch]
        with (
            perturbed_weights(self.network, batch_loss, images, labels, weight_perturbation)
            if weight_perturbation
            else nullcontext()
        ):
            loss, logits = batch_loss(images, labels)
            names = [name for name, weight in self._weights.items() if weight.requires_grad]
            weights = [self._weights[name] for name in names]
            self._optimiser.step(names, torch.autograd.grad(loss, weights, materialize_grads=True))
        self._totals[0] += loss.detach()
        self._totals[1] += (
            math.nan if logits is None else (logits.argmax(1) == labels).float().mean()
        )

    def _view_of(self, pixels: Tensor) -> Tensor:
        size = self.spec.dataset.size
        if pixels.shape[1] != size:  # It is stored larger, to be cropped.
            return resized_crop(pixels, size, self._mirror, self._generator)
        if not self.spec.recipe.augment:
            return to_float_images(pixels)
        return padded_crop(pixels, self._mirror, self._generator)

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        """The decay starts low, so that the untrained weights are soon forgotten."""
        if self._average:
            decay = min(self.spec.recipe.averaging, (1 + step) / (10 + step))
            torch._foreach_lerp_([*self._average.values()], [*self._weights.values()], 1 - decay)

    @torch.no_grad()
    def _swap_average(self) -> None:
        for name, average in self._average.items():
            live = self._weights[name].clone()
            self._weights[name].copy_(average)
            average.copy_(live)
