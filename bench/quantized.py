"""Cases as ONNX Runtime's quantiser writes them: QDQ, uint8 values, int8 weights by channel."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cases import Array, Case
from .export import export, writing

_LEAST_OPSET = 13  # for scales by channel


@dataclass(frozen=True)
class QuantizedCase(Case):
    """Its error is still measured from the float model's result."""

    @property
    def original(self) -> Case:
        return Case(self.model, self.batch, self.exporter, self.route)

    @property
    def path(self) -> Path:
        return self.original.path.with_suffix(".int8.onnx")


class _OneBatch:
    def __init__(self, feeds: dict[str, Array]) -> None:
        self._left = [feeds]

    def get_next(self) -> dict[str, Array] | None:
        return self._left.pop() if self._left else None


def _modernised(path: Path) -> Any:
    import onnx

    proto = onnx.load(path)
    constants = {tensor.name for tensor in proto.graph.initializer}
    for port in [port for port in proto.graph.input if port.name in constants]:
        proto.graph.input.remove(port)
    proto.ir_version = max(proto.ir_version, onnx.IR_VERSION_2020_5_8)
    if all(entry.version >= _LEAST_OPSET for entry in proto.opset_import if not entry.domain):
        return proto
    return onnx.version_converter.convert_version(proto, _LEAST_OPSET)


def _write(case: QuantizedCase) -> None:
    import onnxruntime
    from onnxruntime import quantization

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(3)
    logging.disable(logging.WARNING)
    proto = _modernised(case.original.path)
    names = [port.name for port in proto.graph.input]
    reader = _OneBatch(dict(zip(names, case.inputs(), strict=True)))
    with writing(case.path) as path:
        path.write_bytes(proto.SerializeToString())
        quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
        quantization.quantize_static(
            path, path, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )


def quantize(cases: list[Case]) -> list[Case]:
    """Makes the files that the cache lacks."""
    export(cases)
    quantized = [QuantizedCase(c.model, c.batch, c.exporter, c.route) for c in cases]
    for case in quantized:
        if not case.path.exists() and case.original.path.exists():
            _write(case)
    return [*quantized]
