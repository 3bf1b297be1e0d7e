"""Tests stored distillations and inversions, and the statistics that their tables show."""

import h5py
import numpy as np
import pytest
import torch
from support import DIGITS, build, tiny_model

import robustlens as rl
from robustlens.bottleneck.split import Split
from robustlens.evaluation.stored import clean_and_attacked
from robustlens.experiments.layouts import Statistic, Stored
from robustlens.pipeline.stages import invert_features
from robustlens.reporting.statistics import estimate, wilson
from robustlens.specs import Attack, Distillation, Evaluation, Inversion
from robustlens.storage import snapshot_path

pytestmark = pytest.mark.usefixtures("in_empty_folder")
MODEL = tiny_model(arch="ib-wrn-10-1")
MASKS = "true_label", "wrong_label", "predicted_label", "random", "largest_weights"
CLEAN = Distillation(Evaluation(MODEL, 16), 0.3, 30)
ATTACKED = Distillation(Evaluation(MODEL, 16, Attack("pgd", 0.03)), 0.3, 30, MASKS)


def test_stored_masks_are_the_librarys_for_each_kind_of_label():
    with h5py.File(build(ATTACKED)) as file:
        labels, answers = (torch.from_numpy(file[name][:]) for name in ("labels", "prediction"))
        masks = {
            name: {key: array[:] for key, array in file["masks"][name].items()} for name in MASKS
        }
    network = rl.load_model(snapshot_path(MODEL.folder, None)).to(memory_format=torch.channels_last)
    _, images = clean_and_attacked(ATTACKED.evaluation.path, DIGITS.path)
    wrong = torch.from_numpy(masks["wrong_label"]["target"])
    assert (wrong != labels).all()
    for name, targets in (
        ("true_label", labels),
        ("wrong_label", wrong),
        ("predicted_label", answers),
    ):
        direct = rl.distill(network, "bn1", images, targets, steps=30)
        for key in ("robust", "sigma", "robust_prediction", "non_robust_prediction"):
            np.testing.assert_array_equal(masks[name][key], getattr(direct, key))
    sizes = masks["true_label"]["robust"].sum(1)
    assert sizes.any()
    for name in ("random", "largest_weights"):
        np.testing.assert_array_equal(masks[name]["robust"].sum(1), sizes)


def test_the_parts_add_up_to_the_features_and_their_even_blend_is_half(monkeypatch):
    seen = []
    monkeypatch.setattr(
        invert_features,
        "invert",
        lambda _body, targets, size, _steps: (
            seen.append(targets) or torch.zeros(len(targets), 3, size, size)
        ),
    )
    blends = (1.0, 0.0), (0.0, 1.0), (0.5, 0.5), (0.0, 0.0)
    with h5py.File(build(Inversion(CLEAN, (ATTACKED,), blends, 1, failures=False))) as file:
        images = torch.from_numpy(file["tiles"][0, :, 0]).permute(0, 3, 1, 2)
        assert file["empty"][0, :, 3:].tolist() == [[False, True]] * 2
    features = Split.at(rl.load_model(snapshot_path(MODEL.folder, None)), None).body(images)
    robust, non_robust, even, _ = seen[0].unflatten(0, (2, 4)).unbind(1)
    torch.testing.assert_close(robust + non_robust, features)
    torch.testing.assert_close(even, features / 2)
    assert not (robust * non_robust).any()
    with h5py.File(CLEAN.path) as file:
        clean_masks = file["masks/true_label/robust"][:].tolist()
    assert robust[0].flatten(1).any(1).tolist() in clean_masks


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (7, 48), (500, 1000), (20, 20)])
def test_an_intervals_ends_are_where_the_score_test_rejects(successes, trials):
    for share in np.divide(wilson(successes, trials), 100):
        variance = share * (1 - share) / trials
        assert (successes / trials - share) ** 2 == pytest.approx(1.959964**2 * variance)


def test_the_worst_case_is_taken_image_by_image_and_within_a_limit():
    for name, answers, rms in (
        ("a", [9, 1, 2, 9], [0.02, 0, 0, 0]),
        ("b", [0, 9, 2, 9], [0, 0.005, 0, 0]),
    ):
        with h5py.File(name, "w") as file:
            file.attrs["split"] = "test"
            file["labels"], file["final/clean_prediction"] = [0, 1, 2, 3], [0, 1, 2, 9]
            file["final/adversarial_prediction"], file["final/rms"] = answers, rms
    both = Stored("a"), Stored("b")
    assert estimate(Statistic("accuracy", both[:1])).value == 50
    assert estimate(Statistic("accuracy", both)).value == 25
    assert estimate(Statistic("accuracy", both, limit=0.01)).value == 50
    assert estimate(Statistic("rms", both[:1])).value == pytest.approx(0.01)
