"""Winograd's method over the planes of a volume."""

import numpy as np
import pytest

from support import REFERENCE, Net
from support.draw import between, pick


@pytest.fixture(autouse=True)
def _only_cpus(device):
    if device.name != "cpu":
        pytest.skip("only the CPU has this kernel")


def _assert_uses_winograd(device, net):
    layers = device.session(net).profile(net.feeds, timed=False)
    # Where bf16 is quick, direct products may win.
    assert device.precision != "fp32" or any(x.kernel.startswith("winograd") for x in layers)


@pytest.mark.seeds(8)
def test_any_window_in_depth(device, rng):
    net = Net(rng)
    planes, side, groups = pick(rng, 1, 2, 3, 3, 5), pick(rng, 3, 3, 5), pick(rng, 1, 1, 2)
    stride, dilation = pick(rng, 1, 1, 2), pick(rng, 1, 1, 2)
    depth = (planes - 1) * dilation + between(rng, 1, 3)
    sizes = [depth, between(rng, 11, 12), between(rng, 15, 16)]
    x = net.input([between(rng, 1, 2), groups * pick(rng, 24, 35), *sizes])
    pads = [between(rng, 0, 3), side // 2, side // 2, between(rng, 0, 1), side // 2, side // 2]
    window = {"dilations": [dilation, 1, 1], "pads": pads}
    y = net.conv(
        x, groups * pick(rng, 32, 70), [planes, side, side], [stride, 1, 1], groups, **window
    )
    net.output(net.op("Tanh", net.op("Add", y, net.input(net.shape(y)))))
    _assert_uses_winograd(device, net)
    device.check(net, least_scale=4)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e9])
def test_a_wild_value_stays_in_its_window(device, rng, value):
    if device.precision != "fp32":
        pytest.skip("the bound is for fp32")
    net = Net(rng)
    volume = net.random([1, 32, 5, 12, 12])
    volume[0, 7, 2, 5, 6] = value
    net.output(net.conv(net.input(volume), 32, 3))
    _assert_uses_winograd(device, net)
    (result,), (expected,) = device.run(net), REFERENCE.run(net)
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
