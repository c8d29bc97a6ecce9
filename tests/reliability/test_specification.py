"""The reader against ONNX's own operator schemas, at every opset."""

import contextlib

import numpy as np
import onnx
import pytest

from operators.node_cases import OPERATORS, as_array, cases
from support import REFERENCE

# What an older schema computes differently, though it takes the same node.
CHANGED_AT = {
    "Softmax": 13,
    "LogSoftmax": 13,
    "Hardmax": 13,
    "RoiAlign": 16,
    "Resize": 11,
    "DFT": 20,
    "Selu": 6,
}


def single_node_cases(operator):
    for case in cases()[operator]:
        if len(case.model.graph.node) == 1 and "training" not in case.name:
            names = [port.name for port in case.model.graph.input]
            yield case.model, dict(zip(names, map(as_array, case.data_sets[0][0]), strict=True))


def valid_copies(model):
    """The model at the first opset of each schema that accepts it."""
    operator = model.graph.node[0].op_type
    seen = set()
    for opset in range(OPERATORS[operator].since, onnx.defs.onnx_opset_version() + 1):
        copy = onnx.load_from_string(model.SerializeToString())
        copy.opset_import[0].version = opset
        refusals = onnx.defs.SchemaError, onnx.checker.ValidationError
        with contextlib.suppress(*refusals, onnx.shape_inference.InferenceError):
            schema = onnx.defs.get_schema(operator, opset)
            if schema.since_version not in seen:
                seen.add(schema.since_version)
                onnx.checker.check_model(copy, full_check=True)
                yield copy, schema


def spell_out_defaults(node, schema):
    given = {attribute.name for attribute in node.attribute}
    for name, attribute in schema.attributes.items():
        if name not in given and attribute.default_value.type:
            node.attribute.append(attribute.default_value)


def assert_same(results, expected, label):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, label, strict=True)


@pytest.mark.parametrize("operator", OPERATORS)
def test_every_schema_and_its_defaults(operator):
    for model, feeds in single_node_cases(operator):
        newest = REFERENCE.run(model, feeds)
        for copy, schema in valid_copies(model):
            label = f"{model.graph.name} at opset {copy.opset_import[0].version}"
            results = REFERENCE.run(copy, feeds)
            if schema.since_version >= CHANGED_AT.get(operator, 0):
                assert_same(results, newest, label)
            spell_out_defaults(copy.graph.node[0], schema)
            assert_same(REFERENCE.run(copy, feeds), results, f"{label}, with its defaults")
