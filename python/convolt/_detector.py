"""Detector."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from convolt import _core
from convolt._errors import InvalidArgument
from convolt._images import Preprocess, as_images
from convolt._session import Precision, precision_code, warn_once
from convolt._source import ModelSource

_LEAST_SHARE = 2.0**-126  # stands for zero, which the C API reads as "the default"


class Detection(NamedTuple):
    """An object in an image."""

    class_index: int
    label: str | None
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in the image's own pixels."""


class Detector:
    """Finds objects in images. Any number of threads may share it, and it pickles.

    Args:
        path_or_bytes: As for `InferenceSession`, like `device`, `precision`, `threads` and `tune`.
        family: "yolov5", "yolov8" (and later), "yolox", "detr" or "rtdetr". By default, what the
            model's metadata says.
        labels: A name for each class, in order or by its number. By default, those in the model's
            metadata.
        min_score: What a detection must exceed; by default 0.25.
        max_overlap: The IoU above which the weaker of two boxes of a class is dropped. By default,
            the family's.
        max_detections: For each image; by default 300.
        image_options: Fields of `Preprocess`, in place of the family's usual: `pixels="bgr"` for
            OpenCV's frames, say, or `size` where the model leaves it open.

    Attributes:
        device: Where the detector runs. `family`, `labels` and `preprocess` are also those in use.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        device: str = "auto",
        precision: Precision = "fp32",
        threads: int | None = None,
        *,
        family: str | None = None,
        labels: Sequence[str] | Mapping[int, str] | None = None,
        min_score: float | None = None,
        max_overlap: float | None = None,
        max_detections: int | None = None,
        tune: bool = False,
        **image_options: Any,
    ) -> None:
        if max_detections == 0:
            raise InvalidArgument("max_detections must be above zero")
        labels = None if labels is None else _as_list(labels)
        shares = (0 if x is None else x or _LEAST_SHARE for x in (min_score, max_overlap))
        self._source = ModelSource(path_or_bytes)
        self._threads = threads or 0
        self._session_options = (device, precision_code(precision), self._threads, tune)
        self._options = (family, *shares, max_detections or 0)
        own_labels, class_count, usual = self._open()
        if labels is not None and class_count not in (0, len(labels)):
            raise InvalidArgument(f"there are {len(labels)} labels for {class_count} classes")
        self.labels = own_labels if labels is None else labels
        self.preprocess = dataclasses.replace(Preprocess._from_fields(usual), **image_options)

    def _open(self) -> tuple[list[str], int, tuple[Any, ...]]:
        model = self._source.value
        self._detector, self.family, labels, class_count, usual, self.device, notice = (
            _core.open_detector(
                os.fsencode(model), isinstance(model, str), self._session_options, self._options
            )
        )
        if notice:
            warn_once(notice)
        return labels, class_count, usual

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_detector"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def __call__(self, image: Any, *, stream: Any = None) -> list[Detection]:
        """The objects in one image, best first.

        The image is anything that `InferenceSession.preprocess` takes: a path, a file's bytes, a
        Pillow image, or an array on the host or the GPU.
        """
        found = self.batch(image, stream=stream)
        if len(found) != 1:
            raise InvalidArgument(f"there are {len(found)} images; use batch() for any but one")
        return found[0]

    def batch(self, images: Any, *, stream: Any = None) -> list[list[Detection]]:
        """The objects in each of a list of images, or of an array of [N, H, W, C]."""
        pixels = as_images(images, self.preprocess, self._detector, self._threads)
        options, labels = self.preprocess._fields(), self.labels
        return _core.detect(self._detector, options, pixels, stream, Detection, labels)


def _as_list(labels: Sequence[str] | Mapping[int, str]) -> list[str]:
    if isinstance(labels, str | bytes | os.PathLike):
        raise InvalidArgument("labels must be the names themselves: pass a file's lines")
    if not isinstance(labels, Mapping):
        return [name.rstrip("\r\n") if isinstance(name, str) else name for name in labels]
    by_text = {str(key): name for key, name in labels.items()}  # JSON's keys are text
    try:
        return [by_text[str(index)] for index in range(len(labels))]
    except KeyError as missing:
        raise InvalidArgument(f"labels has no name for class {missing.args[0]}") from None
