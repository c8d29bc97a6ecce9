"""One operator, timed as its peer is: channels-last halves in and out, eight inputs in turn.

The model is eight copies of the operator between transposes, which are only changes of strides.
"""

import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ..cases import SAMPLES, Array, batch_error, draw_samples, fill_batch
from ..operators import BATCH, INPUTS, Operator
from .c_api import Session


def _subject(op: Operator, source: str, result: str) -> onnx.NodeProto:
    window = {"kernel_shape": [op.kernel] * 2, "strides": [op.stride] * 2, "pads": [op.padding] * 4}
    conv = ("Conv", ["weights"], window | {"group": op.group_count, "dilations": [op.dilation] * 2})
    nodes: dict[str, tuple[str, list[str], dict[str, Any]]] = {
        "conv": conv,
        "depthwise": conv,
        "max pool": ("MaxPool", [], window),
        "average pool": ("AveragePool", [], window | {"count_include_pad": 1}),
        "global average pool": ("GlobalAveragePool", [], {}),
        "constant pad": ("Pad", ["pads"], {}),
        "reflect pad": ("Pad", ["pads"], {"mode": "reflect"}),
        "concat": ("Concat", [source], {"axis": 1}),
    }
    kind, operands, attributes = nodes[op.kind]
    return helper.make_node(kind, [source, *operands], [result], **attributes)


def open_graph(
    nodes: list[onnx.NodeProto],
    feeds: dict[str, Array],
    constants: dict[str, Array],
    copies: int,
    device: str,
    precision: str,
    opset: int = 19,
) -> Session:
    # The peer's eight run one after another.
    os.environ["CONVOLT_GPU_TUNING"] = f"in_order=1 {os.environ.get('CONVOLT_GPU_TUNING', '')}"
    half = onnx.TensorProto.FLOAT16
    graph = helper.make_graph(
        nodes,
        "operator",
        [helper.make_tensor_value_info(name, half, array.shape) for name, array in feeds.items()],
        [helper.make_tensor_value_info(f"out{i}", half, None) for i in range(copies)],
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), file.name
        )
        return Session(Path(file.name), list(feeds.values()), device, precision)


def _open(op: Operator, image: Array, device: str, precision: str, timed: bool) -> Session:
    # Between layers a pixel takes a whole number of vectors. A stem reads the image as it is.
    spare = -op.channels % 8 if op.channels > 4 else 0
    copies = INPUTS if timed else 1
    pixels = np.pad(image.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, spare)])
    weights = np.random.default_rng(0).standard_normal(op.weight_shape, np.float32)
    constants = {
        "weights": (weights / math.sqrt(weights[0].size)).astype(np.float16),
        "pads": np.array([0, 0, 1, 1] * 2),
        "starts": np.array([0, 0]),
        "ends": np.array([len(image), op.channels]),
        # A caller's output has no spare lanes, so a timed result with some stays in the engine.
        "kept": np.array([1, 1] if timed and spare else [len(image), 2**31]),
    }
    feeds = {f"in{i}": np.ascontiguousarray(pixels, np.float16) for i in range(copies)}
    feeds |= {"weights": constants.pop("weights")} if op.fed else {}
    nodes = []
    for i in range(copies):
        nodes += [
            helper.make_node("Transpose", [f"in{i}"], [f"padded{i}"], perm=[0, 3, 1, 2]),
            helper.make_node("Slice", [f"padded{i}", "starts", "ends"], [f"image{i}"]),
            _subject(op, f"image{i}", f"result{i}"),
            helper.make_node("Transpose", [f"result{i}"], [f"pixels{i}"], perm=[0, 2, 3, 1]),
            helper.make_node("Slice", [f"pixels{i}", "starts", "kept"], [f"out{i}"]),
        ]
    return open_graph(nodes, feeds, constants, copies, device, precision)


class Copies:
    """A session of the eight copies, and the error of its result."""

    def __init__(self, session: Session, error: float) -> None:
        session.share_outputs()
        self._session, self._error = session, error

    def hardware(self) -> str:
        return self._session.hardware()

    def error(self) -> float:
        return self._error

    def time(self) -> float:
        return self._session.time() / INPUTS

    def kernels(self) -> str:
        return ", ".join(sorted({layer["kernel"] for layer in self._session.profile(timed=False)}))


class Single(Copies):
    def __init__(self, op: Operator, device: str, precision: str, batch: int = BATCH) -> None:
        samples = draw_samples((op.channels, op.size, op.size))
        timed = _open(op, fill_batch(samples, batch), device, precision, timed=True)
        results = _open(op, fill_batch(samples, batch), device, precision, timed=False).outputs()
        expected = _open(op, samples[: min(SAMPLES, batch)], "reference", "fp32", False).outputs()
        super().__init__(timed, batch_error(results, expected, batch))
