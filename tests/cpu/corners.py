"""Small models that each reach one special path of a kernel, named in `CORNERS`."""

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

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
    kernel, dilation = [between(rng, 1, 4), pick(rng, 4, 6, 9, 11, 13, 31)], between(rng, 1, 3)
    return net.output(net.depthwise(x, kernel, dilations=[1, dilation]))


@reaches("depthwise")
def a_long_signal(rng):
    net = Net(rng)
    x = net.input([between(rng, 1, 2), pick(rng, 5, 40), between(rng, 1000, 4000)])
    y = net.depthwise(x, pick(rng, 3, 7, 31), between(rng, 1, 3), dilations=pick(rng, 1, 1, 300))
    return net.output(net.op("Tanh", net.op("Add", y, net.input(net.shape(y)))))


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


@reaches("direct")
def half_a_vector_of_filters(rng):
    net = Net(rng)
    group, depth = pick(rng, 1, 1, 3), between(rng, 2, 7)
    image = net.random([2, group * depth, between(rng, 5, 30), between(rng, 5, 30)])
    image[0, 0, 2, 3] = np.inf  # no other window may see it
    kernel, stride, dilation = pick(rng, (1, 1, 1), (3, 1, 1), (3, 2, 1), (2, 3, 1), (3, 1, 2))
    filters = group * pick(rng, 2, 4, 5, 8)
    x = net.conv(net.input(image), filters, kernel, stride, group, dilations=dilation)
    return net.output(net.op("Relu", x))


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


_INTEGERS = [np.int64, np.int32, np.int8, np.uint8]


def _integers(rng, shape, kind):
    """Small ones, among which the ends of the type's range are sprinkled."""
    limits = np.iinfo(kind)
    values = rng.integers(max(limits.min, -9), 10, shape).astype(kind)
    values.flat[::11], values.flat[::13] = limits.min, limits.max
    return values


def _cast(net, x, kind):
    return net.op("Cast", x, to=np_dtype_to_tensor_dtype(np.dtype(kind)))


@reaches("integers")
def integer_arithmetic(rng):
    net = Net(rng)
    kind, columns = pick(rng, *_INTEGERS), pick(rng, 2, 9, 700)
    shapes = [[70, columns], [70, columns], [columns], [70, 1]]
    a, b, row, column = (net.input(_integers(rng, shape, kind)) for shape in shapes)
    results = [net.op(name, a, row) for name in ("Add", "Sub", "Div", "Mod", "Min", "Equal")]
    square = net.op("Add", net.op("Mul", a, a), np.array(3, kind))
    either = net.op("Xor", net.op("Less", square, b), net.op("LessOrEqual", column, b))
    chosen = net.op("Where", net.op("Not", either), net.op("Max", a, column), net.op("Abs", b))
    turned = net.op("Transpose", _cast(net, chosen, pick(rng, bool, *_INTEGERS)))
    return net.output(*results, turned, net.op("Concat", column, a, column, axis=1))


@reaches("integers")
def integers_of_mixed_widths(rng):
    """One expression, whose lanes must hold its widest step."""
    net, shape = Net(rng), [3, pick(rng, 3, 900, 2500)]
    kind = pick(rng, *_INTEGERS)
    x = net.input(pick(rng, _integers(rng, shape, kind), net.random(shape, 300)))
    for _ in range(3):
        kind = pick(rng, *_INTEGERS)
        limits = np.iinfo(kind)
        other = net.input(rng.integers(limits.min, limits.max, shape, kind))
        x = net.op(pick(rng, "Div", "Mul", "Max", "Sub"), other, _cast(net, x, kind))
    mask = net.op("And", _cast(net, x, bool), net.input(rng.random(shape) < 0.5))
    return net.output(pick(rng, x, mask, net.op("Transpose", mask)))


