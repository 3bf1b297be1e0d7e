"""Generates small colour images from scikit-learn's digits (Alpaydin and Kaynak 1998).

These handwritten digits need no download and are learnt in seconds. They show that the pipeline
works, nothing more.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from robustlens.datasets.images import Contents, Split

TEST_DIGITS = 500  # split off before augmenting, so no handwriting is in both splits
LARGEST_TURN = 12  # degrees
LARGEST_SHIFT = 1 / 16  # share of the side
BACKGROUND_BRIGHTNESS = 0.3
TINT = (0.55, 1.0)  # range of each colour channel of a stroke


def generate(train_images: int, size: int, seed: int) -> Contents:
    """Return `train_images` training images and `TEST_DIGITS` test images, of side `size`."""
    digits = load_digits()
    photos = load_sample_images().images
    random = np.random.RandomState(seed)
    order = random.permutation(len(digits.target))

    def split(sources: NDArray[np.int64]) -> Split:
        pixels = [_render(digits.images[source] / 16, photos, size, random) for source in sources]
        return np.stack(pixels), digits.target[sources].astype(np.int64)

    test = split(order[:TEST_DIGITS])
    train = split(np.resize(order[TEST_DIGITS:], train_images))
    return Contents(train, test, tuple("0123456789"), mirror=False)


def _render(
    digit: NDArray[np.float64],
    photos: list[NDArray[np.uint8]],
    size: int,
    random: np.random.RandomState,
) -> NDArray[np.uint8]:
    """Draw a digit, randomly rotated, shifted and tinted, over a darkened patch of a photo."""
    across, down = size * random.uniform(-LARGEST_SHIFT, LARGEST_SHIFT, 2)
    enlarged = Image.fromarray(np.pad(digit, 1).astype(np.float32)).resize(
        (size, size), Image.Resampling.BICUBIC
    )
    turn = random.uniform(-LARGEST_TURN, LARGEST_TURN)
    stroke = enlarged.rotate(turn, Image.Resampling.BILINEAR, translate=(across, down))
    opacity = np.asarray(stroke).clip(0, 1)[..., None]

    photo = photos[random.randint(len(photos))]
    top, left = (random.randint(side - size) for side in photo.shape[:2])
    background = BACKGROUND_BRIGHTNESS * photo[top : top + size, left : left + size]
    blended = (1 - opacity) * background + opacity * 255 * random.uniform(*TINT, 3)
    pixels: NDArray[np.uint8] = blended.round().astype(np.uint8)
    return pixels
