"""Image files and Pillow's images as 8-bit pixels."""

import io
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convolt._errors import FileError, InvalidArgument

Offer = Callable[[bytes, int], tuple[Any, ...] | None]  # _core.takes_jpeg, of a file
_BITS_PER_SAMPLE = 258  # a TIFF tag


def read_image(source: Any, offer: Offer | None) -> NDArray[np.uint8] | tuple[Any, ...]:
    """The upright pixels of a file, given its path or its content.

    A JPEG file is first offered to the GPU. If that takes it, the result is its answer.
    """
    name = "the image" if isinstance(source, bytes) else os.fspath(source)
    try:
        content = source if isinstance(source, bytes) else _read_file(source)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {name}: {error}") from error
    try:
        pixels = _decode(content, offer)
        return _decode_with_pillow(content) if pixels is None else pixels
    except Exception as error:  # Pillow's plugins raise many kinds
        raise InvalidArgument(f"cannot read {name}: {error}") from error


def _read_file(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _decode(content: bytes, offer: Offer | None) -> NDArray[np.uint8] | tuple[Any, ...] | None:
    """With the command's decoders, so that a file gives the same pixels through both."""
    try:
        from convolt._pictures import decode, jpeg_orientation
    except ImportError:  # built without the command, or the codecs are not installed
        return None
    if (
        offer
        and (orientation := jpeg_orientation(content))
        and (file := offer(content, orientation))
    ):
        return file
    decoded = decode(content)
    return decoded and np.frombuffer(decoded[0], np.uint8).reshape(decoded[1])


def _decode_with_pillow(content: bytes) -> NDArray[np.uint8]:
    from PIL import Image, ImageOps, UnidentifiedImageError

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
