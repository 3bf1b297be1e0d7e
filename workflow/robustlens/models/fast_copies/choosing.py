"""Chooses the fastest copy of a classifier that still agrees with it, for attacks to run on.

The copy is channels-last, has its batch norms folded into convolutions, and computes in bfloat16
where the hardware supports it natively. If these changes make the copy fail or disagree with the
classifier on a few probe images, a copy with fewer changes is tried.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.nn.utils import fuse_conv_bn_eval

from robustlens.models.fast_copies.streamlining import is_ours, is_plain, is_untouched
from robustlens.models.heads.wrappers import Encoder
from robustlens.runtime.hardware.devices import has_bfloat16
from robustlens.runtime.hardware.passes import Passes
from robustlens.runtime.modes import constant_weights
from robustlens.runtime.reading.classifier import LogitReader, Task, classifying
from robustlens.runtime.reading.outputs import autograd_nodes_of

KNOWN_LAYERS = nn.Conv2d, nn.Linear, nn.BatchNorm2d
PROBE_IMAGES = 2
LEAST_FLOPS = 4e7  # A smaller network spends more on casting to bfloat16 than it gains.
# How closely a copy must agree with the original. Each pair holds the largest error in a logit, as
# a share of the logits' range, and the least cosine between the two input gradients.
CLOSE_IN_FLOAT32, CLOSE_IN_BFLOAT16 = (1e-4, 0.99), (0.02, 0.9)


@dataclass(frozen=True)
class FastCopy:
    """A `FastCopy` is a network that an attack runs in place of the original model.

    If the copy's two highest logits are within `tie_margin` of each other, the original might
    predict another class. `passes` splits a batch into passes that suit the device. Without it, a
    batch goes through the network whole.
    """

    network: nn.Module
    tie_margin: float = 0.0
    uses_bfloat16: bool = False  # whether the copy computes in bfloat16
    passes: Passes | None = None
    is_replayable: bool = False  # whether a GPU may replay the copy from a CUDA graph


class FastCopies:
    """Holds the fast copies of a model that is attacked repeatedly.

    Each copy is built once, when it is first needed. `batch_size` limits the images in a pass.
    """

    def __init__(self, model: nn.Module, batch_size: int | None = None) -> None:
        self.model, self._batch_size = model, batch_size
        self.passes = Passes(model, batch_size)
        self._reader: LogitReader | None = None
        self._fastest: dict[bool, FastCopy] = {}

    @contextmanager
    def classifying(self, images: Tensor, labels: Any) -> Iterator[Task]:
        """Make the model return plain logits, and turn off its weight gradients, in this context.

        Build and use the fast copies only within this context.
        """
        model = self.model
        with classifying(model, images, labels, self._reader) as task, constant_weights(model):
            self._reader = task.reader
            yield task

    def fastest(self, images: Tensor, may_round: bool = False) -> FastCopy:
        """Return the fastest copy that agrees with the model. `may_round` allows bfloat16."""
        if may_round not in self._fastest:
            fast_copy = fastest_copy(self.model, images, may_round)
            # A user's network may branch on a tensor's values, which a CUDA graph does not allow.
            is_replayable = is_plain(self.model) and fast_copy.network is not self.model
            self._fastest[may_round] = replace(
                fast_copy, passes=self.passes, is_replayable=is_replayable
            )
        return self._fastest[may_round]

    def of(self, network: nn.Module) -> FastCopy:
        """Wrap the model itself, or a network with exactly its outputs, as a `FastCopy`."""
        return FastCopy(network, passes=self.passes)

    @cached_property
    def of_embedding(self) -> "FastCopies":
        """Return the fast copies of the model's encoder, whose embedding replaces the logits."""
        return FastCopies(Encoder(self.model), self._batch_size)


def fastest_copy(model: nn.Module, images: Tensor, may_round: bool = False) -> FastCopy:
    """Return the fastest copy that agrees with `model`, or the model itself if no copy does.

    Call this within `classifying()`. bfloat16 is tried only if `may_round` is true. A user's
    forward pass can fail on a copy in any way, so any exception merely rules that copy out.
    """
    probe = images[:PROBE_IMAGES]
    with suppress(Exception):
        trace = _traced(model, probe)
        may_use_bfloat16 = may_round and probe.dtype == torch.float32 and trace.flops >= LEAST_FLOPS
        attempts = [(True, True)] * (may_use_bfloat16 and has_bfloat16(probe.device))
        attempts += [(True, False)] * any(weight.ndim == 4 for weight in model.parameters())
        attempts += [(False, False)] * bool(trace.pairs)
        for is_channels_last, in_bfloat16 in attempts:
            with suppress(Exception):
                candidate = _folded_copy(model, trace.pairs, is_channels_last)
                candidate = _InBfloat16(candidate, trace.ends) if in_bfloat16 else candidate
                tolerances = CLOSE_IN_BFLOAT16 if in_bfloat16 else CLOSE_IN_FLOAT32
                if (tie_margin := _tie_margin(candidate, probe, trace, *tolerances)) is not None:
                    return FastCopy(candidate, tie_margin, in_bfloat16)
    return FastCopy(model)


@dataclass
class _Trace:
    """Holds what a forward and a backward pass through the original model reveal about it."""

    logits: Tensor
    gradient: Tensor
    # Each pair names a convolution and the batch norm that can be folded into it.
    pairs: list[tuple[str, str]] = field(default_factory=list)
    ends: tuple[str, ...] = ()  # the names of the first and the last convolution or linear layer
    flops: float = 0  # for one image


