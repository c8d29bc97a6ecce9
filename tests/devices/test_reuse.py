"""One session, run many times: on new shapes, on new values, and from several threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from interfaces.streams import Stream, ready_array
from support import Net, assert_close, draw


def small_network(net, x):
    """A little of everything, with branches that may overlap and sums that may be split."""
    x = net.op("Relu", net.conv(x, 16, 3, 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
    hidden = net.activation(net.depthwise(net.activation(net.conv(x, 64), "Relu6")), "Relu6")
    gate = net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", hidden), 64))
    block = net.op("Add", net.conv(net.op("Mul", hidden, gate), 16), x)
    joined = net.op("Concat", block, net.conv(x, 24, 3), axis=1)
    scores = net.linear(net.op("Flatten", net.op("GlobalAveragePool", joined)), 10)
    return net.output(joined, net.op("Softmax", scores))


@pytest.mark.seeds(3)
def test_dynamic_shapes(device, rng):
    net = Net(rng)
    x = net.input([1, 3, 8, 8], dims=["batch", 3, "height", "width"])
    session = device.session(small_network(net, x), threads=2)
    shapes = [draw.extent(rng, device.budget // 8000) for _ in range(4)]
    for batch, sizes in [*shapes, shapes[0]]:
        device.check(net, {x: net.random([batch, 3, *sizes])}, session=session)


def test_run_time_weights_are_read_at_each_run(device, rng):
    net = Net(rng)
    net.output(net.conv(net.depthwise(net.input([1, 16, 6, 6]), fed=True), 8, 3, fed=True))
    session = device.session(net)
    for _ in range(3):
        device.check(net, session=session)
        for array in net.feeds.values():
            array[...] = net.random(array.shape, 0.3)


def test_pads_given_at_run_time(device, rng):
    net = Net(rng)
    x, pads = net.input([1, 8, 5, 5]), net.input(np.zeros(8, np.int64))
    session = device.session(net.output(net.op("Pad", net.depthwise(x), pads)))
    for amounts in ([0, 0, 1, 0, 0, 0, 0, 2], [0, 0, 0, 2, 0, 0, 1, 0], [0, 1, 0, 0, 0, 0, -1, 0]):
        device.check(net, net.feeds | {pads: np.array(amounts)}, session=session)


def test_a_run_leaves_nothing_for_the_next(device, rng):
    """Spare lanes and borders that a run filled with NaN must not reach a later result."""
    net = Net(rng)
    x = net.input([2, 5, 9, 7])
    y = net.conv(net.depthwise(net.conv(net.conv(x, 13, 3), 21)), 7, 3)
    session = device.session(net.output(net.conv(net.op("Concat", y, x, axis=1), 3)))
    session.run(None, {x: np.full_like(net.feeds[x], np.nan)})
    device.check(net, session=session)


def assert_same_bits(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert result.tobytes() == wanted.tobytes()


def test_same_input_gives_the_same_bits(device, rng):
    net = Net(rng)
    small_network(net, net.input([2, 3, 18, 22]))
    net.output(net.conv(net.input([1, 512, 3, 3]), 32, 3))
    session = device.session(net, threads=2)
    first = device.check(net, session=session)
    for _ in range(3 if device.emulated or device.name == "reference" else 1000):
        assert_same_bits(session.run(None, net.feeds), first)


def test_threads_share_a_session(device, rng):
    net = Net(rng)
    x = net.input([1, 3, 8, 8], dims=[1, 3, "height", 12])
    small_network(net, x)
    feeds = [{x: net.random([1, 3, height, 12])} for height in (6, 6, 6, 11, 11, 16)]
    alone, shared = device.session(net, threads=2), device.session(net, threads=2)
    expected = [device.check(net, feed, session=alone) for feed in feeds]

    def work(feed, wanted):
        for _ in range(2 if device.emulated else 30):
            assert_same_bits(shared.run(None, feed), wanted)

    with ThreadPoolExecutor(len(feeds)) as threads:
        list(threads.map(work, feeds, expected))


@pytest.mark.parametrize("named_stream", [False, True])
def test_queued_runs_outlast_their_plans(gpu, rng, named_stream):
    """Nothing waits between the runs, while memory grows and old plans are dropped."""
    net = Net(rng)
    x = net.input([1, 8], dims=["batch", 8])
    session = gpu.session(net.output(net.op("Softmax", net.linear(x, 8))))
    stream = Stream(session) if named_stream else None
    arrays = [net.random([batch, 8]) for batch in range(100, 120)]
    inputs = [ready_array(session, array) for array in arrays]
    results = [session.run(None, {x: array}, stream=stream)[0] for array in inputs]
    for array, result in zip(arrays, results, strict=True):
        assert_close(result.numpy(), gpu.expect(net, {x: array})[0], gpu.tolerance)
