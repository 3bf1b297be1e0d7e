"""One image file as 8-bit RGB, the way up that a viewer shows it."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from robustlens.errors import RobustlensError

# Pillow goes by a file's contents, and would hand PostScript to an interpreter.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".tif", ".tiff", ".webp"),
}


def decode(name: str | Path, content: bytes) -> Image.Image:
    try:
        opened = Image.open(io.BytesIO(content), formats=FORMATS)
        image = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise RobustlensError(f"{name} is not a readable image. Replace or remove it.") from error
    if image.mode == "F" or (image.mode == "I" and opened.format != "PPM"):
        raise RobustlensError(f"{name} has 32-bit values of unknown range. Save it with 8 bits.")
    if image.mode.startswith("I"):  # `convert` would clip it at 255
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    return to_rgb(image)


def to_rgb(image: Image.Image) -> Image.Image:
    """What is transparent becomes white: the colour stored beneath it is arbitrary."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def central_square(image: Image.Image, side: int) -> NDArray[np.uint8]:
    return np.asarray(ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR))


def resized(pixels: NDArray[np.uint8], side: int | None) -> NDArray[np.uint8]:
    """The central squares of images (N, H, W, 3)."""
    if side is None or pixels.shape[1:3] == (side, side):
        return pixels
    squares = [central_square(Image.fromarray(image), side) for image in pixels]
    return np.array(squares, np.uint8).reshape(-1, side, side, 3)
