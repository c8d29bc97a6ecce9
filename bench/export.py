"""Writes each case's ONNX file, inputs and float64 results to the cache, in parallel."""

import contextlib
import copy
import io
import json
import multiprocessing
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np

from .cases import HUGE_SAMPLE, SAMPLES, Array, Case, Model, Shape, draw_samples, fill_batch
from .quantized import fix_shapes, write_quantized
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
    fix_shapes(proto, case.model.shapes, case.batch)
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


def _free_batch(proto: Any) -> None:
    """For a model exported at batch 1. Its reshapes then keep the first axis as it is."""
    from onnx import numpy_helper

    graph = proto.graph
    shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    for tensor in (constants[name] for name in shapes & constants.keys()):
        first, *rest = numpy_helper.to_array(tensor)
        if first == 1:
            tensor.CopyFrom(numpy_helper.from_array(np.array([0, *rest], np.int64), tensor.name))
    for port in graph.output:
        port.type.tensor_type.shape.dim[0].dim_param = "batch"


def _export_file(model: Model, cases: list[Case]) -> None:
    """A trained model is judged by the `reference` device, which sums in double."""
    import onnx

    import convolt

    session = convolt.InferenceSession(model.recipe, device="reference")
    inputs = [_photo(model, s) if s[0] == 3 else draw_samples(s)[:1] for s in model.shapes]
    feeds = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    _save_samples(model, inputs, [output[None] for output in session.run(None, feeds)])
    for case in cases:
        proto = onnx.load(model.recipe)
        if case.batch > 1:
            _free_batch(proto)
        _save_onnx(proto, case)


def _record_truth(model: Model, network: Any) -> None:
    """Runs the samples in float64, noting what each layer computes and moves."""
    import torch

    samples = model.samples()
    count, layers = len(samples[0]), []

    def note(module: Any, inputs: Any, output: Any) -> None:
        weight = getattr(module, "weight", torch.empty(1, 0))
        transposed = getattr(module, "transposed", False)
        operations = 2 * (inputs[0] if transposed else output).numel() * weight[0].numel()
        moved = inputs[0].numel() + output.numel()
        layers.append([operations // count, moved // count, weight.numel()])

    # In float32, sampling a large image misplaces its points by more than the error allowed.
    is_huge = model.is_heavy or samples[0][0].size > HUGE_SAMPLE
    is_cheap = is_huge and not model.name.startswith("grid sample")
    kind = torch.float32 if is_cheap else torch.float64
    precise = copy.deepcopy(network).to(kind)
    counted = (torch.nn.modules.conv._ConvNd, torch.nn.Linear, torch.nn.MaxPool2d)
    for module in precise.modules():
        if isinstance(module, counted):
            module.register_forward_hook(note)
    inputs = map(torch.from_numpy, samples)
    output = precise(*(x.to(kind) if x.is_floating_point() else x for x in inputs)).numpy()
    (model.folder / "layers.json").write_text(json.dumps(layers))
    _save_samples(model, samples, [output])


def _trace(network: Any, case: Case) -> Any:
    import onnx
    import torch

    samples = case.model.samples()
    inputs = ["input", *(f"input{i}" for i in range(1, len(samples)))]
    names = {"input_names": inputs, "output_names": ["output"]}
    if case.exporter == "dynamo":
        example = tuple(torch.from_numpy(fill_batch(array, case.batch)) for array in samples)
        return torch.onnx.export(network, example, verbose=False, **names).model_proto
    # Tracing runs the model, so a large batch is traced as one sample of a dynamic batch.
    axes = {name: {0: "batch"} for name in (*inputs, "output")} if case.batch > 1 else None
    example, file = tuple(torch.from_numpy(array[:1]) for array in samples), io.BytesIO()
    torch.onnx.export(
        network, example, file, dynamo=False, opset_version=17, dynamic_axes=axes, **names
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
    name = case.path.stem if case.quantization else precision
    return case.model.folder / f"{name}-error-of-{min(case.batch, SAMPLES)}.txt"


def _is_rounded(case: Case, precision: str) -> bool:
    return precision != "fp32" or bool(case.quantization)


def rounding_error(case: Case, precision: str) -> float:
    """The error of an engine that is right but for rounding, on the samples of this case."""
    import onnx

    if not _is_rounded(case, precision):
        return 0
    path = _error_path(case, precision)
    if not path.exists():
        source = case if case.quantization else Case(case.model)
        if not source.path.exists():
            _export_model(case.model, [source])
        proto = onnx.load(source.path)
        fix_shapes(proto, case.model.shapes, 1)
        checked = Case(case.model, min(case.batch, SAMPLES))
        samples = [[x[row : row + 1] for x in checked.inputs()] for row in range(checked.batch)]
        narrow = None if case.quantization else precision
        results = run_rounded(proto.SerializeToString(), narrow, samples)
        outputs = [np.stack(parts) for parts in zip(*results, strict=True)]
        with writing(path) as partial:
            partial.write_text(str(checked.error(outputs)))
    return float(path.read_text())


def _prepare(model: Model, cases: list[Case], judged: list[tuple[Case, str]]) -> None:
    floats = {case.in_floats.path: case.in_floats for case in cases}
    if unwritten := [case for path, case in floats.items() if not path.exists()]:
        _export_model(model, unwritten)
    for case in cases:
        if not case.path.exists():
            with writing(case.path) as path:
                write_quantized(case, path)
    for case, precision in judged:
        rounding_error(case, precision)


def export_each(cases: list[Case], judged: Iterable[tuple[Case, str]]) -> Iterator[Model]:
    """Makes what the cache lacks, with the rounding errors of the cases that are `judged` by those
    at some precision. Yields each model when it is done, or has failed and been reported."""
    errors = [run for run in judged if _is_rounded(*run) and not _error_path(*run).exists()]
    missing = [case for case in cases if not case.path.exists()] + [case for case, _ in errors]
    models = sorted(dict.fromkeys(case.model for case in missing), key=lambda m: not m.is_heavy)
    yield from dict.fromkeys(case.model for case in cases if case.model not in models)
    if not models:
        return
    print(f"Exporting {len(models)} models", file=sys.stderr)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["onnx", "torch.onnx", "torchvision"])
    # Some packages print, and standard output is for the tables.
    with ProcessPoolExecutor(min(CORES, len(models)), context, os.dup2, (2, 1)) as pool:
        jobs = {
            pool.submit(
                _prepare,
                model,
                [case for case in missing if case.model == model],
                [run for run in errors if run[0].model == model],
            ): model
            for model in models
        }
        for job in as_completed(jobs):
            if error := job.exception():
                print(f"{jobs[job].name} was not exported: {error!r}", file=sys.stderr)
            yield jobs[job]


def export(cases: list[Case], judged: Iterable[tuple[Case, str]] = ()) -> None:
    list(export_each(cases, judged))