def _traced(model: nn.Module, probe: Tensor) -> _Trace:
    """Run the model on `probe`, and record its outputs, its cost and its foldable batch norms.

    A batch norm can be folded if it has running statistics and is the only consumer of a
    convolution's output, and if each of the two layers is called only once.
    """
    calls: defaultdict[str, list[tuple[Node | None, Node | None]]] = defaultdict(list)
    costs: list[tuple[str, float]] = []

    def record(name: str) -> Any:
        def hook(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            calls[name].append((inputs[0].grad_fn, output.grad_fn))
            if not isinstance(layer, nn.BatchNorm2d):
                costs.append((name, 2 * output.numel() * layer.weight[0].numel() / len(probe)))

        return hook

    layers = {
        name: layer
        for name, layer in model.named_modules()
        if name and is_untouched(layer) and isinstance(layer, KNOWN_LAYERS)
        if type(layer) in KNOWN_LAYERS or is_ours(layer)  # A user's subclass may compute anything.
    }
    with ExitStack() as hooks, torch.enable_grad():
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(record(name)))
        images = probe.detach().requires_grad_()
        logits = model(images.clone())
        consumers = Counter(
            input_node
            for node in autograd_nodes_of(logits)
            for input_node, _ in node.next_functions
        )
        trace = _Trace(logits.detach(), _margin_gradient(logits, logits.detach(), images))
    called_once = {name: nodes[0] for name, nodes in calls.items() if len(nodes) == 1}
    convolution_of = {
        output_node: name
        for name, (_, output_node) in called_once.items()
        if isinstance(layers[name], nn.Conv2d)
    }
    trace.pairs = [
        (convolution_of[input_node], name)
        for name, (input_node, _) in called_once.items()
        if getattr(layers[name], "running_var", None) is not None
        and input_node in convolution_of
        and consumers[input_node] == 1
    ]
    trace.ends = tuple({name for name, _ in costs[:1] + costs[-1:]})
    trace.flops = sum(flops for _, flops in costs)
    return trace


def _margin_gradient(logits: Tensor, reference: Tensor, images: Tensor) -> Tensor:
    """Return the input gradient of the logit gap between the top two classes of `reference`."""
    first, second = logits.gather(1, reference.topk(2).indices).sum(0)
    return torch.autograd.grad(first - second, images)[0]


def _tie_margin(
    candidate: nn.Module, probe: Tensor, trace: _Trace, tolerance: float, least_cosine: float
) -> float | None:
    """Return the copy's tie margin, or None if it disagrees with the original on `probe`."""
    with torch.enable_grad():
        images = probe.detach().requires_grad_()
        logits = candidate(images.clone())
        gradient = _margin_gradient(logits, trace.logits, images)
    error, spread, cosine = torch.stack(
        [
            (logits.detach() - trace.logits).abs().max(),
            trace.logits.max() - trace.logits.min(),
            F.cosine_similarity(gradient.flatten(), trace.gradient.flatten(), 0, 1e-30),
        ]
    ).tolist()
    agrees = error <= tolerance * spread and cosine >= least_cosine
    # Other images may show a few times the probe's error, in each of two logits.
    return 6 * error + 1e-5 * spread if agrees else None


def _folded_copy(
    model: nn.Module, pairs: list[tuple[str, str]], is_channels_last: bool
) -> nn.Module:
    """Return a copy of the model in which each pair's batch norm is folded into its convolution.

    The copy shares all weights with the model except the convolution kernels, so copying a
    transformer takes almost no more memory.
    """
    shared = {id(weight): weight for weight in model.parameters() if weight.ndim < 4}
    folded = copy.deepcopy(model, shared)
    for convolution, norm in pairs:
        pair = folded.get_submodule(convolution), folded.get_submodule(norm)
        folded.set_submodule(convolution, fuse_conv_bn_eval(*cast(Any, pair)))
        folded.set_submodule(norm, nn.Identity().eval())
    for weight in folded.parameters():
        if is_channels_last and weight.ndim == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    return folded


class _InBfloat16(nn.Module):
    """Runs a copy of a network in bfloat16, except for the first and last layers (`ends`).

    Those two layers stay in float32, because the 8 significant bits of bfloat16 would round away a
    small perturbation of the input and a small margin between logits.
    """

    def __init__(self, network: nn.Module, ends: tuple[str, ...]) -> None:
        super().__init__()
        self.twin = network
        for name, layer in list(network.named_modules()):
            if name in ends:
                network.set_submodule(name, _InFloat32(layer))
            elif type(layer) in (nn.Conv2d, nn.Linear):
                for key, weight in list(layer.named_parameters(recurse=False)):
                    setattr(layer, key, nn.Parameter(weight.bfloat16(), requires_grad=False))

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
            return cast(Tensor, self.twin(images)).float()


class _InFloat32(nn.Module):
    """Runs one layer in float32 within a network that otherwise runs in bfloat16."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer, self.weight = layer, layer.weight

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            outputs: Tensor = self.layer(inputs.float())
        # A feature map in float32 would raise every residual sum after it to float32 too.
        return outputs.bfloat16() if outputs.shape[2:].numel() > 1 else outputs
