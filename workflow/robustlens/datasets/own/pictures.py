"""Decodes image files to pixels, the same way up as a viewer shows them, and resizes them."""

import io
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from robustlens.datasets.pixels import Array, LazyPixels, Pixels, Rows
from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.memory import require_memory
from robustlens.runtime.reading.traits import Cropping

Size = int | Cropping

# Only these formats are decoded. Pillow detects a format from the contents and not the suffix, and
# would hand PostScript to an interpreter.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".tif", ".tiff", ".webp"),
}


def decode(name: str | Path, content: bytes) -> Image.Image:
    """Decode a file's bytes to an upright RGB image. A 16-bit grey image stays 16-bit grey."""
    try:
        opened = Image.open(io.BytesIO(content), formats=FORMATS)
        image = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise RobustlensError(f"{name} is not a readable image. Replace or remove it.") from error
    if image.mode == "F" or (image.mode == "I" and opened.format != "PPM"):
        raise RobustlensError(f"{name} has 32-bit values of unknown range. Save it with 8 bits.")
    return image if image.mode.startswith("I") else to_rgb(image)


def has_16_bits(content: bytes) -> bool:
    """Return whether an image file has 16 bits for each channel.

    Pillow keeps only the upper 8 bits of a colour image, so the true depth shows only in the
    decoder's arguments, `image.tile`.
    """
    try:
        image: Any = Image.open(io.BytesIO(content), formats=("PNG", "TIFF", "PPM"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
    return image.mode.startswith("I") or any(";16" in str(tile[3]) for tile in image.tile)


def white_of_16_bits(brightest: int, origin: Path) -> int:
    """Infer the value of white in 16-bit images from their `brightest` value.

    Scanners and microscopes fill 10 to 14 of the bits, and the file does not say how many, so
    images in that range are refused.
    """
    if 1 < brightest <= 255:
        return 255
    if brightest < 2**14:
        raise RobustlensError(
            f"The 16-bit images of {origin} reach only {brightest:,} of 65,535, so their scale is "
            "unclear. Stretch them to the whole range, or save them in an .npz file in [0, 1]."
        )
    return 2**16 - 1


def scaled(values: Array, white: int, may_round: bool = True) -> Array:
    """Rescale `values`, in which `white` is full brightness, to bytes or to floats in [0, 1].

    Bytes are returned only if they hold the values exactly, because rounding would undo an attack.
    """
    if values.dtype == np.uint8 and white == 255:
        return values
    floats = (values.astype(np.float32) / white).clip(0, 1)
    levels = (255 * floats).round()
    precision = 0.1 if values.dtype == np.float16 else 1e-3  # in grey levels
    are_bytes = may_round and np.abs(255 * floats - levels).max() < precision
    return levels.astype(np.uint8) if are_bytes else floats


def to_rgb(image: Image.Image) -> Image.Image:
    """Convert to RGB. Transparent pixels become white, since their stored colour is arbitrary."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def shape_of(size: Size) -> tuple[int, int]:
    """Return the height and width of an image of this `size`."""
    return size.shape if isinstance(size, Cropping) else (size, size)


def central_square(image: Image.Image, size: Size) -> NDArray[Any]:
    """Crop the centre of an image and resize it to `size`.

    A model's own `Cropping` takes only 8-bit images, so other images are just fitted to its shape.
    """
    if isinstance(size, Cropping) and image.mode == "RGB":
        return np.asarray(size.apply(image))
    return np.asarray(ImageOps.fit(image, shape_of(size)[::-1], Image.Resampling.BILINEAR))


def resized(pixels: Pixels, size: Size | None) -> Pixels:
    """Return images (N, H, W, 3) cropped and resized to `size`, each only when it is read."""
    if size is None or pixels.shape[1:3] == shape_of(size):
        return pixels
    files = pixels.files if isinstance(pixels, LazyPixels) else ()
    read = partial(_central_squares, pixels, size)
    return LazyPixels(read, np.arange(len(pixels)), (*shape_of(size), 3), files)


def _central_squares(pixels: Pixels, size: Size, rows: Rows) -> Array:
    images, shape = pixels[rows], (*shape_of(size), 3)
    check_memory(len(images), math.prod(shape) * images.itemsize)
    squares = np.empty((len(images), *shape), images.dtype)
    for image, square in zip(images, squares, strict=True):
        if images.dtype == np.uint8:
            square[:] = central_square(Image.fromarray(image), size)
        else:  # Pillow's float images have only one channel.
            planes = (Image.fromarray(image[..., channel]) for channel in range(3))
            square[:] = np.dstack([central_square(plane, size) for plane in planes]).clip(0, 1)
    return squares


def check_memory(images: int, bytes_each: int) -> None:
    """Raise an error if this many images would not fit in memory."""
    require_memory(images * bytes_each, f"{images:,} images", "Use fewer, or a smaller size.")
