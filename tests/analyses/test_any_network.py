"""Tests the library's calls on networks from torchvision, timm, transformers and users."""

from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from support import plain_cka, quick_attack
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import robustlens as rl

LABELS = torch.arange(8) % 3


@pytest.fixture
def images():
    return torch.rand(8, 3, 32, 32)


def small():
    layers = {"conv": nn.Conv2d(3, 4, 3, 2), "relu": nn.ReLU(inplace=True)}
    layers |= {"pool": nn.AdaptiveAvgPool2d(2), "flat": nn.Flatten(), "fc": nn.Linear(16, 3)}
    return nn.Sequential(OrderedDict(layers)).eval()


class Packed(nn.Module):
    def __init__(self, inner, pack):
        super().__init__()
        self.inner, self.pack = inner, pack

    def forward(self, x):
        return self.pack(self.inner(x))


def timm_network(name, **options):
    return pytest.importorskip("timm").create_model(name, num_classes=3, **options)


def hugging_face_vit():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        **sizes, intermediate_size=16, image_size=32, patch_size=8, num_labels=3
    )
    return transformers.ViTForImageClassification(config)


SWIN = {"img_size": 32, "window_size": 4, "embed_dim": 12, "depths": (2, 2), "num_heads": (1, 2)}
OTHERS = {
    "torchvision resnet": lambda: torchvision.models.resnet18(num_classes=3),
    "torchvision vit": lambda: torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 16, 0, 0, 3),
    "timm convnext": lambda: timm_network("convnext_atto", depths=(1, 1, 1, 1)),
    "timm swin": lambda: timm_network("swin_tiny_patch4_window7_224", **SWIN),
    "transformers vit": hugging_face_vit,
}


@pytest.mark.filterwarnings("ignore:Undefined", "ignore:Left out")
@pytest.mark.parametrize("name", OTHERS)
def test_no_row_of_any_layer_depends_on_the_order_of_the_images(name, images):
    """The order would matter if tokens or windows were mistaken for images."""
    model, reference = OTHERS[name](), nn.Sequential(nn.Identity())
    in_order, shuffled = (
        rl.compare(model, reference, x) for x in (images, images[torch.randperm(8)])
    )
    assert np.isfinite(in_order.values).mean() > 0.85
    np.testing.assert_allclose(in_order.values, shuffled.values, atol=1e-3)
    assert len(rl.evaluate(model, images, LABELS, "fgsm").per_image) == 16


def test_torchvisions_resnet_has_sixty_calls_of_52_modules(images):
    model = torchvision.models.resnet18()
    layers = rl.compare(model, model, images).layers_a
    assert (len(layers), len({name.partition("#")[0] for name in layers})) == (60, 52)


def test_tokens_that_come_first_are_not_taken_for_images():
    x = torch.randn(8, 8, 5)  # as many tokens as images
    turning = nn.Sequential(Packed(nn.Identity(), lambda tokens: tokens.transpose(0, 1)))
    assert rl.compare(
        turning, nn.Identity(), x, layers="0", other_layers="*"
    ).values == pytest.approx(1)


@pytest.mark.parametrize(
    "pack",
    [
        lambda logits: (logits, None),
        lambda logits: {"features": logits * 0, "logits": logits},
        lambda logits: SimpleNamespace(loss=None, logits=logits),
    ],
)
def test_packed_logits_give_the_plain_results(pack, images):
    plain = small()
    packed = nn.Sequential(Packed(plain, pack))
    similarity = rl.compare(packed, plain, images, layers="0", other_layers="conv").values.item()
    with torch.no_grad():
        assert similarity == pytest.approx(
            plain_cka(plain(images), plain.conv(images), [...]), abs=1e-5
        )
    for name in ("linf", "apgd-ce", "cw"):
        from_plain, from_packed = (
            quick_attack(name)(model, images, LABELS, torch.Generator().manual_seed(0))
            for model in (plain, packed)
        )
        torch.testing.assert_close(from_plain, from_packed)
    torch.testing.assert_close(
        rl.distill(packed, "0.inner.conv", images, LABELS, steps=5).sigma,
        rl.distill(plain, "conv", images, LABELS, steps=5).sigma,
    )
    assert not any(module._forward_hooks for module in packed.modules())


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (["fc", "conv"], ("conv", "fc")),
        ("f*", ("flat", "fc")),
        ([nn.Conv2d, "Linear"], ("conv", "fc")),
        (nn.ReLU, ("relu",)),
    ],
)
def test_layers_by_name_glob_or_type_come_in_execution_order(images, layers, expected):
    assert rl.compare(small(), small(), images, layers=layers).layers_b == expected


def test_distilling_under_a_hook_keeps_the_skip_connection():
    model, images = torchvision.models.resnet18(num_classes=3).eval(), torch.rand(4, 3, 32, 32)
    with pytest.raises(rl.RobustlensError, match=r"layer1\.0\.relu#2"):
        rl.distill(model, "layer1.0.relu", images, LABELS[:4])
    distillation = rl.distill(model, "layer1.0.bn2", images, LABELS[:4], steps=40)
    assert 0 < distillation.robust.sum() < distillation.robust.numel()
    mask = distillation.robust[..., None, None]
    model.layer1[0].bn2.register_forward_hook(lambda _module, _inputs, output: output * mask)
    assert torch.equal(distillation.robust_prediction, model(images).argmax(1))


