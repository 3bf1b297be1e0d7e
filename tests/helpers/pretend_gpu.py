"""Imitates a CUDA device on the CPU. Call `install` first, in a process of its own.

The device's tensors report cuda:0, hold real values on the CPU, and obey CUDA's rules for mixing
devices. A captured graph records its operations with their Python numbers, refuses operations that
would wait for the device, and replays the others. docs/clusters.md says what the pretend device
cannot show.
"""

import contextlib
import gc
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)
from torch.utils._pytree import tree_leaves, tree_map

aten, GPU, CPU = torch.ops.aten, torch.device("cuda", 0), torch.device("cpu")
CROSSING = {aten.copy_.default, aten._to_copy.default}
INDEXING = {
    *(aten.index.Tensor, aten.index_put.default),
    *(aten.index_put_.default, aten._index_put_impl_.default),
}
WAITING = {
    *(aten._local_scalar_dense.default, aten.nonzero.default),
    *(aten.masked_select.default, aten.equal.default),
}
# The state of the pretend GPU. A test sets `spoil` to corrupt any result that the GPU computes.
# `tape` lists the operations of the graph that is being captured, and is None outside a capture.
# `waits` counts how often the host would have waited for a real device.
card = SimpleNamespace(tape=None, spoil=lambda operator, result, is_replay: result, waits=0)


class OnGpu(torch.Tensor):
    """A tensor on the pretend GPU, whose values are in the CPU tensor `held`.

    Torch's C++ code sees a meta tensor, since autograd on CUDA would need a driver.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_meta, is_cpu = GPU, True, False, False

    @staticmethod
    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        self = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device="meta")
        self.held = values
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})

    def __getitem__(self, index):
        return torch.Tensor.__getitem__(self, _as_tensors(index))

    def __setitem__(self, index, value):
        if not isinstance(value, torch.Tensor):
            value = torch.full((), value, dtype=self.dtype, device=GPU)
        torch.Tensor.__setitem__(self, _as_tensors(index), value)

    def __deepcopy__(self, memo):
        twin = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        twin._is_param = getattr(self, "_is_param", False)
        return twin

    def __repr__(self):
        return f"OnGpu({self.held})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        self.held = other.held

    def tolist(self):
        return self.cpu().tolist()

    def new_tensor(self, data):
        return torch.tensor(data, dtype=self.dtype).to(GPU)

    def untyped_storage(self):
        return self.held.untyped_storage()

    def data_ptr(self):
        return self.held.data_ptr()


def _as_tensors(index):
    """Convert the lists and arrays in an index to CPU tensors.

    Torch's C++ code would convert them on the meta device, which would lose their values.
    """
    if isinstance(index, tuple):
        return tuple(map(_as_tensors, index))
    return torch.as_tensor(index) if isinstance(index, list | np.ndarray) else index


def _run(operator, args, kwargs):
    """Run an operator on the CPU under CUDA's rules, count any wait, and record it in a capture."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    device, reads_gpu = kwargs.get("device"), any(isinstance(tensor, OnGpu) for tensor in tensors)
    ends_on_gpu = device.type in ("cuda", "meta") if device else reads_gpu
    if operator is aten.copy_.default:
        ends_on_gpu = isinstance(args[0], OnGpu)
    if not (reads_gpu or ends_on_gpu):
        return operator(*args, **kwargs)
    if operator is aten._conj.default:  # Torch ignores the lazy conjugate bit at this level.
        operator = aten._conj_physical.default
    on_host = [
        tensor
        for tensor in tensors
        if not isinstance(tensor, OnGpu) and tensor.ndim and tensor.numel()
    ]
    may_mix = operator in CROSSING or (operator in INDEXING and isinstance(args[0], OnGpu))
    if on_host and reads_gpu and not may_mix:
        raise RuntimeError(f"Expected all tensors to be on the same device: {operator}")
    is_masked = operator in INDEXING and any(
        index is not None and index.dtype == torch.bool for index in args[1]
    )
    crosses = bool(on_host) or not ends_on_gpu
    is_queued = kwargs.get("non_blocking") or (operator is aten.copy_.default and any(args[2:]))
    card.waits += operator in WAITING or is_masked or (crosses and not is_queued)
    if card.tape is not None and (crosses or is_masked or operator in WAITING):
        raise RuntimeError(f"operation not permitted when stream is capturing: {operator}")
    plain, options = tree_map(
        lambda leaf: leaf.held if isinstance(leaf, OnGpu) else leaf, (args, kwargs)
    )
    options |= {"device": CPU} if device else {}
    # The pretend GPU draws from the CPU's random generator.
    options |= {"generator": None} if "generator" in options else {}
    if operator is aten._to_copy.default:
        options.pop("pin_memory", None)
    overwritten = _written_by(operator, plain, options) if card.tape is not None else []
    earlier = [(tensor, tensor.clone()) for tensor in overwritten]
    result = card.spoil(operator, operator(*plain, **options), False)
    if card.tape is not None:
        card.tape.append((operator, plain, options, result, earlier))
    if not ends_on_gpu:
        return result
    wrapped = tree_map(lambda leaf: OnGpu(leaf) if isinstance(leaf, torch.Tensor) else leaf, result)
    if result is not None and any(output.alias_info for output in operator._schema.returns):
        return return_and_correct_aliasing(operator, args, kwargs, wrapped)
    return wrapped


