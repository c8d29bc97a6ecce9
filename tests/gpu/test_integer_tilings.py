"""The tensor cores' kernels give the very bytes of exact arithmetic, however a layer is divided."""

import numpy as np
import pytest

from cpu.quantized import QuantizedNet, transposed
from support import REFERENCE
from support.draw import between, chance, pick

from .test_tilings import is_hopper


@pytest.fixture
def exact(device, monkeypatch):
    """Checks a net with some choices forced, and returns the names of its kernels."""
    if not device.is_gpu or device.precision != "fp16" or not device.tier.startswith("sm_"):
        pytest.skip("the device has no tensor cores, or is tested at its other precision")

    def check(net, tuning):
        print(net, tuning)  # pytest shows them if the test fails
        monkeypatch.setenv("CONVOLT_GPU_TUNING", f"{tuning} exact_floats=0")
        session = device.session(net)
        kernels = " | ".join(layer.kernel for layer in session.profile(net.feeds, timed=False))
        for result, wanted in zip(session.run(None, net.feeds), REFERENCE.run(net), strict=True):
            np.testing.assert_array_equal(result, wanted, kernels, strict=True)
        return kernels

    return check


def _image(net, device, channels, many=False):
    """With `many`, each block of the GPU gets several tiles."""
    batch = (2 if device.emulated else 40) if many else between(net.rng, 1, 2)
    size = (25, 31) if many else (5, 19)
    return net.source([batch, channels, between(net.rng, *size), between(net.rng, *size)])


def _layer(net, x, *arguments, **options):
    y = net.qconv(x, *arguments, **options)
    return net.dq(net.activation(y, pick(net.rng, None, "Relu", "Relu6")))


@pytest.mark.seeds(24)
def test_any_tile(device, rng, exact):
    net = QuantizedNet(rng)
    x = _image(net, device, pick(rng, 24, 64, 70, 128, 200))
    y = net.qconv(x, pick(rng, 128, 150, 250), pick(rng, 1, 3), pick(rng, 1, 2), usual=False)
    tile = f"{between(rng, 1, 2)},{pick(rng, '1,32', '2,32', '1,64', '2,64', '1,96')},1,"
    assert tile in exact(net.ending(y), f"gemm={tile}{between(rng, 1, 3)}")


@pytest.mark.seeds(8)
def test_narrow_groups_are_merged(device, rng, exact):
    net, groups = QuantizedNet(rng), pick(rng, 2, 3, 8)
    x = _image(net, device, groups * pick(rng, 5, 8, 16, 24))
    y = net.qconv(x, groups * pick(rng, 6, 8, 16, 64), 3, group=groups)
    assert "mma" in exact(net.ending(y), "gemm=1,1,64")


@pytest.mark.seeds(8)
def test_three_taps_share_a_strip(device, rng, exact):
    net, split = QuantizedNet(rng), between(rng, 1, 2)
    x = net.source([between(rng, 1, 3), 128 * split, between(rng, 1, 9), between(rng, 1, 12)])
    y = net.qconv(_layer(net, x, 64, pick(rng, 3, (1, 3))), 8)
    m_tiles = 1 if is_hopper(device) and split > 1 else between(rng, 1, 2)
    tuning = f"gemm=1,{m_tiles},{pick(rng, 32, 64)},{split},0,0,0,1 cascade_nodes=1"
    assert "strips" in exact(net.ending(y), tuning)


@pytest.mark.seeds(8)
def test_k_shared_by_blocks(device, rng, exact):
    net = QuantizedNet(rng)
    y = net.qconv(_image(net, device, pick(rng, 128, 150)), pick(rng, 72, 128), 3)
    tile = f"{between(rng, 1, 2)},1,{pick(rng, 32, 64)},{pick(rng, 2, 4, 8)}"
    assert tile in exact(net.ending(y), f"gemm={tile}")


@pytest.mark.seeds(6)
def test_blocks_that_go_on_to_further_tiles(device, rng, exact):
    net = QuantizedNet(rng)
    x = _image(net, device, pick(rng, 22, 64, 128), many=True)
    kernels = exact(net.ending(net.qconv(x, 8, pick(rng, 1, 3, (1, 5)))), "gemm=1,1,32,1,1,1")
    assert ("staged" if is_hopper(device) else "resident") in kernels


@pytest.mark.seeds(16)
def test_a_stem(device, rng, exact):
    """It takes in the rounding of a float image."""
    net = QuantizedNet(rng)
    x = _image(net, device, between(rng, 1, 4))
    y = net.qconv(x, pick(rng, 16, 48, 64, 100), between(rng, 2, 7), pick(rng, 1, 2, 2, 4))
    band = f"4,{pick(rng, 7, 16)},{between(rng, 1, 2)},{pick(rng, 32, 64)}"
    assert f"band {band}" in exact(net.ending(y), f"band={band}")


