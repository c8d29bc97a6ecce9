"""ONNX's cases with one thing spoilt. Each must run or raise an error, and never crash or hang."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import convolt
from support.draw import between, chance, pick

from .node_cases import OPERATORS, as_array, cases

INTEGERS = [-(2**63), -(2**40), -9, -2, -1, 0, 1, 2, 3, 9, 2**37, 2**62, 2**63 - 1]
FLOATS = [np.nan, np.inf, -np.inf, -1.0, 0.0, 1e-40, 1e-9, 3e38]
TYPES = ["f2", "f4", "f8", "i1", "i4", "i8", "u1", "bool"]


def _spoil_attribute(rng, attribute):
    if attribute.ints and chance(rng, 0.8):
        attribute.ints[rng.integers(len(attribute.ints))] = pick(rng, *INTEGERS)
    elif attribute.ints:
        attribute.ints[:] = [*attribute.ints, 1, 1][: between(rng, 0, len(attribute.ints) + 2)]
    elif attribute.s:
        attribute.s = bytes(pick(rng, *attribute.s) for _ in attribute.s)
    else:
        attribute.i, attribute.f = pick(rng, *INTEGERS), pick(rng, *FLOATS)


def _spoil_array(rng, array):
    if chance(rng) and array.size:
        array = array.copy()
        value = pick(rng, *(FLOATS if array.dtype.kind == "f" else INTEGERS))
        array.flat[rng.integers(array.size)] = np.array(value).astype(array.dtype)
        return array
    if chance(rng, 0.3):
        return array.astype(pick(rng, *TYPES))
    shape = [pick(rng, size, size, size, 0, 1, size + 1) for size in array.shape]
    shape = pick(rng, shape, shape, shape[1:], [*shape, 1][:8], [], ([1] * 8 + shape)[-8:])
    return np.resize(array, shape)


def spoil(rng, case):
    """A model without declared shapes, and its feeds. Some inputs become constants."""
    model = onnx.load_from_string(case.model.SerializeToString())
    graph, node = model.graph, model.graph.node[0]
    arrays = [as_array(value) for value in case.data_sets[0][0]]
    if node.attribute and chance(rng, 0.4):
        _spoil_attribute(rng, pick(rng, *node.attribute))
    elif arrays and chance(rng, 0.05):
        node.input[rng.integers(len(node.input))] = ""
    elif arrays:
        index = rng.integers(len(arrays))
        arrays[index] = _spoil_array(rng, arrays[index])
    feeds = {}
    for port, array in zip(graph.input, arrays, strict=True):
        port.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        port.type.tensor_type.ClearField("shape")
        if chance(rng, 0.3):
            graph.initializer.append(numpy_helper.from_array(array, port.name))
        else:
            feeds[port.name] = array
    for port in graph.output:
        port.type.tensor_type.ClearField("shape")
    return model, feeds


@pytest.mark.seeds(20)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_spoilt_cases(device, rng):
    if device.emulated:
        pytest.skip("too many kernels to compile")
    refused = 0
    for name in filter(cases().get, OPERATORS):
        case = pick(rng, *cases()[name])
        model, feeds = spoil(rng, case)
        try:
            device.run(model, feeds)
        except convolt.Error as error:
            assert str(error), case.name
            refused += 1
    assert 0 < refused < len(OPERATORS)
