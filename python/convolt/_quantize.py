"""Quantising a model to 8 bits."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convolt._errors import InvalidArgument
from convolt._images import Preprocess
from convolt._records import NodeArg
from convolt._session import InferenceSession

Progress = Callable[[str, int, int], object]
_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".npy", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_BAR_WIDTH = 30


@dataclass(frozen=True)
class QuantizationReport:
    """What `quantize` did. The error, agreement and times are measured on the held-out samples.

    Attributes:
        float_layers: The name of each layer that stays in float, with the error that it would add
            in 8 bits, or None if it is of a kind that is never quantised.
        agreement: The share of top-1 answers that are the float model's, if it classifies.
        error: Of the last layers' results: the root mean square error over the standard deviation.
    """

    float_layers: list[tuple[str, float | None]]
    agreement: float | None
    quantized_layers: int
    calibrated: int
    held_out: int
    file_bytes: int
    error: float
    tolerance: float
    float_microseconds: float
    quantized_microseconds: float

    @property
    def speedup(self) -> float:
        return self.float_microseconds / self.quantized_microseconds


def quantize(
    model: str | os.PathLike[str],
    inputs: str | os.PathLike[str] | Iterable[Any] | Mapping[str, Any],
    output: str | os.PathLike[str],
    *,
    preprocess: Preprocess | Mapping[str, Preprocess] | None = None,
    type: str = "int8",
    tolerance: float | None = None,
    device: str = "auto",
    threads: int | None = None,
    progress: bool | Progress = True,
) -> QuantizationReport:
    """Writes a float32 ONNX model as a QDQ model, with 8-bit weights and activations.

    Args:
        model: The path of the float model.
        inputs: Ten or more samples like those that the model will meet; about 100 are usual. A
            folder, a list or an array of them, or one of those for each input's name. A sample is
            an image, an array with or without its batch axis, or a dict like `run`'s.
        output: The path to write.
        preprocess: How images become the first input, or those named. Without it, only files and
            Pillow's images count as images, and they get `Preprocess()`.
        type: "int8", or "fp8" for a transformer that will run on a GPU with FP8 tensor cores.
        tolerance: Layers stay in float until the report's `error` is within this.
        device: Where to calibrate. The layers left in float are chosen by its costs.
        progress: True draws a bar if standard error is a terminal. A callable gets the stage, the
            steps done and their total.
    """
    path, target = os.fsencode(model), os.fsencode(output)
    session = InferenceSession(os.fsdecode(path), device, threads=threads, preprocess=preprocess)
    ports = session.get_inputs()
    samples = _list_samples(inputs)

    def read(index: int) -> list[Any]:
        sample = samples[index]
        try:
            feeds = sample if isinstance(sample, Mapping) else {ports[0].name: sample}
            return [_as_input(session, port, feeds) for port in ports]
        except Exception as error:
            error.add_note(f"while reading sample {index}")
            raise

    draws = progress is True and sys.stderr is not None and sys.stderr.isatty()
    tell = progress if callable(progress) else _draw_bar if draws else lambda *_: None
    try:
        layers, agreement, *others = session._session.quantize(
            path, target, len(samples), read, tell, type, tolerance or 0, threads or 0
        )
    finally:
        if draws:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
    return QuantizationReport(
        [(name, _unless_nan(error)) for name, error in layers], _unless_nan(agreement), *others
    )


def _list_samples(inputs: Any) -> Sequence[Any]:
    if isinstance(inputs, Mapping):
        columns = {name: _list_samples(column) for name, column in inputs.items()}
        counts = {name: len(column) for name, column in columns.items()}
        if len(set(counts.values())) > 1:
            raise InvalidArgument(f"the inputs have different numbers of samples: {counts}")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if not isinstance(inputs, str | os.PathLike):
        return inputs if isinstance(inputs, Sequence) else list(inputs)
    folder = Path(inputs)
    if not folder.is_dir():
        raise InvalidArgument(f"{folder} is not a folder of samples")
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _as_input(session: InferenceSession, port: NodeArg, feeds: Mapping[str, Any]) -> Any:
    if port.name not in feeds:
        raise InvalidArgument(f"a sample has nothing for input {port.name!r}")
    value = feeds[port.name]
    if isinstance(value, str | os.PathLike) and Path(value).suffix.lower() == ".npy":
        value = np.load(value)
    is_image = isinstance(value, str | os.PathLike | bytes) or hasattr(value, "getexif")
    if is_image or port.name in session._image_inputs:
        return np.asarray(session.preprocess(value, name=port.name))
    if hasattr(value, "cpu"):  # PyTorch
        value = value.detach().cpu().numpy()
    lacks_batch = hasattr(value, "ndim") and value.ndim == len(port.shape or ()) - 1
    return value[None] if lacks_batch else value


def _draw_bar(stage: str, done: int, total: int) -> None:
    bar = "#" * (done * _BAR_WIDTH // total)
    print(
        f"\r{stage} [{bar:{_BAR_WIDTH}}] {done}/{total}\033[K", end="", file=sys.stderr, flush=True
    )


def _unless_nan(number: float) -> float | None:
    return None if math.isnan(number) else number
