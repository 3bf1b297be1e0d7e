"""The fastest copy of any classifier that still agrees with it, for an attack to search.

The copy is channels-last, has its batch norms folded into convolutions, and computes in bfloat16
where that is native. Whichever of these the classifier does not survive is left out.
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
from robustlens.runtime.reading.outputs import steps_to

KNOWN_LAYERS = nn.Conv2d, nn.Linear, nn.BatchNorm2d
PROBE_IMAGES = 2
LEAST_FLOPS = 4e7  # A smaller network spends more on casting to bfloat16 than it gains.
# The largest error as a share of the logits' range, and the least cosine between the gradients.
CLOSE_IN_FLOAT32, CLOSE_IN_BFLOAT16 = (1e-4, 0.99), (0.02, 0.9)


@dataclass(frozen=True)
class FastCopy:
    """Where its two highest logits are within `doubt`, the original might answer otherwise.

    Without `passes`, a batch goes through it whole.
    """

    network: nn.Module
    doubt: float = 0.0
    rounds: bool = False  # whether it computes in bfloat16
    passes: Passes | None = None
    replays: bool = False  # whether a GPU may replay it from a CUDA graph


class FastCopies:
    """A model that is attacked again and again. Each of its forms is built once, when first needed.

    `batch_size` limits the images in a pass.
    """

    def __init__(self, model: nn.Module, batch_size: int | None = None) -> None:
        self.model, self._batch_size = model, batch_size
        self.passes = Passes(model, batch_size)
        self._reader: LogitReader | None = None
        self._fastest: dict[bool, FastCopy] = {}

    @contextmanager
    def classifying(self, images: Tensor, labels: Any) -> Iterator[Task]:
        """FastCopies are built and used inside this, where the model's weights are constant too."""
        model = self.model
        with classifying(model, images, labels, self._reader) as task, constant_weights(model):
            self._reader = task.reader
            yield task

    def fastest(self, images: Tensor, may_round: bool = False) -> FastCopy:
        if may_round not in self._fastest:
            form = fastest_copy(self.model, images, may_round)
            # Another's network may branch on its tensors, which a CUDA graph does not allow.
            replays = is_plain(self.model) and form.network is not self.model
            self._fastest[may_round] = replace(form, passes=self.passes, replays=replays)
        return self._fastest[may_round]

    def of(self, network: nn.Module) -> FastCopy:
        """Return the form of the model itself, or of a network that gives its very answers."""
        return FastCopy(network, passes=self.passes)

    @cached_property
    def of_embedding(self) -> "FastCopies":
        """The forms in which each value of the embedding takes the place of a logit."""
        return FastCopies(Encoder(self.model), self._batch_size)


def fastest_copy(model: nn.Module, images: Tensor, may_round: bool = False) -> FastCopy:
    """Inside `classifying`. Only if it `may_round` is bfloat16 tried.

    A user's forward pass can fail on a copy in any way, and then that copy is not used.
    """
    probe = images[:PROBE_IMAGES]
    with suppress(Exception):
        trace = _traced(model, probe)
        rounds = may_round and probe.dtype == torch.float32 and trace.flops >= LEAST_FLOPS
        attempts = [(True, True)] * (rounds and has_bfloat16(probe.device))
        attempts += [(True, False)] * any(one.ndim == 4 for one in model.parameters())
        attempts += [(False, False)] * bool(trace.pairs)
        for is_channels_last, in_bfloat16 in attempts:
            with suppress(Exception):
                twin = _folded(model, trace.pairs, is_channels_last)
                twin = _InBfloat16(twin, trace.ends) if in_bfloat16 else twin
                close = CLOSE_IN_BFLOAT16 if in_bfloat16 else CLOSE_IN_FLOAT32
                if (doubt := _doubt(twin, probe, trace, *close)) is not None:
                    return FastCopy(twin, doubt, in_bfloat16)
    return FastCopy(model)


@dataclass
class _Trace:
    """What one pass through the original shows."""

    logits: Tensor
    gradient: Tensor
    pairs: list[tuple[str, str]] = field(default_factory=list)  # a convolution, and its batch norm
    ends: tuple[str, ...] = ()  # the first and the last layer that have weights
    flops: float = 0  # for one image


