"""A GPU runs quantised layers in integers, and gives the same bits as the CPU."""

import numpy as np
import pytest

from cpu.quantized import LAYERS, QuantizedNet, assert_exact
from support.devices import CPU
from support.draw import chance, pick
from support.plans import steps_of


@pytest.mark.parametrize("build", LAYERS, ids=lambda build: build.__name__)
@pytest.mark.seeds(16)
def test_a_layer_is_exact(gpu, monkeypatch, build, rng):
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "exact_floats=0")
    net = build(rng)
    assert not {"conv", "matmul"} & set(steps_of(net, device=gpu))
    assert_exact([gpu], net)


@pytest.mark.parametrize("build", LAYERS, ids=lambda build: build.__name__)
@pytest.mark.seeds(6)
def test_a_layer_is_as_exact_in_floats(gpu, monkeypatch, build, rng):
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "exact_floats=1")
    assert_exact([gpu], build(rng))


@pytest.mark.seeds(32)
def test_any_scales_give_the_bytes_that_the_cpu_does(gpu, monkeypatch, rng):
    draw_powers = QuantizedNet.parameters

    def draw_any(net, power=None):
        scale, zero = draw_powers(net, power)
        return scale * np.float32(rng.uniform(0.7, 1.4)), zero

    monkeypatch.setattr(QuantizedNet, "parameters", draw_any)
    monkeypatch.setenv("CONVOLT_GPU_TUNING", pick(rng, "", "exact_floats=0", "exact_floats=1"))
    net = pick(rng, *LAYERS)(rng)
    print(net)  # pytest shows it if the test fails
    for result, expected in zip(gpu.run(net), CPU.run(net), strict=True):
        if result.dtype == np.float32:
            np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-5)
        else:
            np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("stop", ["recognise_quantized", "keep_quantized"])
@pytest.mark.seeds(4)
def test_unfused_layers_are_exact(gpu, monkeypatch, stop, rng):
    if gpu.precision != "fp32":
        pytest.skip("the floats between unfused layers are rounded")
    monkeypatch.setenv("CONVOLT_STOP_AFTER", stop)
    assert_exact([gpu], pick(rng, *LAYERS)(rng))


@pytest.mark.parametrize("zero", [0, 77])
def test_quantising_divides_exactly(gpu, rng, zero):
    """Floats at and beside each tie, and those that have no byte."""
    scale = np.float32(rng.uniform(0.01, 0.1))
    ties = (np.arange(-260, 260, dtype=np.float32) + 0.5) * scale
    odd = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2e7 * scale, -1.3e7 * scale, 1e-44])
    values = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), odd])
    net = QuantizedNet(rng, np.uint8)
    x = net.dq(net.input(values.reshape(-1, 1)), (scale, np.array(zero, np.uint8)))
    one = net.op("DequantizeLinear", np.ones([1, 1], np.int8), np.float32(1))
    net.output(net.op("MatMul", x, one))
    np.testing.assert_array_equal(gpu.run(net), CPU.run(net))


def test_dynamic_quantisation_sums_in_integers(gpu, rng):
    net = QuantizedNet(rng)
    x, scale, zero = net.op("DynamicQuantizeLinear", net.input([2, 24, 9, 11]), outputs=3)
    sums = net.op("ConvInteger", x, net.integers([40, 24, 3, 3], np.uint8), zero,
                  np.array(117, np.uint8), pads=[1] * 4)  # fmt: skip
    net.output(sums, net.op("Mul", net.op("Cast", sums, to=1), scale))
    assert "quantized_conv" in steps_of(net, device=gpu)
    gpu.check(net)


