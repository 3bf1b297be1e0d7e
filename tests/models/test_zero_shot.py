"""Tests zero-shot classifiers from small random CLIPs and SigLIPs against transformers' logits."""

import numpy as np
import pytest
import torch
import transformers as tf
from support import build
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import robustlens as rl
from robustlens.experiments.catalogue import Catalogue
from robustlens.settings.loading import load_settings

pytestmark = pytest.mark.usefixtures("in_empty_folder")
WORDS = [
    "<pad>",
    "<unknown>",
    "a",
    "photo",
    "of",
    "sketch",
    "cat",
    "dog",
    "sea",
    "lion",
    "0",
    "1",
    "2",
    "<end>",
]
LAYERS = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def saved(family):
    """Save a model to joint/, and return a function from images in [0, 1] and texts to logits."""
    end = len(WORDS) - 1
    text = LAYERS | {"vocab_size": end + 1, "max_position_embeddings": 8}
    text |= {"eos_token_id": end, "bos_token_id": 0, "pad_token_id": 0}
    vision = LAYERS | {"image_size": 16, "patch_size": 8}
    config = getattr(tf, f"{family}Config")(text_config=text, vision_config=vision)
    whole = getattr(tf, f"{family}Model")(config).eval()
    torch.nn.init.constant_(whole.logit_scale, 3)
    torch.nn.init.constant_(getattr(whole, "logit_bias", torch.zeros(1)), -2)
    core = Tokenizer(models.WordLevel({word: id_ for id_, word in enumerate(WORDS)}, "<unknown>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", end)])
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>")
    size = {"height": 16, "width": 16}
    options = {"size": size, "image_mean": [0.4] * 3, "image_std": [0.2] * 3}
    processor = getattr(tf, f"{family}ImageProcessor")(**options, crop_size=size)
    for part in (whole, tokenizer, processor):
        part.save_pretrained("joint")

    def logits(images, texts):
        tokens = tokenizer(texts, padding="max_length", max_length=8, return_tensors="pt")
        return whole(pixel_values=(images - 0.4) / 0.2, **tokens).logits_per_image

    return logits


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_its_logits_are_the_whole_models_and_an_attack_lowers_them(family):
    logits, images = saved(family), torch.rand(8, 3, 16, 16)
    classifier = rl.zero_shot(rl.load_model("joint"), ["cat", "dog", "sea_lion"])
    expected = logits(images, [f"a photo of a {name}" for name in ("cat", "dog", "sea lion")])
    torch.testing.assert_close(classifier(images), expected, atol=1e-4, rtol=0)
    accuracy = rl.evaluate(classifier, images, expected.argmax(1), rl.attacks.make("linf", eps=0.3))
    assert accuracy.to_frame()["accuracy"].tolist() == [100, pytest.approx(0, abs=50)]
    assert np.isfinite(rl.compare(classifier, classifier, images, layers=":features").values).all()


def test_several_prompts_are_averaged_and_the_config_builds_the_same_head():
    logits, images = saved("CLIP"), torch.rand(8, 3, 16, 16)
    prompts = ["a photo of a {}", "a sketch of a {}"]
    classifier = rl.zero_shot(rl.load_model("joint"), ["0", "1", "2"], prompts)
    means = sum(logits(images, [prompt.format(name) for name in "012"]) for prompt in prompts) / 2
    # Bringing a mean of unit vectors back to length 1 multiplies its class's logits by one factor.
    factors = classifier(images) / means
    torch.testing.assert_close(factors, factors[:1].expand(8, 3), atol=1e-2, rtol=0)
    assert (factors > 1).all()

    np.savez("set.npz", images=images.numpy(), labels=np.arange(8) % 3)
    own = {
        "datasets": {"set": "set.npz"},
        "models": {"clip": {"checkpoint": "joint", "head": "zero-shot", "prompts": prompts}},
        "figures": {"bars": {"kind": "bars", "dataset": "set", "model": "clip", "attacks": "fgsm"}},
    }
    (evaluation,) = Catalogue(load_settings({"own": own})).layout("bars").needs
    build(evaluation)
    stored = rl.load_model(evaluation.model.folder / "weights.safetensors")
    torch.testing.assert_close(stored(images), classifier(images))


def test_what_cannot_be_a_zero_shot_classifier_is_refused():
    saved("CLIP")
    clip = rl.load_model("joint")
    for arguments, message in (
        ((torch.nn.Flatten(), ["cat", "dog"]), "as load_model gives it"),
        ((clip, "cat"), "two or more"),
        ((clip, ["cat", "dog"], "a photo"), r"needs \{\}"),
        ((clip, ["cat", "a " * 9]), "over 8 tokens"),
    ):
        with pytest.raises(rl.RobustlensError, match=message):
            rl.zero_shot(*arguments)
