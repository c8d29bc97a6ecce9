"""Random quantised models. Their scales are powers of two, so `reference` gives the very results of
exact integer arithmetic."""

import math

import numpy as np

from support import REFERENCE, Net
from support.draw import between, chance, pick


class QuantizedNet(Net):
    """Its real values are about one in size, and `dq` gives each a Q and a DQ."""

    def __init__(self, rng, element=None):
        super().__init__(rng, opset=21)
        self.element = element or pick(rng, np.uint8, np.uint8, np.int8)

    def integers(self, shape, element):
        limits = np.iinfo(element)
        array = np.asarray(self.rng.integers(limits.min, limits.max, shape, element, endpoint=True))
        if chance(self.rng, 0.2):  # pairs of these products overflow 16 bits
            return np.where(array % 4 == 0, limits.min, limits.max).astype(element)
        return array

    def parameters(self, power=None):
        zero = np.iinfo(self.element).min + pick(self.rng, 0, 128, between(self.rng, 60, 200))
        return np.float32(2.0 ** (power or between(self.rng, -6, -4))), np.array(zero, self.element)

    def q(self, x):
        return self.op("QuantizeLinear", x, *self.parameters())

    def dq(self, x, parameters=None):
        parameters = parameters or self.parameters()
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *parameters), *parameters)

    def source(self, shape):
        """An input of bytes, or of floats that are quantised."""
        if chance(self.rng):
            return self.dq(self.input(shape), self.parameters(-6))
        x = self.input(self.integers(shape, self.element))
        return self.op("DequantizeLinear", x, *self.parameters(-6))

    def weights(self, shape, axis, usual=False):
        """Returns them dequantised, and their scale for each column."""
        element = np.int8 if usual or chance(self.rng, 0.7) else np.uint8
        columns = shape[axis]
        each = [columns] if usual or chance(self.rng, 0.7) else []
        power = round(-6 - math.log2(math.prod(shape) / columns) / 2)
        scales = np.asarray(2.0 ** (power - self.rng.integers(0, 2, each)), np.float32)
        zeros = np.full(each, 0 if element == np.int8 else 128)
        if not usual and chance(self.rng, 0.25):
            zeros = zeros + self.rng.integers(-30, 30, each)
        operands = self.integers(shape, element), scales, np.asarray(zeros, element)
        return self.op("DequantizeLinear", *operands, axis=axis), np.broadcast_to(scales, columns)

    def bias(self, scales):
        integers = self.rng.integers(-9999, 9999, len(scales), np.int32)
        return self.op("DequantizeLinear", integers, scales * np.float32(2.0**-4), axis=0)

    def qconv(self, x, filters, kernel=1, stride=1, group=1, usual=True, **window):
        _, depth, *extent = self.shape(x)
        kernel = [int(size) for size in np.broadcast_to(kernel, len(extent))]
        weights, scales = self.weights([filters, depth // group, *kernel], 0, usual)
        window.setdefault("pads", [size // 2 for size in kernel] * 2)
        window["strides"] = [int(step) for step in np.broadcast_to(stride, len(extent))]
        bias = self.bias(scales) if chance(self.rng, 0.8) else None
        return self.op("Conv", x, weights, bias, group=group, **window)

    def by_column(self, x, axis):
        shape = self.shape(x)[axis:]
        powers = self.rng.integers(-1, 2, shape[:1] + [1] * (len(shape) - 1))
        return np.asarray(2.0**powers, np.float32)

    def ending(self, y, axis=1):
        """What may follow a product, of the steps that round alike everywhere."""
        if chance(self.rng, 0.3):
            y = self.dq(y)
        if chance(self.rng, 0.4):
            kind = pick(self.rng, "Relu", "Relu6", "LeakyRelu")
            y = self.op(kind, y, alpha=0.125) if kind == "LeakyRelu" else self.activation(y, kind)
        if chance(self.rng, 0.2):
            y = self.op("Mul", y, self.by_column(y, axis))
        if chance(self.rng, 0.4):
            terms = [y, self.source(self.shape(y))][:: pick(self.rng, 1, -1)]
            y = self.activation(
                self.op(pick(self.rng, "Add", "Sub"), *terms), pick(self.rng, None, "Relu")
            )
        if chance(self.rng, 0.3):
            y = self.dq(y)
            y = self.op("Mul", y, self.dq(self.op("Sigmoid", y)))
        return self.output(self.q(y) if chance(self.rng, 0.8) else y)


def _window(rng, rank, widest):
    kernel = [between(rng, 1, widest) for _ in range(rank)] if chance(rng) else [3] * rank
    return kernel, {
        "stride": [pick(rng, 1, 1, 2, 3) for _ in range(rank)],
        "dilations": [pick(rng, 1, 1, 1, 2) for _ in range(rank)],
        "pads": [between(rng, 0, size) for size in kernel * 2],
    }


def _image(net, channels, rank, kernel):
    longest = {1: 300, 2: 22, 3: 4}[rank]
    extent = [2 * size + between(net.rng, 0, longest) for size in kernel]
    x = net.source([pick(net.rng, 1, 1, 2), channels, *extent])
    # A pool leaves its result channels-last.
    return (
        net.dq(net.op("MaxPool", x, kernel_shape=[1] * (rank - 1) + [2])) if chance(net.rng) else x
    )


def convolution(rng):
    net, rank, group = QuantizedNet(rng), pick(rng, 1, 2, 2, 2, 3), pick(rng, 1, 1, 1, 2, 3)
    kernel, window = _window(rng, rank, 4)
    x = _image(net, group * pick(rng, 1, 2, 3, 4, 7, 16, 20, 33), rank, kernel)
    filters = group * pick(rng, 2, 5, 16, 24, 40, 70)
    return net.ending(net.qconv(x, filters, kernel, group=group, usual=False, **window))


def pointwise(rng):
    net = QuantizedNet(rng)
    x = _image(net, pick(rng, 8, 16, 58, 64, 100, 256), 2, [1, 1])
    filters = pick(rng, 1, 8, 16, 33, 64, 96, 130)
    return net.ending(net.qconv(x, filters, 1, pick(rng, 1, 1, 2), usual=chance(rng)))


def three_by_three(rng):
    """Large enough for Winograd's method to pay."""
    net, group = QuantizedNet(rng), pick(rng, 1, 1, 2)
    planes = [3] * chance(rng, 0.2)
    x = net.source(
        [pick(rng, 1, 2), group * pick(rng, 48, 63, 130), *planes, 16, between(rng, 14, 30)]
    )
    pads = [between(rng, 0, 2) for _ in range(4 + 2 * len(planes))]
    return net.ending(net.qconv(x, group * pick(rng, 40, 70), 3, group=group, pads=pads))


def depthwise(rng):
    net, rank = QuantizedNet(rng), pick(rng, 1, 2, 2, 2, 3)
    kernel, window = _window(rng, rank, 7 if rank < 3 else 3)
    channels = pick(rng, 1, 3, 8, 16, 24, 58, 64, 144, 200, 600 if rank == 2 else 33)
    x = _image(net, channels, rank, kernel)
    return net.ending(net.qconv(x, channels, kernel, group=channels, usual=False, **window))


def transposed(rng):
    net, kernel = QuantizedNet(rng), [between(rng, 1, 4), between(rng, 2, 4)]
    depth = pick(rng, 3, 16, 44)
    x = _image(net, depth, 2, [2, 2])
    weights, scales = net.weights([depth, pick(rng, 2, 16, 40), *kernel], 1)
    window = {"strides": [between(rng, 1, 3), 2], "pads": [between(rng, 0, 1) for _ in range(4)]}
    return net.ending(net.op("ConvTranspose", x, weights, net.bias(scales), **window))


def matrix_product(rng):
    net, depth, columns = QuantizedNet(rng), pick(rng, 1, 7, 64, 130, 1000), between(rng, 1, 150)
    if chance(rng):
        turned = between(rng, 0, 1)
        weights, scales = net.weights([depth, columns][:: 1 - 2 * turned], 1 - turned)
        x = net.source([between(rng, 1, 40), depth])
        return net.ending(net.op("Gemm", x, weights, net.bias(scales), transB=turned), -1)
    weights, scales = net.weights([depth, columns], 1)
    x = net.source([2, depth, between(rng, 1, 50)])
    x = net.dq(net.op("Transpose", x, perm=[0, 2, 1]))
    y = net.op("MatMul", x, weights)
    return net.ending(net.op("Add", y, net.bias(scales)) if chance(rng) else y, -1)


def integer_product(rng):
    """As dynamic quantisation has them, with a zero point that each run decides."""
    net, channels, element = QuantizedNet(rng), pick(rng, 3, 16, 50), pick(rng, np.int8, np.uint8)
    x = net.input(net.integers([2, channels, 9, channels], net.element))
    zero = pick(rng, net.input, net.constant, lambda _: None)(net.integers([], net.element))
    group = pick(rng, None, 1, channels)
    shape = [channels, channels // group, 3, 3] if group else [channels, channels]
    zeros = pick(rng, None, net.integers([], element), net.integers([channels], element))
    operands = x, net.integers(shape, element), zero, zeros
    if group:
        sums = net.op("ConvInteger", *operands, group=group, pads=[1, 0, 2, 1])
    else:
        sums = net.op("MatMulInteger", *operands)
    if chance(rng):
        return net.output(sums)
    return net.output(net.op("Relu", net.op("Mul", net.op("Cast", sums, to=1), net.input([1]))))


def between_products(rng):
    """Pools, joins and views, each on a product's bytes."""
    net = QuantizedNet(rng)
    channels = pick(rng, 6, 16, 40, 72, 200)
    x = net.dq(net.qconv(net.source([between(rng, 1, 2), 5, 8, 16]), channels, 3))
    window = {"kernel_shape": [pick(rng, 2, 4), 2], "strides": [between(rng, 1, 2), 2]}
    gate = net.dq(net.op("ReduceMean", x, [2, 3]))
    padded = net.dq(net.op("Pad", x, [0, 0, 0, 1, 0, 0, 1, 2]))
    halves = net.op("Transpose", net.op("Reshape", x, [0, 2, -1, 8, 16]), perm=[0, 2, 1, 3, 4])
    results = [
        net.qconv(net.dq(net.op("Reshape", halves, net.shape(x))), 8),
        net.op("MaxPool", x, kernel_shape=[3, 5], strides=[2, 1], pads=[1, 2, 0, 2], ceil_mode=1),
        net.op("AveragePool", x, pads=[1] * 4, count_include_pad=1, **window),
        net.op("Mul", x, gate),
        net.op("Mul", x, net.op("Relu", gate)),
        net.op("Add", x, net.dq(net.op("ReduceMax", x, [1]))),
        net.op("Concat", x, net.op("Relu", net.qconv(x, 9)), net.source(net.shape(x)), axis=1),
        net.op("Resize", x, None, np.float32([1, 1, 2, 1.5]), mode="nearest"),
        net.op("Flatten", net.op("Transpose", x, perm=[0, 2, 3, 1])),
        net.op("Slice", x, [1, 2], [5, 7], [1, 2]),
        net.op("Tanh", x),
        net.qconv(padded, 8, 3, 2, pads=[0] * 4),
    ]
    return net.output(x, *map(net.q, results))


def squeeze_and_excite(rng):
    net, channels = QuantizedNet(rng), pick(rng, 8, 30, 96, 240)
    x = net.source([between(rng, 1, 3), 12, pick(rng, 4, 8), pick(rng, 2, 16)])
    x = net.dq(net.op("Relu", net.qconv(x, channels)))
    x = net.dq(net.qconv(x, channels, pick(rng, 3, 5), group=channels))
    hidden = net.qconv(net.dq(net.op("ReduceMean", x, [2, 3])), pick(rng, 2, 10, 64))
    gate = net.dq(net.qconv(net.dq(net.op("Relu", hidden)), channels))
    scaled = net.dq(net.op("Mul", x, net.dq(net.op("Sigmoid", gate))))
    return net.ending(net.qconv(scaled, pick(rng, 16, 24)))


def inverted_residuals(rng):
    """Large enough to run in bands, whatever the size of the cache."""
    net = QuantizedNet(rng)
    x = net.source([1, 3, between(rng, 204, 215), between(rng, 204, 230)])
    x = net.dq(net.op("Relu", net.qconv(x, 12, 3, 2)))
    for kernel, stride in [(3, 1), (5, 2)]:
        y = net.dq(net.activation(net.qconv(x, 52), "Relu6"))
        y = net.dq(net.qconv(y, 52, kernel, stride, group=52))
        y = net.dq(net.qconv(net.dq(net.op("HardSwish", y)), 12))
        x = net.dq(net.op("Add", x, y)) if stride == 1 else y
    return net.output(net.q(net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])))


LAYERS = [
    convolution,
    pointwise,
    three_by_three,
    depthwise,
    transposed,
    matrix_product,
    integer_product,
    between_products,
    squeeze_and_excite,
]


def assert_exact(devices, net):
    print(net)  # pytest shows it if the test fails
    expected = REFERENCE.run(net)
    for device in devices:
        for result, wanted in zip(device.run(net), expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)
