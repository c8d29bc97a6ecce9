"""Each way of dividing a layer, and each fused kernel, whatever the cost models would pick."""

import os
from unittest import mock

import numpy as np
import pytest

from operators.test_float8 import ZERO, rounded, to_float8
from support import Net
from support.draw import between, pick


@pytest.fixture
def forced(device, monkeypatch):
    """Checks a net with some choices forced, and returns the names of its kernels."""
    if not device.is_gpu or not _uses_tensor_cores(device):
        pytest.skip("the device has no tensor cores, or none that pay at this precision")

    def check(net, tuning):
        monkeypatch.setenv("CONVOLT_GPU_TUNING", tuning)
        session = device.session(net)
        device.check(net, session=session)
        return " | ".join(layer.kernel for layer in session.profile(net.feeds, timed=False))

    return check


@pytest.fixture
def fused(device, forced):
    if device.precision != "fp16":
        pytest.skip("layers are fused in fp16 only")
    return forced


def _uses_tensor_cores(device):
    net = Net()
    net.output(net.conv(net.input([1, 64, 8, 8]), 64))
    with mock.patch.dict(os.environ, CONVOLT_GPU_TUNING="gemm=1,1,32"):
        return "mma" in device.session(net).profile(net.feeds, timed=False)[-1].kernel


def is_hopper(device):
    """Or a later card, which has its clusters and bulk copies."""
    return device.tier in ("sm_90", "sm_100", "sm_120")


def _image(net, device, channels, many=False):
    """With `many`, each block of the GPU gets several tiles."""
    batch = (2 if device.emulated else 90) if many else between(net.rng, 1, 2)
    size = (25, 31) if many else (5, 19)
    return net.input([batch, channels, between(net.rng, *size), between(net.rng, *size)])


@pytest.mark.seeds(6)
def test_any_tile(device, rng, forced):
    net = Net(rng)
    x = _image(net, device, pick(rng, 24, 64, 70, 128))
    y = net.conv(x, pick(rng, 64, 100, 200), pick(rng, 1, 3), pick(rng, 1, 2))
    net.output(net.op("Relu", net.op("Add", y, net.input(net.shape(y)))))
    tile = f"{between(rng, 1, 2)},{between(rng, 1, 2)},{pick(rng, 32, 64)},1,"
    if device.precision == "fp32":
        tile = f"{between(rng, 1, 2)},1,{pick(rng, 32, 64)},1,"
    assert tile in forced(net, f"gemm={tile}{between(rng, 1, 3)}")


@pytest.mark.seeds(8)
def test_three_taps_share_a_strip(device, rng, forced):
    """With rows that end anywhere in a thread's strip, and a NaN that only its windows may see."""
    net = Net(rng)
    groups, split = pick(rng, (1, 1), (1, 2), (2, 1))
    shape = [between(rng, 1, 3), 64 * groups * split, between(rng, 1, 9), between(rng, 1, 12)]
    image = net.random(shape)
    image[-1, 5, 0, -1] = np.nan
    y = net.conv(net.input(image), 64, pick(rng, 3, (1, 3)), 1, groups)
    net.output(net.conv(net.op("Add", y, net.input(net.shape(y))), 8, 3))
    is_tight = is_hopper(device) and (split > 1 or device.precision == "fp32")
    m_tiles = 1 if is_tight else between(rng, 1, 3 if device.precision == "fp16" else 2)
    assert "strips" in forced(net, f"gemm={between(rng, 1, 2)},{m_tiles},32,{split},0,0,0,1")


@pytest.mark.parametrize("split", [2, 3, 4, 6, 8])
def test_k_shared_by_blocks(device, rng, forced, split):
    """In a cluster, or else through memory, whose counters must be ready for the next run."""
    if is_hopper(device) and split % 3 == 0:
        pytest.skip("a cluster's size is a power of two")
    net = Net(rng)
    y = net.conv(_image(net, device, pick(rng, 64, 72, 128)), 72, 3)
    net.output(net.op("Relu", net.op("Add", y, net.input(net.shape(y)))))
    m_tiles = 1 if is_hopper(device) else between(rng, 1, 2)
    tile = f"{between(rng, 1, 2)},{m_tiles},{pick(rng, 32, 64)},{split}"
    assert tile in forced(net, f"gemm={tile}")
    session = device.session(net)
    runs = [session.run(None, net.feeds)[0] for _ in range(3 if device.emulated else 300)]
    assert all(np.array_equal(run, runs[0]) for run in runs)


