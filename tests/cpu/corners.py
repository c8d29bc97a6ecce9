"""Small models that each reach one special path of a kernel, named in `CORNERS`."""

import numpy as np

from support import Net
from support.draw import between, chance, pick

CORNERS = {}


def reaches(kernel):
    def register(build):
        CORNERS[build] = kernel
        return build

    return register


def _image(net, channels, height, width, batch=1):
    """A value that has its channels last."""
    return net.conv(net.input([batch, 3, height, width]), channels)


@reaches("pool by axes")
def large_pool(rng):
    net = Net(rng)
    x = net.input([1, pick(rng, 3, 21, 130), between(rng, 14, 22), between(rng, 14, 120)])
    kernel = [between(rng, 6, 7), between(rng, 6, 7)]
    window = {
        "kernel_shape": kernel,
        "strides": [between(rng, 1, 2), between(rng, 1, 2)],
        "dilations": [between(rng, 1, 2), between(rng, 1, 2)],
        "pads": [between(rng, 0, 5) for _ in range(4)],
    }
    if chance(rng):
        y = net.op("MaxPool", x, **window)
    else:
        y = net.op("AveragePool", x, count_include_pad=between(rng, 0, 1), **window)
    y = net.op("Add", y, net.input(net.shape(y))) if chance(rng) else y
    return net.output(net.op("Concat", y, net.op("Neg", y), axis=1) if chance(rng) else y)


@reaches("depthwise")
def long_depthwise_rows(rng):
    net = Net(rng)
    x = net.input([1, pick(rng, 5, 40), 6, between(rng, 3, 45)])
    kernel, dilation = [between(rng, 1, 4), pick(rng, 4, 6, 9, 13, 31)], between(rng, 1, 3)
    return net.output(net.depthwise(x, kernel, dilations=[1, dilation]))


@reaches("dilated")
def dilation_on_a_small_image(rng):
    net = Net(rng)
    x = net.op("Relu", net.input([2, 40, between(rng, 8, 10), between(rng, 8, 10)]))
    return net.output(net.conv(x, pick(rng, 50, 64), 3, dilations=between(rng, 8, 9)))


@reaches("direct")
def few_filters(rng):
    net = Net(rng)
    x = _image(net, between(rng, 4, 70), 9, between(rng, 1, 30), batch=2)
    y = net.conv(x, between(rng, 1, 3), 1, between(rng, 1, 2))
    return net.output(net.op("Relu", net.op("Add", y, net.conv(y, net.shape(y)[1], 3))))


@reaches("fold across")
def narrow_pixels(rng):
    net = Net(rng)
    channels = pick(rng, 3, 5, 13, 37, 63)
    x = _image(net, channels, between(rng, 12, 20), between(rng, 12, 20), batch=2)
    x = net.op("InstanceNormalization", x, net.random([channels]), net.random([channels]))
    x = net.op("Mul", net.activation(x, "PRelu"), net.op("Tanh", x))
    extreme = net.op(pick(rng, "ReduceMin", "ReduceMax", "ReduceMean"), x, [2, 3])
    return net.output(net.conv(net.op("Sub", x, extreme), 4))


@reaches("fold in chunks")
def long_slices(rng):
    net = Net(rng)
    channels, side = pick(rng, (5, 170), (48, 60), (270, 33))
    x = net.op("Add", _image(net, channels, side, side + 3, batch=between(rng, 1, 2)), 30.0)
    groups = pick(rng, 1, channels)
    scale, bias = net.random([2, channels])
    y = net.op("Sigmoid", net.op("GroupNormalization", x, scale, bias, num_groups=groups))
    folded = net.op(pick(rng, "ReduceMin", "ReduceMax", "ReduceMean"), y, [2, 3])
    return net.output(y, net.op("Exp", folded), net.op("ReduceSum", y, keepdims=0))


@reaches("fold along")
def extremes_of_rows(rng):
    net = Net(rng)
    rows = np.round(net.random([300, pick(rng, 3, 16, 17, 100)], 2))
    rows[5, 1:3] = np.nan
    x, options = net.input(rows), {"axis": 1, "select_last_index": between(rng, 0, 1)}
    return net.output(net.op("ArgMax", x, **options), net.op("ArgMin", x, **options))


@reaches("direct")
def summed_branches(rng):
    net = Net(rng)
    x = _image(net, 20, 9, 11)
    y = net.conv(net.op("Neg", x), 20, 3)
    for activation in ("Relu", "Tanh", None):
        y = net.op("Add", y, net.conv(net.activation(x, activation), 20, pick(rng, 1, 3)))
    return net.output(net.op("Relu", y))
