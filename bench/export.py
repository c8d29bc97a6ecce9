"""Writes each case's ONNX file, inputs and float64 results to the cache, in parallel."""

import contextlib
import copy
import importlib
import io
import itertools
import json
import multiprocessing
import os
import sys
import warnings
from collections.abc import Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from .cases import HUGE_SAMPLE, SAMPLES, Array, Case, Model, Shape, draw_samples
from .rounding import run_rounded
from .workers import CORES


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, so that `path` appears only when it is whole."""
    partial = path.with_name(f"partial-{os.getpid()}-{path.name}")
    yield partial
    partial.replace(path)


def _save_samples(model: Model, inputs: list[Array], outputs: list[Array]) -> None:
    for name, arrays in (("inputs.npz", inputs), ("outputs.npz", outputs)):
        with writing(model.folder / name) as path:
            np.savez(path, *arrays)


def _save_onnx(proto: Any, case: Case) -> None:
    """Fixes the shapes of the inputs, and drops the declared ones that would contradict them."""
    constants = {tensor.name for tensor in proto.graph.initializer}
    ports = [port for port in proto.graph.input if port.name not in constants]
    for port, shape in zip(ports, case.model.shapes, strict=True):
        for dim, size in zip(port.type.tensor_type.shape.dim, (case.batch, *shape), strict=True):
            dim.dim_value = size
    del proto.graph.value_info[:]
    with writing(case.path) as path:
        path.write_bytes(proto.SerializeToString())


def _photo(model: Model, shape: Shape) -> Array:
    """On noise a detector's scores are all near zero, where relative errors mean little."""
    from PIL import Image, ImageDraw

    image = Image.open(Path(model.recipe).parents[1] / "photos/astronaut.png").convert("RGB")
    image = image.resize((shape[2], shape[1]))
    if "ocr" in model.name:
        ImageDraw.Draw(image).rectangle((0, 0, 260, 40), "white")
        ImageDraw.Draw(image).text((4, 2), "Convolution 2468", "black", font_size=26)
    pixels = np.asarray(image, np.float32).transpose(2, 0, 1)
    wants_bytes = model.name.startswith(("yunet", "yolox", "nanotrack"))
    return np.ascontiguousarray(pixels if wants_bytes else pixels / 127.5 - 1)[None]


def _export_file(model: Model, cases: list[Case]) -> None:
    """A trained model is judged by the `reference` device, which sums in double."""
    import onnx

    import convolt

    session = convolt.InferenceSession(model.recipe, device="reference")
    inputs = [_photo(model, s) if s[0] == 3 else draw_samples(s)[:1] for s in model.shapes]
    feeds = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    _save_samples(model, inputs, [output[None] for output in session.run(None, feeds)])
    for case in cases:
        _save_onnx(onnx.load(model.recipe), case)


def _record_truth(model: Model, network: Any) -> None:
    """Runs the samples in float64, noting what each layer computes and moves."""
    import torch

    samples = draw_samples(model.shapes[0])
    layers = []

    def note(module: Any, inputs: Any, output: Any) -> None:
        weight = getattr(module, "weight", torch.empty(1, 0))
        transposed = getattr(module, "transposed", False)
        operations = 2 * (inputs[0] if transposed else output).numel() * weight[0].numel()
        moved = inputs[0].numel() + output.numel()
        layers.append([operations // len(samples), moved // len(samples), weight.numel()])

    # In float32, sampling a large image misplaces its points by more than the error allowed.
    is_huge = model.is_heavy or samples[0].size > HUGE_SAMPLE
    is_cheap = is_huge and not model.name.startswith("grid sample")
    kind = torch.float32 if is_cheap else torch.float64
    precise = copy.deepcopy(network).to(kind)
    counted = (torch.nn.modules.conv._ConvNd, torch.nn.Linear, torch.nn.MaxPool2d)
    for module in precise.modules():
        if isinstance(module, counted):
            module.register_forward_hook(note)
    output = precise(torch.from_numpy(samples).to(kind)).numpy()
    (model.folder / "layers.json").write_text(json.dumps(layers))
    _save_samples(model, [samples], [output])


def _trace(network: Any, case: Case) -> Any:
    import onnx
    import torch

    names = {"input_names": ["input"], "output_names": ["output"]}
    if case.exporter == "dynamo":
        example = torch.zeros(case.batch, *case.model.shapes[0])
        return torch.onnx.export(network, (example,), verbose=False, **names).model_proto
    # Tracing runs the model, so a large batch is traced as one sample of a dynamic batch.
    axes = {"input": {0: "batch"}, "output": {0: "batch"}} if case.batch > 1 else None
    example, file = torch.zeros(1, *case.model.shapes[0]), io.BytesIO()
    torch.onnx.export(
        network, (example,), file, dynamo=False, opset_version=17, dynamic_axes=axes, **names
    )
    return onnx.load_from_string(file.getvalue())


def _export_model(model: Model, cases: list[Case]) -> None:
    warnings.simplefilter("ignore")
    model.folder.mkdir(parents=True, exist_ok=True)
    if model.source == "file":
        _export_file(model, cases)
        return
    from . import zoo

    network = zoo.build(model)
    if not (model.folder / "outputs.npz").exists():
        _record_truth(model, network)
    for case in cases:
        _save_onnx(_trace(network, case), case)


def _error_path(case: Case, precision: str) -> Path:
    return case.model.folder / f"{precision}-error-of-{min(case.batch, SAMPLES)}.txt"


def rounding_error(case: Case, precision: str) -> float:
    """The error of an engine that is right but for rounding, on the samples of this case."""
    if precision == "fp32":
        return 0
    path, single = _error_path(case, precision), Case(case.model)
    if not path.exists():
        if not single.path.exists():
            _export_model(case.model, [single])
        count = min(case.batch, SAMPLES)
        inputs = Case(case.model, count).inputs()
        samples = [[array[row : row + 1] for array in inputs] for row in range(count)]
        results = run_rounded(single.path.read_bytes(), precision, samples)
        outputs = [np.stack(parts) for parts in zip(*results, strict=True)]
        with writing(path) as partial:
            partial.write_text(str(Case(case.model, count).error(outputs)))
    return float(path.read_text())


def _prepare(model: Model, cases: list[Case], precisions: Collection[str]) -> None:
    if unwritten := [case for case in cases if not case.path.exists()]:
        _export_model(model, unwritten)
    for case, precision in itertools.product(cases, precisions):
        rounding_error(case, precision)


def export(cases: list[Case], precisions: Collection[str] = ()) -> None:
    """Makes what the cache lacks, with the rounding errors at `precisions`. A model that fails is
    reported, and the others go on."""
    narrow = [precision for precision in precisions if precision != "fp32"]
    missing: dict[Model, list[Case]] = {}
    for case in dict.fromkeys(cases):
        if not all(path.exists() for path in (case.path, *(_error_path(case, p) for p in narrow))):
            missing.setdefault(case.model, []).append(case)
    if not missing:
        return
    print(f"Exporting {len(missing)} models", file=sys.stderr)
    for module in ("onnx", "torch.onnx", "torchvision"):  # once, for all the forked processes
        importlib.import_module(module)
    with ProcessPoolExecutor(min(CORES, len(missing)), multiprocessing.get_context("fork")) as pool:
        jobs = {model: pool.submit(_prepare, model, own, narrow) for model, own in missing.items()}
        for model, job in jobs.items():
            if error := job.exception():
                print(f"{model.name} was not exported: {error!r}", file=sys.stderr)