@reaches("elementwise")
def casts(rng):
    net = Net(rng)
    halves = net.random([77], 9).astype(np.float16)
    edges = [np.nan, np.inf, -np.inf, 65519.9, 65520, -0.0, 2.0**-25, 2.0**63, -(2.0**63), 1e30]
    reals = net.input(np.append(net.random([500], 300), edges).astype(np.float32))
    sources = [_integers(rng, [40, 9], kind) for kind in _INTEGERS]
    sources += [halves, rng.random([77]) < 0.5, rng.standard_normal([77])]
    widened = [_cast(net, net.op("Transpose", net.input(x)), np.float32) for x in sources]
    narrowed = [_cast(net, reals, kind) for kind in (bool, np.float16, *_INTEGERS)]
    return net.output(*widened, *narrowed)


@reaches("gather")
def gathers(rng):
    net = Net(rng)
    x = _image(net, pick(rng, 3, 40), 20, 30, batch=2)
    x = pick(rng, x, x, _cast(net, x, pick(rng, np.int64, np.int8)))
    axis, kind = between(rng, 0, 3), pick(rng, np.int64, np.int32)
    size = net.shape(x)[axis]
    each = rng.integers(-size, size, net.shape(x), kind)
    listed = net.input(rng.integers(-size, size, [3, 100], kind))
    return net.output(
        net.op("Gather", x, listed, axis=axis),
        net.conv(_cast(net, net.op("Gather", x, rng.permutation(size), axis=axis), np.float32), 9),
        net.op("GatherElements", x, net.input(each), axis=axis),
    )


@reaches("scatter")
def scatters(rng):
    net = Net(rng)
    reduction, width = pick(rng, "none", "add"), pick(rng, 1, 70)
    kind = np.float32 if reduction == "add" else pick(rng, np.float32, np.int64)
    data, updates = (net.input(net.random([rows, width], 9).astype(kind)) for rows in (900, 600))
    rows = net.input(rng.integers(-900, 900, [600, 1]))
    return net.output(net.op("ScatterND", data, rows, updates, reduction=reduction))


@reaches("rank")
def best_elements(rng):
    net = Net(rng)
    values, axis = np.round(net.random([3, 500, 20], 5)), between(rng, 0, 2)
    values.flat[::97], values.flat[::89], values.flat[::83] = np.nan, np.inf, -np.inf
    size = values.shape[axis]
    k, largest = pick(rng, 1, 3, min(size, 7), between(rng, 1, size), size), between(rng, 0, 1)
    return net.output(
        *net.op("TopK", net.input(values), [k], axis=axis, largest=largest, outputs=2)
    )


@reaches("running sums")
def running_sums(rng):
    net = Net(rng)
    x = net.input(net.random([3, 30, 40], 99).astype(pick(rng, np.float32, np.int32, np.int64)))
    options = {"exclusive": between(rng, 0, 1), "reverse": between(rng, 0, 1)}
    return net.output(*(net.op("CumSum", x, axis, **options) for axis in range(3)))


@reaches("running sums")
def running_sums_of_images(rng):
    net = Net(rng, opset=14)
    x = _image(net, pick(rng, 1, 3, 37), pick(rng, 1, 9), pick(rng, 1, 14), batch=2)
    x = pick(rng, x, net.op("Slice", net.op("Concat", x, net.op("Neg", x), axis=1), [1], [9], [1]))
    options = {"exclusive": between(rng, 0, 1), "reverse": between(rng, 0, 1)}
    return net.output(*(net.conv(net.op("CumSum", x, axis, **options), 5, 1) for axis in range(4)))


@reaches("blend")
def boxes(rng):
    net = Net(rng)
    x = _image(net, pick(rng, 3, 40), 20, 30, batch=2)
    corners = net.input(rng.uniform(-10, 70, [25, 4]).astype(np.float32))
    options = {
        "output_height": between(rng, 1, 7),
        "output_width": between(rng, 1, 7),
        "sampling_ratio": between(rng, 0, 3),
        "spatial_scale": 0.5,
        "coordinate_transformation_mode": pick(rng, "half_pixel", "output_half_pixel"),
    }
    return net.output(net.op("RoiAlign", x, corners, net.input(rng.integers(0, 2, 25)), **options))


