"""Saves and restores the state of a user's loss, attack, schedule and loader, to resume a run.

A module's `state_dict` and all random generators are saved. Other state cannot be saved, so it is
tracked by its hash: a run resumes only if that state is as it was when the epoch was saved.
"""

import json
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustlens.identity.values import GENERATORS, fingerprints, values_in
from robustlens.specs.encoding import short_hash
from robustlens.training.step.processes import Processes

LOSS, LOSS_EXTRAS, RANDOM = "loss/", "loss extras", "generators"  # names in the resume state
ADDED = "all values that were added since the start"
LONGEST_SEARCHED = 1000  # A longer list holds images or paths, and is not searched for generators.


class UsersState:
    """Saves, restores and tracks the state of `objects`, which are the user's objects by name.

    The network's tensors are left out, since the trainer saves them.
    """

    def __init__(
        self, objects: Mapping[str, Any], network: nn.Module, processes: Processes
    ) -> None:
        self._processes, loss = processes, objects.get("loss")
        self._loss = loss if isinstance(loss, nn.Module) else nn.Module()
        self._network, self._generators = network, generators_in(objects)
        self._has_own_loss = "loss" in objects
        self._dataset = getattr(objects.get("loader"), "dataset", None)
        # A dataset may fill a cache as it is read, without changing the images that it gives.
        self._tracked = {name: objects[name] for name in objects.keys() - {"loader", "extra"}}
        self._initial_hashes: dict[str, str] = {}
        self._initial_hashes = self._fingerprints()

    def saved(self) -> dict[str, Tensor]:
        """Return the loss's state and the states of the user's generators, as tensors.

        Every process must call this method, since each process has generators of its own.
        """
        state = self.state_of_loss()
        if self._generators:
            states = {path: _state_of(generator) for path, generator in self._generators.items()}
            state[RANDOM] = _as_tensor(self._processes.gathered(states))
        return state

    def state_of_loss(self) -> dict[str, Tensor]:
        """Return the loss's `state_dict`, with any entries that are not tensors encoded as JSON."""
        entries = self._loss.state_dict()
        state = {LOSS + name: value for name, value in entries.items() if isinstance(value, Tensor)}
        if extras := {name: value for name, value in entries.items() if LOSS + name not in state}:
            with suppress(TypeError):  # State that JSON cannot hold is only tracked by its hash.
                state[LOSS_EXTRAS] = _as_tensor(extras)
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load the loss's state and this process's generators from a result of `saved`."""
        restore_loss(self._loss, state)
        if RANDOM in state:
            by_process = _from_tensor(state[RANDOM])
            states = by_process[self._processes.rank % len(by_process)]
            for path in states.keys() & self._generators.keys():
                _set_state(self._generators[path], states[path])

    def changes(self) -> dict[str, list[str]]:
        """Return the initial and the current hash of each value that training has changed."""
        now = self._fingerprints()
        pairs = {path: [first, now.get(path, "")] for path, first in self._initial_hashes.items()}
        return {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}

    def is_as_saved(self, changes: Mapping[str, list[str]]) -> bool:
        """Return whether each value in `changes` has the same hash as when the epoch was saved."""
        now = self._fingerprints()
        return all(now.get(path, "") == saved for path, (_, saved) in changes.items())

    def has_same_initial_state(self, changes: Mapping[str, list[str]]) -> bool:
        """Return whether each value in `changes` began this job as it began the saved run."""
        return all(self._initial_hashes.get(path) == first for path, (first, _) in changes.items())

    def continue_from(self, changes: Mapping[str, list[str]]) -> None:
        """Adopt the saved run's initial hashes, so that changes still count from its start."""
        self._initial_hashes |= {path: first for path, (first, _) in changes.items()}

    def _fingerprints(self) -> dict[str, str]:
        """Hash each value that the tracked objects can reach, by the path that leads to it."""
        network, tracked = self._network, dict(sorted(self._tracked.items()))
        if self._has_own_loss:  # A user's loss may keep state in attributes of the network.
            attributes = vars(network).keys() - vars(nn.Module()).keys() - {"forward"}
            tracked["network"] = {name: vars(network)[name] for name in sorted(attributes)}
            tracked["network's tensors"] = " ".join(network.state_dict())
        skipped = self._dataset, *network.modules(), *network.parameters(), *network.buffers()
        hashes = fingerprints(tracked, skipped)
        added = [
            pair
            for pair in hashes.items()
            if self._initial_hashes and pair[0] not in self._initial_hashes
        ]
        return hashes | {ADDED: short_hash(repr(added).encode())}


def restore_loss(loss: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load a loss's parameters, buffers and other entries from the saved `state`."""
    entries = {name.removeprefix(LOSS): state[name] for name in state if name.startswith(LOSS)}
    # A buffer may have grown, or have been None until its first use.
    for path, module in loss.named_modules():
        for name, buffer in module._buffers.items():
            saved = entries.get(f"{path}.{name}".removeprefix("."))
            if saved is not None and (buffer is None or buffer.shape != saved.shape):
                like = next(iter([*loss.parameters(), *loss.buffers()]), saved)
                module._buffers[name] = saved.to(like.device, copy=True)
    extras = _from_tensor(state[LOSS_EXTRAS]) if LOSS_EXTRAS in state else {}
    loss.load_state_dict(entries | extras, strict=False)


def generators_in(objects: Any) -> dict[str, Any]:
    """Return the random generators that `objects` can reach, by the path that leads to each."""
    values = values_in(objects, longest=LONGEST_SEARCHED)
    return {path: value for path, value in values if isinstance(value, GENERATORS)}


@contextmanager
def keeping_generators(objects: Any) -> Iterator[None]:
    """On exit, restore the state of every random generator that `objects` can reach."""
    states = [(generator, _state_of(generator)) for generator in generators_in(objects).values()]
    try:
        yield
    finally:
        for generator, state in states:
            _set_state(generator, state)


def seed_generators(objects: Any) -> None:
    """Seed every random generator that `objects` can reach with 0."""
    for generator in generators_in(objects).values():
        if isinstance(generator, torch.Generator):
            generator.manual_seed(0)
        elif isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(0).state
        else:
            generator.seed(0)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    is_pythons = isinstance(generator, random.Random)
    return generator.getstate() if is_pythons else generator.get_state(legacy=False)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    else:
        generator.set_state(state)


def _as_tensor(value: Any) -> Tensor:
    """Encode nested values as the bytes of JSON, since a safetensors file holds only tensors."""

    def encode(part: Any) -> Any:
        if not isinstance(part, Tensor | np.ndarray):
            raise TypeError(type(part))
        return {"array of": str(part.dtype), "values": part.tolist()}

    return torch.frombuffer(
        bytearray(json.dumps(value, default=encode), "utf-8"), dtype=torch.uint8
    )


def _from_tensor(tensor: Tensor) -> Any:
    """Decode the values that `_as_tensor` encoded."""

    def decode(part: dict[str, Any]) -> Any:
        if (kind := part.get("array of")) is None:
            return part
        if kind.startswith("torch."):
            return torch.tensor(part["values"], dtype=getattr(torch, kind.removeprefix("torch.")))
        return np.array(part["values"], kind)

    return json.loads(tensor.numpy().tobytes(), object_hook=decode)
