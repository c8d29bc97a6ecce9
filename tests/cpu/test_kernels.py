"""The CPU's own methods: that they are chosen, and that they are as exact as promised."""

from pathlib import Path

import numpy as np
import pytest

from support import REFERENCE, Net, relative_error
from support.devices import CPU, select_devices
from support.draw import between, chance, pick

from .networks import encoder_decoder, inverted_residuals, kernels_used


def uses_winograd(net):
    return any(kernel.startswith("winograd") for kernel in kernels_used(net))


def error_of(device, net):
    return relative_error(device.run(net)[0], REFERENCE.run(net)[0])


@pytest.mark.parametrize(
    ("depth", "filters", "group", "side", "kernel"),
    [
        (64, 64, 1, 29, 3),
        (200, 72, 1, 14, 3),
        (256, 130, 1, 7, 3),
        (96, 96, 3, 18, 3),
        (50, 90, 2, 21, 3),
        (48, 64, 1, 17, 5),
        (70, 40, 1, 8, 5),
    ],
)
@pytest.mark.seeds(2)
def test_winograd_is_accurate(rng, depth, filters, group, side, kernel):
    net = Net(rng)
    x = net.op("Relu", net.input([between(rng, 1, 2), depth, side, side + between(rng, 0, 1)]))
    y = net.conv(x, filters, kernel, group=group, fed=kernel == 3 and chance(rng, 0.25))
    y = net.op("Add", y, net.input(net.shape(y))) if chance(rng) else y
    net.output(net.activation(y, pick(rng, None, "Relu", "SiLU")))
    assert uses_winograd(net)
    assert error_of(CPU, net) < 3e-6


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("kernel", [3, 5])
def test_winograd_keeps_special_values_in_their_window(rng, special, kernel):
    net = Net(rng)
    image = net.random([2, 32, 22, 23])
    for y, x in [(0, 0), (7, 12), (11, 3), (21, 22)]:
        image[1, between(rng, 0, 31), y, x] = special
    net.output(net.op("LeakyRelu", net.conv(net.input(image), 80, kernel)))
    assert uses_winograd(net)
    CPU.check(net)


