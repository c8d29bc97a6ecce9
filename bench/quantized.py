"""Quantised files: "int8" by ONNX Runtime's quantiser, and "own-int8" and "fp8" by Convolt's."""

import logging
import math
from pathlib import Path
from typing import Any

from .cases import SAMPLES, Array, Case, Shape

_LEAST_OPSET = 13  # for scales by channel
_OWN_SAMPLES = 10  # the fewest that Convolt's quantiser takes


def _inputs_of(proto: Any) -> list[Any]:
    constants = {tensor.name for tensor in proto.graph.initializer}
    return [port for port in proto.graph.input if port.name not in constants]


def fix_shapes(proto: Any, shapes: tuple[Shape, ...], batch: int | None) -> None:
    """Sets the inputs' shapes, and drops the declared ones that would contradict them. With no
    `batch`, that axis is dynamic."""
    for port, shape in zip(_inputs_of(proto), shapes, strict=True):
        dims = port.type.tensor_type.shape.dim
        for dim, size in zip(dims, (batch or 1, *shape), strict=True):
            dim.dim_value = size
        if not batch:
            dims[0].dim_param = "batch"
    del proto.graph.value_info[:]


class _OneBatch:
    def __init__(self, feeds: dict[str, Array]) -> None:
        self._left = [feeds]

    def get_next(self) -> dict[str, Array] | None:
        return self._left.pop() if self._left else None


def _modernised(proto: Any) -> Any:
    import onnx

    inputs = _inputs_of(proto)
    del proto.graph.input[:]
    proto.graph.input.extend(inputs)
    proto.ir_version = max(proto.ir_version, onnx.IR_VERSION_2020_5_8)
    if all(entry.version >= _LEAST_OPSET for entry in proto.opset_import if not entry.domain):
        return proto
    return onnx.version_converter.convert_version(proto, _LEAST_OPSET)


def _by_onnxruntime(path: Path, feeds: dict[str, Array]) -> None:
    """QDQ, with uint8 values and int8 weights by channel."""
    import onnxruntime
    from onnxruntime import quantization

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(3)
    logging.disable(logging.WARNING)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        path, path, _OneBatch(feeds), per_channel=True, activation_type=unsigned
    )


def _by_convolt(path: Path, feeds: dict[str, Array], kind: str) -> None:
    """No layer stays in float for its error, which means little with random weights."""
    import convolt

    source = path.rename(path.with_name(f"float-{path.name}"))
    convolt.quantize(
        source, feeds, path, type=kind, tolerance=math.inf, device="cpu", progress=False
    )
    source.unlink()


def write_quantized(case: Case, path: Path) -> None:
    """A large batch is calibrated as a dynamic one, on its few distinct samples."""
    import onnx

    proto = _modernised(onnx.load(case.in_floats.path))
    fix_shapes(proto, case.model.shapes, 1 if case.batch == 1 else None)
    path.write_bytes(proto.SerializeToString())
    is_own = case.quantization != "int8"
    samples = Case(case.model, _OWN_SAMPLES if is_own else min(case.batch, SAMPLES)).inputs()
    feeds = dict(zip((port.name for port in proto.graph.input), samples, strict=True))
    if is_own:
        _by_convolt(path, feeds, case.quantization.removeprefix("own-"))
    else:
        _by_onnxruntime(path, feeds)
    proto = onnx.load(path)
    fix_shapes(proto, case.model.shapes, case.batch)
    path.write_bytes(proto.SerializeToString())
