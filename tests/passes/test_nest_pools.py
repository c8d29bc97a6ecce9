"""Each of an image's max pools is made of the next smaller one."""

import numpy as np
import pytest

from support import REFERENCE, Net
from support.devices import CPU
from support.draw import between, pick


def _pool(net, x, size, **attributes):
    rank = len(net.shape(x)) - 2
    attributes.setdefault("pads", [size // 2] * 2 * rank)
    return net.op("MaxPool", x, kernel_shape=[size] * rank, **attributes)


@pytest.mark.seeds(12)
def test_pools_of_one_image_in_any_order(device, rng):
    net = Net(rng)
    shape = [2, 8, *(between(rng, 1, 15) for _ in range(pick(rng, 1, 2, 2)))]
    x = net.input(rng.integers(-999, 999, shape).astype(np.float32))
    pools = [_pool(net, x, int(size)) for size in rng.choice([3, 5, 9, 13], 4)]
    others = _pool(net, x, 3, strides=[2] * (len(shape) - 2)), _pool(net, x, 4)
    net.output(net.op("Concat", x, *pools, axis=1), *others)
    for result, wanted in zip(device.run(net), REFERENCE.run(net), strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_a_pyramid_takes_small_windows():
    def arithmetic(sizes):
        net = Net()
        x = net.input([1, 8, 20, 20])
        net.output(*(_pool(net, x, size) for size in sizes))
        layers = CPU.session(net).profile(net.feeds, timed=False)
        return sum(layer.arithmetic for layer in layers if layer.operators == "pool")

    assert arithmetic([13, 5, 9]) == 3 * arithmetic([5]) < arithmetic([13])