def _written_by(operator, args, kwargs):
    """Return the tensors that an operator changes in place."""
    written = list(args[3:5]) if operator is aten.native_batch_norm.default else []
    for place, argument in enumerate(operator._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            written += tree_leaves(args[place] if place < len(args) else kwargs.get(argument.name))
    return [tensor for tensor in written if tensor is not None]


class _Everywhere(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})


class _Generator(torch.Generator):
    device = GPU


class _Stream:
    def __init__(self, device=None): ...

    def wait_stream(self, other): ...

    def synchronize(self):
        card.waits += 1


class Graph:
    """Stands in for a CUDA graph, whose replay writes into the tensors of its capture."""

    def replay(self):
        with _disable_current_modes(), torch.no_grad():
            for operator, args, kwargs, result, _ in self.tape:
                replayed = (
                    ()
                    if operator.is_view
                    else card.spoil(operator, operator(*args, **kwargs), True)
                )
                for old, new in zip(tree_leaves(result), tree_leaves(replayed), strict=False):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextlib.contextmanager
def _capture(graph, pool=None, stream=None):
    """Record operations into `graph`, and then undo their writes and random draws.

    They are undone because a real capture runs nothing.
    """
    assert not gc.isenabled(), "A collection could free a graph, and so abort this capture."
    card.waits += 1
    card.tape, random_state = [], torch.get_rng_state()
    try:
        yield
    finally:
        graph.tape, card.tape = card.tape, None
    with _disable_current_modes():
        for *_, earlier in reversed(graph.tape):
            for tensor, values in earlier:
                tensor.copy_(values)
    torch.set_rng_state(random_state)


def install(gigabytes=16):
    """Make torch see the pretend GPU, which has no bfloat16 and is too old for torch.compile."""
    import torch._dynamo  # These must load before CUDA seems to exist.
    import torchvision.transforms.v2  # noqa: F401

    torch._C._ensureCUDADeviceGuardSet()
    torch.backends.cudnn.enabled = False
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    card.properties = SimpleNamespace(
        name="Pretend", major=6, minor=0, multi_processor_count=56, total_memory=gigabytes * 1e9
    )
    answers = {"is_available": True, "current_device": 0, "device_count": 1, "memory_allocated": 0}
    answers |= {"is_bf16_supported": False, "get_device_properties": card.properties}
    answers |= dict.fromkeys(
        ("_lazy_init", "set_rng_state", "manual_seed_all", "graph_pool_handle")
    )
    answers |= {"get_rng_state": torch.zeros(1, dtype=torch.uint8)}
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.default_generators = (_Generator(),)
    torch.cuda.Stream = torch.cuda.current_stream = _Stream
    torch.cuda.stream = lambda _: contextlib.nullcontext()
    torch.cuda.CUDAGraph, torch.cuda.graph = Graph, _capture
    torch.compile = _TooOld
    make_tensor = torch.tensor
    torch.tensor = lambda data, *, device=None, **options: make_tensor(data, **options).to(
        device or CPU
    )
    _Everywhere().__enter__()


class _TooOld(torch.nn.Module):
    """Stands in for torch.compile on a GPU that is too old: the first call fails."""

    def __init__(self, network, **_):
        super().__init__()
        self._orig_mod = network

    def forward(self, *_):
        raise RuntimeError("Found Pretend which is too old for the triton GPU compiler")
