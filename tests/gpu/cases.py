"""Random models for the portable kernels, at sizes beyond those of ONNX's own cases.

Each function adds its nodes to a net, and returns the values to output.
"""

import numpy as np

from support.draw import between, chance, near_tile, pick


def _image(net, rank=2):
    """Planar as the caller gives it, or channels-last as a layer leaves it."""
    rng = net.rng
    x = net.input([between(rng, 1, 2), near_tile(rng, 17), *rng.integers(1, 14, rank).tolist()])
    return net.op("MaxPool", x, kernel_shape=[1] * rank) if chance(rng) else x


def _numbers(net, shape, dtype):
    """With many ties."""
    return net.input(net.rng.integers(0, 100, shape).astype(dtype))


def _any_type(rng):
    return pick(rng, np.float32, np.float32, np.float16, np.float64, np.int64, np.int32, np.uint8)


def resize(net):
    rng, x = net.rng, _image(net)
    mode = pick(net.rng, "nearest", "linear", "cubic")
    rule = pick(rng, "half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
    options = {"mode": mode, "coordinate_transformation_mode": rule, "axes": [2, 3]}
    if mode != "nearest":
        options |= {"antialias": int(chance(rng)), "exclude_outside": int(chance(rng, 0.3))}
    resized = net.op("Resize", x, None, None, rng.integers(2, 30, 2), **options)
    return [net.op("Add", resized, net.input(net.shape(resized)))]


def grid_sample(net):
    rng, rank = net.rng, pick(net.rng, 2, 2, 3)
    x = _image(net, rank)
    grid = net.input([net.shape(x)[0], *rng.integers(1, 8, rank).tolist(), rank])
    options = {
        "mode": pick(rng, "nearest", "linear", "cubic"),
        "padding_mode": pick(rng, "zeros", "border", "reflection"),
        "align_corners": int(chance(rng)),
    }
    return [net.op("GridSample", x, grid, **options)]


def roi_align(net):
    rng, x, count = net.rng, _image(net), between(net.rng, 1, 9)
    boxes = np.sort(rng.uniform(-4, 30, (count, 2, 2)), 1).reshape(count, 4).astype(np.float32)
    images = net.input(rng.integers(0, net.shape(x)[0], count))
    options = {
        "mode": pick(rng, "avg", "max"),
        "coordinate_transformation_mode": pick(rng, "half_pixel", "output_half_pixel"),
        "output_height": between(rng, 1, 7),
        "output_width": between(rng, 1, 7),
        "sampling_ratio": between(rng, 0, 2),
        "spatial_scale": 0.5,
    }
    return [net.op("RoiAlign", x, net.input(boxes), images, **options)]


def gather(net):
    rng = net.rng
    data = _image(net) if chance(rng) else _numbers(net, [5, 19, 7, 9], _any_type(rng))
    shape, axis = net.shape(data), between(rng, 0, 3)
    kind = pick(rng, "Gather", "GatherElements")
    wanted = [3, 11] if kind == "Gather" else [*shape[:axis], 11, *shape[axis + 1 :]]
    indices = rng.integers(-shape[axis], shape[axis], wanted).astype(pick(rng, np.int32, np.int64))
    return [net.op(kind, data, net.input(indices), axis=axis)]


def scatter(net):
    rng, dtype = net.rng, pick(net.rng, np.float32, np.float64, np.int64)
    rows, columns = pick(rng, (3000, 1), (700, 3), (40, 300))
    count = pick(rng, 1, 70, 1100)
    indices = net.input(rng.integers(-rows, rows, (count, 1)))
    data, updates = _numbers(net, [rows, columns], dtype), _numbers(net, [count, columns], dtype)
    reduction = pick(rng, "none", "add", "min", "max")
    return [net.op("ScatterND", data, indices, updates, reduction=reduction)]


def _long_axis(net):
    shape = [between(net.rng, 1, 3) for _ in range(3)]
    axis = between(net.rng, 0, 2)
    shape[axis] = pick(net.rng, 1, 63, 64, 65, 513, 4200)
    return shape, axis


def top_k(net):
    shape, axis = _long_axis(net)
    x = _numbers(net, shape, _any_type(net.rng))
    k = min(pick(net.rng, 1, 5, 100, 5000), shape[axis])
    return net.op("TopK", x, [k], axis=axis, largest=int(chance(net.rng)), outputs=2)


def cumsum(net):
    rng = net.rng
    shape, axis = _long_axis(net)
    x = _numbers(net, shape, pick(rng, np.float32, np.float64, np.int32, np.int64))
    return [net.op("CumSum", x, axis, exclusive=int(chance(rng)), reverse=int(chance(rng)))]


def recurrent(net):
    rng = net.rng
    kind, gates = pick(rng, ("LSTM", 4), ("GRU", 3))
    steps, batch, size = between(rng, 1, 6), between(rng, 1, 3), pick(rng, 1, 7, 32, 261)
    operands = [
        net.input([steps, batch, 5]),
        net.random([2, gates * size, 5], 0.4),
        pick(rng, net.input, net.constant)(net.random([2, gates * size, size], size**-0.5)),
        net.random([2, 2 * gates * size], 0.3),
        net.input(rng.integers(1, steps + 1, batch).astype(np.int32)) if chance(rng) else None,
        net.input([2, batch, size]) if chance(rng) else None,
    ]
    options = {"hidden_size": size, "direction": "bidirectional"}
    if kind == "GRU":
        options["linear_before_reset"] = int(chance(rng))
    else:
        operands += [net.input([2, batch, size]), net.random([2, 3 * size], 0.3)]
    if chance(rng, 0.3):
        options["clip"] = 0.8
    return net.op(kind, *operands, outputs=gates - 1, **options)


def batched_matmul(net):
    rng, dtype = net.rng, pick(net.rng, np.float32, np.float32, np.float64)
    rows, depth, columns = (near_tile(rng, 72) for _ in range(3))
    left, right = pick(rng, ([2, 3], [2, 3]), ([2, 1], [3]), ([], [3]), ([2, 3], [2, 1]))
    a = net.input(net.random([*left, rows, depth]).astype(dtype))
    b = net.input(net.random([*right, columns, depth]).astype(dtype))
    swapped = [*range(len(right)), len(right) + 1, len(right)]
    return [net.op("MatMul", net.op("Relu", a), net.op("Transpose", b, perm=swapped))]


def narrow_groups(net):
    rng, groups = net.rng, pick(net.rng, 2, 3, 32)
    x = net.input([2, groups * pick(rng, 1, 2, 3, 4, 8), 17, 18])
    return [net.conv(x, groups * pick(rng, 2, 3, 4, 8), 3, pick(rng, 1, 2), group=groups)]


def transposed_volume(net):
    rng = net.rng
    kernel, strides = rng.integers(1, 4, (2, 3)).tolist()
    x = net.input([2, pick(rng, 3, 16), 3, 4, 5])
    weights = net.random([net.shape(x)[1], pick(rng, 5, 32), *kernel], 0.2)
    options = {"pads": rng.integers(0, 2, 6).tolist(), "dilations": [1, pick(rng, 1, 2), 1]}
    return [net.op("ConvTranspose", x, weights, strides=strides, **options)]


def other_types(net):
    rng = net.rng
    integers = _numbers(net, [2, 5, 9, 8], pick(rng, np.int8, np.uint8))
    doubles = net.input(net.random([1, 6, 9, 8]).astype(np.float64))
    groups = pick(rng, 1, 3, 6)
    weights = net.random([12, 6 // groups, 3, 3]).astype(np.float64)
    return [
        net.op("MaxPool", integers, kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
        net.op("Pad", integers, [0, 1, 2, 0, 0, 3, 1, 2], mode=pick(rng, "constant", "reflect")),
        net.op("AveragePool", doubles, kernel_shape=[3, 3], pads=[1] * 4),
        net.op("Conv", doubles, weights, group=groups),
    ]


CASES = [
    resize,
    grid_sample,
    roi_align,
    gather,
    scatter,
    top_k,
    cumsum,
    recurrent,
    batched_matmul,
    narrow_groups,
    transposed_volume,
    other_types,
]
