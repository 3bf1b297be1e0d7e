"""One image file as pixels, the way up that a viewer shows it."""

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

# Pillow goes by a file's contents, and would hand PostScript to an interpreter.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".tif", ".tiff", ".webp"),
}


def decode(name: str | Path, content: bytes) -> Image.Image:
    """In RGB, or as 16-bit grey if it is that."""
    try:
        opened = Image.open(io.BytesIO(content), formats=FORMATS)
        image = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise RobustlensError(f"{name} is not a readable image. Replace or remove it.") from error
    if image.mode == "F" or (image.mode == "I" and opened.format != "PPM"):
        raise RobustlensError(f"{name} has 32-bit values of unknown range. Save it with 8 bits.")
    return image if image.mode.startswith("I") else to_rgb(image)


def has_16_bits(content: bytes) -> bool:
    """Pillow keeps only the upper 8 bits of a colour, and shows the rest in its plan to decode."""
    try:
        image: Any = Image.open(io.BytesIO(content), formats=("PNG", "TIFF", "PPM"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
    return image.mode.startswith("I") or any(";16" in str(tile[3]) for tile in image.tile)


def white_of_16_bits(brightest: int, origin: Path) -> int:
    """Scanners and microscopes fill 10 to 14 of the bits, and the file does not say how many."""
    if 1 < brightest <= 255:
        return 255
    if brightest < 2**14:
        raise RobustlensError(
            f"The 16-bit images of {origin} reach only {brightest:,} of 65,535, so their scale is "
            "unclear. Stretch them to the whole range, or save them in an .npz file in [0, 1]."
        )
    return 2**16 - 1


def scaled(values: Array, white: int, may_round: bool = True) -> Array:
    """Bytes if they hold the values exactly, and else floats: rounding would undo an attack."""
    if values.dtype == np.uint8 and white == 255:
        return values
    floats = (values.astype(np.float32) / white).clip(0, 1)
    levels = (255 * floats).round()
    precision = 0.1 if values.dtype == np.float16 else 1e-3  # in levels
    are_bytes = may_round and np.abs(255 * floats - levels).max() < precision
    return levels.astype(np.uint8) if are_bytes else floats


def to_rgb(image: Image.Image) -> Image.Image:
    """What is transparent becomes white: the colour stored beneath it is arbitrary."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def shape_of(size: Size) -> tuple[int, int]:
    return size.shape if isinstance(size, Cropping) else (size, size)


def central_square(image: Image.Image, size: Size) -> NDArray[Any]:
    """A model's own cropping takes only 8-bit images."""
    if isinstance(size, Cropping) and image.mode == "RGB":
        return np.asarray(size.apply(image))
    return np.asarray(ImageOps.fit(image, shape_of(size)[::-1], Image.Resampling.BILINEAR))


def resized(pixels: Pixels, size: Size | None) -> Pixels:
    """The central squares of images (N, H, W, 3). Each is resized only when it is read."""
    if size is None or pixels.shape[1:3] == shape_of(size):
        return pixels
    files = pixels.files if isinstance(pixels, LazyPixels) else ()
    read = partial(_central_squares, pixels, size)
    return LazyPixels(read, np.arange(len(pixels)), (*shape_of(size), 3), files)


def _central_squares(pixels: Pixels, size: Size, rows: Rows) -> Array:
    images, shape = pixels[rows], (*shape_of(size), 3)
    check_room(len(images), math.prod(shape) * images.itemsize)
    squares = np.empty((len(images), *shape), images.dtype)
    for image, square in zip(images, squares, strict=True):
        if images.dtype == np.uint8:
            square[:] = central_square(Image.fromarray(image), size)
        else:  # Pillow has floats for one channel only.
            planes = (Image.fromarray(image[..., channel]) for channel in range(3))
            square[:] = np.dstack([central_square(plane, size) for plane in planes]).clip(0, 1)
    return squares


def check_room(images: int, bytes_each: int) -> None:
    require_memory(images * bytes_each, f"{images:,} images", "Use fewer, or a smaller size.")
