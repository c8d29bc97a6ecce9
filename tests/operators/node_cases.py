"""ONNX's own backend tests, sorted by whether the documented operators and types cover them."""

import collections
import functools
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from .table import operators

OPERATORS = {operator.name: operator for operator in operators()}
TYPES = {
    getattr(TensorProto, name) for name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "BOOL")
} | {getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (4, 8, 16, 32, 64)}
SPELLED_OUT = "several"


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _types(graph, outermost=True):
    ports = [*graph.input, *graph.output] if outermost else []
    yield from (port.type.tensor_type.elem_type for port in ports if port.HasField("type"))
    yield from (tensor.data_type for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t.data_type
            elif attribute.name == "to":
                yield attribute.i


def _is_listed(node, opset):
    return (
        node.domain == "" and node.op_type in OPERATORS and OPERATORS[node.op_type].since <= opset
    )


def _group(model):
    """The test's operator, SPELLED_OUT if it has several, or None if it should be refused."""
    graphs = list(_graphs(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    opset = max((entry.version for entry in model.opset_import if not entry.domain), default=0)
    if not all(_is_listed(node, opset) for node in nodes) or any(
        set(_types(graph, graph is graphs[0])) - TYPES for graph in graphs
    ):
        return None
    return nodes[0].op_type if len(model.graph.node) == 1 else SPELLED_OUT


def _load_from_folder(case):
    """Older releases of onnx ship their cases as files."""
    folder = Path(case.model_dir)
    case.model = onnx.load(folder / "model.onnx")
    if _group(case.model):
        case.data_sets = [
            [
                [onnx.load_tensor(path) for path in sorted(data.glob(f"{kind}_*.pb"))]
                for kind in ("input", "output")
            ]
            for data in sorted(folder.glob("test_data_set_*"))
        ]


@functools.cache
def cases():
    """The cases by group: an operator, SPELLED_OUT or None."""
    with warnings.catch_warnings(action="ignore"):
        loaded = load_model_tests(kind="node")
    groups = collections.defaultdict(list)
    for case in loaded:
        if case.model is None:
            _load_from_folder(case)
        groups[_group(case.model)].append(case)
    return groups


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
