"""Tests that audits are exact on linear models, defeat gradient masking and raise no false flag."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from cifar_networks import STANDARDS
from linear import BoxedLinear, Linear, write_study
from masks import MASKS
from sklearn.datasets import load_digits
from support import build, write_corruptions
from torch import nn
from typer.testing import CliRunner

import robustlens as rl
from robustlens.cli import app
from robustlens.datasets.public.corruptions import CORRUPTIONS
from robustlens.evaluation.audits import auditor as procedure
from robustlens.experiments.catalogue import Catalogue
from robustlens.reporting.audits.accuracies import Audited
from robustlens.settings.loading import load_settings

NORMS = "linf", "l2", "l1"


@pytest.fixture(scope="module")
def undefended():
    """Return a small network trained on scikit-learn's digits, and 40 unseen digits with labels.

    The network is trained in float64, since each CPU's rounding in float32 would lead to another
    network.
    """
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images / 32 + 0.25)[:, None].repeat(1, 3, 1, 1)
    labels, double = torch.tensor(digits.target), {"dtype": torch.float64}
    network = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1, **double), nn.ReLU()),
        *(nn.Conv2d(16, 16, 3, 2, **double), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(144, 10, **double)),
    )
    adam = torch.optim.Adam(network.parameters(), 0.01)
    for rows in torch.randint(40, len(labels), (300, 64)):
        adam.zero_grad()
        nn.functional.cross_entropy(network(images[rows]), labels[rows]).backward()
        adam.step()
    return network.float().eval(), images[:40].float(), labels[:40]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("effort", ["quick", pytest.param("standard", marks=pytest.mark.slow)])
def test_an_audit_is_exact_on_a_linear_classifier(norm, effort):
    task = BoxedLinear(norm, classes=10)
    audit = rl.audit(task.network, task.images, task.labels, norm, task.eps, effort)
    np.testing.assert_array_equal(audit.record.worst, task.distances > task.eps)
    np.testing.assert_allclose(audit.record.distances, task.distances, rtol=5e-3)
    assert audit.flags == []
    assert audit.accuracy == audit.curve([task.eps])["accuracy"][0]
    assert audit.accuracy == audit.to_frame()["accuracy"].iloc[-1]
    classes = audit.by_class()
    assert np.average(classes["accuracy"], weights=classes["images"]) == pytest.approx(
        audit.accuracy
    )
    assert audit.interval[0] < audit.accuracy < audit.interval[1]


@pytest.mark.parametrize("norm", NORMS)
def test_a_curve_has_a_linear_classifiers_distances(norm):
    task = BoxedLinear(norm, classes=10)
    curve = rl.curve(task.network, task.images, task.labels, norm, steps=30)
    np.testing.assert_allclose(curve.distances, task.distances, rtol=2e-3)
    assert (curve.distances >= task.distances * (1 - 1e-5)).all()
    assert curve.at([task.eps])["accuracy"][0] == 100 * (task.distances > task.eps).mean()
    assert list(curve.to_frame()["accuracy"].iloc[[0, -1]]) == [pytest.approx(100 * 23 / 24), 0]


def test_the_undefended_network_falls_and_raises_no_flag(undefended):
    audit = rl.audit(*undefended, eps=0.15, effort="quick")
    assert (audit.to_frame()["accuracy"][0] > 85, audit.accuracy, audit.flags) == (True, 0, [])


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_flagged_and_got_round(undefended, name):
    (mask, flag), (network, images, labels) = MASKS[name], undefended
    audit = rl.audit(mask(network), images, labels, eps=0.2, effort="quick")
    assert flag in audit.flags
    assert audit.accuracy < 5
    assert flag in audit.summary()


@pytest.mark.parametrize("seed", [1, 2])
def test_a_randomly_shifted_model_is_brought_down_under_any_seed(undefended, seed):
    """An attack on the exact mean over all nine shifts fools every one of these images."""
    network, images, labels = undefended
    model = MASKS["shifted and rounded"][0](network)
    assert rl.audit(model, images, labels, eps=0.2, effort="quick", seed=seed).accuracy < 1


def test_a_model_that_hides_everything_falls_to_queries_or_a_transfer(undefended):
    network, images, labels = undefended

    class Remote(nn.Module):
        """Hides every operation of the network, as if it ran in another framework."""

        def __init__(self, gives_scores):
            super().__init__()
            self.gives_scores = gives_scores

        def forward(self, x):
            with ThreadPoolExecutor(1) as elsewhere:
                scores = elsewhere.submit(
                    torch.no_grad()(network), torch.tensor(x.numpy())
                ).result()
            return scores if self.gives_scores else 9.0 * (scores == scores.amax(1, True))

    asked = rl.audit(Remote(True), images, labels, eps=0.2, effort="quick")
    assert (asked.accuracy, {"no-gradient", "queries"} <= {*asked.flags}) == (0, True)
    options = {"eps": 0.2, "effort": "quick", "surrogates": {"twin": network}}
    with patch.dict(procedure.EFFORTS, standard=procedure.EFFORTS["quick"]):
        transferred = rl.audit(Remote(False), images, labels, **options)
    assert (transferred.accuracy, "transfer" in transferred.flags) == (0, True)
    with pytest.raises(rl.RobustlensError, match="Least fooling distances need"):
        transferred.curve()


@pytest.mark.parametrize(
    ("attack", "flag"),
    [("one-step", "one-step"), ("more-steps", "more-steps"), ("random-points", "random-points")],
)
def test_a_weak_attack_is_flagged_once_it_beats_the_strong_on_several_images(attack, flag):
    task = Linear()
    record = rl.audit(
        task.network, task.images, task.labels, eps=task.budget(), effort="quick"
    ).record
    for row, flags in zip(np.flatnonzero(record.worst), ([], [flag]), strict=False):
        record.attacks[attack][row] = 0
        assert Audited(record).flags == flags


def test_quick_takes_under_a_tenth_of_the_passes(undefended):
    (network, images, labels), passes = undefended, {}
    for effort in ("quick", "standard"):
        seen = passes[effort] = []
        with network.register_forward_pre_hook(lambda _, inputs, s=seen: s.append(len(inputs[0]))):
            rl.audit(network, images[:8], labels[:8], eps=0.04, effort=effort)
    assert 10 * sum(passes["quick"]) < sum(passes["standard"])


@pytest.mark.parametrize(
    "mask", [lambda network: network, MASKS["noise"][0]], ids=["plain", "random"]
)
def test_an_interrupted_audit_resumes_to_the_same_result(undefended, tmp_path, monkeypatch, mask):
    (network, images, labels), done = undefended, []
    options = {"eps": 0.05, "effort": "quick", "batch_size": 24}
    whole, save = rl.audit(mask(network), images, labels, **options), procedure._Batch._save

    def dying(batch, path, number):
        save(batch, path, number)
        done.append(number)
        if done.count(3) == 2 and number == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(procedure._Batch, "_save", dying)
    with pytest.raises(KeyboardInterrupt):
        rl.audit(mask(network), images, labels, folder=tmp_path, **options)
    before = len(done)
    resumed = rl.audit(mask(network), images, labels, folder=tmp_path, **options)
    assert done[before:] == list(range(4, max(done) + 1))
    pd.testing.assert_frame_equal(resumed.to_frame(), whole.to_frame())
    np.testing.assert_array_equal(resumed.record.distances, whole.record.distances)


def test_work_on_another_model_with_the_same_weights_is_not_taken_up(tmp_path):
    task = Linear()
    first, second = (
        rl.audit(model, task.images, task.labels, "linf", task.budget(), "quick", folder=tmp_path)
        for model in (task.followed_by(torch.clone), task.followed_by(torch.neg))
    )
    assert (first.accuracy, second.accuracy) == (50, 0)


def test_an_audit_leaves_the_model_and_the_random_state(undefended):
    network, images, labels = undefended
    model, state = MASKS["noise"][0](network).train(), torch.get_rng_state()
    rl.audit(model, images[:4], labels[:4], effort="quick")
    assert (model.training, torch.equal(state, torch.get_rng_state())) == (True, True)
    assert all(weight.requires_grad for weight in model.eval().parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 8}, "write 8/255"),
        ({"norm": "l3"}, "Unknown norm"),
        ({"effort": "qick"}, "'quick'"),
    ],
)
def test_a_bad_setting_is_refused(undefended, options, message):
    with pytest.raises(rl.RobustlensError, match=message):
        rl.audit(*undefended, **options)


def test_a_transfer_matrix_has_the_closed_form():
    a, b = Linear(), Linear(seed=1)
    b.network[1].weight.data += a.weight
    b.network[1].bias.data += a.network[1].bias.data
    eps, models = a.budget(), {"a": a.network, "b": b.network}
    matrix = rl.transfer(models, a.images, a.labels, eps=eps).to_frame()
    for source, attacked in models.items():
        weight = attacked[1].weight.detach()
        worst = a.images + eps * (weight[1 - a.labels] - weight[a.labels]).sign().view_as(a.images)
        for name, tested in models.items():
            right = [tested(inputs).argmax(1) == a.labels for inputs in (a.images, worst)]
            assert matrix.loc[source, name] == pytest.approx(
                100 * (right[0] & right[1]).double().mean()
            )


@pytest.mark.usefixtures("in_empty_folder")
def test_corruptions_are_counted_as_robustbench_does():
    write_corruptions(folder := Path("CIFAR-10-C"), per_severity=20, side=6)
    model, labels = Linear(10).network, np.load(folder / "labels.npy")
    expected = np.zeros((15, 5))
    for row, name in enumerate(CORRUPTIONS):
        answers = model(torch.tensor(np.load(folder / f"{name}.npy")).permute(0, 3, 1, 2) / 255)
        expected[row] = 100 * (answers.argmax(1).numpy() == labels).reshape(5, 20)[:, :12].mean(1)
    result = rl.corruptions(model, folder, count=12)
    table = result.to_frame().set_index(["corruption", "severity"])["accuracy"]
    np.testing.assert_allclose(table[:75], expected.ravel())
    assert result.accuracy == pytest.approx(expected.mean()) == table["mean", "mean"]
    assert table["fog", "mean"] == pytest.approx(expected[9].mean())
    assert table["mean", 5] == pytest.approx(expected[:, 4].mean())
    with pytest.raises(rl.RobustlensError, match="10 classes, but the model has 100"):
        rl.corruptions(Linear(100).network, folder)
    (folder / "fog.npy").write_bytes((folder / "fog.npy").read_bytes()[:-9])
    with pytest.raises(rl.RobustlensError, match=r"Cannot read .*fog"):
        rl.corruptions(model, folder)


@pytest.mark.usefixtures("in_empty_folder")
def test_a_call_a_command_and_a_figure_give_one_audit(monkeypatch):
    write_study("unused")
    monkeypatch.syspath_prepend(".")
    write_corruptions(folder := Path("c"), side=6)
    np.save(folder / "labels.npy", np.arange(50) % 3)
    models = {
        name: {"checkpoint": f"{name}.pt", "factory": "flat:build"} for name in ("right", "wrong")
    }
    figure = {"kind": "audit", "dataset": "set", "models": list(models), "corruptions": "c"}
    figure |= {"norm": "l2", "eps": 0.1, "effort": "quick", "title": "<script>"}
    own = {"datasets": {"set": "set.npz"}, "models": models, "figures": {"checked": figure}}
    layout = Catalogue(load_settings({"own": own})).layout("checked")
    staged = pd.read_csv(build(layout).with_suffix(".csv"))
    page = layout.path.with_suffix(".html").read_text()
    assert (
        "<script>" in page,
        "&lt;script&gt;" in page,
        "http" in page.replace("http-equiv", ""),
    ) == (False, True, False)

    words = "right.pt wrong.pt --factory flat:build --images set.npz --corruptions c"
    output = CliRunner().invoke(app, f"audit {words} --norm l2 --eps 0.1 --effort quick").output
    # The two records differ in the date and in how they describe the model, but not in the rest.
    typed, cited = pd.read_csv("audit.csv"), staged["section"] == "record"
    pd.testing.assert_frame_equal(typed[~cited], staged[~cited])
    alike = cited & staged["name"].isin(["Weights (SHA-256)", "Image ids", "Seed"])
    pd.testing.assert_frame_equal(typed[alike], staged[alike])
    assert alike.sum() == 2 * 3
    assert sorted(path.suffix for path in Path().glob("audit*")) == [
        ".csv",
        ".html",
        ".pdf",
        ".png",
    ]
    assert {*staged["section"]} == {
        *("attack", "check", "class", "eps", "transfer", "corruption", "record")
    }

    right, wrong = (rl.load_model(f"{name}.pt", factory="flat:build") for name in models)
    options = {"norm": "l2", "eps": 0.1, "effort": "quick", "surrogates": {"wrong": wrong}}
    called = rl.audit(right, rl.load_images("set.npz"), **options)
    rows = staged.query("model == 'right' and section == 'attack'")
    np.testing.assert_allclose(called.to_frame()["accuracy"], rows["accuracy"])
    assert f"right: {called.summary()}" in output
    assert rl.open_result(layout.audits[0].path).accuracy == called.accuracy
    for result in (called, *(rl.open_result(need.path) for need in layout.needs[2:4])):
        assert all(path.stat().st_size for path in result.save("saved"))


def mnist(folder, count):
    pixels, labels = (
        np.frombuffer(
            gzip.decompress((folder / "mnist" / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8
        )
        for name in ("images-idx3", "labels-idx1")
    )
    return torch.tensor(pixels[16:].reshape(-1, 1, 28, 28)[:count]) / 255, labels[8 : 8 + count]


@pytest.mark.slow
def test_the_sound_checkpoints_raise_no_flag(real_data):
    weights, cifar = real_data / "checkpoints", real_data / "cifar-10-batches-bin"
    certified = rl.load_model(weights / "mnist_certified.safetensors", "mnist-net")
    audit = rl.audit(certified, *mnist(real_data, 300), eps=0.1, effort="quick")
    assert (audit.flags, audit.accuracy >= 94.2) == ([], True)
    for file, name, count in (("resnet2b_adv", "ResNet2b", 100), ("resnet20", "ResNet20", 16)):
        options = {"factory": f"cifar_networks:{name}", **STANDARDS[name.lower()]}
        model = rl.load_model(weights / f"{file}.safetensors", **options)
        audit = rl.audit(model, rl.load_images(cifar, count=count), eps=2 / 255, effort="quick")
        assert audit.flags == []


@pytest.mark.slow
def test_pgd_overstates_the_fast_mnist_network(real_data):
    """With the authors' code, 82 of these 100 images withstand the parts of AutoAttack."""
    model = rl.load_model(real_data / "checkpoints" / "mnist_fgsm.safetensors", "mnist-net")
    audit = rl.audit(model, *mnist(real_data, 100), eps=0.3)
    assert abs(audit.accuracy - 82) <= 2
    assert "queries" in audit.flags
    assert "overstates" in audit.summary()
