"""One layer of attention, timed as its peer is: halves in and out, eight inputs in turn.

An input is a projection's result, with each token's queries, keys and values side by side.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from ..cases import Array
from ..operators import INPUTS, Attention
from .c_api_operator import Copies, open_graph


def _nodes(copy: int) -> list[onnx.NodeProto]:
    steps: list[tuple[str, str, str, dict[str, Any]]] = [
        ("Transpose", "in", "heads", {"perm": [2, 0, 3, 1, 4]}),
        ("Split", "heads", "queries keys values", {}),
        ("Transpose", "keys", "columns", {"perm": [0, 1, 2, 4, 3]}),
        ("MatMul", "queries columns", "products", {}),
        ("Mul", "products scale", "scores", {}),
        ("Softmax", "scores", "weights", {}),
        ("MatMul", "weights values", "mixed", {}),
        ("Transpose", "mixed", "out", {"perm": [0, 1, 3, 2, 4]}),
    ]

    def names(words: str) -> list[str]:
        return [word if word == "scale" else f"{word}{copy}" for word in words.split()]

    return [helper.make_node(kind, names(a), names(b), **more) for kind, a, b, more in steps]


def _last_head(projected: Array) -> Array:
    queries, keys, values = projected[-1, :, :, -1].astype(np.float64).transpose(1, 0, 2)
    weights = np.exp(queries @ keys.T / np.sqrt(keys.shape[1]))
    return np.asarray(weights @ values / weights.sum(1, keepdims=True))


class Single(Copies):
    def __init__(self, op: Attention, device: str, precision: str) -> None:
        projected = np.random.default_rng(0).standard_normal(op.input_shape, np.float32)
        feeds = {f"in{i}": projected.astype(np.float16) for i in range(INPUTS)}
        nodes = [node for copy in range(INPUTS) for node in _nodes(copy)]
        constants = {"scale": np.array(op.channels**-0.5, np.float16)}
        session = open_graph(nodes, feeds, constants, INPUTS, device, precision, opset=17)
        expected = _last_head(feeds["in0"])
        errors = session.outputs()[0][0, -1, :, -1] - expected
        super().__init__(session, float(np.linalg.norm(errors) / np.linalg.norm(expected)))
