"""Tests that a failed attack is never reported as robustness, with a linear model as the truth."""

from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from linear import Linear, Then
from torch import nn

import robustlens as rl
from robustlens.attacks import make
from robustlens.attacks.search.successes import compress_margins

# The attacks that are exact on a linear model, each with the order of its dual norm.
EXACT = {"fgsm": 1, "bim": 1, "pgd": 1, "linf": 1, "apgd-ce": 1, "l2": 2}
OUTPUTS = {
    "plain": lambda z: z,
    "sure": lambda z: 1e3 * z,
    "absurdly sure": lambda z: 1e12 * z,
    "unsure": lambda z: 1e-4 * z,
    "probabilities": lambda z: (1e3 * z).softmax(1),
    "log-probabilities": lambda z: (1e3 * z).log_softmax(1),
    "probabilities by hand": lambda z: (9 * z).exp() / (9 * z).exp().sum(1, keepdim=True),
    "one logit": lambda z: 1e3 * (z[:, 1] - z[:, 0]),
    "one probability": lambda z: (1e3 * (z[:, 1:] - z[:, :1])).sigmoid().squeeze(1),
    "a 1x1 map": lambda z: z[..., None, None],
    "squeezed": torch.squeeze,
    "float64": torch.Tensor.double,
}


def strong(name, eps):
    settings = {"l2": {"steps": 40, "step_size": eps}, "apgd-ce": {"steps": 10}}
    return make(name, eps=eps, **settings.get(name, {}))


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize(("seed", "name"), list(enumerate(EXACT)))
def test_exactly_the_robust_images_withstand(seed, name, output):
    task, dual = Linear(seed=seed), EXACT[name]
    withstood = task.withstanding(
        task.followed_by(OUTPUTS[output]), strong(name, task.budget(dual))
    )
    assert torch.equal(withstood, task.distances(dual) > task.budget(dual))


@pytest.mark.parametrize("scale", [1, 30, 300])
def test_the_gradient_has_the_direction_of_exact_arithmetic(scale):
    logits, labels = (scale * torch.randn(64, 5)).requires_grad_(), torch.arange(64) % 5
    loss = F.cross_entropy(compress_margins(logits, labels), labels, reduction="sum")
    rivals = logits.detach().double().scatter(1, labels[:, None], -torch.inf).softmax(1)
    (gradient,) = torch.autograd.grad(loss, logits)
    expected = F.normalize(rivals - F.one_hot(labels))
    torch.testing.assert_close(F.normalize(gradient).double(), expected, atol=3e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("name", ["linf", "apgd-ce"])
def test_a_model_of_another_precision_is_attacked_within_the_budget_and_left_as_it_was(name, dtype):
    task = Linear()
    model, eps = task.network.to(dtype), task.budget()
    weight = model[1].weight.clone()
    attacked = strong(name, eps)(model, task.images, task.labels)
    assert (attacked - task.images).abs().max() == pytest.approx(eps, rel=1e-4)
    assert model[1].weight.dtype == dtype
    assert torch.equal(model[1].weight, weight)
    assert task.withstanding(model, strong(name, eps)).sum() == pytest.approx(24, abs=1)


def narrow_band(images):
    """Class 1 wins only while the mean is within half a level of 102 / 255."""
    distance = (255 * images.mean((1, 2, 3)) - 102).abs()
    return torch.stack([distance, torch.full_like(distance, 0.5)], 1)


@pytest.mark.parametrize("name", ["bim", "linf"])
def test_an_iterate_that_fooled_the_model_is_kept(name):
    images, labels = torch.full((4, 3, 32, 32), 99.8 / 255), torch.zeros(4, dtype=torch.long)
    for steps in range(2, 7):
        attack = make(name, eps=5 / 255, steps=steps, step_size=1 / 255)
        assert (
            narrow_band(attack(Then(narrow_band), images, labels, torch.Generator().manual_seed(0)))
            .argmax(1)
            .all()
        )


@pytest.mark.parametrize("name", ["linf", "l2", "apgd-ce"])
def test_an_image_that_is_wrong_when_clean_stays_wrong(name):
    """Any random start moves away from the only point at which this model errs."""

    def wrong_at_grey(images):
        distance = (images - 0.5).abs().mean((1, 2, 3))
        return torch.stack([distance, torch.full_like(distance, 1e-6)], 1)

    images, labels = torch.full((4, 3, 8, 8), 0.5), torch.zeros(4, dtype=torch.long)
    attack = make(name, steps=int(name == "apgd-ce"))
    assert torch.equal(attack(Then(wrong_at_grey), images, labels), images)


def with_gradient(change):
    def identity(images):
        images = images.clone()
        if images.requires_grad:
            images.register_hook(change)
        return images

    return identity


@pytest.mark.parametrize("name", ["fgsm", "pgd", "l2", "apgd-ce"])
@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (lambda x: (255 * x).round() / 255, "gradient is zero"),
        (lambda x: (255 * x).round() / 255 + 1e-6 * x.flip(1), "far too small"),
        (lambda x: x + 1e-4 * (1e6 * x).sin(), "is noise"),
        (with_gradient(lambda gradient: gradient * torch.nan), "not finite"),
        (with_gradient(lambda gradient: gradient + 1e3 * torch.randn_like(gradient)), "is noise"),
        (with_gradient(torch.neg), "wrong way"),
        (lambda x: F.dropout(x, 0.01), "model is random"),
        (lambda x: x.flip(3) if torch.rand(()) < 0.3 else x, "model is random"),
    ],
)
def test_a_useless_gradient_is_refused(name, mask, cause):
    task = Linear()
    with pytest.raises(rl.RobustlensError, match=cause):
        task.withstanding(task.after(mask), strong(name, task.budget(EXACT[name])))


