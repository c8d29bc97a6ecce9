"""GroupNorm's spellings become one node on the image."""

import numpy as np
import pytest

from support import Net
from support.devices import CPU
from support.plans import steps_of

GROUPS, CHANNELS = 3, 12


def as_one_operator(net, x, dtype):
    scale, shift = net.random([2, CHANNELS]).astype(dtype)
    return net.op("GroupNormalization", x, scale, shift, num_groups=GROUPS)


def _as_instances(net, x, dtype):
    scale, shift = net.random([2, GROUPS]).astype(dtype)
    return net.op("InstanceNormalization", net.op("Reshape", x, [0, GROUPS, -1]), scale, shift)


def as_pytorch_spells_it(net, x, dtype):
    return net.op("Reshape", _as_instances(net, x, dtype), net.shape(x))


def then_flattened(net, x, dtype):
    return net.op("Reshape", _as_instances(net, x, dtype), [0, CHANNELS, -1])


def then_scaled_by_column(net, x, dtype):
    return net.op(
        "Mul", as_one_operator(net, x, dtype), net.random(net.shape(x)[-1:]).astype(dtype)
    )


def of_a_crop(net, x, dtype):
    return as_one_operator(net, net.op("Slice", x, [1], [-1], [-1]), dtype)


SPELLINGS = [
    as_one_operator,
    as_pytorch_spells_it,
    then_flattened,
    then_scaled_by_column,
    of_a_crop,
]


@pytest.mark.parametrize("sizes", [[5, 7], [3, 2, 6]], ids=["image", "volume"])
@pytest.mark.parametrize("after_a_layer", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_group_norm_is_one_node(device, rng, spelling, after_a_layer, sizes):
    net = Net(rng)
    x = net.input([2, CHANNELS, *sizes])
    net.output(spelling(net, net.conv(x, CHANNELS) if after_a_layer else x, np.float32))
    device.check(net)
    assert ("group_norm" in steps_of(net, device=device)) == (device.name != "reference")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_plain_implementation(rng, spelling):
    net = Net(rng)
    net.output(spelling(net, net.input(rng.standard_normal([2, CHANNELS, 5, 7])), np.float64))
    layers = CPU.session(net).profile(net.feeds, timed=False)
    assert ("group_norm", "plain") in [(layer.operators, layer.kernel) for layer in layers]
    np.testing.assert_allclose(CPU.run(net)[0], CPU.expect(net, net.feeds)[0], atol=1e-12)
