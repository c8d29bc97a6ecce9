"""How images become a model's input."""

import functools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, cast

import numpy as np

from convolt import _core
from convolt._errors import InvalidArgument
from convolt._reading import from_pillow, read_image

# In the order of convolt_resize and convolt_yuv, and with the numbers of convolt_pixel_format.
_RESIZES = ("stretch", "crop", "letterbox", "corner")
_YUVS = ("bt601", "bt709", "bt601-full", "bt709-full")
_FORMATS = {"rgb": 0, "bgr": 1, "nv12": 5, "i420": 6}
# The least convolt_jpeg_decoder that each choice takes.
_DECODERS = {"auto": 2, "cpu": 0, "gpu": 1, "hardware": 2}
_MANY_FILES = 32  # fewer are not worth starting nvJPEG for
_FILES = (str, os.PathLike, bytes, bytearray)
_CHOICES = {
    "resize": _RESIZES,
    "pixels": _FORMATS,
    "yuv": _YUVS,
    "model_order": ("rgb", "bgr"),
    "decoder": _DECODERS,
}


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """A bilinear resize, then `(pixel * scale - mean) / std`, run on the session's device.

    Args:
        resize: "stretch"; "crop", which covers the input and cuts the edges evenly;
            "letterbox", which centres the whole image on the grey level `fill`; or "corner",
            which puts it in the top left corner.
        antialias: True resizes as Pillow does, and False as OpenCV does.
        size: (width, height), where the model leaves them open. By default, the image's own.
        crop_fraction: How much of the shorter side a crop keeps.
        scale: By default 1/255, or 1 for a uint8 input.
        mean: One number, or three in the model's channel order. So is `std`.
        pixels: The channel order of the arrays that are given. OpenCV's is "bgr". A video
            frame in "nv12" or "i420" is one array of [H * 3 / 2, W].
        yuv: What such a frame's numbers stand for. Y is from 16 to 235 unless the range is full.
        model_order: The channel order that the model takes.
        decoder: Of JPEG files: "cpu"; "hardware", a GPU's own decoders where it has them; "gpu",
            those or else nvJPEG's kernels; or "auto", which is "hardware" for 32 files or more.
    """

    resize: Literal["stretch", "crop", "letterbox", "corner"] = "stretch"
    antialias: bool = True
    size: tuple[int, int] | None = None
    crop_fraction: float = 1.0
    fill: float = 0.0
    scale: float | None = None
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    pixels: Literal["rgb", "bgr", "nv12", "i420"] = "rgb"
    yuv: Literal["bt601", "bt709", "bt601-full", "bt709-full"] = "bt601"
    model_order: Literal["rgb", "bgr"] = "rgb"
    decoder: Literal["auto", "cpu", "hardware", "gpu"] = "auto"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (choice := getattr(self, name)) not in choices:
                raise InvalidArgument(f"{name} must be one of {', '.join(choices)}, not {choice!r}")
        for name in ("mean", "std"):
            values = tuple(np.ravel(getattr(self, name)).tolist())
            if len(values) not in (1, 3):
                raise InvalidArgument(f"{name} must be one number or three, not {len(values)}")
            object.__setattr__(self, name, values * (3 // len(values)))
        if self.size is not None and np.shape(self.size) != (2,):
            raise InvalidArgument(f"size must be (width, height), not {self.size!r}")
        # The C API reads a zero as "the default".
        if 0 in (self.scale, self.crop_fraction, *np.ravel(self.std), *(self.size or ())):
            raise InvalidArgument("size, crop_fraction, scale and std cannot be zero")
        self.place((1, 1), self.size or (1, 1))  # the engine checks the ranges

    def place(
        self, image_size: tuple[int, int], input_size: tuple[int, int]
    ) -> tuple[int, int, int, int]:
        """Where the whole image lies in the input, as (x, y, width, height).

        Use it to map boxes back to the image. Both sizes are (width, height).
        """
        return _core.place(self._fields(), image_size, input_size)

    @classmethod
    def _from_fields(cls, fields: tuple[Any, ...]) -> "Preprocess":
        """For options of the C API that leave the size open."""
        resize, antialias, _, crop_fraction, fill, scale, mean, std, bgr = fields
        return cls(
            resize=cast(Any, _RESIZES[resize]),
            antialias=bool(antialias),
            crop_fraction=crop_fraction or 1.0,
            fill=fill,
            scale=scale or None,
            mean=mean,
            std=[value or 1.0 for value in std],
            model_order="bgr" if bgr else "rgb",
        )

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
    if isinstance(images, np.ndarray):
        return list(images) if images.dtype.kind in "OU" else [images]
    if isinstance(images, Iterator) and not hasattr(images, "read"):
        return list(images)
    return images if isinstance(images, list | tuple) else [images]


def as_images(images: Any, options: Preprocess, taker: object, threads: int) -> tuple[Any, ...]:
    """For each image, its pixels with their format and kind of YUV, or a file for the GPU.

    `taker` is the extension's session or detector. Files are read on `threads` threads.
    """
    items = [image.read() if _is_open_file(image) else image for image in split_images(images)]
    files = sum(isinstance(item, _FILES) for item in items)
    least = _DECODERS[options.decoder] if options.decoder != "auto" or files >= _MANY_FILES else 0
    offer = _core.offer_jpegs(taker, least) if least else None
    convert = functools.partial(_as_image, options, offer)
    if threads == 1 or files < 2:
        return tuple(map(convert, items))
    threads = threads or _core.cpu_count()
    share = -(-len(items) // threads)
    shares = (map(convert, items[first : first + share]) for first in range(0, len(items), share))
    return tuple(chain.from_iterable(_readers(os.getpid(), threads).map(list, shares)))


@functools.cache
def _readers(process: int, threads: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, "convolt")


def _is_open_file(image: Any) -> bool:
    return hasattr(image, "read") and not hasattr(image, "getexif")


def _as_image(options: Preprocess, offer: object, image: Any) -> tuple[Any, ...]:
    pixels = options.pixels
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8:
            raise InvalidArgument(f"an image must have uint8 pixels, not {image.dtype.name}")
    elif isinstance(image, _FILES):
        image, pixels = read_image(image, offer), "rgb"
        if isinstance(image, tuple):
            return image
    elif hasattr(image, "getexif"):
        image, pixels = from_pillow(image), "rgb"
    return image, _FORMATS[pixels], _YUVS.index(options.yuv)
