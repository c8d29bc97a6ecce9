"""Corners of the specification, and the choices that docs/operators.md lists."""

import numpy as np
import pytest

import convolt
from support import Net
from support.plans import parse

from .single import single


def _floats(*values):
    return np.array(values, np.float32)


X = _floats(-2, -0.5, 0, 0.5, 2)
ROW = _floats([[1, 2, 3, 4, 5]])
HALVES = {"kernel_shape": [2], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1}
LONG = {"kernel_shape": [7], "strides": [3]}
CROP = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize", "axes": [2]}
SAME = {"strides": [2], "auto_pad": "SAME_UPPER"}

# The opset, the operator, its operands and attributes, and its result.
CORNERS = {
    "celu_of_negative_alpha": (
        *(12, "Celu", [X], {"alpha": -2.0}),
        np.where(X < 0, -2 * np.expm1(X / -2), X),
    ),
    "shrink_of_negative_threshold": (
        *(9, "Shrink", [X], {"lambd": -1.0, "bias": 0.25}),
        _floats(-1.75, -0.25, 0.25, 0.75, 1.75),
    ),
    "hardmax_of_nothing": (13, "Hardmax", [ROW[..., :0]], {}, ROW[..., :0]),
    "squeeze_of_no_axes": (13, "Squeeze", [ROW, []], {}, ROW),
    "squares_below_float16": (
        *(18, "ReduceSumSquare", [np.full([32, 4096], 2.0**-13, np.float16), [1]], {}),
        np.full([32, 1], 2.0**-14, np.float16),
    ),
    "clip_without_a_bound": (13, "Clip", [_floats(np.inf, -1), 0.0], {}, _floats(np.inf, 0)),
    "valid_pool_in_ceil_mode": (12, "MaxPool", [ROW], HALVES, _floats([[2, 4, 5]])),
    "max_pool_longer_than_its_axis": (12, "MaxPool", [-ROW], LONG, _floats([[-1]])),
    "average_pool_longer_than_its_axis": (12, "AveragePool", [ROW], LONG, _floats([[3]])),
    "scales_ignore_the_region": (
        *(18, "Resize", [ROW, [0.0, 0.5], [1.0]], CROP),
        _floats([[1, 1.5, 2, 2.5, 3]]),
    ),
    "same_upper_cuts_the_end_at_any_opset": (
        *(10, "ConvTranspose", [_floats([[1, 2]]), _floats([[1, 2, 3]])], SAME),
        _floats([[1, 2, 5, 4]]),
    ),
    "output_beyond_the_kernel_grows_at_the_end": (
        *(11, "ConvTranspose", [_floats([[1, 2]]), _floats([[1]])]),
        {"strides": [2], "output_shape": [5]},
        _floats([[1, 0, 2, 0, 0]]),
    ),
}


@pytest.mark.parametrize("case", CORNERS)
def test_corner(device, case):
    opset, operator, (x, *constants), attributes, expected = CORNERS[case]
    net = Net(opset=opset)
    net.output(net.op(operator, net.input(x), *constants, **attributes))
    device.check(net, expected=[expected])


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("y = MaxPool<kernel_shape = [2]>(x)", "1-D window does not suit"),
        ("y = MaxPool<kernel_shape = [1, 1, 1]>(x)", "3-D window does not suit"),
        ("y = Conv<pads = [1, 1]>(x, x)", "1-D window does not suit"),
        ("y = Conv<kernel_shape = [2, 2]>(x, x)", "do not have the stated kernel"),
        ("y, z = Split<axis = 2, num_outputs = 4>(x)", "num_outputs does not match"),
        ("y = LSTM<hidden_size = 2>(w, w, w)", "the hidden size is 2"),
    ],
)
def test_attributes_that_contradict_the_tensors_are_refused(device, node, cause):
    model = parse(f"g (float[1, 1, 4, 4] x, float[1, 4, 1] w) => (y) {{ {node} }}")
    feeds = {"x": np.ones([1, 1, 4, 4], np.float32), "w": np.ones([1, 4, 1], np.float32)}
    with pytest.raises(convolt.Error, match=cause):
        device.run(model, feeds)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("extent", [[0, 5], [4, 0], [0, 0], [0]])
def test_a_convolution_of_nothing_but_padding_gives_the_bias(device, rng, extent, fed):
    net = Net(rng)
    weights, bias = net.random([8, 8] + [3] * len(extent)), net.random([8])
    x = net.op("Relu", net.input([2, 8, *extent]))
    y = net.op("Conv", x, net.input(weights) if fed else weights, bias, pads=[2, 2] * len(extent))
    shape = [2, 8, *(size + 2 for size in extent)]
    device.check(
        net.output(y), expected=[np.broadcast_to(bias.reshape(-1, *[1] * len(extent)), shape)]
    )


def test_a_transposed_convolution_of_an_empty_axis_gives_the_bias(device, rng):
    net = Net(rng)
    bias = net.random([8])
    y = net.op("ConvTranspose", net.input([2, 8, 0, 4]), net.input([8, 8, 3, 1]), bias)
    device.check(net.output(y), expected=[np.broadcast_to(bias.reshape(8, 1, 1), [2, 8, 2, 4])])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("norm", ["RMSNormalization", "ReduceL2", "spelled"])
def test_squares_beyond_float16_survive_between_two_products(device, rng, dtype, norm):
    net = Net(rng, opset=23)
    x, identity = net.random([32, 64], 400).astype(dtype), np.eye(64, dtype=dtype)
    y = net.op("MatMul", net.input(x), identity)
    if norm == "RMSNormalization":
        y = net.op(norm, y, np.full(64, 1 / 8, dtype))
    elif norm == "ReduceL2":
        y = net.op("Div", y, net.op(norm, y, [1]))
    else:
        y = net.op("Div", y, net.op("Sqrt", net.op("ReduceSum", net.op("Mul", y, y), [1])))
    (result,) = device.run(net.output(net.op("MatMul", y, identity)))
    expected = x / np.linalg.norm(x.astype(np.float64), axis=1, keepdims=True)
    np.testing.assert_allclose(result, expected, 2e-2 if device.precision == "bf16" else 3e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.int64, np.uint64])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_unique_orders_the_whole_range(device, rng, dtype, axis):
    limits = np.finfo(dtype) if np.dtype(dtype).kind == "f" else np.iinfo(dtype)
    x = rng.choice(np.array([limits.min, -0.0 if limits.min else 0, 0, 1, limits.max], dtype), 600)
    x = x.reshape(2, -1, 1) if axis == 1 else x.reshape(-1, 3)
    attributes = {} if axis is None else {"axis": axis}
    results = device.run(*single("Unique", [x], outputs=list("abcd"), **attributes))
    for result, expected in zip(results, np.unique(x + 0, True, True, True, axis), strict=True):
        np.testing.assert_array_equal(result.ravel(), expected.ravel())


def test_float16_is_rounded_only_where_it_is_cast_or_stored(device, rng):
    """The squares are beyond float16, as in a norm that an exporter spells out."""
    net = Net(rng)
    x = net.random([4, 64], 400).astype(np.float16)
    name = net.input(x)
    size = net.op("Sqrt", net.op("ReduceMean", net.op("Mul", name, name), [1]))
    wide = x.astype(np.float64)
    expected = wide / np.sqrt((wide * wide).mean(1, keepdims=True))
    (result,) = device.run(net.output(net.op("Div", name, size)))
    np.testing.assert_allclose(result, expected, 2e-3)