@pytest.mark.seeds(8)
def test_float_layers_read_and_write_bytes_themselves(gpu, rng):
    """A block of MobileNetV3, in which each layer may be either."""
    net = QuantizedNet(rng, np.uint8)

    def layer(x, filters, kernel=1, group=1):
        if chance(rng):
            return net.qconv(net.dq(x), filters, kernel, group=group)
        return net.conv(x, filters, kernel, pads=[kernel // 2] * 4, group=group)

    first = net.dq(net.qconv(net.source([2, 16, 8, 8]), 24))
    x = net.op("Relu", layer(net.op("HardSwish", layer(first, 72)), 72, 3, 72))
    x = net.dq(x) if chance(rng) else x
    hidden = net.op("Relu", layer(net.op("ReduceMean", x, [2, 3]), 20))
    x = net.op("Mul", x, net.op("HardSigmoid", layer(hidden, 72)))
    net.output(net.op("Add", layer(x, 24), first))
    print(net)  # pytest shows it if the test fails
    (result,), (expected,) = gpu.run(net), CPU.run(net)
    # A float that rounds the other way moves a few results by a step.
    assert np.abs(result - expected).mean() < 0.01 * np.abs(expected).mean()


def test_a_detectors_heads_write_its_output(gpu, rng):
    net = QuantizedNet(rng, np.uint8)
    x = net.op(
        "DequantizeLinear", net.input(net.integers([2, 32, 6, 5], np.uint8)), np.float32(2**-7)
    )
    heads = [net.op("Transpose", net.dq(net.qconv(x, n)), perm=[0, 2, 3, 1]) for n in (12, 20)]
    rows = [net.op("Reshape", head, [2, -1, 4]) for head in heads]
    net.output(net.dq(net.op("Concat", *rows, axis=1)))
    layers = gpu.session(net).profile(net.feeds, timed=False)
    assert all("quantized_conv" in layer.operators for layer in layers[1:])
    assert_exact([gpu], net)


@pytest.mark.seeds(12)
def test_layers_of_one_input_run_as_one(gpu, monkeypatch, rng):
    """As in YOLO's blocks. Each has its own scale and zero point, and perhaps its own table."""
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "streamed_bytes=4000 exact_floats=0")
    net, has_tables = QuantizedNet(rng, np.uint8), chance(rng, 0.7)

    def branch(filters):
        weights, scales = net.weights([filters, 32, 1, 1], 0, usual=True)
        parameters = np.float32(rng.uniform(0.01, 0.05)), np.uint8(rng.integers(1, 255))
        y = net.dq(net.op("Conv", x, weights, net.bias(scales)), parameters)
        return net.dq(net.op("Mul", y, net.dq(net.op("Sigmoid", y))), joint) if has_tables else y

    x, joint = net.dq(net.qconv(net.source([2, 8, 9, 7]), 32, 3)), net.parameters()
    first, *others = [branch(pick(rng, 16, 32, 48)) for _ in range(pick(rng, 2, 2, 3))]
    parts = [net.dq(net.qconv(first, 16, 3), joint), others[0]][:: pick(rng, 1, -1)]
    last = net.dq(net.op("Concat", *parts, axis=1), joint) if has_tables else others[0]
    net.output(*(net.q(net.qconv(y, 8, 3)) for y in [last, first, *others[1:]]))
    layers = gpu.session(net).profile(net.feeds, timed=False)
    if gpu.precision == "fp16":
        assert (
            sum(layer.operators.count("conv") for layer in layers) == 3 + len(others) + has_tables
        )
        assert "copy" not in [layer.operators for layer in layers[1:]]
    for result, expected in zip(gpu.run(net), CPU.run(net), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("kind", ["SiLU", "Gelu", "HardSwish"])
def test_an_activation_of_sums_is_within_a_step(gpu, rng, kind):
    """It is a float function, so it follows the session's precision."""
    net = QuantizedNet(rng, np.uint8)
    y = net.activation(net.qconv(net.source([1, 32, 16, 16]), 32), kind)
    net.output(net.op("QuantizeLinear", y, np.float32(0.0311), np.array(13, np.uint8)))
    steps = np.abs(gpu.run(net)[0].astype(int) - CPU.run(net)[0])
    print(steps.mean())
    assert steps.max() <= 1
    assert steps.mean() < (0.01 if gpu.precision == "fp16" else 5e-4)


@pytest.mark.parametrize("tuning", ["", "wide_indices=1"])
def test_sizes_may_vary(gpu, monkeypatch, rng, tuning):
    monkeypatch.setenv("CONVOLT_GPU_TUNING", tuning)
    net = QuantizedNet(rng)
    image = net.input([2, 3, 20, 12], ["batch", 3, "height", "width"])
    x = net.dq(net.op("Relu", net.qconv(net.dq(image), 24, 3, 2)))
    y = net.dq(net.qconv(net.dq(net.qconv(x, 40)), 40, 3, group=40))
    y = net.dq(net.op("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4))
    z = net.dq(net.qconv(net.dq(net.qconv(y, 32)), 32, 3, group=32))
    hidden = net.dq(net.qconv(net.dq(net.op("GlobalAveragePool", z)), 8))
    z = net.dq(net.op("Mul", z, net.dq(net.qconv(hidden, 32))))
    net.output(net.q(net.op("Add", x, net.qconv(z, 24, 3))))
    session = gpu.session(net)
    for shape in ([2, 3, 20, 12], [1, 3, 17, 23]):
        feeds = {image: net.random(shape)}
        np.testing.assert_array_equal(session.run(None, feeds), CPU.run(net, feeds))


def test_floats_before_the_first_q_are_not_rounded(gpu, rng):
    """As in YOLOX, whose image is rearranged first."""
    net = QuantizedNet(rng)
    x = net.op("SpaceToDepth", net.input([2, 3, 12, 20]), blocksize=2)
    x = net.op("Gather", x, rng.permutation(12), axis=1)
    assert_exact([gpu], net.output(net.q(net.qconv(net.dq(x), 16, 3))))