@reaches("elementwise")
def narrow_rows_times_a_strided_one(rng):
    net = Net(rng)
    rows, columns = pick(rng, 64, 67), pick(rng, 2, 7)
    row = net.op("Slice", net.input([2 * columns]), [0], [2 * columns], [0], [2])
    return net.output(net.op("Tanh", net.op("Mul", net.input([rows, columns]), row)))


@reaches("fold in chunks")
def group_norm_as_pytorch_spells_it(rng):
    net = Net(rng)
    groups, size = pick(rng, (1, 5), (3, 4), (7, 1), (9, 31))
    x = _image(net, groups * size, between(rng, 1, 9), between(rng, 1, 9), batch=2)
    scale, shift = net.random([2, groups])
    y = net.op("InstanceNormalization", net.op("Reshape", x, [2, groups, -1]), scale, shift)
    y = net.op("Mul", net.op("Reshape", y, net.shape(x)), net.random([groups * size, 1, 1]))
    return net.output(net.op("Add", y, net.input(pick(rng, net.shape(x), net.shape(x)[-1:]))))


@reaches("fold along")
def scales_for_one_of_the_normalised_axes(rng):
    net = Net(rng)
    x = net.op("LayerNormalization", net.input([3, 5, 40]), net.random([5, 40]), axis=1)
    return net.output(net.op("Mul", x, net.random([5, 1])))


@reaches("attention")
def attention(rng):
    net = Net(rng)
    queries, keys, depth = between(rng, 110, 230), between(rng, 100, 260), pick(rng, 2, 8, 40)
    heads = pick(rng, [2, 3], [1, 1])  # of the keys and values, which may be shared
    scores = net.op("MatMul", net.input([2, 3, queries, depth]), net.input([*heads, depth, keys]))
    scores = net.op("Mul", scores, depth**-0.5)
    scores = net.op("Add", scores, net.input([3, queries, keys])) if heads[0] > 1 else scores
    mixed = net.op("MatMul", net.op("Softmax", scores), net.input([*heads, keys, depth]))
    return net.output(net.op("Tanh", mixed))


@reaches("blend")
def sampled_points(rng):
    net = Net(rng)
    x = _image(net, pick(rng, 1, 5, 40), 9, 17, batch=2)
    points = net.random([2, 11, 13, 2], 0.8)
    points[0, 0] = np.round(points[0, 0] * 4) / 4  # on cells and on edges
    border, aligned = pick(rng, "zeros", "border", "reflection"), between(rng, 0, 1)
    options = {"mode": "linear", "padding_mode": border, "align_corners": aligned}
    return net.output(net.op("GridSample", x, net.input(points), **options))


@reaches("recurrent")
def sequences(rng):
    net = Net(rng)
    cell, gates, states = pick(rng, ("LSTM", 4, 2), ("GRU", 3, 1))
    batch, hidden = pick(rng, (1, 150), (3, 150), (3, 2), (101, 5), (60, 37))
    weights = [net.random([2, gates * hidden, size], size**-0.5) for size in (6, hidden)]
    bias, lengths = net.random([2, 2 * gates * hidden]), rng.integers(0, 6, batch, np.int32)
    starts = [net.input([2, batch, hidden]) for _ in range(states)]
    options = {"direction": "bidirectional", "hidden_size": hidden, "outputs": 1 + states}
    options |= {"linear_before_reset": 1} if cell == "GRU" else {}
    x, lengths = net.input([5, batch, 6]), net.input(lengths) if chance(rng) else None
    return net.output(*net.op(cell, x, *weights, bias, lengths, *starts, **options))


