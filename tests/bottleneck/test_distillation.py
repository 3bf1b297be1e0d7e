"""Tests the distillation of robust channels (Kim et al. 2021), its controls and its inversion."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import robustlens as rl
from robustlens.bottleneck import controls
from robustlens.bottleneck.distillation import information_gradient, noise_for
from robustlens.bottleneck.inversion import invert
from robustlens.bottleneck.split import Split
from robustlens.bottleneck.taylor import expansion_errors
from robustlens.models.networks.building import build

LABELS = torch.arange(6)


@pytest.fixture
def images():
    return torch.rand(6, 3, 32, 32)


def network(arch="wrn-10-1"):
    """Build a network whose last batch norm and classifier have weights of a trained size."""
    model = build(arch)
    for module in model.modules():
        module.momentum = 1
    model(torch.rand(16, 3, 32, 32))
    nn.init.normal_(model.fc.weight, std=0.5)
    nn.init.constant_(model.get_submodule(next(iter(model.heads_after))).weight, 0.3)
    return model.eval()


def algorithm_1(model, image, label, beta, draws):
    """Distil one image as the paper's appendix describes it, with Adam spelt out."""
    z = model.bn1(model.block3(model.block2(model.block1(model.conv1(image[None])))))[0].detach()
    variance = torch.stack([channel.var() for channel in z])
    raw, first, second = torch.zeros(len(z), dtype=z.dtype), 0, 0
    for step, epsilon in enumerate(draws, 1):
        raw = raw.detach().requires_grad_()
        sigma = torch.log(1 + torch.exp(raw))
        logits = model.fc(F.relu(z + (sigma * epsilon).view(-1, 1, 1)).mean((1, 2)))
        information = 0.5 * (variance / sigma**2 + torch.log(sigma**2 / variance) - 1).mean()
        (gradient,) = torch.autograd.grad(beta * information - logits.log_softmax(0)[label], raw)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        raw = raw - 0.1 * first / (1 - 0.9**step) / ((second / (1 - 0.999**step)).sqrt() + 1e-8)
    sigma = torch.log(1 + torch.exp(raw.detach()))
    return sigma, sigma**2 > variance.max()


def test_the_batch_equals_algorithm_1_image_by_image(images):
    model, images = network().double(), images.double()
    result, noise = (
        rl.distill(model, "bn1", images, LABELS, 0.3, seed=5),
        noise_for(images, 64, 200, 5),
    )
    assert (result.robust.dtype, result.robust.shape) == (torch.bool, (6, 64))
    assert 0 < result.robust.float().mean() < 1
    for row in range(6):
        sigma, robust = algorithm_1(model, images[row], LABELS[row], 0.3, noise[:, row])
        torch.testing.assert_close(result.sigma[row], sigma, rtol=1e-4, atol=0)
        assert torch.equal(result.robust[row], robust)


def test_an_images_result_depends_on_the_seed_but_not_on_its_batch(images):
    model, images, order = network().double(), images.double(), torch.tensor([4, 1, 5])
    whole = rl.distill(model, "bn1", images, LABELS, steps=50)
    part = rl.distill(model, "bn1", images[order], LABELS[order], steps=50, batch_size=2)
    torch.testing.assert_close(part.sigma, whole.sigma[order])
    assert torch.equal(part.robust, whole.robust[order])
    reseeded = rl.distill(model, "bn1", images, LABELS, seed=1, steps=50)
    assert not torch.allclose(reseeded.sigma, whole.sigma, rtol=0.01)


def test_a_shared_threshold_is_the_batchs_largest_variance(images):
    result = rl.distill(network(), "bn1", images, LABELS, steps=30, shared_threshold=True)
    assert torch.equal(result.robust, result.sigma**2 > result.variance.max())


