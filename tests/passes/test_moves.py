"""Slices, concats and reshapes around a layer cost it no launch of their own."""

import pytest

from support import Net
from support.devices import CPU


def launches(device, net):
    """Checks the results, and gives the operators of each kernel."""
    device.check(net)
    session = (CPU if device.name == "reference" else device).session(net)
    return [layer.operators for layer in session.profile(net.feeds, timed=False)]


def inner_copies(layers):
    """Those at either end only change the caller's layout."""
    return layers[1:-1].count("copy")


@pytest.mark.parametrize(("order", "copies"), [("abc.", 0), (".abc", 0), ("ab.c", 2), ("bac.", 3)])
def test_slices_that_are_joined_again_stay_in_place(device, rng, order, copies):
    net = Net(rng)
    x = net.conv(net.input([2, 8, 5, 6]), 48, 3)
    parts = dict(zip("abc", net.op("Split", x, [16] * 3, axis=1, outputs=3), strict=True))
    parts["."] = net.conv(parts["c"], 16, 3)
    net.output(net.conv(net.op("Concat", *map(parts.get, order), axis=1), 8, 3))
    # Tensor-core kernels store the slices that must move as they make them.
    assert inner_copies(launches(device, net)) in ({copies, 0} if device.is_gpu else {copies})


def test_slices_of_different_rows_are_not_joined(device, rng):
    net = Net(rng)
    x = net.input([1, 4, 6, 6])
    first = net.op("Slice", x, [0, 0], [2, 3], [1, 2])
    second = net.op("Slice", x, [2, 3], [4, 6], [1, 2])
    device.check(net.output(net.op("Concat", first, second, axis=1)))


@pytest.mark.parametrize("also_raw", [False, True])
def test_an_activation_after_a_concat_joins_its_layers(device, rng, also_raw):
    net = Net(rng)
    scales = [net.conv(net.input([2, 8, side, side]), 5, 3) for side in (6, 3)]
    joined = net.op("Concat", *(net.op("Reshape", x, [2, 5, -1]) for x in scales), axis=2)
    net.output(net.op("Sigmoid", joined), *[joined] * also_raw)
    assert launches(device, net).count("conv+sigmoid") == (0 if also_raw else 2)


def test_an_activation_passes_several_views(device, rng):
    net = Net(rng)
    tokens = net.op("Reshape", net.conv(net.input([2, 8, 4, 5]), 16, 3), [2, 16, 20])
    net.output(net.op("Tanh", net.op("Transpose", tokens, perm=[0, 2, 1])))
    assert "conv+tanh" in launches(device, net)


def test_a_residual_passes_a_reshape(device, rng):
    net = Net(rng)
    x = net.input([2, 7, 16])
    y = net.op("Reshape", net.linear(net.op("Reshape", x, [14, 16]), 16), [2, 7, 16])
    net.output(net.op("Add", x, y))
    assert "matmul+add+add" in launches(device, net)


def roll(net, x, shift, axis):
    ends = [net.op("Slice", x, [a], [b], [axis]) for a, b in [(-shift, 99), (0, -shift)]]
    return net.op("Concat", *ends, axis=axis)


def regroup(net, x, split, joined):
    moved = net.op("Transpose", net.op("Reshape", x, split), perm=[0, 1, 3, 2, 4, 5])
    return net.op("Reshape", moved, joined)


@pytest.mark.parametrize("shift", [0, 1, 2])
def test_shifted_windows_take_two_moves(device, rng, shift):
    net = Net(rng)
    shape = [2, 6, 9, 24]
    x = y = net.linear(net.input(shape), 24)
    y = net.op("LayerNormalization", x, net.random([24]))
    for axis in (1, 2) if shift else ():
        y = roll(net, y, -shift, axis)
    windows = regroup(net, y, [2, 2, 3, 3, 3, 24], [12, 9, 24])
    windows = net.op("Add", net.linear(windows, 24), net.random([9, 24]))
    y = regroup(net, windows, [2, 2, 3, 3, 3, 24], shape)
    for axis in (1, 2) if shift else ():
        y = roll(net, y, shift, axis)
    net.output(net.linear(net.op("Add", x, y), 8))
    moves = [name for name in launches(device, net)[1:-1] if name.startswith(("copy", "gather"))]
    # On a GPU, the layer before the first writes its rows into the windows.
    assert moves == ["gather" if shift else "copy", "gather+add"][device.is_gpu :]


def test_an_image_is_not_gathered_by_lines(device, rng):
    net = Net(rng)
    net.output(net.conv(roll(net, net.conv(net.input([1, 8, 5, 20]), 8), 2, 2), 8))
    assert "gather" not in launches(device, net)
