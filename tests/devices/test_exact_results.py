"""Results that have one right value, which a kernel's rounding must not move."""

import numpy as np
import pytest

from support import REFERENCE, Net


def spelled_norm(net, x):
    centred = net.op("Sub", x, net.op("ReduceMean", x, [-1]))
    deviation = net.op("Sqrt", net.op("ReduceMean", net.op("Mul", centred, centred), [-1]))
    return net.op("Div", centred, net.op("Add", deviation, 1e-9))


def ones(net, x, axis=1):
    return np.ones(net.shape(x)[axis], np.float32)


# Each takes an image, and normalises over no more than one sample.
NORMS = {
    "layer": lambda net, x: net.op("LayerNormalization", x, ones(net, x, -1), epsilon=1e-12),
    "instance": lambda net, x: net.op(
        "InstanceNormalization", x, ones(net, x), 0 * ones(net, x), epsilon=1e-12
    ),
    "group": lambda net, x: net.op(
        "GroupNormalization", x, ones(net, x), 0 * ones(net, x), num_groups=2, epsilon=1e-12
    ),
    "spelled": spelled_norm,
}


@pytest.mark.parametrize("shape", [[6, 3, 768], [20, 7, 11], [2, 333, 401]], ids=str)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_of_constants_is_zero(device, norm, channels_last, shape):
    levels = np.float32([0.1, 3.3, -1234.567])
    net = Net()
    x = net.input(np.tile(levels[:, None, None, None], [1, *shape]))
    x = net.op("MaxPool", x, kernel_shape=[1, 2]) if channels_last else x
    (result,) = device.run(net.output(NORMS[norm](net, x)))
    assert np.abs(result).max() == 0


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("kernel", [3, 5])
def test_quantised_ties_round_to_even(device, rng, kernel, fed):
    if device.precision != "fp32":
        pytest.skip("the sums are rounded on purpose")
    net = Net(rng)
    x = net.input(rng.integers(-20, 20, [1, 32, 20, 20], np.int8))
    weights = rng.integers(-7, 8, [32, 32, kernel, kernel], np.int8)
    sums = net.op(
        "Conv",
        net.op("DequantizeLinear", x, 2.0**-4),
        net.op("DequantizeLinear", net.input(weights) if fed else weights, 2.0**-3),
    )
    net.output(net.op("QuantizeLinear", sums, 2.0**-2, np.array(3, np.int8)))
    np.testing.assert_array_equal(device.run(net)[0], REFERENCE.run(net)[0])
