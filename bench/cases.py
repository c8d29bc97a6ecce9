"""What is measured: models, their inputs, and the results that they must give."""

import json
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

# A batch repeats this many different samples, so that every row of it can be checked cheaply.
SAMPLES = 3
# Above this many values there is one sample, and its true result is usually computed in float32.
HUGE_SAMPLE = 2_000_000

CACHE = Path(os.environ.get("CONVOLT_BENCH_CACHE", Path.home() / ".cache/convolt-bench")) / "1"


@dataclass(frozen=True)
class Model:
    """A recipe. `source` is the package that builds it, or "unet", "layer", "lone" or "file"."""

    name: str
    source: str
    shapes: tuple[Shape, ...]  # of each input, for one sample
    # The arguments of layers.build, a lone operator, timm's name if it is not `name`, or a path.
    recipe: str = ""
    is_heavy: bool = False  # too slow for float64, so its true result is computed in float32
    kinds: tuple[str, ...] = ("float32",)  # of each input

    @property
    def folder(self) -> Path:
        return CACHE / self.name

    def samples(self) -> list[Array]:
        inputs = enumerate(zip(self.shapes, self.kinds, strict=True))
        return [_of_kind(draw_samples(shape, seed), kind) for seed, (shape, kind) in inputs]


@dataclass(frozen=True)
class Case:
    model: Model
    batch: int = 1
    exporter: str = "torchscript"
    # How Convolt is called: "C", "Python", "io_binding" or "command". The table has a default.
    route: str = ""
    quantization: str = ""  # see quantized.py. The error is still from the float model's result

    @property
    def path(self) -> Path:
        suffix = "" if self.exporter == "torchscript" else f"-{self.exporter}"
        suffix += self.quantization and f".{self.quantization}"
        return self.model.folder / f"{self.model.name}-b{self.batch}{suffix}.onnx"

    @property
    def in_floats(self) -> "Case":
        return replace(self, quantization="")

    def inputs(self) -> list[Array]:
        with np.load(self.model.folder / "inputs.npz") as samples:
            return [fill_batch(array, self.batch) for array in samples.values()]

    def error(self, outputs: list[Array]) -> float:
        """The worst relative L2 error of any output."""
        with np.load(self.model.folder / "outputs.npz") as samples:
            return batch_error(outputs, list(samples.values()), self.batch)

    def layers(self) -> list[list[int]]:
        """Per layer: operations and values moved for one sample, and the count of weights."""
        path = self.model.folder / "layers.json"
        return list(json.loads(path.read_text())) if path.exists() else []


def labels(cases: list[Case]) -> list[str]:
    """Each case's model, and whatever else tells it from the others."""
    batches, types = ({getattr(case, name) for case in cases} for name in ("batch", "quantization"))
    return [
        case.model.name
        + f", {case.quantization}" * bool(len(types) > 1 and case.quantization)
        + f", batch {case.batch}" * (len(batches) > 1)
        for case in cases
    ]


def fill_batch(samples: Array, batch: int) -> Array:
    return samples[np.arange(batch) % len(samples)]


def batch_error(outputs: list[Array], expected: list[Array], batch: int) -> float:
    errors = []
    for output, samples in zip(outputs, expected, strict=True):
        difference = size = 0.0
        for index, row in enumerate(output.reshape(batch, -1)):
            wanted = samples[index % len(samples)].astype(np.float64).ravel()
            difference += float(np.square(row - wanted).sum())
            size += float(np.square(wanted).sum())
        errors.append(math.sqrt(difference / size))
    return max(errors) if all(map(math.isfinite, errors)) else math.inf


def draw_samples(shape: Shape, seed: int = 0) -> Array:
    """Noise whose contrast and colour differ between samples, as their results then do."""
    count = 1 if math.prod(shape) > HUGE_SAMPLE else SAMPLES
    rng = np.random.default_rng(seed)
    per_channel = (count, shape[0]) + (1,) * (len(shape) - 1)
    contrast, colour = rng.uniform(0.7, 1.3, per_channel), rng.uniform(-0.3, 0.3, per_channel)
    noise = rng.standard_normal((count, *shape), np.float32)
    return noise * contrast.astype(np.float32) + colour.astype(np.float32)


def _of_kind(noise: Array, kind: str) -> Array:
    """`kind` is a type, "levels" for floats from 0 to 255, or "index" for shuffled columns."""
    if kind == "float32":
        return noise
    if kind == "index":
        return noise.argsort()
    if kind == "bool":
        return noise > 0
    levels: Array = np.clip(noise * 50 + 100, 0, 255)
    return levels if kind == "levels" else levels.astype(kind)
