"""Copies and elementwise steps that need no kernel of their own."""

import numpy as np
import pytest

from support import Net

from .common import layers_of, on_real_devices

pytestmark = pytest.mark.sampled_on("cuda-sm90-fp16")


def test_the_corners_of_boxes_take_no_launch_of_their_own(device, rng):
    net = Net(rng)
    near, far = net.op("Split", net.input([2, 4, 30]), axis=1, num_outputs=2, outputs=2)
    first, last = net.op("Sub", net.random([2, 30]), near), net.op("Add", net.random([2, 30]), far)
    centres = net.op("Div", net.op("Add", first, last), 2.0)
    boxes = net.op("Concat", centres, net.op("Sub", last, first), axis=1)
    device.check(net.output(net.op("Mul", boxes, net.random([1, 30]))))
    if device.is_gpu:
        assert len(layers_of(device, net)) == 2


@pytest.mark.parametrize("place", [0, 1])
def test_a_merged_sibling_is_written_into_its_concat(device, rng, place):
    net = Net(rng)
    x = net.conv(net.input([2, 8, 5, 6]), 16, kernel=3)
    siblings = [net.op("Relu", net.conv(x, channels)) for channels in (8, 16, 24)]
    parts = [net.op("Add", *(net.conv(sibling, 8, kernel=3) for sibling in siblings[::2]))]
    parts.insert(place, siblings[1])
    device.check(net.output(net.conv(net.op("Concat", *parts, axis=1), 8, kernel=3)))
    assert (
        "copy" not in [layer.operators for layer in layers_of(device, net)[1:-1]]
        or not device.is_gpu
    )


@pytest.mark.parametrize("axes", [[1, 2], [0, 3]])
def test_a_reduction_makes_its_own_terms(device, rng, axes):
    net = Net(rng)
    x = net.linear(net.input([2, 9, 30, 8]), 20)
    weighted = net.op("ReduceSum", net.op("Mul", x, net.input([2, 9, 1, 20])), axes)
    device.check(net.output(net.op("ReduceL2", x, axes), weighted))
    assert ("mul" in [layer.operators for layer in layers_of(device, net)]) != device.is_gpu


@on_real_devices
@pytest.mark.seeds(60)
def test_any_run_of_reshapes_and_transposes(device, rng):
    net = Net(rng)
    x = net.op("Relu", net.input([1, 4, 6, 6]))
    for _ in range(rng.integers(2, 5)):
        primes = rng.permutation([1, 2, 2, 2, 2, 3, 3])
        cuts = np.flatnonzero(rng.random(6) < 0.5) + 1
        shape = [int(part.prod()) for part in np.split(primes, cuts)]
        x = net.op("Transpose", net.op("Reshape", x, shape), perm=rng.permutation(len(shape)))
    device.check(net.output(net.op("Neg", x)))


@pytest.mark.parametrize(
    ("channels", "kernel", "options"),
    [
        (1, 3, {}),
        (2, 3, {"stride": 2, "pads": [1, 0, 2, 0, 1, 1]}),
        (1, 4, {"dilations": [1, 1, 2], "pads": [0] * 6}),
    ],
)
def test_a_volumes_first_layer_takes_taps_as_channels(device, rng, channels, kernel, options):
    net = Net(rng)
    y = net.conv(net.input([2, channels, 5, 6, 11]), 32, kernel, **options)
    net.output(y)
    device.check(net)
    if device.is_gpu and device.precision == "fp16" and device.tier != "portable":
        copied = [np.prod(x.shape) for x in layers_of(device, net) if x.operators == "copy"]
        assert copied == [2 * channels * kernel * 5 * 6 * net.shape(y)[-1]]


@pytest.mark.parametrize(("axis", "sizes"), [(1, [3, 3]), (3, [5, 1, 14]), (0, [1, 2])])
def test_inputs_are_joined_in_one_launch(device, rng, axis, sizes):
    net = Net(rng)
    shape = [2, 3, 9, 6]
    parts = [net.input([*shape[:axis], size, *shape[axis + 1 :]]) for size in sizes]
    device.check(net.output(net.op("Concat", *parts, axis=axis)))
    assert len(layers_of(device, net)) == 1 or not device.is_gpu


@pytest.mark.parametrize("shape", [[2, 5, 9, 14], [3, 5, 1, 1], [1, 2, 3, 4, 9]])
@pytest.mark.parametrize("kind", ["AveragePool", "MaxPool", "depthwise"])
def test_a_lone_window_changes_no_layout(device, rng, shape, kind):
    net, rank = Net(rng), len(shape) - 2
    x = net.input(shape)
    window = {"kernel_shape": [3] * rank, "pads": [1] * 2 * rank}
    device.check(net.output(net.depthwise(x) if kind == "depthwise" else net.op(kind, x, **window)))
    assert len(layers_of(device, net)) == 1 or not device.is_gpu