def test_only_the_head_runs_inside_the_loop_and_agrees_with_whole_passes(images):
    model, passes = network().double(), []
    model.conv1.register_forward_hook(lambda *_: passes.append(1))
    rl.distill(model, "bn1", images.double(), LABELS, steps=1)
    for_one_step = len(passes)
    split = rl.distill(model, "bn1", images.double(), LABELS, steps=20)
    assert len(passes) == 2 * for_one_step
    hooked = rl.distill(nn.Sequential(model), "0.bn1", images.double(), LABELS, steps=20)
    torch.testing.assert_close(vars(hooked) | {"layer": 0}, vars(split) | {"layer": 0})


@pytest.mark.parametrize("arch", ["vgg-16-w4", "ib-wrn-10-1", "dm-wrn-10-1"])
def test_head_of_body_is_the_network(arch, images):
    model = network(arch)
    for layer in model.heads_after:
        split = Split.at(model, layer)
        torch.testing.assert_close(split.head(images)(split.body(images)), model(images))
    assert Split.at(model, None).body(images).min() < 0  # before the ReLU, and not overwritten


def test_the_information_slope_is_that_of_the_divergence_of_two_normals():
    variance, sigma = torch.tensor([0.25, 0.25, 4.0]), torch.tensor([0.5, 2.0, 0.3])
    scales = variance.sqrt(), sigma.clone().requires_grad_()
    normals = (torch.distributions.Normal(0, scale) for scale in scales)
    (expected,) = torch.autograd.grad(torch.distributions.kl_divergence(*normals).sum(), scales[1])
    torch.testing.assert_close(information_gradient(variance, sigma), expected)


def test_the_model_and_the_random_state_are_left_as_found(images):
    model = network().train()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.inference_mode():
        rl.distill(model, "bn1", images.clone(), LABELS.clone(), steps=2)
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    ("layer", "scale", "shift", "message"),
    [
        ("bn2", 1, 0, "Unknown layer 'bn2'. Did you mean 'bn1'"),
        ("avgpool", 1, 0, "larger than 1x1"),
        ("fc", 1, 0, "larger than 1x1"),
        ("bn1", 255, 0, r"must lie in \[0, 1\]"),
        ("bn1", 1, 5, r"classes are 0\.\.9"),
    ],
)
def test_bad_input_is_refused_with_its_cause(images, layer, scale, shift, message):
    with pytest.raises(rl.RobustlensError, match=message):
        rl.distill(network(), layer, scale * images, LABELS + shift)


def test_the_controls_masks():
    masks = torch.tensor([[1, 0, 0], [1, 1, 0], [1, 1, 1], [0, 1, 0]]).bool()
    borrowed, valid = controls.from_a_classmate(masks, torch.tensor([7, 3, 7, 5]))
    assert torch.equal(borrowed[valid], masks[[2, 0]])
    assert controls.voted(masks).tolist() == [[True, True, False]]
    scores = torch.tensor([[0.1, 0.9, 0.5]] * 2)
    assert controls.highest(scores, torch.tensor([2, 0])).tolist() == [[0, 1, 1], [0, 0, 0]]
    wrong = controls.wrong_labels(torch.full((200,), 2), 4, torch.Generator().manual_seed(0))
    assert wrong.unique().tolist() == [0, 1, 3]


def test_the_taylor_error_of_a_square_is_the_square_of_the_step():
    features, noise = torch.ones(1, 2, 2, 2), torch.tensor([[3.0, 0.5]])
    errors = expansion_errors(
        features, lambda z: z.mean((2, 3)) ** 2, noise, torch.tensor([[True, False]]), (1, 2)
    )
    torch.testing.assert_close(errors[0], torch.tensor([[1.25, 0.25], [3, 1]]))


def test_an_inversion_excites_its_own_target_whatever_the_other_tiles():
    def body(images):
        return F.avg_pool2d(images - 0.5, 16)

    targets = torch.zeros(2, 3, 2, 2)
    targets[0, 0], targets[1, 2] = 5, 5
    both = invert(body, targets, 32, steps=200)
    assert both.mean((2, 3)).argmax(1).tolist() == [0, 2]
    assert both[0, 0].mean() > 0.65  # The inversion starts from grey.
    torch.testing.assert_close(
        invert(body, targets[1:], 32, steps=200)[0], both[1], atol=1e-3, rtol=0
    )