def test_the_remedy_for_rounding_gives_the_true_count():
    task, eps = Linear(), 4 / 255
    model = task.after(lambda x: x + ((255 * x).round() / 255 - x).detach())
    assert torch.equal(task.withstanding(model, make("fgsm", eps=eps)), task.distances(1) > eps)


def test_a_number_that_is_drawn_and_not_used_makes_no_model_random():
    task = Linear()
    model, eps = task.after(lambda x: x if torch.rand(()) < 2 else 0 * x), task.budget()
    assert task.withstanding(model, make("fgsm", eps=eps)).sum() == 24


@pytest.mark.parametrize(
    ("change", "norm", "cause"),
    [
        (lambda x: x + 0.11, torch.inf, "left its budget"),
        (lambda x: x + 0.05, 2, "left its budget"),
        (lambda x: x + 1, None, r"outside \[0, 1\]"),
        (lambda x: x * torch.nan, None, "not finite"),
        (lambda x: x[:1], None, "shape"),
        (lambda x: x.add_(0.11), torch.inf, "left its budget"),
    ],
)
def test_a_users_attack_is_held_to_its_budget(change, norm, cause):
    @dataclass(frozen=True)
    class Mine(rl.attacks.Attack):
        eps: float = 0.1
        budget_norm = norm

        def perturb(self, model, images, labels, generator):
            return change(images)

    task = Linear()
    with pytest.raises(rl.RobustlensError, match=cause):
        task.withstanding(task.network, Mine())


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_cw_finds_each_images_boundary(scale):
    task = Linear(count=16)
    adversarial = make("cw")(task.followed_by(lambda z: scale * z), task.images, task.labels)
    assert (task.network(adversarial).argmax(1) != task.labels).all()
    distances = (adversarial - task.images).flatten(1).norm(dim=1)
    torch.testing.assert_close(distances, task.distances(2), rtol=0.03, atol=1e-3)


def test_cw_moves_pixels_that_are_black():
    model = nn.Sequential(nn.Flatten(), Then(lambda x: F.pad(x.sum(1, keepdim=True) - 3, (1, 0))))
    adversarial = make("cw")(model, torch.zeros(2, 3, 2, 2), torch.zeros(2, dtype=torch.long))
    torch.testing.assert_close(adversarial, torch.full_like(adversarial, 3 / 12), atol=0.01, rtol=0)


def test_a_default_that_is_written_out_changes_nothing():
    assert make("linf", eps="8/255", steps=20) == make("linf")
    assert make("linf", eps=0.1, step_size=0.0078).step_size == 0.0078


def test_restarts_fool_what_one_start_misses_and_lose_nothing():
    """With no steps, a restart is one random draw, which fools half of the images on a boundary."""
    task = Linear(count=400)
    model = task.after(lambda x: x - task.images[:1] + 0.5)
    task.images, task.labels = task.images[:1].repeat(400, 1, 1, 1), torch.zeros(400).long()
    task.network[1].bias.data[0] += 1e-4
    once, thrice = (task.withstanding(model, make("linf", steps=0, restarts=n)) for n in (1, 3))
    assert once[:256][thrice[:256]].all()
    assert (once.sum(), thrice.sum()) == pytest.approx((200, 50), abs=30)
