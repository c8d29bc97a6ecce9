"""Every way that quantisers write a model, against ONNX Runtime or exact arithmetic."""

import numpy as np
import pytest

from support import assert_close, run_onnxruntime

from .single import MICROSOFT, few_when_emulated, floats, single  # noqa: F401


def integers(rng, dtype, *shape, bound=None):
    """With `bound`, ONNX Runtime's 16-bit sums cannot saturate on any processor."""
    limits = np.iinfo(dtype)
    return rng.integers(*((-bound, bound) if bound else (limits.min, limits.max + 1)), shape, dtype)


def grid(rng, dtype, scale):
    middle = 128 if dtype == np.uint8 else 0
    return [np.float32(scale * rng.uniform(0.8, 1.2)), dtype(middle + rng.integers(-20, 20))]


def operand(rng, dtype, *shape):
    return [integers(rng, dtype, *shape), *grid(rng, dtype, 0.02)]


def weights(rng, channels, *shape):
    scales = rng.uniform(0.001, 0.004, channels).astype(np.float32)
    return [integers(rng, np.int8, *shape, bound=64), scales, np.zeros(channels, np.int8)]


def forms(rng, t):
    image, matrix, y = operand(rng, t, 2, 6, 5, 7), operand(rng, t, 5, 24), grid(rng, t, 0.03)
    bias = integers(rng, np.int32, 8, bound=9000)
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}
    yield (
        "QLinearConv",
        "",
        [*image, *weights(rng, 8, 8, 3, 3, 2), *y, bias],
        {"group": 2, **window},
    )
    yield "QLinearMatMul", "", [*matrix, *weights(rng, 8, 24, 8), *y], {}
    last = {"channels_last": 1}
    yield "QLinearConv", MICROSOFT, [*image, *weights(rng, 8, 8, 7, 1, 1), *y], last
    for name in ("QLinearAdd", "QLinearMul"):
        yield name, MICROSOFT, [*image, *operand(rng, t, 6, 1, 7), *y], {}
    yield "QLinearSigmoid", MICROSOFT, [*image, *grid(rng, t, 0.01)], {}
    yield "QLinearLeakyRelu", MICROSOFT, [*image, *y], {"alpha": 0.2}
    yield "QLinearWhere", MICROSOFT, [floats(rng, 7) > 0, *image, *operand(rng, t, 5, 1), *y], {}
    yield "QLinearConcat", MICROSOFT, [*y, *image, *operand(rng, t, 2, 3, 5, 7)], {"axis": 1}
    unit = [np.float32(1 / 256), t(np.iinfo(t).min)]
    for opset in (11, 13):
        yield "QLinearSoftmax", MICROSOFT, [*image, *unit], {"axis": 2, "opset": opset}
    for layout in ({"channels_last": 0}, last):
        yield "QLinearAveragePool", MICROSOFT, [*image, *y], window | layout
        yield "QLinearGlobalAveragePool", MICROSOFT, [*image, *grid(rng, t, 0.005)], layout
    yield "QGemm", MICROSOFT, [*matrix, *weights(rng, 8, 8, 24), bias, *y], {"transB": 1}
    yield "QGemm", MICROSOFT, [*matrix, *weights(rng, 8, 24, 8), bias], {"alpha": 0.5}
    right, scales, zeros = weights(rng, 8, 24, 8)
    x, shift = floats(rng, 2, 3, 24), floats(rng, 8)
    yield "DynamicQuantizeMatMul", MICROSOFT, [x, right, scales, zeros, shift], {}
    inputs = [matrix[0], right, matrix[1], scales, matrix[2], zeros, shift]
    yield "MatMulIntegerToFloat", MICROSOFT, inputs, {}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("index", range(len(list(forms(np.random.default_rng(), np.int8)))))
def test_operators_on_integers(device, rng, index, dtype):
    operator, domain, operands, attributes = list(forms(rng, dtype))[index]
    fed = {"QLinearConcat": 3, "QLinearWhere": 2}.get(operator, 1)
    model, feeds = single(operator, operands, fed, domain=domain, **attributes)
    (result,), (expected,) = device.run(model, feeds), run_onnxruntime(model, feeds)
    if expected.dtype.kind == "f":
        assert_close(result, expected, device.tolerance)
        return
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    steps = np.abs(result.astype(int) - expected)
    assert steps.max() <= 1 and np.count_nonzero(steps) <= 1 + 100 * device.tolerance * steps.size


@pytest.mark.parametrize("fed", [1, 4])
def test_integer_products_are_exact_beyond_float32(device, rng, fed):
    x, w = rng.integers(200, 256, [2, 6, 1152], np.uint8)
    x_zero, w_zeros = np.uint8(3), integers(rng, np.uint8, 6) // 16
    exact = (x.astype(int) - 3) @ (w.T.astype(int) - w_zeros)
    assert exact.min() > 2**25
    (product,) = device.run(*single("MatMulInteger", [x, w.T, x_zero, w_zeros], fed))
    np.testing.assert_array_equal(product, exact.astype(np.int32), strict=True)
    images = [x.reshape(6, 128, 3, 3), w.reshape(6, 128, 3, 3), x_zero, w_zeros]
    (result,) = device.run(*single("ConvInteger", images, fed, pads=[1] * 4))
    np.testing.assert_array_equal(result[:, :, 1, 1], exact.astype(np.int32), strict=True)


@pytest.mark.parametrize("shift", [0, 9, -9, None])
def test_dynamic_quantisation(device, rng, shift):
    x = np.zeros([3, 50], np.float32) if shift is None else floats(rng, 3, 50) + shift
    model, feeds = single("DynamicQuantizeLinear", [x], outputs=["y", "scale", "zero"])
    device.check(model, feeds)


@pytest.mark.parametrize("domain", ["", MICROSOFT])
@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_activations_of_16_bits(device, rng, dtype, domain):
    scales, zeros = np.float32([2**-15, 2**-10, 2**-3]), integers(rng, dtype, 3)
    x = floats(rng, 2, 3, 40)
    (steps,) = device.check(*single("QuantizeLinear", [x, scales, zeros], domain=domain))
    device.check(*single("DequantizeLinear", [steps, scales, zeros], domain=domain))


def packed_form(rng, bits, zeros):
    rows, depth, block, blocks = 6, 40, 16, 3
    operands = [
        floats(rng, 2, 5, depth),
        integers(rng, np.uint8, rows, blocks, block * bits // 8),
        floats(rng, rows, blocks, scale=2.0**-bits),
        {
            "packed": integers(rng, np.uint8, rows, -(-blocks * bits // 8)),
            "float": floats(rng, rows, blocks) + 8,
        }.get(zeros),
        None,
        floats(rng, rows),
    ]
    sizes = {"N": rows, "K": depth, "bits": bits, "block_size": block}
    return "MatMulNBits", MICROSOFT, operands, sizes


@pytest.mark.parametrize(
    ("bits", "zeros"), [(4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed")]
)
def test_packed_weights(device, rng, bits, zeros):
    operator, domain, operands, sizes = packed_form(rng, bits, zeros)
    device.check(*single(operator, operands, domain=domain, **sizes))
