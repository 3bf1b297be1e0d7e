import torch

from robustlens.adam import Adam


def test_it_moves_as_torchs_adam_does():
    ours, theirs = (torch.ones(5, dtype=torch.float64, requires_grad=True) for _ in range(2))
    adam, reference = Adam(ours, 0.1), torch.optim.Adam([theirs], 0.1)
    for gradient in torch.randn(30, 5).double() * torch.logspace(-9, 0, 5):
        theirs.grad = gradient
        adam.step(gradient)
        reference.step()
    torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=0)
