"""Tests that robustlens avoids the faults that users have reported in other tools.

Each test's docstring names the tool and the number of the report. Four more faults are tested where
their fixtures are: stores of unequal length (PyTorch-Model-Compare 14) and resuming (auto-attack
98) in pipeline/stages/test_measurements.py, and damaged or GPU-saved checkpoints (RobustBench 49
and 68, robustness 106 and 127) in models/test_checkpoints.py. A clean install
(adversarial-attacks-pytorch 205) is tested in workflow/test_installation.py.
"""

import h5py
import numpy as np
import pytest
import torch
from support import build, plain_cka, quick_attack, tiny_model
from torch import nn

import robustlens as rl
from robustlens.activations.reductions import raw
from robustlens.activations.taps import tap
from robustlens.runtime.sampling import deal_batches
from robustlens.specs import Attack, Evaluation


def classifier(classes=3):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(True), nn.Flatten(), nn.Linear(144, classes))


@pytest.fixture
def images():
    return torch.rand(8, 3, 8, 8)


@pytest.mark.parametrize("change", [lambda x: x + 1000, lambda x: x * 1e-4, lambda x: x * 1e4])
def test_the_scale_of_features_does_not_move_cka(change):
    """PyTorch-Model-Compare 2."""
    x, same = torch.randn(256, 32), nn.Identity()
    y = x + torch.randn_like(x)
    similarity = rl.compare(same, same, x, change(y)).values.item()
    assert similarity == pytest.approx(plain_cka(x, y, [...]), abs=1e-5)


def test_a_parameters_name_is_refused_and_a_short_last_batch_is_harmless(images):
    """PyTorch-Model-Compare 4."""
    with pytest.raises(rl.RobustlensError, match=r"Unknown layer '0\.weight'"):
        rl.compare(classifier(), classifier(), images, layers=["0.weight"])
    x, same = torch.randn(514, 32), nn.Identity()
    y = x + torch.randn_like(x)
    similarity = rl.compare(same, same, x, y, batch_size=256).values.item()
    assert similarity == pytest.approx(plain_cka(x, y, deal_batches(514, 256, 1, 0)), abs=1e-6)
    assert similarity == pytest.approx(plain_cka(x, y, [...]), abs=0.01)


def test_an_in_place_relu_leaves_the_negative_values_before_it(images):
    """thingsvision 44."""
    model = classifier()
    activations = tap(model, images, ["0"], raw)["0"]
    assert activations.min() < 0
    np.testing.assert_array_equal(activations, model[0](images).flatten(1).detach())


def test_ten_layers_take_one_pass_for_each_batch():
    """thingsvision 186."""
    model, passes = nn.Sequential(*(nn.Linear(8, 8) for _ in range(10))), []
    model.register_forward_hook(lambda _, inputs, __: passes.append(len(inputs[0])))
    result = rl.compare(model, model, torch.randn(48, 8), batch_size=16)
    assert result.values.shape == (10, 10)
    # Passes of at most three images only check the model.
    assert [size for size in passes if size > 3] == [16, 16, 16]


def test_pwcca_takes_unequal_widths_in_either_order():
    """svcca 9."""
    wide = np.random.RandomState(0).randn(500, 50)
    assert rl.similarity.pwcca(wide[:, :30], wide) == pytest.approx(1)
    assert 0 < rl.similarity.pwcca(wide, wide[:, :30]) <= 1 + 1e-9


@pytest.mark.parametrize("metric", ["cca", "pwcca"])
def test_unrelated_wide_features_are_not_called_alike(metric):
    """anatome 18."""
    x, y = torch.randn(2, 64, 2048)
    with pytest.raises(rl.RobustlensError, match="samples"):
        getattr(rl.similarity, metric)(x, y)
    with pytest.raises(rl.RobustlensError, match="samples"):
        rl.compare(nn.Identity(), nn.Identity(), x, y, metric=metric)


@pytest.mark.filterwarnings("ignore:With . classes")
@pytest.mark.parametrize("classes", [2, 3, 8])
def test_autoattack_takes_few_classes_and_says_what_ran(images, classes):
    """auto-attack 70 and 110."""
    model, attack = classifier(classes), quick_attack("autoattack", eps=1e-7)
    frame = rl.evaluate(model, images, model(images).argmax(1), attack).to_frame()
    assert frame["accuracy"].tolist() == [100, 100]
    assert "parts=apgd-ce+" in frame["settings"][1]
    assert ("apgd-t" in frame["settings"][1]) == (classes > 3)


@pytest.mark.parametrize("name", rl.attacks.ATTACKS)
def test_standardised_images_are_refused_before_any_attack(images, name):
    """auto-attack 86."""
    with pytest.raises(rl.RobustlensError, match=r"must lie in \[0, 1\]"):
        quick_attack(name)(classifier(), 4 * images - 2, torch.zeros(8, dtype=torch.long))


def test_a_random_defence_is_refused(images):
    """auto-attack 105."""
    model = classifier()
    model.register_forward_pre_hook(lambda _, inputs: inputs[0] + torch.randn_like(inputs[0]) / 10)
    with pytest.raises(rl.RobustlensError, match="model is random"):
        rl.evaluate(model, images, torch.zeros(8, dtype=torch.long))


@pytest.mark.usefixtures("in_empty_folder")
def test_stored_adversarial_images_keep_their_predictions_and_norms():
    """foolbox 264."""
    spec = Evaluation(tiny_model(), 32, Attack("l2", 0.5, 3))
    with h5py.File(build(spec)) as file:
        stored = {name: torch.from_numpy(column[:]) for name, column in file["final"].items()}
    attacked = stored["images"].permute(0, 3, 1, 2)
    model = rl.load_model(spec.model.folder / "weights.safetensors")
    assert torch.equal(model(attacked).argmax(1), stored["adversarial_prediction"])
    clean = rl.load_images(spec.model.dataset.path, count=32)[:][0]
    torch.testing.assert_close((attacked - clean).flatten(1).norm(dim=1), stored["l2"])
