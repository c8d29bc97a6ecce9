"""An 8-bit layer runs in floats where those are quicker and give the same results."""

import numpy as np
import pytest

from cpu.quantized import QuantizedNet, assert_exact
from operators.test_float8 import FLOAT8_TIERS, halves, rounded
from operators.test_float8 import weights as float8_weights
from support import Net
from support.draw import pick
from support.plans import steps_of


def _products(net, gpu):
    return [step for step in steps_of(net, device=gpu) if step.endswith(("conv", "matmul"))]


def _needs_halves(gpu):
    if gpu.precision != "fp16" or not gpu.tier.startswith("sm_"):
        pytest.skip("it takes the tensor cores' halves")


def _off_centre(net, x, filters, kernel=1, group=1):
    """A layer as TensorFlow Lite's older files have them: uint8 weights with any zero point."""
    shape = [filters, net.shape(x)[1] // group, kernel, kernel]
    scale = np.float32(2.0 ** round(-6 - np.log2(np.prod(shape[1:])) / 2))
    weights = net.op("DequantizeLinear", net.integers(shape, np.uint8), scale, np.uint8(119))
    return net.dq(net.op("Conv", x, weights, group=group, pads=[kernel // 2] * 4))


@pytest.mark.seeds(4)
def test_weights_with_a_zero_point_need_no_second_product(gpu, rng):
    _needs_halves(gpu)
    net = QuantizedNet(rng)
    x = net.dq(net.qconv(net.source([1, 8, 9, 12]), 24))
    y = _off_centre(net, _off_centre(net, _off_centre(net, x, 96), 96, 3, 96), 24)
    net.output(net.q(net.op("Add", x, y)))
    assert _products(net, gpu) == ["quantized_conv", "conv", "conv", "conv"]
    layers = gpu.session(net).profile(net.feeds, timed=False)
    assert all("conv" in layer.operators for layer in layers[1:]), "no kernel only converts"
    assert_exact([gpu], net)


def test_usual_weights_stay_on_the_tensor_cores(gpu, rng):
    _needs_halves(gpu)
    net = QuantizedNet(rng)
    x = net.dq(net.qconv(net.source([2, 3, 20, 20]), 16, 3, 2))
    x = net.dq(net.qconv(net.dq(net.qconv(x, 16, 3, group=16)), 4))
    net.output(net.q(net.qconv(x, 40, 3)))
    assert _products(net, gpu) == ["quantized_conv"] * 4


@pytest.mark.parametrize(("depth", "product"), [(257, "conv"), (259, "quantized_conv")])
@pytest.mark.parametrize("sign", [1, -1])
def test_sums_that_could_pass_2_to_the_24_stay_integers(
    gpu, monkeypatch, rng, depth, product, sign
):
    """The largest sums are odd, so float32 would round them."""
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "exact_floats=1")
    net = QuantizedNet(rng, np.uint8)
    x = np.full([1, depth, 4, 4], 255, np.uint8)
    x[0, 0] -= np.arange(16, dtype=np.uint8).reshape(4, 4)
    weights = np.full([16, depth, 1, 1], 255 * (sign > 0), np.uint8)
    one = np.float32(1)
    weights = net.op("DequantizeLinear", weights, one, np.uint8(255 * (sign < 0)))
    bias = net.op("DequantizeLinear", np.full(16, -sign * 2**24, np.int32), one)
    net.output(net.op("Conv", net.op("DequantizeLinear", net.input(x), one), weights, bias))
    assert set(_products(net, gpu)) == {product}
    wanted = sign * (255 * x.sum(1, np.int64, keepdims=True) - 2**24)
    np.testing.assert_array_equal(gpu.run(net)[0], np.repeat(wanted, 16, 1))


def test_a_bias_that_floats_cannot_hold(gpu, monkeypatch, rng):
    """As a channel whose weights are all tiny has."""
    net = QuantizedNet(rng)
    weights, scales = net.weights([24, 8, 1, 1], 0, usual=True)
    bias = rng.uniform(-1, 1, 24).astype(np.float32) * scales * 2**23
    net.output(net.op("Conv", net.dq(net.input([1, 8, 5, 5]), (np.float32(0.03), np.uint8(99))),
                      weights, bias))  # fmt: skip
    results = []
    for choice in (0, 1):
        monkeypatch.setenv("CONVOLT_GPU_TUNING", f"exact_floats={choice}")
        assert _products(net, gpu) == ["conv" if choice else "quantized_conv"]
        results += gpu.run(net)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(("batch", "channels", "kernel", "group"), [(8, 64, 3, 1), (8, 96, 5, 96)])
def test_a_card_with_no_dp4a_multiplies_floats(gpu, rng, batch, channels, kernel, group):
    net = QuantizedNet(rng)
    x = net.dq(net.input([batch, channels, 56, 56]))
    net.output(net.q(net.qconv(x, channels, kernel, group=group)))
    assert _products(net, gpu) == ["conv" if gpu.name.startswith("musa") else "quantized_conv"]


def test_floats_before_the_first_q_keep_their_digits(gpu, monkeypatch, rng):
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "exact_floats=1")
    net = QuantizedNet(rng)
    x = net.op("Div", net.input([2, 16, 12, 12]), np.float32(0.77))
    x = pick(rng, x, net.op("ReduceMax", x, [3]))
    assert_exact([gpu], net.output(net.q(net.qconv(net.dq(x), 16))))


@pytest.mark.parametrize(
    ("channels", "side", "kernel", "operand"), [(64, 14, 1, "float16"), (256, 5, 3, "float8e4m3fn")]
)
def test_an_fp8_layer_takes_halves_to_join_a_chain(
    gpu, monkeypatch, rng, channels, side, kernel, operand
):
    if gpu.precision != "fp16" or gpu.tier not in FLOAT8_TIERS:
        pytest.skip("it needs FP8 products")
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "streamed_bytes=4000")
    net = Net(rng)
    x = rounded(net, halves(net, [1, channels, side, side]), 2**-6)
    y = net.op("Conv", x, float8_weights(net, [128, channels, kernel, kernel], 0))
    net.output(net.conv(net.op("Relu", y), 128, 3, pads=[1] * 4, group=128))
    layers = gpu.session(net).profile(net.feeds, timed=False)
    assert next(layer.operand_type for layer in layers if "conv" in layer.operators) == operand
    gpu.check(net)