@pytest.mark.seeds(24)
def test_bottleneck_in_registers(device, rng, exact):
    net, many = QuantizedNet(rng), chance(rng, 0.25)
    width = 32 if many else pick(rng, 20, 64, 96, 128, 192)
    y = _layer(net, _image(net, device, width, many), width, pick(rng, 3, 3, 1), usual=True)
    y = net.qconv(y, pick(rng, 72, 128) if many else pick(rng, 400, 448, 512))
    y = net.dq(net.op("Relu", net.op("Add", y, net.source(net.shape(y)))))
    z = net.q(net.qconv(y, pick(rng, 12, 40, 64)))
    net.output(z, *[net.q(net.qconv(y, 8, 3))] * between(rng, 0, 1))
    assert "cascade" in exact(net, f"cascade_nodes={between(rng, 2, 3)},1")


@pytest.mark.seeds(24)
def test_band(device, rng, exact):
    net, is_stem = QuantizedNet(rng), chance(rng)
    x = _image(net, device, between(rng, 1, 4) if is_stem else pick(rng, 16, 36, 80, 128))
    first, channels = (between(rng, 2, 7), between(rng, 1, 2)) * is_stem, pick(rng, 30, 64, 96, 150)
    y = _layer(net, x, channels, *first)
    stride = between(rng, 1, 2)
    if chance(rng, 0.7):
        y = _layer(net, y, channels, pick(rng, 3, 5), stride, group=channels, usual=False)
    else:
        y = net.op("MaxPool", y, kernel_shape=[3, 3], strides=[stride] * 2, pads=[1] * 4)
        y = net.dq(y)
    band = f"4,{pick(rng, 4, 8)},2,{pick(rng, 32, 64)},"
    tuning = f"band={band}2,{between(rng, 1, 2)},2 band_nodes={between(rng, 3, 4)},1"
    assert f"band {band}" in exact(net.ending(net.qconv(y, pick(rng, 20, 48))), tuning)


@pytest.mark.seeds(8)
def test_mean_from_the_totals_of_bands(device, rng, exact):
    net = QuantizedNet(rng)
    y = _layer(net, net.source([2, 16, 8, pick(rng, 4, 32)]), 44)
    y = _layer(net, y, 44, 3, between(rng, 1, 2), group=44)
    mean = net.dq(net.op("GlobalAveragePool", y))
    gate = _layer(net, _layer(net, mean, 10), 44) if chance(rng) else mean
    kernels = exact(net.ending(net.qconv(net.dq(net.op("Mul", y, gate)), 16)), "")
    assert "+ excitation" in kernels or "+ reduce" in kernels


@pytest.mark.seeds(12)
def test_an_excitation_scales_its_image(device, rng, exact):
    """With many channels a cluster shares them, and a large image is scaled in parts."""
    net, channels = QuantizedNet(rng), pick(rng, 24, 44, 72, 200, 480)
    width, batch = pick(rng, 4, 32) if channels < 200 else 4, 2 if device.emulated else 70
    y = _layer(net, net.source([pick(rng, 1, batch), 16, 8, width]), channels)
    y = net.dq(net.qconv(y, channels, 3, group=channels))
    mean = net.dq(net.op("GlobalAveragePool", y))
    gate = net.qconv(_layer(net, mean, pick(rng, 6, 20, 90)), channels)
    scaled = net.dq(net.op("Mul", *[y, net.dq(gate)][:: pick(rng, 1, -1)]))
    if chance(rng, 0.3):
        scaled = net.dq(net.op("Add", scaled, y))
    net.output(net.q(net.qconv(scaled, 16)))
    assert "+ excitation | elementwise" not in exact(net, "")


@pytest.mark.seeds(8)
def test_each_phase_of_a_transposed_layer_has_its_own_zero(rng, exact):
    assert "mma" in exact(transposed(rng), f"gemm=1,1,{pick(rng, 32, 64)},{between(rng, 1, 2)}")


@pytest.mark.parametrize("tiling", ["2,1", "1,2"])
@pytest.mark.seeds(2)
def test_a_producer_feeds_pairs_of_chunks(device, rng, exact, tiling):
    """The weights are too many to stay, and each block goes on to further tiles."""
    if device.tier != "sm_90":
        pytest.skip("it takes wgmma")
    net = QuantizedNet(rng)
    x = net.source([1 if device.emulated else 30, 128, 25, between(rng, 22, 30)])
    y = net.qconv(_layer(net, x, 128, 3), 512)
    y = net.dq(net.op("Relu", net.op("Add", y, net.source(net.shape(y)))))
    net.output(net.q(net.qconv(y, 128)), net.q(net.qconv(y, 8)))
    assert "pairs producer" in exact(net, f"cascade={tiling} cascade_nodes={between(rng, 2, 3)},1")


def test_a_sum_that_is_read_twice_keeps_its_offset_apart(rng, exact):
    net = QuantizedNet(rng)
    x, weights = net.integers([1, 3, 9, 9], np.uint8), net.integers([32, 3, 3, 3], np.int8)
    sums = net.op("ConvInteger", net.input(x), weights)
    offsets = rng.integers(-9999, 9999, [32, 1, 1], np.int32)
    net.output(net.op("Max", net.op("Add", sums, offsets), sums))
    assert exact(net, "").startswith("band")
