"""Convolutions and matrix products over random parameters."""

import math

import pytest

from support import Net, draw
from support.draw import between, chance, near_tile, pick


def check_convolution(device, rng, depth, filters, group=1, rank=2, window=None, **options):
    kernel, strides, dilations, pads = window or draw.window(rng, rank)
    padding = {"pads": pads}
    if max(dilations) == 1 and min(kernel) >= max(strides) and chance(rng, 0.2):
        padding, pads = {"auto_pad": pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")}, [0] * 2 * rank
    net = Net(rng)
    pixels = min(device.budget // (depth // group * filters * math.prod(kernel)), 4000)
    x = draw.image(net, depth, pixels, rank, draw.least_input(kernel, dilations, pads))
    options |= {"bias": chance(rng, 0.7), "dilations": dilations, **padding}
    y = net.conv(x, filters, kernel, strides, group, **options)
    device.check(draw.finish(net, draw.activation(net, y) if chance(rng) else y))


@pytest.mark.seeds(24)
def test_convolution(device, rng):
    check_convolution(device, rng, near_tile(rng, 140), near_tile(rng))


@pytest.mark.seeds(16)
def test_3x3_convolution(device, rng):
    window = ([3, 3], [pick(rng, 1, 1, 2)] * 2, [1, 1], [pick(rng, 0, 1, 1)] * 4)
    check_convolution(device, rng, draw.channels(rng, 80), draw.channels(rng), window=window)


@pytest.mark.seeds(16)
def test_1x1_convolution(device, rng):
    window = ([1, 1], [pick(rng, 1, 1, 2)] * 2, [1, 1], [0] * 4)
    check_convolution(device, rng, near_tile(rng), near_tile(rng), window=window)


@pytest.mark.seeds(6)
def test_deep_convolution(device, rng):
    """Few pixels and a long sum, which devices split."""
    kernel, depth = pick(rng, (1, 1024), (1, 2056), (1, 1001), (3, 512), (3, 328))
    window = ([kernel] * 2, [1, 1], [1, 1], [kernel // 2] * 4)
    check_convolution(device, rng, depth, near_tile(rng, 140), window=window)


@pytest.mark.seeds(8)
def test_stem(device, rng):
    kernel, stride = pick(rng, (7, 2), (3, 2), (3, 1), (4, 4), (6, 2), (5, 1), (16, 16))
    window = ([kernel] * 2, [stride] * 2, [1, 1], [pick(rng, 0, (kernel - 1) // 2)] * 4)
    check_convolution(device, rng, pick(rng, 3, 3, 1, 4), draw.channels(rng, 96), window=window)


@pytest.mark.seeds(8)
def test_1d_and_3d_convolution(device, rng):
    rank, group = pick(rng, 1, 3), pick(rng, 1, 1, 2)
    window = draw.window(rng, rank, (1, 2, 3, 3) if rank == 3 else (1, 3, 5, 11))
    depth, filters = group * near_tile(rng, 40), group * near_tile(rng, 40)
    check_convolution(device, rng, depth, filters, group, rank, window)


@pytest.mark.seeds(12)
def test_grouped_convolution(device, rng):
    group, width = pick(rng, 2, 3, 4, 8, 32), pick(rng, 2, 3, 4, 8, 16, 24)
    check_convolution(device, rng, group * width, group * pick(rng, width, width, 1, 5), group)


@pytest.mark.seeds(4)
def test_convolution_with_run_time_weights(device, rng):
    group = pick(rng, 1, 1, 2)
    depth, filters = group * near_tile(rng, 70), group * near_tile(rng, 70)
    check_convolution(device, rng, depth, filters, group, fed=True)


@pytest.mark.seeds(20)
def test_depthwise(device, rng):
    depth, rank = near_tile(rng), pick(rng, 2, 2, 2, 2, 2, 1, 3)
    window = draw.window(rng, rank, (2, 3) if rank == 3 else (1, 2, 3, 3, 3, 5, 5, 7, 9))
    filters = depth * pick(rng, 1, 1, 1, 1, 2, 3)
    check_convolution(device, rng, depth, filters, depth, rank, window, fed=chance(rng, 0.3))


@pytest.mark.seeds(12)
def test_transposed_convolution(device, rng):
    rank, group = pick(rng, 2, 2, 2, 1, 3), pick(rng, 1, 1, 2, 16)
    kernel, strides, dilations, pads = draw.window(rng, rank, (1, 2, 2, 3, 4))
    depth, filters = (1, 1) if group == 16 else (near_tile(rng, 70), near_tile(rng, 70))
    fan_in = depth * math.prod(kernel)
    net = Net(rng)
    pixels = min(device.budget // (fan_in * filters * group * math.prod(strides)), 400)
    x = draw.image(net, depth * group, pixels, rank, least=max(pads) * 2 + 1)
    y = net.op(
        "ConvTranspose",
        x,
        net.random([depth * group, filters, *kernel], fan_in**-0.5),
        *[net.random([filters * group])][: pick(rng, 0, 1)],
        group=group,
        strides=strides,
        dilations=dilations,
        pads=pads,
        output_padding=[between(rng, 0, stride - 1) for stride in strides],
    )
    device.check(draw.finish(net, draw.activation(net, y)))


@pytest.mark.seeds(12)
def test_matmul(device, rng):
    rows, depth, columns = near_tile(rng, 140), pick(rng, near_tile(rng), 1000), near_tile(rng, 140)
    left, right = pick(rng, ([], []), ([3], []), ([2, 2], [2, 2]), ([2, 1], [3]), ([], [2]))
    rows = max(min(rows, device.budget // (depth * columns * 4)), 1)
    net = Net(rng)
    a, b = net.input([*left, rows, depth]), net.random([*right, depth, columns], depth**-0.5)
    y = net.op("MatMul", a, net.input(b) if chance(rng) else b)
    if chance(rng):
        y = net.activation(net.op("Add", y, net.random([columns])), pick(rng, None, "Gelu"))
    device.check(net.output(y))


@pytest.mark.seeds(6)
def test_gemm(device, rng):
    rows, depth, columns = pick(rng, 1, 1, 3, 64), pick(rng, 7, 64, 520), pick(rng, 1, 10, 100)
    flips = {"transA": pick(rng, 0, 0, 1), "transB": pick(rng, 0, 1, 1)}
    net = Net(rng)
    a = net.input([depth, rows] if flips["transA"] else [rows, depth])
    b = net.random([columns, depth] if flips["transB"] else [depth, columns], depth**-0.5)
    c = net.random(pick(rng, [columns], [rows, 1], [rows, columns], []))
    scales = {"alpha": pick(rng, 1.0, -0.5), "beta": pick(rng, 1.0, 2.0)}
    device.check(net.output(net.op("Gemm", a, b, c, **flips, **scales)))
