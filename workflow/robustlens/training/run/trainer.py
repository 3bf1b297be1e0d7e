"""Sets up a network with its loss, optimiser and batches, and trains it an epoch at a time."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustlens.attacks import ATTACKS
from robustlens.datasets.images import Images
from robustlens.errors import RobustlensError
from robustlens.models.fast_copies.streamlining import is_ours
from robustlens.runtime.hardware.devices import channels_last, has_bfloat16
from robustlens.runtime.hardware.replay import autotuning
from robustlens.runtime.modes import seed_everything
from robustlens.runtime.plugins import check_call
from robustlens.runtime.reading.classifier import readers_in_both_modes
from robustlens.runtime.reading.inputs import check_takes, with_accepted_channels
from robustlens.specs import Model, Objective
from robustlens.training import OPTIMISERS
from robustlens.training.batches.epochs import Batch, Batches
from robustlens.training.batches.sources import BatchSource, source_of
from robustlens.training.objectives import BatchLoss, Parts
from robustlens.training.optimisers import Optimiser, WeightAverage, undecayed_in
from robustlens.training.run.start import starting_network, with_head_for
from robustlens.training.run.users_state import UsersState, keeping_generators
from robustlens.training.step.forward import Forward, parts_kept_in_evaluation, set_training_mode
from robustlens.training.step.processes import ALONE, Processes
from robustlens.training.step.update import ReplayedStep, Step, Totals

COMPILE_FROM_STEPS = 20_000  # compiling takes about a minute, which only a long GPU run repays


@dataclass(frozen=True)
class Speedups:
    """Says which speed-ups a training may use. `replays` runs each step from a CUDA graph."""

    bfloat16: bool = False
    replays: bool = False
    compiles: bool = False

    @classmethod
    def usual(cls, device: torch.device, steps: int) -> "Speedups":
        """Return the default speed-ups for a run of `steps`. On a CPU, compiling gains little."""
        on_gpu = device.type == "cuda"
        return cls(has_bfloat16(device), on_gpu, on_gpu and steps >= COMPILE_FROM_STEPS)


class Trainer:
    """A `Trainer` holds a network, its loss, optimiser and batches, and trains single epochs.

    It seeds the global generators, so use it inside `runtime.modes.private_generators`. `network`
    and `parts` replace the ones that the spec names. `speedups` may be a function of the device and
    the number of steps.
    """

    def __init__(
        self,
        spec: Model,
        data: Images | BatchSource,
        device: torch.device,
        speedups: Speedups | Callable[[torch.device, int], Speedups] = Speedups.usual,
        network: nn.Module | None = None,
        parts: Parts | None = None,
        extra: Images | BatchSource | None = None,
        processes: Processes = ALONE,
    ) -> None:
        self.spec, self.device, self.processes = spec, device, processes
        self.parts = parts or Parts.of(spec)
        on_gpu = device.type == "cuda"
        self._generator = (
            torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
        )
        self._seed(epoch=0)
        extra_source = None if extra is None else source_of(extra, device)
        source = source_of(data, device)
        with keeping_generators(source.users_objects):
            self.batches = Batches(spec, source, extra_source, device, processes)
        self.steps_per_epoch = self.batches.steps_per_epoch
        self.steps = self.steps_per_epoch * spec.recipe.epochs
        speedups = speedups(device, self.steps) if callable(speedups) else speedups

        self._seed(epoch=0)
        self.facts: dict[str, str] = {}  # what `load_model` needs to build the network again
        if network is None:
            network, self.facts = starting_network(spec, len(self.batches.source.classes))
        self.network = channels_last(network, device) if is_ours(network) else network.to(device)
        if spec.freeze:
            self.network.get_submodule(spec.freeze.module).requires_grad_(False).eval()
        self._forward = self._prepared_network(speedups, getattr(data, "mismatch", ""))
        self._loss = self._prepared_loss()

        # A third-party network may branch on tensor values, which a CUDA graph does not allow.
        is_static = is_ours(network) and not self._forward.recomputes
        is_static &= self.batches.source.fills_batches
        if is_static and speedups.compiles:
            self._forward.compile()
        self._replays = is_static and speedups.replays and processes.count == 1
        self._weights = self._all_weights()
        undecayed = undecayed_in(self.network, spec.recipe.no_decay)
        optimiser = OPTIMISERS.find(spec.recipe.optimiser).load()
        self._optimiser: Optimiser = optimiser(self._weights, spec.recipe, undecayed)
        self.average = WeightAverage(self.network, spec.recipe.averaging)
        self._schedule = self.parts.schedule.load()
        check_call(self._schedule, self.parts.schedule.name, "step steps", {})
        self._totals = Totals(device)
        self._clean_step = self._step_of(BatchLoss(Objective(), self._forward, self._generator), 0)
        self._main_step = self._step_of(self._loss, spec.objective.weight_perturbation)
        self.users_state = UsersState(self._users_objects(), self.network, processes)

    @property
    def recomputes(self) -> bool:
        """Return whether the backward pass recomputes activations to save memory."""
        return self._forward.recomputes

    def state(self) -> dict[str, Tensor]:
        """Return every tensor that the next epoch depends on.

        The global generators are not included, since each epoch seeds them from its number.
        """
        return self._own_state() | self.users_state.saved()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load a result of `state`. A tensor that is missing from it keeps its current value."""
        for name, tensor in self._own_state().items():
            tensor.copy_(state.get(name, tensor))
        self.users_state.restore(state)

    def train_epoch(self, epoch: int, on_step: Callable[[], None]) -> dict[str, float]:
        """Train the 1-based `epoch`, and return its columns of metrics.csv."""
        self._seed(epoch)
        set_training_mode(self.network, self._kept_in_evaluation)
        first, self._loss.epoch = (epoch - 1) * self.steps_per_epoch, epoch
        share = None
        with (
            self.processes.merging(self._untrained_tensors),
            torch.enable_grad(),
            autotuning(self.batches.source.fills_batches),
        ):
            for number, batch in enumerate(self.batches.epoch(epoch, self._generator)):
                # A user's loader may give more batches than it announced.
                step = first + min(number, self.steps_per_epoch - 1)
                self._optimiser.follow_schedule(share := self._share_of_the_rate(step))
                self._loss.progress = step / max(self.steps - 1, 1)
                is_clean = step < self.spec.objective.clean_start * self.steps
                (self._clean_step if is_clean else self._main_step)(batch)
                self.average.update(step)
                on_step()
        if share is None:
            raise RobustlensError(
                f"The images gave no batch in epoch {epoch}. Pass a Dataset or a DataLoader that "
                "can be iterated again and again."
            )
        rate = float(np.float32(self.spec.recipe.learning_rate * share))
        return {"learning_rate": rate} | self._totals.take_means(self.processes)

    def _seed(self, epoch: int) -> None:
        """Seed the global generators from the run's seed, the objective and the epoch.

        Each objective has its own random stream, because networks that start from the same weights
        would look too similar when they are compared.
        """
        seed_everything([self.spec.seed, int(self.spec.objective.digest, 16), epoch], self.device)

    def _prepared_network(self, speedups: Speedups, mismatch: str) -> Forward:
        """Fit the network to the images and the device, and find its logits."""
        spec, network, batches = self.spec, self.network, self.batches
        self._kept_in_evaluation = parts_kept_in_evaluation(network)
        with keeping_generators(batches.source.users_objects):
            examples = batches.examples()
        self.facts["image_shape"] = str(list(examples.shape[2:]))
        if not is_ours(network):
            check_takes(network, examples, "The network")
            batches.takes_grey = (
                with_accepted_channels(network, examples).shape[1] < examples.shape[1]
            )
            examples = examples[:, :1] if batches.takes_grey else examples
        readers = {}
        if spec.start or not is_ours(network):
            self.facts |= with_head_for(spec, network, examples, batches.source.classes, mismatch)
            set_training_mode(network, self._kept_in_evaluation)
            readers = readers_in_both_modes(network, examples)
            batches.classes = readers[False].classes
        self.processes.copy_from_first(network.state_dict().values())
        # Only our own architectures are known to train as well in bfloat16 as in float32.
        precision = spec.recipe.precision or ("bfloat16" if is_ours(network) else "float32")
        self.bfloat16 = speedups.bfloat16 and precision == "bfloat16"
        forward = Forward(network, self.bfloat16, readers)
        batch_size = math.ceil(spec.recipe.batch_size / self.processes.count)
        forward.fit_to_device(examples, batch_size, self.parts.loss.passes_held(spec.objective))
        return forward

    def _prepared_loss(self) -> BatchLoss:
        """Build the loss, call its `setup` hook, and give all processes the same loss state."""
        objective, smoothing = self.spec.objective, self.spec.recipe.label_smoothing
        loss = BatchLoss(objective, self._forward, self._generator, self.parts, smoothing)
        if "indices" in loss.asks_for and not self.batches.source.has_positions:
            raise RobustlensError(
                "The loss asks for `indices`, and these images can only be iterated. Pass a "
                "Dataset that can be indexed."
            )
        loss.module.to(self.device)
        if hasattr(loss.code, "setup"):
            loss.code.setup(self.network)
        module = loss.module.to(self.device)
        self.processes.copy_from_first([*module.parameters(), *module.buffers()])
        return loss

    def _all_weights(self) -> dict[str, Tensor]:
        """Return the parameters of the network and of the loss, by name.

        A loss may hold the network itself, whose weights must still be updated only once.
        """
        weights: dict[str, Tensor] = dict(self.network.named_parameters())
        known = set(weights.values())
        loss_weights = self._loss.module.named_parameters()
        return weights | {
            f"loss/{name}": weight for name, weight in loss_weights if weight not in known
        }

    def _own_state(self) -> dict[str, Tensor]:
        return self.network.state_dict() | self._optimiser.state | self.average.state

    def _untrained_tensors(self) -> dict[str, Tensor]:
        """Return the buffers of the network and the loss, and the loss's frozen parameters.

        A forward pass may change these tensors, and no shared gradient keeps them equal across
        processes.
        """
        module = self._loss.module
        frozen = {
            name: weight for name, weight in module.named_parameters() if not weight.requires_grad
        }
        loss_tensors = dict(module.named_buffers()) | frozen
        named = {f"loss/{name}": tensor for name, tensor in loss_tensors.items()}
        return dict(self.network.named_buffers()) | named

    def _users_objects(self) -> dict[str, Any]:
        """Return the user's own loaders, loss, schedule and attacks, which may keep state."""
        objects = self.batches.source.users_objects
        if self.parts.loss.is_plugin:
            objects["loss"] = self._loss.code
        if self.parts.schedule.is_plugin:
            objects["schedule"] = self._schedule
        if attacks := [attack for attack in self.parts.attacks if attack.name not in ATTACKS]:
            objects["attacks"] = attacks
        if self.batches.extra:
            objects["extra"] = self.batches.extra.users_objects
        return objects

    def _step_of(self, loss: BatchLoss, weight_perturbation: float) -> Callable[[Batch], None]:
        """Return the function that trains on one batch, replayed from a CUDA graph if possible."""
        parts = self.network, self._weights, self._optimiser, self._totals, self.processes
        step = Step(loss, *parts, weight_perturbation)
        replayable = self._replays and loss.replayable and self._optimiser.replayable
        return ReplayedStep(step) if replayable else step

    def _share_of_the_rate(self, step: int) -> float:
        """Return the schedule's share, times a factor that rises linearly to 1 in the warm-up."""
        share: Any = self._schedule(step, self.steps)
        share = share.item() if isinstance(share, Tensor) else share
        if not (isinstance(share, Real) and 0 <= float(share) < math.inf):
            raise RobustlensError(
                f"The schedule {self.parts.schedule.name} gave {share!r} at step {step}. Return a "
                "share of the learning rate: a number of at least 0."
            )
        warm_up = self.spec.recipe.warm_up * self.steps
        return float(share) * min((step + 1) / warm_up, 1) if warm_up else float(share)
