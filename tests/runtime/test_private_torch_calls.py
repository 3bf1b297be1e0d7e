"""Tests that the private parts of torch that robustlens uses still exist."""

import pytest
import torch
from torch import nn


def test_torch_cpu_has_is_avx512_bf16_supported():
    """runtime/hardware/devices.py calls this function to learn whether bfloat16 is native."""
    assert isinstance(torch.cpu._is_avx512_bf16_supported(), bool)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_torch_ops_mkldnn_has_linear_pointwise():
    """activations/reductions.py multiplies matrices with this operator."""
    rows, columns = torch.rand(3, 5), torch.rand(4, 5)
    product = torch.ops.mkldnn._linear_pointwise(rows, columns, None, "none", [], "")
    torch.testing.assert_close(product, rows @ columns.T)


@pytest.mark.parametrize(
    ("attribute", "method"),
    [
        ("_forward_hooks", "register_forward_hook"),
        ("_forward_pre_hooks", "register_forward_pre_hook"),
        ("_backward_hooks", "register_full_backward_hook"),
        ("_backward_pre_hooks", "register_full_backward_pre_hook"),
        ("_compiled_call_impl", "compile"),
    ],
)
def test_a_module_shows_that_it_was_hooked_or_compiled(attribute, method, monkeypatch):
    """models/fast_copies/streamlining.py leaves such a module as it is."""
    monkeypatch.setattr(torch, "compile", lambda function, *_: function)
    module = nn.ReLU()
    assert not getattr(module, attribute)
    getattr(module, method)(print)
    assert getattr(module, attribute)
