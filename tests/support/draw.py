"""Random sizes and choices that favour the edges of kernels' tiles."""

import math

ACTIVATIONS = [None, "Relu", "Relu", "Relu6", "SiLU", "HardSwish", "LeakyRelu", "PRelu", "Gelu"]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def chance(rng, probability=0.5):
    return bool(rng.random() < probability)


def between(rng, low, high):
    """Both ends included."""
    return int(rng.integers(low, high + 1))


def near_tile(rng, most=300):
    """A size below, at or above a power of two, or one that real models use."""
    tile = pick(rng, 4, 8, 16, 32, 64, 128, 256)
    size = pick(rng, tile - 1, tile, tile, tile + 1, tile + 8, pick(rng, 1, 3, 24, 58, 96, 144))
    return size if size <= most else near_tile(rng, most)


def channels(rng, most=150):
    """Mostly a multiple of eight, since the fused kernels ask for that."""
    return 8 * between(rng, 1, most // 8) if chance(rng, 0.7) else near_tile(rng, most)


def extent(rng, most_pixels, rank=2, least=1):
    """A batch size and `rank` spatial sizes, with about `most_pixels` in all at most."""
    sizes = [pick(rng, 1, 1, 2, 3, 5)]
    sizes += [pick(rng, 1, 2, 7, 8, 9, 14, 15, 16, 17, 28, 33, 56, 65) for _ in range(rank)]
    while math.prod(sizes) > max(most_pixels, 1):
        axis = rng.integers(len(sizes))
        sizes[axis] = max(sizes[axis] * 2 // 3, 1)
    floors = least if isinstance(least, list) else [least] * rank
    return sizes[0], [max(pair) for pair in zip(sizes[1:], floors, strict=True)]


def _blur(net, x):
    rank = len(net.shape(x)) - 2
    return net.op("AveragePool", x, kernel_shape=[2] * rank, pads=[0] * rank + [1] * rank)


def image(net, depth, most_pixels, rank=2, least=1):
    """An input, or as often a value inside the model, which has the device's own layout."""
    batch, sizes = extent(net.rng, most_pixels, rank, least)
    x = net.input([batch, depth, *sizes])
    return _blur(net, x) if chance(net.rng) else x


def finish(net, x):
    """Makes `x` an output, or keeps it inside the model and outputs a blur of it."""
    return net.output(_blur(net, x) if chance(net.rng, 0.3) else x)


def activation(net, x):
    return net.activation(x, pick(net.rng, *ACTIVATIONS))


def window(rng, rank, kernels=(1, 2, 3, 3, 3, 5, 7)):
    """A kernel, strides, dilations and pads: the usual square kind, or each axis its own."""
    if chance(rng, 0.6):
        kernel, dilation = pick(rng, *kernels), pick(rng, 1, 1, 1, 2)
        pads = [pick(rng, 0, *[kernel // 2 * dilation] * 3)] * (2 * rank)
        return [kernel] * rank, [pick(rng, 1, 1, 2)] * rank, [dilation] * rank, pads
    kernel = [pick(rng, *kernels) for _ in range(rank)]
    strides, dilations = ([pick(rng, 1, 1, 2, 3) for _ in range(rank)] for _ in range(2))
    return kernel, strides, dilations, [between(rng, 0, 3) for _ in range(2 * rank)]


def least_input(kernel, dilations, pads):
    """The smallest sizes that one window fits in."""
    rank = len(kernel)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    return [max(spans[axis] - pads[axis] - pads[rank + axis], 1) for axis in range(rank)]
