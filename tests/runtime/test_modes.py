"""Tests that `measuring` switches TF32 off, and restores it afterwards."""

import pytest
import torch
from torch.backends import cudnn

from robustlens.runtime.modes import measuring


@pytest.mark.parametrize("allowed", [True, False])
def test_measuring_switches_tf32_off_and_back_for_both_of_torchs_interfaces(allowed):
    def state():
        return cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision

    with cudnn.flags(enabled=True, allow_tf32=allowed):
        before = state()
        with measuring(torch.nn.Identity()):
            assert state() == (False, "ieee", "ieee")
            with cudnn.flags(enabled=False):  # as some networks do in their forward pass
                assert not cudnn.enabled
        assert state() == before