@reaches("gather")
def shuffled_channels(rng):
    net = Net(rng)
    channels = pick(rng, 5, 37, 530)
    x = _image(net, channels, between(rng, 2, 12), 11, batch=2)
    picks = rng.integers(0, channels, channels + pick(rng, 0, -2, 20))
    y = net.op("Gather", x, picks, axis=1)
    y = net.op("Tanh", net.op("Add", y, net.input(pick(rng, net.shape(y), [11]))))
    ends = [
        lambda: net.conv(y, 9),
        lambda: y,
        lambda: net.op("Concat", y, net.op("Abs", y), axis=3),
    ]
    return net.output(pick(rng, *ends)())


@reaches("pad")
def padded_planes(rng):
    net = Net(rng)
    shape = [2, 3, pick(rng, 1, 2, 9, 70), pick(rng, 1, 2, 14, 80)]
    kind = pick(rng, np.float32, np.float32, np.uint8, np.int8)
    x = net.input(net.random(shape, 30).astype(np.int64).astype(kind))
    x = pick(rng, x, net.op("Transpose", x, perm=[0, 1, 3, 2]))
    amounts = rng.integers(0, 20, 8) * np.tile(rng.random(4) < [0.2, 0.3, 0.8, 0.8], 2)
    amounts[between(rng, 6, 7)] += 1
    fill = pick(rng, np.array(7, kind), net.input(np.array(9, kind)))
    modes = ("constant", "edge", "reflect", "wrap")
    return net.output(*(net.op("Pad", x, amounts, fill, mode=mode) for mode in modes))


@reaches("blend")
def resized_planes(rng):
    net = Net(rng)
    height, width = pick(rng, 1, 7, 90), pick(rng, 1, 5, 16, 37)
    values = net.random([2, 3, height, width])
    values[0, 0, 0, -1] = np.inf  # no other pixel may see it
    x = pick(rng, net.input(values), _image(net, 5, height, width))
    results = []
    for mode in ("nearest", "linear", "cubic"):
        sizes = [max(1, int(size * pick(rng, 0.2, 0.9, 2, 2, 3.3))) for size in (height, width)]
        y = net.op("Resize", x, None, None, sizes, axes=[2, 3], mode=mode)
        results.append(pick(rng, y, net.op("Tanh", y)))
    return net.output(*results)


@reaches("depthwise")
def a_lone_depthwise_layer(rng):
    net = Net(rng)
    x = net.input([2, pick(rng, 2, 21, 70), pick(rng, 3, 9, 60), between(rng, 3, 110)])
    y = net.depthwise(x, between(rng, 1, 3), between(rng, 1, 3))
    return net.output(pick(rng, y, net.op("Add", y, net.input(net.shape(y)))))


@reaches("direct on planes")
def a_lone_pointwise_layer(rng):
    net = Net(rng)
    x = net.input([between(rng, 1, 2), pick(rng, 2, 21, 70), between(rng, 20, 30), 21])
    y = net.conv(x, pick(rng, 2, 13, 64), bias=chance(rng))
    return net.output(net.activation(y, pick(rng, None, "Relu", "PRelu")))


@reaches("pool by axes")
def a_pool_of_wide_planes(rng):
    net = Net(rng)
    x = net.input([2, between(rng, 2, 20), between(rng, 3, 30), between(rng, 48, 130)])
    kernel = between(rng, 2, 3)
    window = {"kernel_shape": [kernel] * 2, "strides": [between(rng, 1, 2)] * 2}
    window |= {"pads": [between(rng, 0, kernel - 1) for _ in range(4)]}
    y = net.op(pick(rng, "MaxPool", "AveragePool"), x, **window)
    return net.output(pick(rng, y, net.op("Tanh", y)))


