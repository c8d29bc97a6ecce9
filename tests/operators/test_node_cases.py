"""ONNX's own backend tests: those within the documented operators and types pass, and the rest are
refused at load."""

import collections
import re
import warnings
from pathlib import Path

import convolt
import numpy as np
import onnx
import pytest
from convolt import backend
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from support import assert_close, run_onnxruntime

from .table import operators

OPERATORS = {operator.name: operator for operator in operators()}
TYPES = {
    getattr(TensorProto, name)
    for name in ("FLOAT", "FLOAT16", "DOUBLE", "INT64", "INT32", "INT8", "UINT8", "BOOL")
}
SPELLED_OUT = "several"

# Cases whose recorded outputs are not what their graphs compute. ONNX Runtime judges these.
MISRECORDED = re.compile(
    # Counts cells beyond the padding, which PyTorch, ONNX Runtime and the other cases do not.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    # Recorded from the whole operator. Spelled out, it rounds at each node.
    "|logsoftmax_small_log_probability.*_expanded(_ver18)?$"
    "|attention_4d_causal_fp16_expanded"
)


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _types(graph):
    ports = [*graph.input, *graph.output]
    yield from (port.type.tensor_type.elem_type for port in ports if port.HasField("type"))
    yield from (tensor.data_type for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t.data_type
            elif attribute.name == "to":
                yield attribute.i


def _is_listed(node):
    may_train = node.op_type == "Dropout" and len(node.input) == 3
    return node.domain == "" and node.op_type in OPERATORS and not may_train


def _group(model):
    """The test's operator, SPELLED_OUT if it has several, or None if it should be refused."""
    graphs = list(_graphs(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    if not all(map(_is_listed, nodes)) or any(set(_types(graph)) - TYPES for graph in graphs):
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


@pytest.fixture(scope="session")
def cases():
    with warnings.catch_warnings(action="ignore"):
        loaded = load_model_tests(kind="node")
    groups = collections.defaultdict(list)
    for case in loaded:
        if case.model is None:
            _load_from_folder(case)
        groups[_group(case.model)].append(case)
    return groups


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def _at_settled_opset(model):
    """ONNX Runtime refuses the newest opsets."""
    copy = onnx.load_from_string(model.SerializeToString())
    for opset in copy.opset_import:
        opset.version = min(opset.version, 23)
    return copy.SerializeToString()


def _check(device, case):
    prepared = backend.prepare(case.model, device.name, precision=device.precision, threads=2)
    for inputs, outputs in case.data_sets:
        names = [port.name for port in prepared.session.get_inputs()]
        feeds = dict(zip(names, map(_array, inputs), strict=True))
        results = prepared.run(feeds)
        if MISRECORDED.search(case.name):
            (expected,) = run_onnxruntime(_at_settled_opset(case.model), feeds)
            assert_close(results[0], expected, max(device.tolerance, np.finfo(expected.dtype).eps))
            continue
        for result, expected in zip(results, map(_array, outputs), strict=True):
            if device.precision != "fp32" or expected.dtype.kind != "f":
                assert_close(result, expected, device.tolerance)
            else:
                np.testing.assert_allclose(result, expected, case.rtol, case.atol, strict=True)


@pytest.mark.parametrize("group", [*OPERATORS, SPELLED_OUT])
def test_listed_cases_pass(device, cases, group, request, record_property):
    chosen = cases[group]
    if not chosen:
        pytest.skip(f"onnx {onnx.__version__} has no case for {group}")
    if device.emulated and not request.config.getoption("unsampled"):
        chosen = chosen[:1]
    failures = []
    for case in chosen:
        try:
            _check(device, case)
        except (AssertionError, convolt.Error) as error:
            failures.append(f"{case.name}: {str(error)[:600]}")
    record_property("cases", len(chosen))
    assert not failures, f"{len(failures)} of {len(chosen)} fail:\n" + "\n".join(failures)


def test_other_cases_are_refused_at_load(cases):
    assert cases[None]
    assert [case.name for case in cases[None] if backend.is_compatible(case.model)] == []
