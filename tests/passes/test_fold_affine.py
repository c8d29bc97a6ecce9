"""BatchNorm, scales and shifts move into the convolution before them, where that is right."""

import numpy as np
import pytest

from support import Net
from support.plans import steps_of

ARITHMETIC = {"add", "sub", "mul", "div"}


def any_convolution(net):
    rng = net.rng
    rank, group = rng.integers(1, 4), int(rng.choice([1, 1, 2, 3]))
    depth, channels = (group * rng.integers(1, 5, 2)).tolist()
    x = net.input([2, depth, *rng.integers(3, 6, rank)])
    kernel, bias = int(rng.integers(1, 4)), rng.random() < 0.5
    if rng.random() < 0.5:
        return net.conv(x, channels, kernel, group=group, bias=bias)
    weights = net.random([depth, channels // group, *[kernel] * rank], 0.3)
    operands = [weights, net.random([channels])] if bias else [weights]
    return net.op("ConvTranspose", x, *operands, group=group, strides=[2] * rank)


def any_affine_step(net, x):
    rng = net.rng
    kind = rng.choice(["BatchNormalization", "Add", "Sub", "Mul", "Div"])
    if kind == "BatchNormalization":
        return net.batch_norm(x)
    _, channels, *extent = net.shape(x)
    ones = [1] * len(extent)
    shape = [[], [1], [channels, *ones], [1, channels, *ones]][rng.integers(4)]
    constant = np.asarray(rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape), np.float32)
    if kind != "Div" and rng.random() < 0.5:
        return net.op(str(kind), constant, x)
    return net.op(str(kind), x, constant)


@pytest.mark.seeds(60)
def test_a_chain_folds_away(device, rng):
    net = Net(rng)
    x = any_convolution(net)
    for _ in range(rng.integers(1, 5)):
        x = any_affine_step(net, x)
    device.check(net.output(x))
    assert not ARITHMETIC & set(steps_of(net))


@pytest.mark.parametrize(
    ("kind", "shape", "constant_first"),
    [
        ("Mul", [4], False),  # along the width, which equals the channels here
        ("Add", [4, 1], False),
        ("Mul", [2, 4, 1, 1], False),  # widens the batch
        ("Add", [1, 1, 4, 1, 1], False),  # adds an axis
        ("Div", [4, 1, 1], True),
    ],
)
def test_other_constants_stay(device, rng, kind, shape, constant_first):
    net = Net(rng)
    x = net.op("Conv", net.input([1, 4, 4, 4]), net.random([4, 4, 1, 1], 0.1), np.full(4, 4, "f"))
    operands = [x, rng.uniform(1, 2, shape).astype(np.float32)]
    device.check(net.output(net.op(kind, *operands[:: -1 if constant_first else 1])))
    assert kind.lower() in steps_of(net)


@pytest.mark.parametrize("is_output", [False, True])
def test_a_value_that_is_needed_elsewhere_is_kept(device, rng, is_output):
    net = Net(rng)
    x = net.conv(net.input([1, 4, 5, 5]), 6, 3)
    device.check(net.output(net.batch_norm(x), x if is_output else net.op("Relu", x)))


def test_shared_weights_are_not_rewritten(device, rng, tmp_path):
    net = Net(rng)
    x, weights = net.input([1, 4, 5, 5]), net.constant(net.random([4, 4, 1, 1], 0.5))
    first = net.batch_norm(net.op("Conv", x, weights))
    alias = net.op("Reshape", weights, [4, 4, 1, 1])
    net.output(net.batch_norm(net.op("Conv", first, alias)), net.op("Conv", x, weights))
    path = tmp_path / "shared.onnx"
    path.write_bytes(net.serialize())
    device.check(path, net.feeds)  # a session that opens the file rewrites weights in place


def test_weights_that_are_inputs_stay(device, rng):
    net = Net(rng)
    device.check(net.output(net.batch_norm(net.conv(net.input([1, 4, 5, 5]), 6, 3, fed=True))))


@pytest.mark.parametrize(("kind", "factor"), [("Div", 0.0), ("Mul", np.inf), ("Add", np.nan)])
def test_constants_that_are_not_finite_stay(device, rng, kind, factor):
    net = Net(rng)
    device.check(net.output(net.op(kind, net.conv(net.input([1, 4, 3, 3]), 4), factor)))


@pytest.mark.parametrize("factor", [1e6, 1e-7])
def test_weights_stay_within_float16(device, rng, factor):
    net = Net(rng)
    device.check(net.output(net.op("Mul", net.conv(net.input([1, 8, 4, 4]), 8), factor)))


@pytest.mark.parametrize(("mean", "steps"), [(2, ["mul", "add"]), (1e5, ["sub", "mul", "add"])])
def test_batch_norm_by_itself_subtracts_only_a_large_mean(device, rng, mean, steps):
    net = Net(rng)
    x = net.random([1, 4, 5, 5]) + np.float32(mean)
    scale, bias, means, variance = (np.full(4, k, np.float32) for k in (0.3, 1, mean, 1))
    net.output(
        net.op("BatchNormalization", net.input(x), scale, bias, means, variance, epsilon=0.0)
    )
    device.check(net, expected=[(x - np.float32(mean)) * scale[0] + 1])
    assert steps_of(net) == steps
