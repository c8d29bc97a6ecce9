"""Pooling, padding and joining over random parameters."""

import pytest

from support import Net, draw
from support.draw import between, chance, near_tile, pick
from support.plans import steps_of


def pooling_case(rng):
    rank = pick(rng, 2, 2, 2, 2, 1, 3)
    kernel, strides, dilations, pads = draw.window(rng, rank, (2, 3) if rank == 3 else (2, 3, 3, 5))
    pads = [min(pad, size - 1) for pad, size in zip(pads, kernel * 2, strict=True)]
    net = Net(rng)
    # Each window reaches into the input: ONNX does not define one that holds padding alone.
    least = draw.least_input(kernel, dilations, [0] * 2 * rank)
    x = draw.image(net, near_tile(rng, 140), 600, rank, least)
    window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}
    return net, x, window | {"ceil_mode": pick(rng, 0, 1)}


@pytest.mark.seeds(10)
def test_max_pool(device, rng):
    net, x, window = pooling_case(rng)
    x = net.op("Sub", x, 2.0) if chance(rng) else x  # padding must lose to negative values too
    device.check(draw.finish(net, net.op("MaxPool", x, **window)))


@pytest.mark.seeds(4)
def test_max_pool_indices(device, rng):
    """Whole numbers are exact at any precision, and tie often: the first of equals wins."""
    net = Net(rng)
    x = net.input((net.random([2, near_tile(rng, 20), 7, 9]) * 3).round())
    window = {"kernel_shape": [pick(rng, 2, 3), 3], "strides": [2, pick(rng, 1, 2)]}
    results = net.op(
        "MaxPool", x, outputs=2, pads=[1, 0, 1, 1], storage_order=pick(rng, 0, 1), **window
    )
    device.check(net.output(*results))


@pytest.mark.seeds(10)
def test_average_pool(device, rng):
    net, x, window = pooling_case(rng)
    y = net.op("AveragePool", x, count_include_pad=pick(rng, 0, 1), **window)
    device.check(draw.finish(net, y))


@pytest.mark.seeds(8)
def test_global_pool(device, rng):
    net = Net(rng)
    x = draw.image(net, near_tile(rng), 3200, pick(rng, 2, 2, 2, 1, 3))
    kind = pick(rng, "GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool")
    device.check(net.output(net.op(kind, net.op("Relu", x))))


@pytest.mark.seeds(12)
def test_pad(device, rng):
    net = Net(rng)
    x = draw.image(net, near_tile(rng, 70), 300, pick(rng, 2, 2, 1, 3))
    shape, mode = net.shape(x), pick(rng, "constant", "constant", "reflect", "edge", "wrap")
    first_axis, crops = pick(rng, 2, 2, 1, 0), mode in ("constant", "edge") and chance(rng, 0.4)
    pads = [
        between(rng, -((size - 1) // 2) * crops, min(size - 1, 3) if mode != "constant" else 3)
        * (axis >= first_axis)
        for _ in range(2)
        for axis, size in enumerate(shape)
    ]
    y = net.op("Pad", x, pads, pick(rng, 0.0, -1.5), mode=mode)
    device.check(draw.finish(net, y))


@pytest.mark.seeds(10)
def test_concat_of_inputs(device, rng):
    shape = [between(rng, 1, 6) for _ in range(between(rng, 1, 5))]
    axis = between(rng, -len(shape), len(shape) - 1)
    net, parts = Net(rng), []
    for _ in range(pick(rng, 1, 2, 3, 9)):
        shape[axis] = pick(rng, 0, 1, 3, 8, 17) if parts else 2
        parts.append(
            net.constant(net.random(shape)) if parts and chance(rng, 0.2) else net.input(shape)
        )
    device.check(net.output(net.op("Concat", *parts, pick(rng, *parts), axis=axis)))


@pytest.mark.seeds(10)
def test_concat_of_layers(device, rng):
    """The layers write their part in place where they can."""
    net = Net(rng)
    x = draw.image(net, draw.channels(rng, 40), 200)
    axis = pick(rng, 1, 1, 1, 1, 0, 2, 3)
    parts = [x, net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), net.depthwise(x)]
    parts += [net.conv(x, draw.channels(rng, 40) if axis == 1 else net.shape(x)[1]) for _ in "ab"]
    y = net.op("Concat", *(pick(rng, *parts) for _ in range(between(rng, 2, 4))), axis=axis)
    if chance(rng, 0.3):
        y = net.op("Concat", parts[-1], y, axis=axis)
    device.check(
        net.output(net.conv(y, 16) if chance(rng, 0.7) else y, *parts[-1:] * pick(rng, 0, 1))
    )


@pytest.mark.parametrize("parts", [(5, 11), (3, 21, 1, 9)])
def test_large_parts_that_start_within_a_vector_are_joined(device, rng, parts):
    net = Net(rng)
    x = net.input([1, 2, 128, 140])
    whole = net.op("Concat", *(net.conv(x, size, 1) for size in parts), axis=1)
    net.output(net.op("MaxPool", whole, kernel_shape=[2, 2], strides=[2, 2]))
    assert not device.is_gpu or "join" in steps_of(net, device=device)
    device.check(net)
