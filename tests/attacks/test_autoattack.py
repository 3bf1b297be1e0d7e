"""Tests AutoAttack and its parts against the authors' code, and against a linear program."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from linear import BoxedLinear, Linear
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted, L1_projection
from pyautoattack.fab_pt import FABAttack_PT
from pyautoattack.square import SquareAttack
from torch import nn

import robustlens as rl
from robustlens.attacks.threats.norms import NORMS

BUDGETS = {"linf": 0.004, "l2": 0.06, "l1": 0.4}
SEED = int(torch.randint(2**62, (), generator=torch.Generator().manual_seed(0)))


@pytest.fixture
def task():
    layers = nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Flatten(), nn.Linear(512, 10)
    model, images = (
        nn.Sequential(*layers).eval(),
        (1.2 * torch.rand(16, 3, 10, 10) - 0.1).clamp(0, 1),
    )
    model[0].weight.data *= 4
    model[3].weight.data *= 4
    return model.requires_grad_(False), images, model(images).argmax(1)


def ours(task, name, norm, **settings):
    attack = rl.attacks.make(name, norm=norm, **{"eps": BUDGETS[norm]} | settings)
    return attack(*task, torch.Generator().manual_seed(0))


def theirs(kind, model, norm, **settings):
    torch.manual_seed(SEED)
    return kind(model, norm=norm.capitalize(), eps=BUDGETS[norm], seed=SEED, **settings)


def assert_same_images(actual, expected):
    """Allow a few pixels to differ: near an optimum, rounding may decide which loss is higher."""
    assert ((actual - expected).abs() > 2e-5).float().mean() < 0.005


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("loss", ["ce", "dlr"])
def test_apgd_takes_the_authors_steps(task, norm, loss):
    model, images, labels = task
    oracle = theirs(APGDAttack, model, norm, n_iter=12, loss=loss)
    oracle.init_hyperparam(images)
    best, withstood, _, fooling = oracle.attack_single_run(images, labels)
    assert 2 < withstood.sum() < 15
    expected = torch.where(withstood.bool().view(-1, 1, 1, 1), best, fooling)
    assert_same_images(ours(task, f"apgd-{loss}", norm, steps=12), expected)


def test_targeted_apgd_takes_the_authors_steps(task):
    model, images, labels = task
    oracle = theirs(APGDAttack_targeted, model, "linf", n_iter=12, n_target_classes=3)
    expected = oracle.perturb(images, labels)
    actual = ours(task, "apgd-t", "linf", steps=12, targets=3)
    fooled = model(expected).argmax(1) != labels
    assert fooled.sum() > 2
    assert torch.equal(model(actual).argmax(1) != labels, fooled)
    assert_same_images(actual[fooled], expected[fooled])


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("targets", [None, 1])
def test_fab_takes_the_authors_steps(task, norm, targets):
    model, images, labels = task
    oracle = theirs(FABAttack_PT, model, norm, n_iter=4)
    oracle.target_class = 2
    expected = oracle.attack_single_run(images, labels, is_targeted=bool(targets))
    assert (model(expected).argmax(1) != labels).sum() > 10
    unlimited = 1 if norm == "linf" else 300
    assert_same_images(ours(task, "fab", norm, steps=4, targets=targets, eps=unlimited), expected)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_square_makes_the_authors_proposals(task, norm):
    model, images, labels = task
    oracle = theirs(SquareAttack, model, norm, n_queries=60, resc_schedule=False)
    oracle.init_hyperparam(images)
    _, expected = oracle.attack_single_run(images, labels)
    assert_same_images(ours(task, "square", norm, queries=60), expected)


@pytest.mark.parametrize("name", ["apgd-ce", "square"])
def test_under_l1_the_loss_rises_as_far_as_with_the_authors_code(task, name):
    model, images, labels = task
    if name == "square":
        oracle = theirs(SquareAttack, model, "l1", n_queries=300, resc_schedule=False)
        oracle.init_hyperparam(images)
        expected, actual = (
            oracle.attack_single_run(images, labels)[1],
            ours(task, name, "l1", queries=300),
        )
    else:
        oracle = theirs(APGDAttack, model, "l1")
        oracle.init_hyperparam(images)
        expected = oracle.decr_eps_pgd(images, labels, [1.2, 0.8, 0.4], [30, 30, 40])[0]
        actual = ours(task, name, "l1")
    clean_loss, our_loss, their_loss = (
        F.cross_entropy(model(inputs), labels) for inputs in (images, actual, expected)
    )
    assert our_loss - clean_loss > 0.9 * (their_loss - clean_loss) > 0


def test_the_l1_projection_is_the_authors(task):
    images, changes = (
        task[1],
        torch.randn_like(task[1]) * torch.logspace(-4, 0, 16).view(-1, 1, 1, 1),
    )
    expected = images + changes + L1_projection(images, changes, 3.0)
    torch.testing.assert_close(NORMS["l1"].project(images + changes, images, 3.0), expected)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("version", ["standard", "rand"])
def test_autoattack_is_exact_on_a_linear_classifier(norm, version):
    """The version for random models is untargeted, so it is exact only with two classes."""
    task = BoxedLinear(norm, classes=5 if version == "standard" else 2)
    attack = rl.attacks.make("autoattack", norm=norm, eps=task.eps, queries=20, version=version)
    rows = rl.evaluate(task.network, task.images, task.labels, attack).per_image
    withstood = (rows["prediction"] == rows["label"])[rows["attack"] != "none"]
    np.testing.assert_array_equal(withstood, task.distances > task.eps)


@pytest.mark.parametrize("norm", NORMS)
def test_pgd_with_targets_is_exact_on_a_linear_classifier(norm):
    task = BoxedLinear(norm, classes=5)
    attack = rl.attacks.make(norm, eps=task.eps, steps=40, targets=9, restarts=2)
    adversarial = attack(task.network, task.images, task.labels, torch.Generator().manual_seed(0))
    withstood = task.network(adversarial).argmax(1) == task.labels
    np.testing.assert_array_equal(withstood, task.distances > task.eps)


def test_each_norm_has_its_customary_budget_and_refuses_only_its_own_excess():
    assert [rl.attacks.make("autoattack", norm=norm).eps for norm in NORMS] == [8 / 255, 0.5, 12]
    assert rl.attacks.make("square", norm="L2", eps=8 / 255).eps == 8 / 255
    with pytest.raises(rl.RobustlensError, match="Did you mean 8/255"):
        rl.attacks.make("apgd-t", eps=8)


@pytest.mark.parametrize(
    ("name", "settings"), [("linf", {"draws": 8}), ("autoattack", {"version": "rand", "steps": 5})]
)
def test_averaging_over_draws_finds_the_worst_case_of_a_noisy_model(name, settings):
    """A random mask hides half of the gradient in each pass, and its mean is the linear model's."""
    task = Linear()
    noisy = task.after(lambda x: 0.5 + 2 * (x - 0.5) * (torch.rand_like(x) < 0.5))
    attack = rl.attacks.make(name, eps=0.1, **settings)
    adversarial, again = (
        attack(noisy, task.images, task.labels, torch.Generator().manual_seed(0)) for _ in range(2)
    )
    worst = (task.weight[1 - task.labels] - task.weight[task.labels]).sign()
    assert ((adversarial - task.images).flatten(1).sign() == worst).float().mean() > 0.97
    assert torch.equal(adversarial, again)


@pytest.mark.parametrize("name", ["linf", "l2", "l1", "apgd-ce", "apgd-t"])
def test_leaving_fooled_images_saves_passes_and_changes_no_verdict(task, name):
    model, images, labels = task
    eps = 2 * BUDGETS.get(name, BUDGETS["linf"])
    attack, passes, verdicts = rl.attacks.make(name, eps=eps, steps=20), [], []
    for until_fooled in (False, True):
        seen, generator = [], torch.Generator().manual_seed(0)
        with model.register_forward_pre_hook(lambda _, inputs, s=seen: s.append(len(inputs[0]))):
            adversarial = attack(model, images, labels, generator, until_fooled=until_fooled)
        passes.append(sum(seen))
        verdicts.append(model(adversarial).argmax(1) == labels)
    assert torch.equal(*verdicts)
    assert passes[1] < passes[0] - 10 * (~verdicts[0]).sum()
