"""QDQ models in FLOAT8E4M3FN. Devices with FP8 products use them, and the rest run in float."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import convolt
from support import Net, assert_close, relative_error

FLOAT8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
ZERO = np.zeros((), FLOAT8)
NARROW_SUMS = 2**-10  # Hopper's FP8 products truncate each term to 14 bits, in any precision
FLOAT8_TIERS = ("sm_89", "sm_90", "sm_100", "sm_120")
FINITE = np.arange(127, dtype=np.uint8).view(FLOAT8).astype(np.float32)


def to_float8(x):
    return np.clip(x, -448, 448).astype(FLOAT8)


def rounded(net, x, scale=0.02, dtype=np.float32, **attributes):
    scale = np.asarray(scale, dtype)
    eights = net.op("QuantizeLinear", x, scale, ZERO, **attributes)
    return net.op("DequantizeLinear", eights, scale, ZERO)


def weights(net, shape, axis, form="by column", dtype=np.float32):
    floats = net.random(shape, (np.prod(shape) / shape[axis]) ** -0.5)
    others = tuple(a for a in range(len(shape)) if a != axis and form != "by tensor") or None
    peaks = np.abs(floats).max(others, keepdims=True) / np.float32(448)
    scales = np.squeeze(peaks).astype(dtype)
    zeros = np.zeros(scales.shape, FLOAT8)
    if form == "as floats":
        stored = net.op("QuantizeLinear", floats.astype(dtype), scales, zeros, axis=axis)
    else:
        stored = to_float8(floats / peaks)
    return net.op("DequantizeLinear", stored, scales, zeros, axis=axis)


def linear(net, x, columns, scale=0.02):
    product = net.op("MatMul", rounded(net, x, scale), weights(net, [net.shape(x)[-1], columns], 1))
    return net.op("Add", product, net.random([columns], 0.5))


def halves(net, shape, dtype=np.float32):
    """An input that every precision holds, so that all round it alike."""
    return net.input(net.random(shape).astype(np.float16).astype(dtype))


def corners():
    ties = (FINITE[1:] + FINITE[:-1]) / 2
    near = [np.nextafter(ties, np.float32(side)) for side in (0, np.inf)]
    sizes = np.concatenate([FINITE, ties, *near, [1e-30, 464, 465, 1e9, np.inf]], dtype=np.float32)
    return np.concatenate([sizes, -sizes, [np.nan]], dtype=np.float32)


@pytest.mark.parametrize("saturate", [1, 0])
@pytest.mark.parametrize("spelling", ["QDQ", "Cast", "CastLike", "constant"])
def test_every_value_and_tie_is_rounded_to_even(device, spelling, saturate):
    net, x = Net(), corners()
    if spelling == "QDQ":
        y = rounded(net, net.input(x), 1, saturate=saturate)
    elif spelling == "constant":
        y = net.op("Add", rounded(net, x, 1, saturate=saturate), net.input(np.zeros_like(x)))
    else:
        to = ([], {"to": TensorProto.FLOAT8E4M3FN}) if spelling == "Cast" else ([ZERO], {})
        y = net.op(spelling, net.input(x), *to[0], saturate=saturate, **to[1])
        y = net.op("Cast", y, to=TensorProto.FLOAT)
    expected = to_float8(x).astype(np.float32)
    if not saturate:
        expected[np.abs(x) > 464] = np.nan
    np.testing.assert_array_equal(device.run(net.output(y))[0], expected)


def test_a_table_of_float8_is_gathered(device):
    net = Net()
    table = np.arange(256, dtype=np.uint8).reshape(32, 8)
    rows = net.rng.permutation(32)
    y = net.op("DequantizeLinear", net.op("Gather", table, net.input(rows)), np.float32(0.5))
    model = net.output(y).model()
    model.graph.initializer[0].data_type = TensorProto.FLOAT8E4M3FN  # which the checker refuses
    expected = table.view(FLOAT8)[rows].astype(np.float32) / 2
    np.testing.assert_array_equal(device.run(model, net.feeds)[0], expected)


@pytest.mark.parametrize("form", ["by column", "by tensor", "as floats"])
@pytest.mark.parametrize(
    "kind", ["MatMul", "transposed", "Gemm", "odd", "Conv", "1x1", "stem", "depthwise"]
)
def test_a_layer_is_its_float_reading(device, rng, kind, form):
    net = Net(rng)
    if kind in ("MatMul", "odd"):
        depth, columns = (160, 72) if kind == "MatMul" else (13, 5)
        x = rounded(net, halves(net, [2, 37, depth]), 2**-6)
        y = net.op("MatMul", x, weights(net, [depth, columns], 1, form))
    elif kind == "transposed":
        w = net.op("Transpose", weights(net, [48, 64], 0, form), perm=[1, 0])
        y = net.op("MatMul", rounded(net, halves(net, [70, 64]), 2**-6), w)
    elif kind == "Gemm":
        x = rounded(net, halves(net, [3, 256]), 2**-8)
        y = net.op("Gemm", x, weights(net, [40, 256], 0, form), net.random([40]), transB=1)
    else:
        depth, side = {"1x1": (64, 1), "stem": (3, 3)}.get(kind, (32, 3))
        groups = depth if kind == "depthwise" else 1
        x = rounded(net, halves(net, [2, depth, 9, 7]), 2**-6)
        w = weights(net, [32, depth // groups, side, side], 0, form)
        y = net.op("Conv", x, w, net.random([32]), pads=[side // 2] * 4, group=groups)
        y = net.batch_norm(y)
    net.output(net.op("Relu", y))
    tolerance = max(device.tolerance, NARROW_SUMS * device.is_gpu)
    assert_close(device.run(net)[0], device.expect(net, net.feeds)[0], tolerance)


def test_a_float16_model_keeps_small_scales(device, rng):
    net = Net(rng)
    x = rounded(net, halves(net, [40, 128], np.float16), 2**-7, np.float16)
    net.output(net.op("MatMul", x, weights(net, [128, 64], 1, dtype=np.float16)))
    assert relative_error(device.run(net)[0], device.expect(net, net.feeds)[0]) < 2e-3


def block(net, tokens=50, width=128, heads=2):
    """As exporters write it: the queries, keys and values each quantise their input again."""

    def normalised(x):
        return net.op("LayerNormalization", x, 1 + net.random([width], 0.2), net.random([width]))

    def parted(x, order):
        parts = net.op("Reshape", linear(net, x, width), [2, tokens, heads, width // heads])
        return net.op("Transpose", parts, perm=order)

    x = net.input([2, tokens, width])
    y = normalised(x)
    scores = net.op("MatMul", parted(y, [0, 2, 1, 3]), parted(y, [0, 2, 3, 1]))
    shares = net.op("Softmax", net.op("Mul", scores, 0.06))
    y = net.op("Transpose", net.op("MatMul", shares, parted(y, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = net.op("Add", x, linear(net, net.op("Reshape", y, [2, tokens, width]), width))
    y = net.op("Gelu", linear(net, normalised(x), 2 * width))
    return net.output(net.op("Add", x, linear(net, y, width)))


def test_a_transformer_block_is_its_float_reading(device, rng):
    net = block(Net(rng))
    # Values near a tie round either way, and the coarser the sums are, the more of them do.
    limit = 3e-2 if device.precision == "bf16" else 1.5e-2 if device.is_gpu else 4e-3
    assert relative_error(device.run(net)[0], device.expect(net, net.feeds)[0]) < limit


def test_a_block_takes_no_launch_to_quantise(device, rng):
    if not device.is_gpu or device.precision != "fp16" or device.tier not in FLOAT8_TIERS:
        pytest.skip("it needs FP8 products, and attention as one kernel")
    net = block(Net(rng))
    layers = device.session(net).profile(net.feeds, timed=False)
    kinds = [layer.operators.split("+")[0] for layer in layers]
    assert kinds == ["normalize", "matmul", "attention", "matmul", "normalize", "matmul", "matmul"]
    assert [layer.operand_type for layer in layers].count("float8e4m3fn") == 4


def test_float8_inputs_and_outputs_are_refused():
    net = Net()
    net.output(net.op("QuantizeLinear", net.input([4]), np.float32(1), ZERO))
    with pytest.raises(convolt.Unsupported, match="float8e4m3fn at an input or output"):
        convolt.InferenceSession(net.serialize())