@pytest.mark.parametrize(
    ("channels", "kernel", "dilation"), [(64, 1, 1), (22, 3, 2), (64, 3, 1), (16, (1, 5), 1)]
)
def test_blocks_that_go_on_to_further_tiles(device, rng, forced, channels, kernel, dilation):
    net = Net(rng)
    net.output(net.conv(_image(net, device, channels, many=True), 8, kernel, dilations=dilation))
    kernels = forced(net, "gemm=1,1,32,1,1,1")
    if device.precision == "fp16":
        assert ("staged" if is_hopper(device) else "resident") in kernels


@pytest.mark.parametrize(("channels", "groups"), [(32, 8), (12, 3), (3, 1)])
def test_an_infinity_reaches_only_the_outputs_that_read_it(device, rng, forced, channels, groups):
    """Merged groups and a stem's spare taps both multiply it by zero weights."""
    net = Net(rng)
    image = net.random([1, channels, 9, 12])
    image[0, 1, 4, 5] = np.inf
    net.output(net.conv(net.input(image), 2 * channels, 3, 1, groups))
    assert forced(net, "")


@pytest.mark.seeds(4)
def test_long_sums_of_fp8_keep_their_digits(device, rng, forced):
    """Whole numbers, whose sums fp32 holds exactly, and the tensor cores do not."""
    if device.tier in ("sm_75", "sm_80", "sm_86"):
        pytest.skip("the device has no FP8 products")
    net, one = Net(rng), np.float32(1)
    left, right = (rng.integers(0, 8, shape) for shape in ([150, 4000], [4000, 128]))
    x = rounded(net, net.input(left.astype(np.float32)), one)
    net.output(net.op("MatMul", x, net.op("DequantizeLinear", to_float8(right), one, ZERO)))
    tile = f"{between(rng, 1, 2)},1,{pick(rng, 32, 64)},{between(rng, 1, 2)},"
    assert tile in forced(net, f"gemm={tile} exact_floats=0")
    np.testing.assert_array_equal(device.run(net)[0], left @ right)


def test_64_bit_indices(device, rng, forced):
    """As for a tensor of 2^31 elements."""
    net = Net(rng)
    y = net.depthwise(net.op("Relu", net.conv(_image(net, device, 3), 32, 3)))
    y = net.op("AveragePool", net.conv(y, 16), kernel_shape=[2, 2])
    y = net.conv(net.conv(net.conv(y, 16, 3), 64), 16)
    y = net.op("Softmax", net.depthwise(net.conv(y, 40, 1, 2)), axis=1)
    y = net.depthwise(net.conv(y, 64))
    gate = net.conv(net.conv(net.op("GlobalAveragePool", y), 8), 64)
    net.output(net.conv(net.op("Mul", y, gate), 8))
    assert forced(net, "wide_indices=1 cascade_nodes=3,1")


@pytest.mark.seeds(6)
def test_band(device, rng, fused):
    net = Net(rng)
    is_stem = pick(rng, False, True)
    x = _image(net, device, between(rng, 1, 4) if is_stem else pick(rng, 16, 36, 80))
    first = (between(rng, 2, 7), between(rng, 1, 2)) if is_stem else ()
    y = net.activation(net.conv(x, pick(rng, 30, 96, 150), *first), "Relu6")
    kernel, stride = pick(rng, 3, 5), between(rng, 1, 2)
    pooling = {"kernel_shape": [3, 3], "strides": [stride] * 2, "pads": [1] * 4, "ceil_mode": 1}
    y = pick(rng, net.depthwise(y, kernel, stride), net.op("MaxPool", y, **pooling))
    y = net.conv(y, pick(rng, 20, 48))
    net.output(net.op("Add", y, net.input(net.shape(y))))
    band = f"4,{pick(rng, 4, 8)},{between(rng, 1, 2)},{pick(rng, 32, 64)},"
    tuning = f"band={band}2,{between(rng, 1, 2)},2 band_nodes={between(rng, 2, 3)},1"
    assert f"band {band}" in fused(net, tuning)