@reaches("elementwise")
def quantizers(rng):
    net = Net(rng)
    values = np.round(net.random([2, 40, 3, pick(rng, 1, 7, 50)], 40), 1)
    values.flat[:4] = np.nan, np.inf, -np.inf, 1e30
    x, kind = net.input(values), pick(rng, np.uint8, np.int8)
    scales, zeros = 2.0 ** rng.integers(-3, 2, 40, np.int32), rng.integers(0, 100, 40, kind)
    return net.output(
        net.op("QuantizeLinear", x, np.float32(0.2), zeros[0]),
        net.op("QuantizeLinear", x, net.input(np.array(0.25, np.float32))),
        net.op("QuantizeLinear", x, scales.astype(np.float32), zeros),
        net.op("Less", x, net.random([40, 1, 1])),
        _cast(net, net.op("Expand", net.input([40, 1, 1]), values.shape), np.float16),
    )


@reaches("integers")
def transposed_bytes(rng):
    net = Net(rng)
    shape = [2, pick(rng, 2, 3, 5, 16, 37), pick(rng, 3, 9, 16, 100)]
    x = net.input(rng.integers(0, 256, shape, np.uint8))
    return net.output(net.op("Transpose", x, perm=[0, 2, 1]), net.op("Tile", x, [1, 2, 3]))


@reaches("rank")
def many_of_the_best(rng):
    net = Net(rng)
    values = np.round(net.random([2, pick(rng, 301, 5000)], 5), pick(rng, 0, 3))
    values = pick(rng, values, np.sort(values))
    values.flat[::197], values.flat[::189] = np.nan, -np.inf
    k, largest = between(rng, 48, 301), between(rng, 0, 1)
    return net.output(*net.op("TopK", net.input(values), [k], largest=largest, outputs=2))


@reaches("scatter")
def scattered_elements(rng):
    net = Net(rng)
    x, columns = net.input([5, 7, 30]), np.argsort(rng.random([5, 7, 30]))
    indices = net.input(columns - 30 * rng.integers(0, 2, columns.shape))
    return net.output(net.op("ScatterElements", x, indices, net.input([5, 7, 30]), axis=2))


@reaches("scatter")
def a_scatter_that_threads_share(rng):
    """Some chunks of the updates reach one thread's rows, and some reach several."""
    net = Net(rng)
    x, rows = net.input([3000, 64]), np.sort(rng.integers(0, 3000, 2100))
    rows[pick(rng, 0, 511, 512, 2099)] = -between(rng, 1, 3000)
    operands = net.input(rows[:, None]), net.input([2100, 64])
    return net.output(net.op("ScatterND", x, *operands, reduction=pick(rng, "none", "add")))


@reaches("pool")
def a_pool_of_narrow_planes(rng):
    net = Net(rng)
    x = net.input([2, pick(rng, 16, 21, 70), pick(rng, 3, 14, 60), between(rng, 3, 40)])
    window = {"kernel_shape": [3, 3], "strides": [between(rng, 1, 2)] * 2}
    window |= {"pads": [between(rng, 1, 2) for _ in range(4)]}
    y = net.op(pick(rng, "MaxPool", "AveragePool"), x, **window)
    return net.output(pick(rng, y, net.op("Tanh", y)))


@reaches("direct")
def residuals_that_may_be_overwritten(rng):
    """Each is safe to overwrite only if nothing else reads it, then or later."""
    net = Net(rng)
    x = _image(net, pick(rng, 2, 7, 70), pick(rng, 1, 30), 31, batch=2)
    channels = net.shape(x)[1]
    for _ in range(5):
        source = pick(rng, x, net.op("Tanh", x), net.conv(x, 4), net.depthwise(x))
        y = net.conv(source, channels, [1, pick(rng, 1, 3)], bias=chance(rng))
        y = net.op("Add", pick(rng, y, y, net.op("Sigmoid", y)), x)
        x = pick(
            rng, net.op("Relu", y), net.op("Sub", y, x), net.op("Add", net.conv(y, channels), x)
        )
    return net.output(net.conv(net.op("Neg", x), 3, 3, 2))
