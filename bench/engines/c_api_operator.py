"""One operator in Convolt, timed by its profile.

Pooling layers stand before and after it, so that it reads and writes the engine's own layout and
type, and convolutions come last, since values are stored as halves only on their way to one. It has
two readers, so that it is not fused into either.
"""

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ..cases import SAMPLES, Array, batch_error, draw_samples, fill_batch
from ..operators import BATCH, Operator
from .c_api import Session

_OTHER_LAYERS = ("image", "first", "second", "first mix", "second mix")


def _subject(op: Operator) -> onnx.NodeProto:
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
        "concat": ("Concat", ["before"], {"axis": 1}),
    }
    kind, operands, attributes = nodes[op.kind]
    return helper.make_node(kind, ["before", *operands], ["subject"], "subject", **attributes)


def _pool(source: str, name: str, kernel: int, stride: int) -> onnx.NodeProto:
    pads = [0, 0, kernel - 1, kernel - 1]
    return helper.make_node(
        "MaxPool",
        [source],
        [name],
        name,
        kernel_shape=[kernel] * 2,
        strides=[stride] * 2,
        pads=pads,
    )


def _open(op: Operator, image: Array, device: str, precision: str) -> Session:
    weights = np.random.default_rng(0).standard_normal(op.weight_shape, np.float32)
    constants = {
        "weights": weights / math.sqrt(weights[0].size),
        "pads": np.array([0, 0, 1, 1] * 2),
    }
    feeds = {"image": image} | ({"weights": constants.pop("weights")} if op.fed else {})
    readers = [_pool("subject", "first", 2, 7), _pool("subject", "second", 3, 9)]
    width = {"conv": op.weight_shape[0], "concat": 2 * op.channels}.get(op.kind, op.channels)
    constants["mix"] = np.random.default_rng(1).standard_normal((8, width, 1, 1), np.float32)
    mixers = [helper.make_node("Conv", [n.name, "mix"], [f"{n.name} mix"], n.name) for n in readers]
    real = onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [_pool("image", "before", 2, 1), _subject(op), *readers, *mixers],
        "operator",
        [helper.make_tensor_value_info(name, real, array.shape) for name, array in feeds.items()],
        [helper.make_tensor_value_info(node.output[0], real, None) for node in mixers],
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), file.name)
        return Session(Path(file.name), list(feeds.values()), device, precision)


class Single:
    def __init__(self, op: Operator, device: str, precision: str, batch: int = BATCH) -> None:
        samples = draw_samples((op.channels, op.size, op.size))
        self._session = _open(op, fill_batch(samples, batch), device, precision)
        expected = _open(op, samples[: min(SAMPLES, batch)], "reference", "fp32").outputs()
        self._error = batch_error(self._session.outputs(), expected, batch)
        self._kernels = ""

    def hardware(self) -> str:
        return self._session.hardware()

    def error(self) -> float:
        return self._error

    def time(self) -> float:
        layers = self._session.profile()
        # After the first pooling, a layer with its name is a copy that a Concat makes of it.
        own = [layer for layer in layers if layer["name"] not in _OTHER_LAYERS]
        own = [layer for layer in own if (layer["name"], layer["operators"]) != ("before", "pool")]
        if not own:
            raise RuntimeError(f"no layer is the operator's own: {layers}")
        self._kernels = ", ".join(layer["kernel"] for layer in own)
        return float(sum(layer["microseconds"] for layer in own)) * 1e-6

    def kernels(self) -> str:
        return self._kernels
