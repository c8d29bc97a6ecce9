"""Convolutions of one input that are added become one, where one kernel covers the others."""

import numpy as np
import pytest

from support import Net
from support.draw import between, chance, pick
from support.plans import steps_of


def inner_branch(net, x, kernel, pads, **shared):
    """A convolution whose taps are some of those of a kernel with these pads."""
    rng, dilation = net.rng, shared["dilations"]
    sizes = [between(rng, 1, size) for size in kernel]
    skipped = np.array([between(rng, 0, k - size) for k, size in zip(kernel, sizes, strict=True)])
    cut = np.concatenate([skipped, np.subtract(kernel, sizes) - skipped]) * dilation
    return net.conv(x, kernel=sizes, pads=(pads - cut).tolist(), bias=chance(rng), **shared)


@pytest.mark.seeds(40)
def test_covered_branches_become_one(device, rng):
    net, rank, group = Net(rng), between(rng, 1, 3), pick(rng, 1, 2, 4)
    x = net.input([2, group * between(rng, 1, 3), *rng.integers(3, 6, rank)])
    shared = {"channels": group * between(rng, 1, 3), "group": group}
    shared |= {"stride": between(rng, 1, 2), "dilations": between(rng, 1, 2)}
    kernel = rng.integers(1, 4, rank).tolist()
    pads = np.array(kernel * 2) * shared["dilations"] - shared["dilations"]
    y = net.conv(x, kernel=kernel, pads=pads.tolist(), bias=chance(rng), **shared)
    for _ in range(between(rng, 1, 3)):
        branch = inner_branch(net, x, kernel, pads, **shared)
        branch = net.batch_norm(branch) if chance(rng) else branch
        y = net.op("Add", branch, y) if chance(rng) else net.op(pick(rng, "Add", "Sub"), y, branch)
    device.check(net.output(y))
    assert steps_of(net) == ["conv"]


@pytest.mark.parametrize("group", [1, 2, 8])
def test_a_mobileone_block(device, group):
    net = Net()
    x = net.input([2, 8, 6, 5])
    y = net.batch_norm(x)
    for kernel in (1, 3, 3):
        y = net.op("Add", y, net.batch_norm(net.conv(x, 8, kernel, group=group, bias=False)))
    device.check(net.output(net.op("Relu", y)))
    assert steps_of(net) == ["conv", "relu"]


def is_also_an_output(net, x):
    y = net.conv(x, 8)
    net.output(y)
    return y


APART = {
    "another input": lambda net, x: net.conv(net.op("Relu", x), 8),
    "other groups": lambda net, x: net.conv(x, 8, group=2),
    "crossing kernels": lambda net, x: net.conv(x, 8, [1, 5]),
    "another dilation": lambda net, x: net.conv(x, 8, 3, dilations=2),
    "shifted": lambda net, x: net.conv(x, 8, 3, pads=[0, 0, 2, 2]),
    "broadcast channels": lambda net, x: net.conv(x, 1),
    "broadcast pixels": lambda net, x: net.conv(x, 8, stride=6),
    "fed weights": lambda net, x: net.conv(x, 8, fed=True),
    "wanted by itself": is_also_an_output,
}


@pytest.mark.parametrize("case", APART)
def test_other_branches_stay_apart(device, case):
    net = Net()
    x = net.input([2, 8, 6, 5])
    device.check(net.output(net.op("Add", net.conv(x, 8, 3), APART[case](net, x))))
    assert steps_of(net).count("conv") == 2