@pytest.mark.parametrize("scale", [1, 1e-6])
@pytest.mark.parametrize(("depth", "side", "kernel"), [(16, 45, 3), (200, 13, 3), (32, 22, 5)])
def test_winograd_keeps_outliers_in_their_window(rng, scale, depth, side, kernel):
    sizes = [*np.geomspace(1e2, 1e8, 19), -1e12, 9.97e36]
    net = Net(rng)
    clean = net.random([len(sizes), depth, side, side], scale)
    net.output(net.conv(net.input(clean), 48, kernel, bias=False))
    assert uses_winograd(net)
    marked = rng.random([len(sizes), 1, side, side]) < 0.02
    marked[::2, :, : side // 2, : side // 3] = True  # a raster's fill value
    image = clean.copy()
    for sample, size, where in zip(image, sizes, marked[:, 0], strict=True):
        sample[pick(rng, 3, slice(None)), where] = size * scale
    padded = np.pad(marked, [(0, 0)] * 2 + [(kernel // 2,) * 2] * 2)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (kernel, kernel), (2, 3))
    moved = np.abs(CPU.run(net, {"input0": image})[0] - CPU.run(net)[0])
    assert np.where(windows.any((4, 5)), 0, moved).max() < 0.002 * scale


@pytest.mark.seeds(6)
def test_wide_dilation_skips_padding(rng):
    net = Net(rng)
    x = net.op("Relu", net.input([between(rng, 1, 2), 80, between(rng, 9, 30), 33]))
    options = {"group": pick(rng, 1, 2), "bias": chance(rng), "dilations": between(rng, 14, 40)}
    net.output(net.op("Relu", net.conv(x, pick(rng, 20, 70), 3, pick(rng, 1, 1, 2), **options)))
    assert "dilated" in kernels_used(net)
    CPU.check(net)


@pytest.mark.seeds(8)
def test_transposed_convolution_to_few_channels(rng):
    net = Net(rng)
    x = net.op("Relu", net.input([2, 10, between(rng, 40, 70), between(rng, 40, 70)]))
    filters, kernel = between(rng, 1, 4), [between(rng, 2, 5), between(rng, 2, 5)]
    window = {
        "strides": [between(rng, 1, 4), between(rng, 1, 4)],
        "dilations": [between(rng, 1, 2)] * 2,
        "pads": [between(rng, 0, 2) for _ in range(4)],
    }
    weights = net.random([10, filters, *kernel], 0.2)
    net.output(net.op("Tanh", net.op("ConvTranspose", x, weights, net.random([filters]), **window)))
    assert "spread" in kernels_used(net)
    CPU.check(net)


@pytest.mark.seeds(8)
def test_bands(rng):
    net = inverted_residuals(rng)
    assert "bands" in kernels_used(net)
    CPU.check(net, session=CPU.session(net, threads=1))


@pytest.mark.parametrize("build", [inverted_residuals, encoder_decoder])
def test_no_layer_is_plain(rng, build):
    assert "plain" not in kernels_used(build(rng))


@pytest.mark.parametrize("zero", [np.uint8(120), np.int8(-5)])
def test_quantisation_is_exact_and_fused(rng, zero):
    net = Net(rng)
    x = np.append(net.random([3000], 6), [np.nan, np.inf, -np.inf, 0.125, 0.375]).astype(np.float32)
    x, scale, zero = net.input(x), np.float32(0.25), np.array(zero)
    restored = net.op("DequantizeLinear", net.op("QuantizeLinear", x, scale, zero), scale, zero)
    net.output(restored, net.op("QuantizeLinear", x, np.float32(0.03), zero))
    assert kernels_used(net) == ["elementwise"] * 2
    for result, expected in zip(CPU.run(net), REFERENCE.run(net), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.seeds(8)
def test_argmax_and_sampling(rng):
    net = Net(rng)
    image = np.round(net.random([2, 21, 30, 40], 2))
    image[0, 3:5, 7, 9] = np.nan
    x = net.op("MaxPool", net.input(image), kernel_shape=[1, 1])
    options = {"axis": between(rng, 0, 3), "select_last_index": between(rng, 0, 1)}
    positions = net.op(pick(rng, "ArgMax", "ArgMin"), x, **options)
    mode, border = pick(rng, "nearest", "linear", "cubic"), pick(rng, "zeros", "reflection")
    samples = net.op("GridSample", x, net.input([2, 9, 50, 2]), mode=mode, padding_mode=border)
    assert "plain" not in kernels_used(net.output(positions, samples))
    CPU.check(net)


@pytest.mark.parametrize(
    "function", ["Exp", "Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "Elu", "SiLU", "HardSwish"]
)
def test_vector_functions_are_accurate_everywhere(function):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 12, 4000)])
    net = Net()
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(np.float32)
    net.output(net.activation(net.input(x), function))
    floor = {"Gelu": 3e-7, "HardSwish": 3e-7, "Sigmoid": 1e-12, "SiLU": 1e-12}.get(function, 1e-37)
    np.testing.assert_allclose(CPU.run(net)[0], REFERENCE.run(net)[0], rtol=2e-6, atol=floor)


def test_long_sums_stay_accurate(rng):
    net = Net(rng)
    x = net.input(net.random([1, 3, 900, 1000]) + 100)
    net.output(net.op("GlobalAveragePool", net.conv(x, 4)))
    assert error_of(CPU, net) < 3e-6


@pytest.fixture
def bf16():
    for device in select_devices("cpu"):
        if device.precision == "bf16":
            return device
    pytest.skip("this CPU has no bf16")


@pytest.mark.parametrize(("depth", "group"), [(64, 1), (75, 1), (49, 2)])
def test_winograd_in_bf16(bf16, rng, depth, group):
    net = Net(rng)
    x = net.op("Relu", net.input([2, depth * group, 15, 14]))
    net.output(net.op("Relu", net.conv(x, 100 * group, 3, group=group)))
    if "GenuineIntel" not in Path("/proc/cpuinfo").read_text():  # those use AMX, or float32
        assert "winograd bf16" in kernels_used(net, bf16)
    assert error_of(bf16, net) < 5e-3  # direct convolution's is about 2e-3
    net.feeds["input0"][1, 3, 6, 7] = np.inf
    bf16.check(net)


@pytest.mark.parametrize(("depth", "kernel"), [(3, 7), (33, 1), (64, 3)])
def test_bf16_rounds_the_factors_and_nothing_else(bf16, rng, depth, kernel):
    def convolution(x, weights):
        net = Net()
        return net.output(net.op("Conv", net.input(x), weights, strides=[2, 2], pads=[1] * 4))

    def rounded(array):
        bits = array.view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)

    x, weights = Net(rng).random([2, depth, 19, 20]), Net(rng).random([70, depth, kernel, kernel])
    if not any("bf16" in name for name in kernels_used(convolution(x, weights), bf16)):
        pytest.skip("float32 is quicker on this CPU")
    (expected,) = REFERENCE.run(convolution(rounded(x), rounded(weights)))
    assert relative_error(bf16.run(convolution(x, weights))[0], expected) < 1e-6


HUGE = 2**24


@pytest.mark.parametrize(
    "window",
    [
        {"strides": [HUGE, HUGE], "pads": [1] * 4},
        {"dilations": [HUGE, HUGE], "pads": [HUGE] * 4},
        {"strides": [HUGE, HUGE], "pads": [HUGE] * 4},
        {"strides": [1, HUGE], "dilations": [HUGE, 1], "pads": [HUGE, HUGE, HUGE, 0]},
    ],
    ids=["stride", "dilation", "padding", "mixed"],
)
@pytest.mark.parametrize("group", [1, 40])
def test_a_huge_window_costs_nothing(rng, window, group):
    net = Net(rng)
    x, weights = net.input([1, 40, 18, 20]), net.random([40, 40 // group, 3, 3])
    CPU.check(net.output(net.op("Conv", x, weights, group=group, **window)))


@pytest.mark.parametrize("build", [inverted_residuals, encoder_decoder])
def test_a_tuned_session_is_right(monkeypatch, tmp_path, rng, build):
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path))
    net = build(rng)
    CPU.check(net, session=CPU.session(net, threads=2, tune=True))
