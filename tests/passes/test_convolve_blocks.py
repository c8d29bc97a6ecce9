"""A convolution of a photo's blocks of pixels reads the photo itself."""

import numpy as np
import pytest

from cpu.quantized import QuantizedNet, assert_exact
from support import Net
from support.draw import between, chance, pick


def _sliced(net, image, corners, size=2):
    ends = net.shape(image)[2:]
    parts = [net.op("Slice", image, list(at), ends, [2, 3], [size] * 2) for at in corners]
    return net.op("Concat", *parts, axis=1)


def _blocks(net, size):
    rng, channels = net.rng, between(net.rng, 1, 4)
    image = net.input([between(rng, 1, 2), channels, 5 * size, 7 * size])
    if size == 2 and chance(rng):
        return _sliced(net, image, rng.permutation([(0, 0), (1, 0), (0, 1), (1, 1)]).tolist())
    x = net.op("SpaceToDepth", image, blocksize=size)
    return net.op("Gather", x, rng.permutation(channels * size**2), axis=1) if chance(rng) else x


def _operators(net, gpu):
    return [layer.operators for layer in gpu.session(net).profile(net.feeds, timed=False)]


@pytest.mark.seeds(12)
def test_no_block_is_copied(gpu, rng):
    size, kernel, stride = pick(rng, (2, 3, 1), (2, 3, 2), (2, 1, 1), (3, 2, 1), (4, 2, 1))
    pads = [between(rng, 0, kernel - 1) for _ in range(4)]
    if chance(rng):
        net = Net(rng)
        net.output(net.conv(_blocks(net, size), 16, kernel, strides=[stride] * 2, pads=pads))
        gpu.check(net)
    else:
        net = QuantizedNet(rng, np.uint8)
        net.output(net.q(net.qconv(net.dq(_blocks(net, size)), 16, kernel, stride, pads=pads)))
        assert_exact([gpu], net)
    layers = gpu.session(net).profile(net.feeds, timed=False)
    moved = [tuple(x.shape) for x in layers if "copy" in x.operators or "gather" in x.operators]
    # fp32 has no stem kernel, so any first layer's image may be put in channels-last order.
    (image,) = net.feeds.values()
    assert moved == [] or (gpu.precision == "fp32" and moved == [image.shape])


@pytest.mark.parametrize("kind", ["repeated", "two images", "wide filter"])
def test_other_cuts_are_left_alone(gpu, rng, kind):
    net, corners = Net(rng), [(0, 0), (1, 0), (0, 1), (1, 1)]
    image = net.input([1, 3, 12, 12])
    if kind == "two images":
        halves = (
            _sliced(net, image, corners[:2]),
            _sliced(net, net.input([1, 3, 12, 12]), corners[2:]),
        )
        x = net.op("Concat", *halves, axis=1)
    else:
        x = _sliced(net, image, corners[:3] + corners[:1] if kind == "repeated" else corners)
    net.output(net.conv(x, 8, 5 if kind == "wide filter" else 3))
    assert "copy" in _operators(net, gpu)
    gpu.check(net)
