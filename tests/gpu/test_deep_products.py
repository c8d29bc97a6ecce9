"""Hopper's kernel for deep products, in each of its tilings."""

import numpy as np
import pytest

from cpu.quantized import QuantizedNet
from operators.test_float8 import ZERO, halves, linear, rounded, to_float8
from support import REFERENCE, Net
from support.draw import between, pick

pytestmark = pytest.mark.sampled_on("cuda-sm90-fp16")

# Consumers that share a tile, M-tiles and columns.
TILES = [(1, 1, 32), (1, 2, 192), (1, 1, 256), (2, 2, 64), (2, 1, 96), (3, 1, 128)]
# These leave registers for integers' constants, or for FP8's second set of sums.
NARROW_TILES = [(1, 1, 32), (1, 1, 192), (2, 2, 64), (2, 1, 96), (3, 1, 128)]


def draw_tiling(rng, strips, tiles):
    """Its entry for CONVOLT_GPU_TUNING, and its name in a profile."""
    kind = pick(rng, "plain", "cluster", "resident")
    tile = (between(rng, 1, 2), 1, 32) if kind == "resident" else pick(rng, *tiles)
    name = ",".join(map(str, (*tile, 1 + (kind == "cluster"))))
    tuning = f"deep={name},{strips},{kind == 'resident':d}"
    name += ("", " strips", " planes")[strips] + " resident" * (kind == "resident")
    return f"{tuning} cascade_nodes=1", f"deep {name}"


@pytest.fixture
def deep(device, monkeypatch):
    if device.tier != "sm_90" or device.precision != "fp16":
        pytest.skip("the kernel is for fp16 on Hopper")

    def check(net, strips=0, tiles=TILES):
        tuning, name = draw_tiling(net.rng, strips, tiles)
        monkeypatch.setenv("CONVOLT_GPU_TUNING", f"{tuning} exact_floats=0")
        session = device.session(net)
        if isinstance(net, QuantizedNet):
            np.testing.assert_array_equal(session.run(None, net.feeds), REFERENCE.run(net), name)
        else:
            device.check(net, session=session)
        assert name in [layer.kernel for layer in session.profile(net.feeds, timed=False)]

    return check


@pytest.mark.seeds(10)
def test_matrix_product(device, rng, deep):
    """Every block gets several tiles, and the last ones are not whole."""
    net = Net(rng)
    rows = between(rng, 700, 1500) * (1 if device.emulated else 60)
    y = net.linear(net.input([rows, pick(rng, 40, 64, 100, 328)]), pick(rng, 64, 70, 264))
    net.output(net.op("Add", net.op("Gelu", y), net.input(net.shape(y))))
    deep(net)


@pytest.mark.seeds(10)
def test_windows(device, rng, deep):
    net = Net(rng)
    extent = [between(rng, 7, 12) for _ in range(between(rng, 1, 3))]
    batch = between(rng, 1, 3) * (1 if device.emulated else 40)
    x = net.input([batch, pick(rng, 20, 64, 88) if len(extent) < 3 else 40, *extent])
    kernel, stride, dilation = rng.integers(1, [[4], [4], [3]], (3, len(extent))).tolist()
    pads = rng.integers(0, 3, 2 * len(extent)).tolist()
    net.output(net.conv(x, pick(rng, 24, 72), kernel, stride, dilations=dilation, pads=pads))
    deep(net)


@pytest.mark.seeds(10)
def test_taps_share_a_strip(device, rng, deep):
    """With a NaN at the end of a line, which the next line's windows must not see."""
    net = Net(rng)
    extent = [between(rng, 5, 11) for _ in range(between(rng, 1, 3))]
    channels = pick(rng, 32, 64, 112) if len(extent) < 3 else 24
    image = net.random([2 if device.emulated else 300, channels, *extent])
    image[0, 5, ..., -1] = np.nan
    dilation = between(rng, 1, 2)
    pads = [dilation * between(rng, 0, 1) if extent[-1] > 8 else dilation] * 2 * len(extent)
    net.output(net.conv(net.input(image), 40, 3, dilations=dilation, pads=pads))
    deep(net, between(rng, 1, min(2, len(extent))))


@pytest.mark.parametrize("strips", [0, 1, 2])
@pytest.mark.parametrize("axes", [2, 3])
def test_each_block_has_one_tile(device, rng, deep, axes, strips):
    """Loops are then unrolled, and the assembler sees other code."""
    net = Net(rng)
    extent = [4] * axes if device.emulated else [(56, 56), (18, 18, 18)][axes - 2]
    net.output(net.conv(net.input([1, 64, *extent]), 128, 3))
    for tile in (2, 1, 128), (1, 1, 128):
        deep(net, strips, [tile])


@pytest.mark.seeds(20)
def test_integers_are_exact(device, rng, deep):
    """With any zero point, which is what the padding must count as."""
    net, strips = QuantizedNet(rng), between(rng, 0, 2)
    extent = [between(rng, 5, 13) for _ in range(pick(rng, 2, 2, 3))]
    channels = pick(rng, 24, 128, 150) if len(extent) < 3 else 40
    x = net.source([2 if device.emulated else 30, channels, *extent])
    kernel, stride = (3, 1) if strips else (pick(rng, 1, 3), between(rng, 1, 2))
    deep(net.ending(net.qconv(x, pick(rng, 40, 128), kernel, stride)), strips, NARROW_TILES)


@pytest.mark.seeds(4)
@pytest.mark.parametrize("depth", [200, 2200])
def test_float8(device, rng, deep, depth):
    net = Net(rng)
    x = halves(net, [between(rng, 100, 300) * (1 if device.emulated else 30), depth])
    deep(net.output(linear(net, x, pick(rng, 72, 192), 2**-6)), tiles=NARROW_TILES)


@pytest.mark.parametrize("transposed", [0, 1])
def test_float8_sums_of_one_sign_do_not_come_out_low(device, rng, monkeypatch, transposed):
    if device.tier != "sm_90":
        pytest.skip("only Hopper's sums are narrow")
    net, weights = Net(rng), rng.uniform(-1, 1, (1024, 64)).astype(np.float32)
    weights[:, 37] = np.abs(weights[:, 37])
    weights = to_float8(weights.T.copy() if transposed else weights)
    x = rounded(net, net.input(rng.uniform(0, 1, (200, 1024)).astype(np.float32)), 2**-6)
    dequantized = net.op("DequantizeLinear", weights, np.float32(1), ZERO)
    net.output(net.op("Gemm", x, dequantized, transB=transposed))
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "deep=1,1,64,1 exact_floats=0")
    session = device.session(net)
    assert "deep" not in session.profile(net.feeds, timed=False)[-1].kernel
    ratios = session.run(None, net.feeds)[0][:, 37] / REFERENCE.run(net)[0][:, 37]
    assert abs(ratios.mean() - 1) < 1e-3
