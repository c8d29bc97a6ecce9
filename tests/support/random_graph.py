"""Random graphs of image operators, with branches, shared weights and inner outputs.

Every step is continuous and keeps values near one in size, so that rounding stays small.
"""

import math

import numpy as np

from . import draw
from .draw import between, chance, pick
from .net import Net

STEPS = []


def _step(weight=1):
    """A step takes the graph and an image, and returns an image, or None if it does not apply."""

    def register(build):
        STEPS.extend([build] * weight)
        return build

    return register


class RandomGraph(Net):
    def __init__(self, rng, budget, steps):
        """`budget` bounds the multiply-adds of all the steps together."""
        super().__init__(rng)
        self.step_budget = budget // steps
        self.filters = []
        batch, sizes = draw.extent(rng, self.step_budget // 2000)
        self.images = [self.input([batch, pick(rng, 3, draw.near_tile(rng, 70)), *sizes])]
        while len(self.images) <= steps:
            x = self.images[-1] if chance(rng, 0.75) else pick(rng, *self.images)
            y = pick(rng, *STEPS)(self, x)
            if y and math.prod(self.shape(y)) <= self.step_budget // 8:
                self.images.append(y)
        used = {name for node in self.nodes for name in node.input}
        inner = [y for y in self.images[1:] if y not in used or chance(rng, 0.1)]
        self.output(self.images[-1], *inner)

    def partner(self, x, ignored_axis=None):
        """An image of the same shape, which may be `x` itself."""

        def outline(name):
            return [size for axis, size in enumerate(self.shape(name)) if axis != ignored_axis]

        matches = [y for y in self.images if outline(y) == outline(x)]
        return pick(self.rng, *matches, *[y for y in matches if y != x] * 3)

    def window(self, x, kernels=(1, 2, 3, 3, 3, 5)):
        """The attributes of a window that fits `x`."""
        while True:
            kernel, strides, dilations, pads = draw.window(self.rng, 2, kernels)
            least = draw.least_input(kernel, dilations, pads)
            if all(size >= need for size, need in zip(self.shape(x)[2:], least, strict=True)):
                return kernel, {"strides": strides, "dilations": dilations, "pads": pads}

    def affordable_filters(self, x, taps):
        most = self.step_budget // (math.prod(self.shape(x)) * taps)
        return draw.channels(self.rng, min(max(most, 8), 100))

    def spoil_input(self):
        """Puts a NaN or an infinity in a few places of the first input."""
        values = self.feeds[self.images[0]].reshape(-1)
        for _ in range(between(self.rng, 1, 2)):
            values[self.rng.integers(values.size)] = pick(self.rng, np.nan, np.inf, -np.inf)


@_step(4)
def _pointwise(net, x):
    depth = net.shape(x)[1]
    filters = pick(net.rng, net.affordable_filters(x, 1), net.shape(net.partner(x, 1))[1])
    net.filters.append(net.constant(net.random([filters, depth, 1, 1], depth**-0.5)))
    return net.op(
        "Conv", x, net.filters[-1], *[net.random([filters], 0.5)][: pick(net.rng, 0, 1, 1)]
    )


@_step(3)
def _convolution(net, x):
    kernel, window = net.window(x)
    depth = net.shape(x)[1]
    group = pick(net.rng, 1, 1, 1, math.gcd(depth, 4))
    filters = -(-net.affordable_filters(x, math.prod(kernel)) // group) * group
    y = net.conv(
        x, filters, kernel, window.pop("strides"), group, fed=chance(net.rng, 0.05), **window
    )
    if group == 1:
        net.filters.append(net.nodes[-1].input[1])
    return y


@_step(2)
def _shared_weights(net, x):
    matches = [w for w in net.filters if net.shape(w)[1] == net.shape(x)[1]]
    if not matches:
        return None
    weights = pick(net.rng, *matches)
    return net.op("Conv", x, weights, pads=[size // 2 for size in net.shape(weights)[2:]] * 2)


@_step(3)
def _depthwise(net, x):
    kernel, window = net.window(x, (1, 3, 3, 3, 5, 7))
    options = {"multiplier": pick(net.rng, 1, 1, 1, 2), "fed": chance(net.rng, 0.1)}
    return net.depthwise(x, kernel, window.pop("strides"), **options, **window)


@_step()
def _transposed(net, x):
    kernel, pad = pick(net.rng, (2, 0), (4, 1), (3, 1))
    depth, filters = net.shape(x)[1], net.affordable_filters(x, 4 * kernel * kernel)
    weights = net.random([depth, filters, kernel, kernel], depth**-0.5 * 2 / kernel)
    return net.op("ConvTranspose", x, weights, strides=[2, 2], pads=[pad] * 4)


@_step(6)
def _activation(net, x):
    return net.activation(
        x, pick(net.rng, *filter(None, draw.ACTIVATIONS), "Tanh", "Sigmoid", "Abs")
    )


@_step(2)
def _batch_norm(net, x):
    return net.batch_norm(x)


@_step(4)
def _combine(net, x):
    return net.op(pick(net.rng, "Add", "Add", "Add", "Sub", "Max", "Min"), x, net.partner(x))


@_step(2)
def _broadcast(net, x):
    shape = [size if chance(net.rng, 0.4) else 1 for size in net.shape(x)][between(net.rng, 0, 4) :]
    operand = pick(net.rng, net.constant, net.constant, net.input)(net.random(shape, 0.7))
    return net.op(pick(net.rng, "Add", "Mul", "Sub"), *pick(net.rng, (x, operand), (operand, x)))


@_step()
def _gate(net, x):
    axes = pick(net.rng, [2, 3], [2, 3], [1], [2], [3])
    summary = net.op(pick(net.rng, "ReduceMean", "ReduceMean", "ReduceMax"), x, axes)
    if axes != [1] and chance(net.rng):
        summary = net.conv(net.op("Relu", net.conv(summary, 4)), net.shape(x)[1])
    return net.op("Mul", x, net.op("Sigmoid", summary))


@_step(2)
def _pool(net, x):
    kernel, stride = pick(net.rng, 2, 3, 3, 5), pick(net.rng, 1, 2)
    pads = [
        pick(net.rng, 0, kernel // 2) if size >= kernel else kernel // 2
        for size in net.shape(x)[2:]
    ]
    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": pads * 2}
    window["ceil_mode"] = pick(net.rng, 0, 1)
    if chance(net.rng):
        return net.op("MaxPool", x, **window)
    return net.op("AveragePool", x, count_include_pad=pick(net.rng, 0, 1), **window)


@_step()
def _pad(net, x):
    mode, first = pick(net.rng, "constant", "constant", "edge", "reflect"), pick(net.rng, 1, 2, 2)
    most = [min(size - 1, 2) * (axis >= first) for axis, size in enumerate(net.shape(x))]
    pads = [between(net.rng, 0, limit) for limit in most * 2]
    return net.op("Pad", x, pads, pick(net.rng, 0.0, 0.0, 0.5), mode=mode)


@_step(3)
def _concat(net, x):
    axis = pick(net.rng, 1, 1, 1, 1, 0, 2, 3)
    parts = [x, *(net.partner(x, axis) for _ in range(between(net.rng, 1, 2)))]
    if chance(net.rng, 0.2):  # an empty part, which has been through a layer of its own
        parts.append(net.op("Relu", net.op("Slice", x, [0], [0], [axis])))
    return net.op("Concat", *net.rng.permutation(parts).tolist(), axis=axis)


@_step(2)
def _slice(net, x):
    axis = pick(net.rng, 1, 1, 1, 0, 2, 3)
    size = net.shape(x)[axis]
    start = pick(net.rng, 0, size // 2, between(net.rng, 0, size - 1))
    end, step = pick(
        net.rng, (size, 1), (between(net.rng, start + 1, size), 1), (size, 2), (-size - 1, -1)
    )
    return net.op("Slice", x, [start], [end], [axis], [step])


@_step()
def _rearrange(net, x):
    batch, depth, height, width = net.shape(x)
    choices = [net.op("Transpose", x, perm=pick(net.rng, [0, 1, 3, 2], [0, 2, 3, 1], [0, 3, 1, 2]))]
    choices.append(net.op("Reshape", x, [batch, depth, 1, height * width]))
    if depth % 2 == 0:
        groups = net.op("Reshape", x, [batch, 2, depth // 2, height, width])
        choices.append(
            net.op("Reshape", net.op("Transpose", groups, perm=[0, 2, 1, 3, 4]), net.shape(x))
        )
    if depth % 4 == 0:
        choices.append(net.op("DepthToSpace", x, blocksize=2, mode=pick(net.rng, "DCR", "CRD")))
    if height % 2 == 0 and width % 2 == 0:
        choices.append(net.op("SpaceToDepth", x, blocksize=2))
    return pick(net.rng, *choices)


@_step()
def _resize(net, x):
    if chance(net.rng):
        return net.op("Resize", x, None, [1.0, 1.0, 2.0, pick(net.rng, 1.0, 2.0, 3.0)])
    sizes = [*net.shape(x)[:2], *(between(net.rng, 1, 2 * size) for size in net.shape(x)[2:])]
    return net.op("Resize", x, None, None, sizes, mode="linear")


@_step()
def _normalise(net, x):
    """The large epsilon keeps nearly equal values from magnifying their rounding."""
    depth = net.shape(x)[1]
    scale, bias = net.random([2, depth], 0.7)
    last = net.op("Transpose", x, perm=[0, 2, 3, 1])
    per_pixel = net.op("LayerNormalization", last, scale, bias, epsilon=0.5)
    per_pixel = (
        net.linear(per_pixel, net.affordable_filters(x, 1)) if chance(net.rng) else per_pixel
    )
    return pick(
        net.rng,
        net.op("Transpose", per_pixel, perm=[0, 3, 1, 2]),
        net.op("InstanceNormalization", x, scale, bias, epsilon=0.5),
        net.op("Softmax", x, axis=between(net.rng, 1, 3)),
    )
