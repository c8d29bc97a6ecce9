"""Engines called from Python with arrays in host memory."""

import importlib
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..cases import Array, Case
from ..convert import mnn_path, ncnn_paths
from . import time_calls

Run = Callable[[], list[Array]]


def _by_name(session: Any, case: Case, inputs: list[Array]) -> Run:
    feeds = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    if case.route != "io_binding":
        return lambda: list(session.run(None, feeds))
    binding, outputs = session.io_binding(), [array.copy() for array in session.run(None, feeds)]
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for port, array in zip(session.get_outputs(), outputs, strict=True):
        array.fill(0)
        binding.bind_output(port.name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
    return lambda: session.run_with_iobinding(binding) or outputs


def _convolt(case: Case, inputs: list[Array], precision: str, threads: int, device: str) -> Run:
    convolt = importlib.import_module("convolt")
    options = {"device": device, "precision": precision, "threads": threads}
    return _by_name(convolt.InferenceSession(str(case.path), **options), case, inputs)


def _onnxruntime(case: Case, inputs: list[Array], _: str, threads: int) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(case.path, options, providers=["CPUExecutionProvider"])
    return _by_name(session, case, inputs)


def _openvino(case: Case, inputs: list[Array], precision: str, threads: int) -> Run:
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    request = openvino.Core().compile_model(case.path, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple())


def _mnn(case: Case, inputs: list[Array], _: str, threads: int) -> Run:
    import MNN

    input_names, output_names = (
        line.split("\t") for line in mnn_path(case).with_suffix(".ports").read_text().splitlines()
    )
    settings = {"backend": "CPU", "precision": "high", "numThread": threads}
    runtime = MNN.nn.create_runtime_manager((settings,))
    network = MNN.nn.load_module_from_file(
        str(mnn_path(case)),
        input_names,
        output_names,
        runtime_manager=runtime,
        shape_mutable=case.model.source == "file",  # one of them has a loop, which needs it
    )
    plain = MNN.expr.NCHW
    values = [MNN.expr.const(array, list(array.shape), plain) for array in inputs]

    def run(_: object = runtime) -> list[Array]:
        results = [MNN.expr.convert(result, plain) for result in network.forward(values)]
        return [result.read().copy() for result in results]

    return run


def _ncnn(case: Case, inputs: list[Array], _: str, threads: int) -> Run:
    import ncnn

    network = ncnn.Net()
    network.opt.num_threads = threads
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(network.opt, f"use_{option}", False)
    structure, weights = ncnn_paths(case)
    if network.load_param(str(structure)) or network.load_model(str(weights)):
        raise RuntimeError("ncnn refused the converted model")

    def run_sample(sample: Array) -> Array:
        extractor = network.create_extractor()
        image = ncnn.Mat(sample)
        extractor.input("in0", image)
        return np.array(extractor.extract("out0")[1])

    return lambda: [np.stack([run_sample(sample) for sample in inputs[0]])]


def _pytorch(case: Case, inputs: list[Array], _: str, threads: int) -> Run:
    """Frozen TorchScript in bf16, on a channels-last input."""
    import torch

    from .. import zoo

    network = zoo.build(case.model)
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    image = torch.from_numpy(inputs[0])
    if image.ndim == 4:
        network, image = (part.to(memory_format=torch.channels_last) for part in (network, image))
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        frozen = torch.jit.freeze(torch.jit.trace(network, image, check_trace=False))
    frozen(image)  # its first runs profile and rewrite it
    return lambda: [frozen(image).float().numpy()]


_PEERS = {
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "mnn": _mnn,
    "ncnn": _ncnn,
    "pytorch": _pytorch,
}


class Engine:
    def __init__(self, name: str, case: Case, precision: str, threads: int, device: str) -> None:
        self._case = case
        inputs = case.inputs()
        start = time.perf_counter()
        if name == "convolt":
            self._run = _convolt(case, inputs, precision, threads, device)
        else:
            self._run = _PEERS[name](case, inputs, precision, threads)
        self._run()
        self._startup = time.perf_counter() - start

    def startup(self) -> tuple[float, float]:
        """Seconds from importing the engine to its first result, and the process's peak bytes."""
        peak = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]
        return self._startup, 1024.0 * int(peak)

    def error(self) -> float:
        return self._case.error(self._run())

    def time(self, cpu_time: bool = False) -> float:
        return time_calls(self._run, cpu_time)
