"""Tests every attack with all shortcuts on, against the same call with all of them off.

The shortcuts are a folded copy of the network, bfloat16, and leaving an image once it is fooled.
"""

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import robustlens as rl
from robustlens.models.fast_copies import choosing

pytestmark = pytest.mark.xdist_group("shortcuts")

IMAGES = 48
# Some images withstand these budgets, so that a weaker attack would be noticed.
SETTINGS = {
    "fgsm": {"eps": 0.08},
    **{name: {"eps": 0.08, "steps": 10} for name in ("apgd-ce", "apgd-dlr")},
    **{name: {"eps": 0.08, "steps": 10} for name in ("linf", "bim", "pgd")},
    "l2": {"eps": 1.5, "steps": 10},
    "l1": {"eps": 10, "steps": 10},
    "l0": {"eps": 3, "steps": 10, "targets": 2},
    "patch": {"eps": 2, "steps": 10, "targets": 2},
    "spatial": {"degrees": 10, "pixels": 0.5, "angles": 3, "shifts": 3},
    "sparse-rs": {"eps": 5, "queries": 30},
    "jpeg": {},
    "snow": {},
    "gabor": {},
    "apgd-t": {"eps": 0.08, "steps": 10, "targets": 2},
    "square": {"eps": 0.1, "queries": 60},
    "fab": {"eps": 0.08, "steps": 15, "targets": 2},
    "autoattack": {"eps": 0.08, "steps": 10, "queries": 20},
    "cw": {"steps": 15, "c": 0.3},
}


@pytest.fixture(scope="module", params=["standard", "pgd"])
def trained(request):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(256, 10)),
    )
    digits = load_digits()
    images = torch.tensor(digits.images[:800, None] / 16).float().repeat(1, 3, 1, 1)
    images = nn.functional.interpolate(images, 16, mode="bilinear")
    labels = torch.tensor(digits.target[:800])
    attack = {"attack": rl.attacks.make("pgd", eps=0.08, steps=3)} if request.param == "pgd" else {}
    rl.train(
        model, images[IMAGES:], labels[IMAGES:], request.param, epochs=4, batch_size=32, **attack
    )
    return model.eval(), images[:IMAGES], labels[:IMAGES]


@pytest.fixture
def in_bfloat16(monkeypatch):
    """Make the fast copy use bfloat16, which torch emulates with the same rounding if it must."""
    monkeypatch.setattr(choosing, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(choosing, "LEAST_FLOPS", 0)


def standing(model, images, labels, attack, until_fooled):
    adversarial = attack(
        model, images, labels, torch.Generator().manual_seed(0), until_fooled=until_fooled
    )
    return int((model(adversarial).argmax(1) == labels).sum())


def test_every_attack_on_labels_is_tried():
    assert SETTINGS.keys() == rl.attacks.ATTACKS.keys() - {"nrf", "nrf2", "rf", "rf2"}


@pytest.mark.usefixtures("in_bfloat16")
def test_the_trained_networks_do_take_the_shortcuts(trained):
    model, images, labels = trained
    assert (model(images).argmax(1) == labels).float().mean() > 0.8
    assert choosing.fastest_copy(model, images, may_round=True).uses_bfloat16


@pytest.mark.usefixtures("in_bfloat16")
@pytest.mark.parametrize("name", SETTINGS)
def test_no_shortcut_leaves_more_images_standing(name, trained, monkeypatch):
    attack = rl.attacks.make(name, **SETTINGS[name])
    fast = standing(*trained, attack, until_fooled=True)
    monkeypatch.setattr(choosing, "fastest_copy", lambda model, *_: choosing.FastCopy(model))
    plain = standing(*trained, attack, until_fooled=False)
    assert fast <= plain


@pytest.mark.usefixtures("in_bfloat16")
def test_an_image_that_has_no_gradient_in_bfloat16_is_attacked_in_float32():
    # The logits are ±tanh(h), where h is 100 times the mean pixel less 0.5. So 0.06 moves h by 6.
    first, second, head = nn.Conv2d(3, 1, 1), nn.Conv2d(1, 1, 1), nn.Linear(1, 2, bias=False)
    model = nn.Sequential(first, second, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Tanh(), head)
    values = {first.weight: 100 / 3, first.bias: -50, second.weight: 1, second.bias: 0}
    for weight, value in values.items():
        nn.init.constant_(weight, value)
    head.weight.data = torch.tensor([[-1.0], [1.0]])
    h = torch.tensor([0.5, -0.5, 5, -5, 5, -5])  # In bfloat16, tanh(5) is exactly 1.
    images, labels = (0.5 + h / 100).view(-1, 1, 1, 1).repeat(1, 3, 4, 4), (h > 0).long()
    assert choosing.fastest_copy(model.eval(), images, may_round=True).uses_bfloat16
    attack = rl.attacks.make("bim", eps=0.06, steps=10, step_size=0.01)
    assert standing(model, images, labels, attack, until_fooled=True) == 0


@pytest.mark.parametrize("measure", [rl.evaluate, rl.audit])
@pytest.mark.parametrize("place", [0, 2], ids=["of maps", "of vectors"])
def test_a_model_whose_answer_depends_on_its_batch_is_refused(measure, place):
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 3), nn.Linear(3, 2))
    model.insert(place, (nn.BatchNorm1d if place else nn.BatchNorm2d)(3, track_running_stats=False))
    with pytest.raises(rl.RobustlensError, match="statistics"):
        measure(model, torch.rand(16, 3, 4, 4), torch.arange(16) % 2)
