"""How images become a model's input."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from convolt import _core
from convolt._errors import Error

_RESIZES = ("stretch", "crop", "letterbox")  # in the order of convolt_resize


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """A bilinear resize, then `(pixel * scale - mean) / std`, run on the session's device.

    Args:
        resize: "stretch"; "crop", which covers the input and cuts the edges evenly; or
            "letterbox", which centres the whole image on the grey level `fill`.
        antialias: True resizes as Pillow does, and False as OpenCV does.
        size: (width, height), where the model leaves them open. By default, the image's own.
        crop_fraction: How much of the shorter side a crop keeps.
        scale: By default 1/255, or 1 for a uint8 input.
        mean: One number, or three in the model's channel order. So is `std`.
        pixels: The channel order of the arrays that are given. OpenCV's is "bgr".
        model_order: The channel order that the model takes.
    """

    resize: Literal["stretch", "crop", "letterbox"] = "stretch"
    antialias: bool = True
    size: tuple[int, int] | None = None
    crop_fraction: float = 1.0
    fill: float = 0.0
    scale: float | None = None
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    pixels: Literal["rgb", "bgr"] = "rgb"
    model_order: Literal["rgb", "bgr"] = "rgb"

    def __post_init__(self) -> None:
        if self.resize not in _RESIZES:
            raise Error(f"resize must be stretch, crop or letterbox, not {self.resize!r}")
        for order in (self.pixels, self.model_order):
            if order not in ("rgb", "bgr"):
                raise Error(f"a channel order must be rgb or bgr, not {order!r}")
        for name in ("mean", "std"):
            values = tuple(np.ravel(getattr(self, name)).tolist())
            if len(values) not in (1, 3):
                raise Error(f"{name} must be one number or three, not {len(values)}")
            object.__setattr__(self, name, values * (3 // len(values)))
        # The C API reads a zero as "the default".
        if 0 in (self.scale, self.crop_fraction, *np.ravel(self.std), *(self.size or ())):
            raise Error("size, crop_fraction, scale and std cannot be zero")
        self.place((1, 1), self.size or (1, 1))  # the engine checks the ranges

    def place(
        self, image_size: tuple[int, int], input_size: tuple[int, int]
    ) -> tuple[int, int, int, int]:
        """Where the whole image lies in the input, as (x, y, width, height).

        Use it to map boxes back to the image. Both sizes are (width, height).
        """
        return _core.place(self._fields(), image_size, input_size)

    def _fields(self) -> tuple[Any, ...]:
        return (
            _RESIZES.index(self.resize),
            self.antialias,
            self.size or (0, 0),
            self.crop_fraction,
            self.fill,
            self.scale or 0,
            self.mean,
            self.std,
            self.model_order == "bgr",
        )


IMAGENET = Preprocess(
    resize="crop", crop_fraction=0.875, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)


def split_images(images: Any) -> Sequence[Any]:
    """The items of a list of images, or one item for anything else."""
    if isinstance(images, np.ndarray) and images.dtype.kind in "OU":
        return list(images)
    return images if isinstance(images, list | tuple) else [images]


def as_pixels(image: Any, options: Preprocess) -> tuple[Any, bool]:
    """An array of pixels, and whether it has blue first."""
    if isinstance(image, str | os.PathLike | bytes):
        return _read(image), False
    if hasattr(image, "getexif"):
        return _from_pillow(image), False
    return image, options.pixels == "bgr"


def _read(source: str | os.PathLike[str] | bytes) -> Any:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            return _from_pillow(image)
    except (OSError, Image.DecompressionBombError) as error:
        name = "the image" if isinstance(source, bytes) else os.fspath(source)
        raise Error(f"cannot read {name}: {error}") from error


def _from_pillow(image: Any) -> Any:
    from PIL import ImageOps

    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):  # convert() would clip it
        return np.rint(np.asarray(upright) / 257).astype(np.uint8)
    if upright.mode not in ("L", "RGB", "RGBA"):
        upright = upright.convert("RGBA")
    return np.asarray(upright)
