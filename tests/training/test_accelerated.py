"""Tests, without a GPU, that a training step is fit for CUDA graphs and for compiling."""

import pytest
import torch
from support import OBJECTIVES, noise_images, tiny_model
from torch.utils._python_dispatch import TorchDispatchMode

from robustlens.training.run import trainer as trainers

CPU = torch.device("cpu")
# These operators make the host wait for the device: they read a value back, size their output by
# a value, or copy a value from the host.
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "unique", "_unique2", "lift_fresh"}


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
        name = operator.overloadpacket.__name__
        indices = arguments[1] if name.startswith("index") and type(arguments[1]) is list else ()
        by_mask = any(index is not None and index.dtype == torch.bool for index in indices)
        self.seen.add("nonzero" if by_mask else name)
        return operator(*arguments, **options or {})


def test_the_watch_sees_each_way_of_waiting():
    values = torch.rand(3)
    for wait in (lambda: float(values[0]), lambda: values[values > 0], lambda: torch.tensor([1.0])):
        with Operators() as operators:
            wait()
        assert operators.seen & WAITING


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_step_never_waits_for_the_device(name):
    trainer = trainers.Trainer(tiny_model(OBJECTIVES[name]), noise_images(16), CPU)
    batch = next(trainer.batches.epoch(1, torch.default_generator))
    trainer._main_step(batch)  # a warm-up step, as before a graph is recorded
    with Operators() as operators:
        trainer._main_step(batch)
    assert "convolution_backward" in operators.seen
    assert not operators.seen & WAITING


@pytest.mark.slow
def test_the_compiled_network_trains_as_the_eager_one_does():
    spec, states, losses = tiny_model(OBJECTIVES["l2"]), [], []
    graphs = torch._dynamo.utils.counters["stats"]
    for compiled in (False, True):
        before, trainer = (
            graphs["unique_graphs"],
            trainers.Trainer(spec, noise_images(32), CPU, trainers.Speedups(compiles=compiled)),
        )
        losses.append([trainer.train_epoch(epoch, lambda: None)["train_loss"] for epoch in (1, 2)])
        states.append(trainer.network.state_dict())
        # One graph is compiled for the attack, and one for the update.
        assert graphs["unique_graphs"] - before == 2 * compiled
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    torch.testing.assert_close(states[1], states[0], rtol=0, atol=1e-3)
