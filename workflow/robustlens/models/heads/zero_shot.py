"""Builds a linear head from class names, with the text tower of a CLIP or SigLIP model."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from robustlens.errors import RobustlensError
from robustlens.models.loading import hub
from robustlens.models.loading.pretrained import silencing_transformers

TEXTS_AT_ONCE = 64
WORDNET_ID = r"n\d{8}"


@torch.no_grad()
def zero_shot_head(
    location: str | Path, classes: Sequence[str], prompts: Sequence[str]
) -> dict[str, Tensor]:
    """Return the weight and bias that turn a normalised image embedding into the model's logits.

    A class's vector is the mean of its prompts' unit embeddings, normalised to length 1 again.
    """
    if len(classes) < 2 or len(set(classes)) < len(classes):
        raise RobustlensError(
            "A zero-shot classifier needs the names of two or more distinct classes."
        )
    if not prompts or not all("{}" in prompt for prompt in prompts):
        raise RobustlensError('Each prompt needs {} for the name, as in "a photo of a {}".')
    model, tokenizer = _both_towers(location)
    texts = [prompt.replace("{}", _in_words(name)) for name in classes for prompt in prompts]
    # SigLIP embeds a text by its last position, and was trained on texts padded to full length.
    length = model.config.text_config.max_position_embeddings
    tokens = tokenizer(texts, padding="max_length", max_length=length, return_tensors=None)
    if too_long := [
        text for text, ids in zip(texts, tokens["input_ids"], strict=True) if ids[length:]
    ]:
        raise RobustlensError(f"The prompt '{too_long[0]}' has over {length} tokens. Shorten it.")
    embeddings = []
    for first in range(0, len(texts), TEXTS_AT_ONCE):
        batch = {
            key: torch.tensor(rows[first : first + TEXTS_AT_ONCE]) for key, rows in tokens.items()
        }
        embeddings.append(F.normalize(model.get_text_features(**batch).pooler_output))
    vectors = F.normalize(torch.cat(embeddings).unflatten(0, (len(classes), -1)).mean(1))
    bias = getattr(model, "logit_bias", torch.zeros(1)).detach().flatten()
    return {"weight": model.logit_scale.exp() * vectors, "bias": bias.repeat(len(classes))}


def _both_towers(location: str | Path) -> tuple[Any, Any]:
    """Load a CLIP or SigLIP model with its image and text towers, and its tokenizer."""
    folder = hub.folder_of(location)
    if hub.config_of(folder).get("model_type") not in ("clip", "siglip"):
        raise RobustlensError(
            f"{location} is no CLIP or SigLIP with a text tower, in transformers' format. Give  "
            "one, or fit a linear probe."
        )
    import transformers

    hub.with_tokenizer(location)
    auto: Any = transformers
    with silencing_transformers(), torch.random.fork_rng([]):
        model = auto.AutoModel.from_pretrained(folder, trust_remote_code=False, dtype=torch.float32)
        try:
            return model.eval(), auto.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError, TypeError, ImportError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise RobustlensError(f"Cannot load the tokenizer of {location}: {cause}") from error


def _in_words(name: str) -> str:
    """Return a class name in words. A folder's name may be a WordNet id, or have underscores."""
    if re.fullmatch(WORDNET_ID, name):
        from timm.data import ImageNetInfo

        return str(ImageNetInfo("imagenet-22k").label_name_to_description(name))
    return name.replace("_", " ")