def _traced(model: nn.Module, probe: Tensor) -> _Trace:
    calls: defaultdict[str, list[tuple[Node | None, Node | None]]] = defaultdict(list)
    products: list[tuple[str, float]] = []

    def record(name: str) -> Any:
        def hook(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            calls[name].append((inputs[0].grad_fn, output.grad_fn))
            if not isinstance(layer, nn.BatchNorm2d):
                products.append((name, 2 * output.numel() * layer.weight[0].numel() / len(probe)))

        return hook

    layers = {
        name: layer
        for name, layer in model.named_modules()
        if name and is_untouched(layer) and isinstance(layer, KNOWN_LAYERS)
        if type(layer) in KNOWN_LAYERS or is_ours(layer)  # Anyone's subclass may compute anything.
    }
    with ExitStack() as hooks, torch.enable_grad():
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(record(name)))
        variable = probe.detach().requires_grad_()
        logits = model(variable.clone())
        readers = Counter(read for node in steps_to(logits) for read, _ in node.next_functions)
        trace = _Trace(logits.detach(), _gradient(logits, logits.detach(), variable))
    once = {name: steps[0] for name, steps in calls.items() if len(steps) == 1}
    makers = {made: name for name, (_, made) in once.items() if isinstance(layers[name], nn.Conv2d)}
    trace.pairs = [
        (makers[read], name)
        for name, (read, _) in once.items()
        if getattr(layers[name], "running_var", None) is not None
        and read in makers
        and readers[read] == 1
    ]
    trace.ends = tuple({name for name, _ in products[:1] + products[-1:]})
    trace.flops = sum(flops for _, flops in products)
    return trace


def _gradient(logits: Tensor, reference: Tensor, variable: Tensor) -> Tensor:
    """Of the gap between the two classes that `reference` ranks first."""
    first, second = logits.gather(1, reference.topk(2).indices).sum(0)
    return torch.autograd.grad(first - second, variable)[0]


def _doubt(
    twin: nn.Module, probe: Tensor, trace: _Trace, tolerance: float, least_cosine: float
) -> float | None:
    """None unless the copy agrees with the original."""
    with torch.enable_grad():
        variable = probe.detach().requires_grad_()
        logits = twin(variable.clone())
        gradient = _gradient(logits, trace.logits, variable)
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


def _folded(model: nn.Module, pairs: list[tuple[str, str]], is_channels_last: bool) -> nn.Module:
    """The copy shares all weights but the convolutions', so a transformer's take no more memory."""
    shared = {id(weight): weight for weight in model.parameters() if weight.ndim < 4}
    twin = copy.deepcopy(model, shared)
    for convolution, norm in pairs:
        pair = twin.get_submodule(convolution), twin.get_submodule(norm)
        twin.set_submodule(convolution, fuse_conv_bn_eval(*cast(Any, pair)))
        twin.set_submodule(norm, nn.Identity().eval())
    for weight in twin.parameters():
        if is_channels_last and weight.ndim == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    return twin


class _InBfloat16(nn.Module):
    """Its `ends` stay in float32, since 8 bits would round a budget and a margin away."""

    def __init__(self, twin: nn.Module, ends: tuple[str, ...]) -> None:
        super().__init__()
        self.twin = twin
        for name, layer in list(twin.named_modules()):
            if name in ends:
                twin.set_submodule(name, _InFloat32(layer))
            elif type(layer) in (nn.Conv2d, nn.Linear):
                for key, weight in list(layer.named_parameters(recurse=False)):
                    setattr(layer, key, nn.Parameter(weight.bfloat16(), requires_grad=False))

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
            return cast(Tensor, self.twin(images)).float()


class _InFloat32(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer, self.weight = layer, layer.weight

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            outputs: Tensor = self.layer(inputs.float())
        # A feature map in float32 would raise every residual sum after it to float32 too.
        return outputs.bfloat16() if outputs.shape[2:].numel() > 1 else outputs
