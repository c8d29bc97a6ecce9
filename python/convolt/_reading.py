"""Image files and Pillow's images as 8-bit pixels."""

import functools
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convolt._errors import FileError, InvalidArgument

_BITS_PER_SAMPLE = 258  # a TIFF tag


def read_image(source: Any, offer: object) -> NDArray[np.uint8] | tuple[Any, ...]:
    """The upright pixels of a file, given its path or its content.

    With an `offer`, a JPEG file may instead come back as the GPU will take it.
    """
    given = bytes(source) if isinstance(source, bytes | bytearray) else os.fsdecode(source)
    name = "the image" if isinstance(given, bytes) else given
    try:
        found = _reader()(given, offer)
    except OSError as error:
        raise FileError(f"cannot read {name}: {error}") from None
    except ValueError as error:
        raise InvalidArgument(f"cannot read {name}: {error}") from None
    if len(found) > 1:
        return np.ndarray(found[1], np.uint8, found[0]) if len(found) == 2 else found
    try:
        return _decode_with_pillow(found[0])
    except Exception as error:  # Pillow's plugins raise many kinds
        raise InvalidArgument(f"cannot read {name}: {error}") from error


@functools.cache
def _reader() -> Callable[[bytes | str, object], tuple[Any, ...]]:
    """The command's decoders, so that a file gives the same pixels through both."""
    try:
        from convolt._pictures import read
    except ImportError:  # built without the command, or the codecs are not installed
        return lambda file, _: (file if isinstance(file, bytes) else Path(file).read_bytes(),)
    return read


def _decode_with_pillow(content: bytes) -> NDArray[np.uint8]:
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise InvalidArgument(
            "it is in no format that Convolt reads by itself; installing Pillow adds more"
        ) from None
    try:
        with Image.open(io.BytesIO(content)) as image:
            ImageOps.exif_transpose(image, in_place=True)
            return from_pillow(image)
    except UnidentifiedImageError:
        raise InvalidArgument(
            "it is damaged, or in no format that Convolt or Pillow reads"
        ) from None


def from_pillow(image: Any) -> NDArray[np.uint8]:
    """The pixels as the object holds them. Its EXIF tag may be stale, so they are not turned."""
    if image.mode.startswith(("I", "F")):  # convert() would clip them
        scaled = np.asarray(image) * np.float32(255 / _white_level(image))
        return np.asarray(np.rint(scaled), np.uint8)
    return np.asarray(image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGBA"))


def _white_level(image: Any) -> int:
    if image.mode.startswith("I;16") and not image.mode.endswith("S"):
        bits: int = getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, [16])[0]
        return (1 << bits) - 1
    if image.mode == "I" and image.format in ("PNG", "PPM"):
        return 65535
    raise InvalidArgument(
        f"the range of pixels in Pillow's mode {image.mode!r} is not known; scale them to uint8"
    )