def test_mostly_empty_masks_are_flagged(images):
    with pytest.warns(UserWarning, match="100% of the images have no robust channel"):
        rl.distill(
            nn.Sequential(Packed(nn.Identity(), lambda x: 1e3 * x), small()),
            "0",
            images,
            LABELS,
            steps=1,
        )


def test_tensors_datasets_and_loaders_give_one_result(images):
    model, pairs = small(), TensorDataset(images, LABELS)
    named = [{"pixel_values": image, "label": label} for image, label in pairs]
    accuracies = rl.evaluate(model, images, LABELS).per_image
    sigma = rl.distill(model, "conv", images, LABELS, steps=5).sigma
    for source in (pairs, named, DataLoader(pairs, 3, shuffle=True)):
        pd.testing.assert_frame_equal(rl.evaluate(model, source).per_image, accuracies)
        torch.testing.assert_close(rl.distill(model, "conv", source, steps=5).sigma, sigma)


def test_a_loaders_fixed_order_is_kept_and_a_shuffled_one_is_not_guessed(images):
    same, order = nn.Identity(), [5, 0, 7, 2, 1, 6]
    fixed = DataLoader(images, 4, sampler=order)
    assert rl.compare(same, same, fixed, images[order]).values == pytest.approx(1)
    shuffled, before = DataLoader(images, 4, shuffle=True), torch.get_rng_state()
    with pytest.raises(rl.RobustlensError, match="shuffle=False"):
        rl.compare(same, same, shuffled, images)
    with pytest.raises(rl.RobustlensError, match="shuffle=False"):
        rl.evaluate(same, shuffled, LABELS)
    rl.compare(same, same, shuffled)
    assert torch.equal(torch.get_rng_state(), before)


def test_anothers_dataset_with_other_classes_must_translate_its_labels(images):
    pairs = TensorDataset(images, LABELS % 2)
    pairs.classes = ["cat", "dog"]
    with pytest.raises(rl.RobustlensError, match="2 classes but the model has 3"):
        rl.evaluate(small(), DataLoader(Subset(pairs, range(4))), attacks=[])
    pairs.tensors = images, 2 * (LABELS % 2)
    assert set(rl.evaluate(small(), pairs, attacks=[]).per_image["label"]) == {0, 2}


@pytest.mark.parametrize("size", [(16, 16), (16, 12), (12, 20)])
def test_channels_that_come_last_are_split_as_channels(size):
    turned = Packed(nn.Conv2d(3, 6, 3, 2, 1), lambda maps: maps.permute(0, 2, 3, 1))
    model = nn.Sequential(turned, Packed(nn.Linear(6, 3), lambda logits: logits.mean((1, 2))))
    for layer in ("0", "0.inner"):
        assert rl.distill(model, layer, torch.rand(8, 3, *size), LABELS, steps=30).robust.shape == (
            8,
            6,
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model, x, y: (model.state_dict(), x, y), "must be a torch.nn.Module"),
        (lambda model, x, y: (Packed(model, torch.Tensor.detach), x, y), "no gradient"),
        (lambda model, x, y: (model, x.permute(0, 2, 3, 1), y), "Permute"),
        (lambda model, x, y: (model, x, ["cat"] * 8), "not names"),
        (lambda model, x, y: (model, torchvision.datasets.FakeData(8), None), "ToTensor"),
    ],
)
def test_a_usual_slip_is_named(images, change, message):
    with pytest.raises(rl.RobustlensError, match=message):
        rl.evaluate(*change(small(), images, LABELS))


@pytest.mark.parametrize("steps", [2, 40])
def test_bim_reaches_its_budget_and_takes_float64_arrays(images, steps):
    attack = rl.attacks.make("bim", eps=16 / 255, steps=steps)
    adversarial = attack(small(), images.double().numpy(), LABELS)
    assert (adversarial - images).abs().max() == pytest.approx(16 / 255, rel=1e-4)
    assert rl.evaluate(small(), images.double().numpy(), LABELS, attack).to_frame()["linf"][1] > 0


def test_evaluate_counts_what_the_attack_leaves_correct(images):
    model, attack = small(), rl.attacks.make("fgsm", eps=0.5)
    labels = model(images).argmax(1)
    left = model(attack(model, images, labels)).argmax(1) == labels
    frame = rl.evaluate(model, images, labels, [attack], batch_size=3).to_frame()
    assert frame["accuracy"].tolist() == [100, 100 * left.float().mean()]
    assert frame["linf"].tolist() == pytest.approx([0, 0.5])


def test_each_result_is_saved_as_numbers_and_as_a_figure(images, tmp_path, capsys):
    model = small()
    results = (
        rl.compare(model, model, images, progress=True),
        rl.evaluate(model, images, LABELS, progress=True),
        rl.distill(model, "conv", images, LABELS, steps=5, progress=True),
    )
    assert capsys.readouterr().err.count("0/8") >= 3
    for result in results:
        table, pdf, png = result.save(tmp_path / "run 1.5")
        saved, numbers = (
            frame.select_dtypes("number") for frame in (pd.read_csv(table), result.to_frame())
        )
        np.testing.assert_allclose(saved, numbers, rtol=1e-6)
        assert (pdf.read_bytes()[:4], png.read_bytes()[:4]) == (b"%PDF", b"\x89PNG")


def test_a_layer_named_like_a_formula_stays_text(images, tmp_path):
    model = nn.Sequential(OrderedDict({"=SUM(A1)": nn.Identity()}))
    rl.compare(model, model, images).save(tmp_path / "map.csv")
    assert (tmp_path / "map.csv").read_text() == "model_a,'=SUM(A1)\n'=SUM(A1),1\n"
