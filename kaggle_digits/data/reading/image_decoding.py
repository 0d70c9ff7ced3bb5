"""Decodes one image file through Pillow, and refuses what Pillow would decode lossily."""

import logging
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from kaggle_digits.arrays import Values
from kaggle_digits.data.reading.formats import get_image_formats

MAX_FILE_PIXELS = 64_000_000
ORIENTATION_TAG, SAMPLES_PER_PIXEL_TAG = 0x0112, 0x0115
BAND_MODES = {2: "LA", 4: "RGBA"}  # by channel count: the modes whose alpha is then data
CONVERT = "Save the images as one npy array"


logging.getLogger("PIL").addHandler(logging.NullHandler())  # otherwise it logs every invalid file


class ImageError(Exception):
    """The message continues a sentence that starts with the file's name."""


@contextmanager
def open_image(source: Any, channels: int | None) -> Iterator[Any]:
    """Open a path or a binary stream, or pass on a Pillow image, and apply its EXIF orientation."""
    from PIL import Image, UnidentifiedImageError

    try:
        is_open, formats = isinstance(source, Image.Image), list(get_image_formats().values())
        formats = list(dict.fromkeys(["JPEG", "PNG", *formats]))  # tried in this order
        with nullcontext(source) if is_open else Image.open(source, formats=formats) as image:
            if image.width * image.height > MAX_FILE_PIXELS:
                raise Image.DecompressionBombError
            _require_lossless(image, channels)
            yield _apply_orientation(image)
    except Image.DecompressionBombError:
        limit = f"the limit of {MAX_FILE_PIXELS:,} pixels"
        raise ImageError(f"is over {limit}. Make it smaller.") from None
    except (OSError, ValueError, SyntaxError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, UnidentifiedImageError) and (bands := _count_tiff_bands(source)) > 1:
            raise ImageError(
                f"is a TIFF with {bands} bands, in a layout that Pillow cannot decode. {CONVERT} "
                "of at most 4 channels."
            ) from None
        cause = getattr(error, "strerror", None) or "it is corrupt, or is not an image"
        raise ImageError(f"cannot be read: {cause}. Replace it.") from None


def _require_lossless(image: Any, channels: int | None) -> None:
    # An MPO file's further frames are the camera's previews.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise ImageError(f"has {image.n_frames} frames or pages. Save each as a file of its own.")
    for decoder, _, _, arguments in getattr(image, "tile", None) or ():
        raw_mode = str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
        deep_ppm = (
            decoder.startswith("ppm") and isinstance(arguments, tuple) and arguments[-1] > 255
        )
        deep_tiff = image.format == "TIFF" and max(image.tag_v2.get(0x0102, [1])) > 8
        is_deep = deep_ppm or deep_tiff or (image.format == "PNG" and ";16" in raw_mode)
        if is_deep and len(image.getbands()) > 1:
            raise ImageError(f"has 16-bit colour, of which Pillow keeps 8 bits. {CONVERT}.")
        if raw_mode == "RGBa" and channels == 4:
            raise ImageError(f"tags band 4 as premultiplied alpha, which Pillow undoes. {CONVERT}.")
    bands = image.tag_v2.get(SAMPLES_PER_PIXEL_TAG, 1) if image.format == "TIFF" else 0
    if bands > len(image.getbands()) and channels not in (1, 3):
        raise ImageError(
            f"has {bands} bands, of which Pillow decodes {len(image.getbands())}. {CONVERT} of at "
            "most 4 channels, or set channels = 3 in competition.toml to drop the rest."
        )
    if channels in BAND_MODES and image.mode != BAND_MODES[channels]:
        raise ImageError(
            f"is {image.mode}, but channels = {channels} needs {BAND_MODES[channels]}."
        )


def _count_tiff_bands(source: Any) -> int:
    """Return 0 unless `source` has a TIFF directory."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    with suppress(Exception):
        is_path = isinstance(source, str | Path)
        with Path(source).open("rb") if is_path else nullcontext(source) as stream:
            stream.seek(0)
            directory = ImageFileDirectory_v2(stream.read(8))
            stream.seek(directory.next)
            directory.load(stream)
            return int(directory[SAMPLES_PER_PIXEL_TAG])
    return 0


def _apply_orientation(image: Any) -> Any:
    from PIL import ImageOps

    if "exif" not in image.info or image.getexif().get(ORIENTATION_TAG, 1) == 1:
        if image.format == "TIFF":
            image.load()  # which orients it
        return image
    # Pillow serialises the other tags again, and fails on any that has the wrong type.
    oriented = image.copy()
    oriented.info = {key: value for key, value in image.info.items() if key == "transparency"}
    oriented.getexif()[ORIENTATION_TAG] = image.getexif().get(ORIENTATION_TAG, 1)
    return ImageOps.exif_transpose(oriented)


def get_bit_depth(image: Any) -> int:
    """Return 8, 16, or 32 for the integers and floats that have no nominal range."""
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
        return 32
    return 16 if image.mode.startswith("I") else 8


def convert_to_array(
    image: Any, size: tuple[int, int], channels: int | None, backdrop: int | None = None
) -> Values:
    """Return (height, width, channels), from 0 to 255 unless the image has 32 bits."""
    from PIL import Image

    if channels in BAND_MODES:
        return np.dstack([convert_to_array(band, size, 1) for band in image.split()])
    if (bit_depth := get_bit_depth(image)) > 8:  # which `convert` would clip
        image = Image.fromarray(np.asarray(image, np.float32) / (257 if bit_depth == 16 else 1))
    else:
        image = flatten_alpha(image, backdrop)
        mode = "L" if channels == 1 or image.mode in ("1", "L") else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    if image.size != size[::-1]:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR, reducing_gap=3)
    return np.asarray(image).reshape(*size, -1)


def flatten_alpha(image: Any, backdrop: int | None = None) -> Any:
    """Composite on the grey level `backdrop`; by default, one with enough contrast."""
    from PIL import Image

    if not _has_alpha(image):
        return image
    if backdrop is None and (backdrop := choose_backdrop([measure_foreground(image)])) is None:
        backdrop = 255
    canvas = Image.new("RGBA", image.size, (backdrop, backdrop, backdrop, 255))
    return Image.alpha_composite(canvas, image.convert("RGBA"))


def measure_foreground(image: Any) -> float | None:
    """Return the mean grey level of the visible pixels, or None if all or none are visible."""
    if not _has_alpha(image) or get_bit_depth(image) > 8:
        return None
    grey, alpha = np.asarray(image.convert("RGBA").convert("LA")).reshape(-1, 2).T
    return float(np.average(grey, weights=alpha)) if alpha.any() and alpha.min() < 255 else None


def _has_alpha(image: Any) -> bool:
    """A colour key does not count: its pixels already have the background's colour."""
    return image.has_transparency_data and image.mode not in ("1", "L", "RGB")


def choose_backdrop(foregrounds: Iterable[float | None]) -> int | None:
    """Return black for light foregrounds, white for dark ones, grey for both, and None for none."""
    if not (levels := [level for level in foregrounds if level is not None]):
        return None
    if min(levels) < 40 and max(levels) > 215:
        return 128
    return 0 if np.mean(levels) > 127 else 255