@pytest.mark.parametrize("pools", [False, True])
@pytest.mark.parametrize("band", ["4,7,1,64", "8,8,2,32", "7,14,3,32"])
def test_a_deep_stem(device, rng, fused, pools, band):
    net = Net(rng)
    y = net.op("Relu", net.conv(net.input([2, 3, 37, 70]), 64, 7, 2))
    net.output(net.op("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2]) if pools else y)
    assert f"band {band}" in fused(net, f"band={band},1,1,1")


@pytest.mark.parametrize("many", [False, True])
@pytest.mark.seeds(3)
def test_bottleneck_in_registers(device, rng, fused, many):
    net = Net(rng)
    width = 16 if many else pick(rng, 20, 64, 96)
    x = _image(net, device, width, many)
    y = net.conv(net.op("Relu", net.conv(x, width, 3)), pick(rng, 72, 128) if many else 600)
    y = net.op("Relu", net.op("Add", y, net.input(net.shape(y))))
    z = net.conv(net.op("Relu", net.conv(y, pick(rng, 12, 40))), 8, 3)
    net.output(z, net.op("ReduceMax", net.conv(net.op("Add", y, net.conv(z, 1)), 8)))
    assert "cascade" in fused(net, f"cascade_nodes=3,1 cascade=1,{between(rng, 1, 3)}")


@pytest.mark.parametrize("nodes", [2, 3])
@pytest.mark.parametrize("width", [40, 96, 192])
def test_normalised_mlp_in_registers(device, rng, fused, nodes, width):
    net = Net(rng)

    def dense(x, inputs, outputs):
        product = net.op("MatMul", x, net.constant(net.random([inputs, outputs], inputs**-0.5)))
        return net.op("Add", product, net.constant(net.random([outputs])))

    image = net.op("Transpose", net.depthwise(_image(net, device, width)), perm=[0, 2, 3, 1])
    scale, shift = (net.constant(net.random([width])) for _ in range(2))
    y = net.op("LayerNormalization", image, scale, shift)
    y = dense(net.activation(dense(y, width, 3 * width), "SiLU"), 3 * width, width)
    net.output(dense(net.op("Add", y, image), width, 8))
    assert "cascade" in fused(net, f"cascade_nodes={nodes},1")


@pytest.mark.parametrize("head", ["load", "LayerNorm", "Conv"])
@pytest.mark.parametrize("nodes", [2, 3])
@pytest.mark.parametrize("width", [24, 32, 48, 56, 64, 80, 96, 128, 160, 192, 256])
def test_held_operands_last_through_every_chunk(device, rng, fused, head, nodes, width):
    """Only a card can show this: at some widths the assembler has lost them after the first."""
    if device.emulated:
        pytest.skip("the double has no assembler")
    net = Net(rng)
    x = net.op("Relu", net.depthwise(_image(net, device, width), 3, 2))
    if head == "LayerNorm":
        x = net.op("Transpose", x, perm=[0, 2, 3, 1])
        y = net.op("LayerNormalization", x, *net.random([2, width]))
        y = net.linear(net.op("Gelu", net.linear(y, 4 * width)), width)
    else:
        y = net.op("Relu", net.conv(x, width, 3)) if head == "Conv" else x
        y = net.conv(net.op("Relu", net.conv(y, 4 * width)), width)
    net.output(net.op("Add", y, x))
    # After a load there is always a tail, and Turing's ring of weights takes its registers.
    widest = 160 if (device.tier, head) == ("sm_75", "load") else 192
    assert "cascade" in fused(net, f"cascade_nodes={nodes},1") or width > widest


def test_a_fused_norm_of_constants_is_zero(fused, device):
    net = Net()
    x = net.input(np.tile(np.float32([0.1, 3.3, -1234.5, 77])[:, None], [1, 168]))
    y = net.op("LayerNormalization", net.op("Relu", x), np.ones(168, np.float32), epsilon=1e-12)
    net.output(net.op("MatMul", y, net.constant(net.random([168, 64]))))
    assert "cascade" in fused(net, "cascade_nodes=2,1")
    assert not device.run(net)[0].any()


def test_a_large_result_is_copied_to_a_misaligned_place(rng, fused):
    """It is too small a share of the concat for all of that to be joined."""
    net = Net(rng)
    x = net.depthwise(net.input([1, 57, 80, 80]))
    net.output(net.conv(net.op("Concat", x, net.conv(x, 27), axis=1), 8))
    assert fused(net, "").count("elementwise") == 2  # the other is the input's change of layout


@pytest.mark.parametrize("factors", [(2, 2), (1, 3), (1.5, 2)])
def test_nearest_resize_becomes_addressing(device, rng, forced, factors):
    net = Net(rng)
    small = net.conv(_image(net, device, 8), pick(rng, 20, 64))
    scales = net.constant(np.array([1, 1, *factors], np.float32))
    large = net.op("Resize", small, None, scales, mode="nearest")
    net.output(net.conv(large, 24, pick(rng, 1, 3), pick(rng, 1, 2)))
    assert ("resize" in forced(net, "")) == (factors[0] == 1.5)


@pytest.mark.parametrize("dense", ["Conv", "Gemm"])
def test_mean_from_the_totals_of_bands(device, rng, fused, dense):
    net = Net(rng)
    y = net.depthwise(net.op("Relu", net.conv(_image(net, device, 16), 44)), 3, pick(rng, 1, 2))
    mean = net.op("GlobalAveragePool", y)
    if dense == "Conv":
        gate = net.conv(net.op("Relu", net.conv(mean, 10)), 44)
    else:
        flat = net.op("Gemm", net.op("Flatten", mean), net.constant(net.random([44, 44], 0.2)))
        gate = net.op("Reshape", flat, net.constant(np.array([-1, 44, 1, 1])))
    net.output(net.conv(net.op("Mul", y, net.op("Sigmoid", gate)), 16))
    assert ("+ excitation" if dense == "Conv" else "+ reduce") in fused(net, "")


def test_channel_shuffle_is_written_in_place(device, rng, forced):
    net = Net(rng)
    x = _image(net, device, 8)
    batch, _, height, width = net.shape(x)
    joined = net.op("Concat", net.conv(x, 22), net.conv(x, 22, 3), axis=1)
    pairs = net.op("Reshape", joined, net.constant(np.array([batch, 2, 22, height, width])))
    swapped = net.op("Transpose", pairs, perm=[0, 2, 1, 3, 4])
    shuffled = net.op("Reshape", swapped, net.constant(np.array([batch, 44, height, width])))
    half = net.op("Slice", shuffled, *(net.constant(np.array([n])) for n in (22, 44, 1)))
    net.output(net.conv(half, 16))
    assert forced(net, "").count("elementwise") == 1  # the input's change of layout


@pytest.mark.seeds(24)
def test_recurrent_teams(device, rng, fused):
    """With sequences that end early, and weights that registers cannot hold."""
    cluster = pick(rng, 1, 2, 4, 8) if is_hopper(device) else 1
    size = min(pick(rng, 3, 8, 37, 100, 128, 250, 520), 128 * cluster)
    (kind, gates), net = pick(rng, ("LSTM", 4), ("GRU", 3)), Net(rng, opset=14)
    steps, batch = between(rng, 1, 11), pick(rng, 1, 3, 4, 9, 17)
    operands = [
        net.input([steps, batch, 5]),
        *(net.random([2, gates * size, depth], depth**-0.5) for depth in (5, size)),
        net.random([2, 2 * gates * size], 0.3),
        pick(rng, None, rng.integers(1, steps + 1, batch, np.int32)),
        net.input([2, batch, size]),
    ]
    options = {"hidden_size": size, "direction": "bidirectional", "outputs": gates - 1}
    if kind == "GRU":
        options["linear_before_reset"] = 1
    else:
        operands += [net.input([2, batch, size]), pick(rng, None, net.random([2, 3 * size], 0.3))]
    net.output(*net.op(kind, *operands, **options))
    team = f"{cluster},{between(rng, 1, 2)},{pick(rng, 1, 2, 4)}"
    assert f"recurrent {team}" in fused(net, f"recurrent={team}")


def test_a_long_memory_keeps_its_length(fused):
    """A forget gate of 0.999 would be 0.9990 or 0.9995 in halves."""
    net, size = Net(opset=14), 8
    bias = np.zeros([2, 4, size], np.float32)
    bias[0, 2] = np.linspace(6, 8, size)
    weights = [np.zeros([1, 4 * size, depth], np.float32) for depth in (1, size)]
    first = net.input(np.ones([1, 1, size], np.float32))
    operands = [net.input([1000, 1, 1]), *weights, bias.reshape(1, -1), None, None, first]
    net.output(net.op("LSTM", *operands, hidden_size=size, outputs=3)[2])
    assert "recurrent 1," in fused(net, "")
