"""Models of one node, of any domain, for ONNX Runtime to judge."""

import zlib

import numpy as np
import pytest
from onnx import helper, numpy_helper

MICROSOFT = "com.microsoft"


def single(operator, operands, fed=1, outputs=("y",), domain="", version=21, **attributes):
    """A model and its feeds. The first `fed` operands are inputs, and None leaves one out."""
    arrays = {f"in{i}": np.asarray(x) for i, x in enumerate(operands) if x is not None}
    names = [f"in{i}" if x is not None else "" for i, x in enumerate(operands)]
    feeds = {name: arrays.pop(name) for name in names[:fed] if name}
    graph = helper.make_graph(
        [helper.make_node(operator, names, outputs, domain=domain, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [numpy_helper.from_array(x, name) for name, x in arrays.items()],
    )
    opsets = [helper.make_opsetid("", version), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feeds


def floats(rng, *shape, scale=1.0):
    return np.asarray(scale * rng.standard_normal(shape), np.float32)


@pytest.fixture(autouse=True)
def few_when_emulated(request):
    """Composites bring no kernels of their own, and an emulated GPU is slow to compile each."""
    device = getattr(request.node, "callspec", None) and request.node.callspec.params.get("device")
    is_sampled = (
        request.config.getoption("unsampled") or zlib.crc32(request.node.name.encode()) % 12 == 0
    )
    if device and device.emulated and not is_sampled:
        pytest.skip("an emulated GPU runs this case with --unsampled")
