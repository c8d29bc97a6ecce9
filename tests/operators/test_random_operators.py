"""The operators beyond convolution and pooling, with random attributes, on every device."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from support import Net
from support.devices import CPU
from support.draw import between, chance, pick
from support.plans import steps_of

TYPES = [np.float32, np.float32, np.float16, np.float64, np.int64, np.int32, np.int8, np.uint8]
REDUCTIONS = ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"]
RULES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def _shape(rng, least_rank=1, most_rank=5, most=6):
    return [between(rng, 1, most) for _ in range(between(rng, least_rank, most_rank))]


def _whole_numbers(rng, shape, dtype=None):
    """Small enough to be exact in any type and precision."""
    return rng.integers(0, 9, shape).astype(dtype or pick(rng, *TYPES))


def _axes(rng, rank):
    chosen = rng.permutation(rank)[: between(rng, 1, rank)]
    return [int(axis) - rank * chance(rng) for axis in chosen]


def _fed(net, array):
    return net.input(array) if chance(net.rng) else net.constant(array)


@pytest.mark.seeds(60)
def test_interpolation(device, rng):
    net, mode = Net(rng, opset=19), pick(rng, "linear", "cubic")
    rank = 2 if mode == "cubic" else pick(rng, 2, 2, 3)
    sizes = [between(rng, 4, 13) for _ in range(rank)]
    x = net.input([between(rng, 1, 2), pick(rng, 1, 3, 8, 19), *sizes])
    options = {"coordinate_transformation_mode": pick(rng, *RULES), "mode": mode}
    if mode == "cubic":
        options |= {"exclude_outside": chance(rng), "cubic_coeff_a": pick(rng, -0.5, -0.75)}
    if chance(rng):
        amounts = [[1.0, 1.0, *(pick(rng, 0.5, 0.75, 1.5, 2.0, 2.7) for _ in sizes)]]
    else:
        amounts = [None, [*net.shape(x)[:2], *(between(rng, 2, 20) for _ in sizes)]]
    device.check(net.output(net.op("Resize", x, None, *amounts, **options)))


@pytest.mark.seeds(40)
def test_nearest_resize_rounds_exactly(device, rng):
    """ONNX Runtime works in float32, and rounds some exact halves and whole numbers wrongly."""
    x = _whole_numbers(rng, _shape(rng, 1, 5, 9))
    net, sizes = Net(rng), [pick(rng, size, between(rng, 1, 14)) for size in x.shape]
    centred, mode = (
        chance(rng),
        pick(rng, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    )
    rule = "half_pixel" if centred else "asymmetric"
    options = {"nearest_mode": mode, "coordinate_transformation_mode": rule}
    net.output(net.op("Resize", net.input(x), None, None, sizes, **options))
    for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=True)):
        numerators = 2 * old * np.arange(new) + (old - new) * centred
        bias = {"floor": 0, "ceil": 2 * new - 1, "round_prefer_floor": new - 1}.get(mode, new)
        x = x.take((numerators + bias) // (2 * new), axis, mode="clip")
    device.check(net, expected=[x])


@pytest.mark.seeds(20)
def test_resize_of_a_region_or_with_antialiasing(device, rng):
    net = Net(rng)
    options = {"mode": pick(rng, "nearest", "linear", "cubic"), "axes": pick(rng, [2, 3], [3, 1])}
    region = None
    if options["mode"] == "nearest" or chance(rng):
        options |= {"coordinate_transformation_mode": "tf_crop_and_resize"}
        options |= {"extrapolation_value": 3.0}
        region = rng.uniform(-0.3, 1.3, 4).astype(np.float32)
    else:
        options |= {"antialias": 1, "exclude_outside": chance(rng)}
    sizes = [between(rng, 1, 12) for _ in range(2)]
    net.output(net.op("Resize", net.input([2, 9, 10, 11]), region, None, sizes, **options))
    device.check(net, expected=ReferenceEvaluator(net.model()).run(None, net.feeds))


@pytest.mark.seeds(20)
def test_grid_sample(device, rng):
    net = Net(rng)
    x, grid = net.input([2, pick(rng, 1, 3, 16), 5, 7]), net.input([2, 4, 6, 2])
    options = {"padding_mode": pick(rng, "zeros", "border", "reflection")}
    options |= {"mode": pick(rng, "linear", "nearest", "cubic"), "align_corners": chance(rng)}
    device.check(net.output(net.op("GridSample", x, grid, **options)))


@pytest.mark.seeds(20)
def test_roi_align(device, rng):
    net, count = Net(rng, opset=pick(rng, 10, 16)), between(rng, 1, 5)
    corners = np.sort(rng.uniform(-6, 30, [count, 2, 2]), 1).reshape(count, 4).astype(np.float32)
    inputs = net.input([2, pick(rng, 1, 5, 16), 9, 12]), _fed(net, corners)
    options = {"output_height": between(rng, 1, 4), "output_width": between(rng, 1, 4)}
    options |= {"sampling_ratio": between(rng, 0, 3), "spatial_scale": 0.5}
    images = _fed(net, rng.integers(0, 2, count))
    y = net.op("RoiAlign", *inputs, images, mode=pick(rng, "avg", "max"), **options)
    device.check(net.output(y))


@pytest.mark.seeds(30)
def test_recurrent_layer(device, rng):
    net, (kind, gates) = Net(rng, opset=14), pick(rng, ("LSTM", 4), ("GRU", 3))
    direction = pick(rng, "forward", "reverse", "bidirectional")
    ways, (steps, batch, features) = 1 + (direction == "bidirectional"), _shape(rng, 3, 3)
    size = pick(rng, 1, 5, 16, 37)

    def optional(*shape):
        return _fed(net, net.random([ways, *shape], 0.5)) if chance(rng) else None

    inputs = [net.input([steps, batch, features])]
    inputs += [net.random([ways, gates * size, depth], depth**-0.5) for depth in (features, size)]
    lengths = _fed(net, rng.integers(1, steps + 1, batch, np.int32)) if chance(rng) else None
    inputs += [optional(2 * gates * size), lengths, optional(batch, size)]
    options = {"hidden_size": size, "direction": direction}
    if kind == "LSTM":
        inputs += [optional(batch, size), optional(3 * size)]
    else:
        options["linear_before_reset"] = chance(rng)
    if chance(rng, 0.3):
        options["clip"] = 0.8
    device.check(net.output(*net.op(kind, *inputs, outputs=gates - 1, **options)))


@pytest.mark.seeds(60)
def test_einsum(device, rng):
    net, sizes = Net(rng), dict(zip("abcDe", _shape(rng, 5, 5, 4), strict=True))
    terms = ["".join(rng.choice([*sizes], between(rng, 0, 4))) for _ in range(between(rng, 1, 3))]
    leading = _shape(rng, 0, 2, 3)
    dtype = pick(rng, np.float32, np.float32, np.int64)
    arrays = [
        rng.integers(-1, 2, [pick(rng, 1, n) for n in leading] + [sizes[c] for c in term])
        for term in terms
    ]
    arrays = [np.asarray(array, dtype) for array in arrays]
    equation = ", ".join("..." + term for term in terms)
    if chance(rng, 0.7):
        letters = rng.permutation(sorted(set("".join(terms))))
        equation += " -> ..." + "".join(letters[: between(rng, 0, 4)])
    net.output(net.op("Einsum", *map(net.input, arrays), equation=equation))
    device.check(net, expected=[np.asarray(np.einsum(equation, *arrays))])


@pytest.mark.seeds(40)
def test_slice(device, rng):
    net, x = Net(rng, opset=13), _whole_numbers(rng, _shape(rng))
    axes, far = _axes(rng, x.ndim), 2**63 - 1
    starts, ends = ([pick(rng, -far, far - 1, *range(-7, 8)) for _ in axes] for _ in range(2))
    steps = [pick(rng, 1, 1, 2, -1, -3, 2**40) for _ in axes]
    device.check(net.output(net.op("Slice", net.input(x), starts, ends, axes, steps)))


@pytest.mark.seeds(40)
def test_chain_of_rearrangements(device, rng):
    net = Net(rng, opset=18)
    x = net.input(_whole_numbers(rng, _shape(rng, 2, 4), pick(rng, np.float32, np.int64, np.uint8)))
    for _ in range(between(rng, 1, 4)):
        shape = net.shape(x)
        axis = between(rng, 0, len(shape) - 1)
        match pick(rng, "transpose", "tile", "expand", "flatten", "split"):
            case "transpose":
                x = net.op("Transpose", x, perm=rng.permutation(len(shape)).tolist())
            case "tile":
                x = net.op("Tile", x, [between(rng, 1, 2) for _ in shape])
            case "expand":
                x = net.op("Expand", net.op("Unsqueeze", x, [axis]), [3] + [1] * len(shape[axis:]))
            case "flatten":
                x = net.op("Flatten", x, axis=axis)
            case "split":
                cut = shape[axis] // 2
                first, x = net.op("Split", x, [cut, shape[axis] - cut], axis=axis, outputs=2)
                net.output(first)
    device.check(net.output(x))


@pytest.mark.seeds(30)
def test_gathers(device, rng):
    net, data = Net(rng), _whole_numbers(rng, _shape(rng, 1, 4))
    x, axis = _fed(net, data), between(rng, -data.ndim, data.ndim - 1)
    size, index_type = data.shape[axis], pick(rng, np.int64, np.int32)
    indices = np.asarray(rng.integers(-size, size, _shape(rng, 0, 2), index_type))
    net.output(net.op("Gather", x, _fed(net, indices), axis=axis))

    shape = [between(rng, 1, most) for most in data.shape]
    shape[axis] = between(rng, 1, 9)
    indices = rng.integers(-size, size, shape, index_type)
    net.output(net.op("GatherElements", x, _fed(net, indices), axis=axis))

    batch = between(rng, 0, data.ndim - 1)
    limits = np.array(data.shape[batch : between(rng, batch + 1, data.ndim)])
    points = rng.integers(-limits, limits, [*data.shape[:batch], *_shape(rng, 0, 2), len(limits)])
    device.check(net.output(net.op("GatherND", x, _fed(net, points), batch_dims=batch)))


@pytest.mark.seeds(20)
def test_scatter(device, rng):
    net, data = Net(rng, opset=18), _whole_numbers(rng, _shape(rng, 1, 4), np.float32)
    limits = np.array(data.shape[: between(rng, 1, data.ndim)])
    points = rng.integers(-limits, limits, [*_shape(rng, 0, 2, 2), len(limits)])
    updates = np.asarray(rng.integers(-2, 3, points.shape[:-1] + data.shape[len(limits) :]), "f")
    inputs = net.input(data), _fed(net, points), _fed(net, updates)
    reduction = pick(rng, "none", "add", "mul", "min", "max")
    net.output(net.op("ScatterND", *inputs, reduction=reduction))

    axis, shape = between(rng, -data.ndim, data.ndim - 1), [between(rng, 1, n) for n in data.shape]
    indices = _fed(net, rng.integers(-data.shape[axis], data.shape[axis], shape, np.int32))
    inputs = inputs[0], indices, _fed(net, rng.integers(-2, 3, shape).astype("f"))
    device.check(net.output(net.op("ScatterElements", *inputs, axis=axis, reduction=reduction)))


@pytest.mark.seeds(30)
def test_scatter_into_a_box(device, rng):
    """And into near misses: the same box backwards, with gaps, or with its axes swapped."""
    net, data = Net(rng), _whole_numbers(rng, _shape(rng, 1, 4), pick(rng, np.float32, np.int64))
    spans = [np.sort(rng.choice(size + 1, 2, replace=False)) for size in data.shape]
    ranges = [np.arange(*span) for span in spans[: between(rng, 1, data.ndim)]]
    box = np.stack(np.meshgrid(*ranges, indexing="ij"), -1)
    points = pick(rng, box, box, box[::-1], box[::2])
    points = pick(rng, points, points, points.swapaxes(0, -2), points.reshape(-1, len(ranges)))
    updates = _whole_numbers(rng, points.shape[:-1] + data.shape[len(ranges) :], data.dtype) + 9
    device.check(net.output(net.op("ScatterND", net.input(data), points, net.input(updates))))
    assert points is not box or "scatter" not in steps_of(net)


def test_assignment_to_a_large_slice_needs_no_coordinates():
    """As PyTorch spells it, and too large for its coordinates to be folded."""
    net, sizes = Net(), [2, 1024, 600]
    coordinates = []
    for axis, size in enumerate(sizes):
        counter = np.arange(axis, axis + size).reshape([size] + [1] * (2 - axis))
        coordinates.append(net.op("Unsqueeze", net.op("Expand", counter, sizes), [-1]))
    points = net.op("Concat", *coordinates, axis=-1)
    net.output(net.op("ScatterND", net.input([2, 1026, 602]), points, net.input(sizes)))
    expected, updates = (array.copy() for array in net.feeds.values())
    expected[:, 1:-1, 2:] = updates
    CPU.check(net, expected=[expected])
    assert steps_of(net) == []


@pytest.mark.seeds(40)
def test_reduction(device, rng):
    net, shape = Net(rng, opset=pick(rng, 11, 18)), _shape(rng)
    kind, axes, keep = "Reduce" + pick(rng, *REDUCTIONS), _axes(rng, len(shape)), chance(rng)
    x = net.input(rng.uniform(0.9, 1.1, shape).astype("f") if "Prod" in kind else shape)
    if net.opset == 11:
        device.check(net.output(net.op(kind, x, axes=axes, keepdims=keep)))
    else:
        device.check(net.output(net.op(kind, x, _fed(net, np.array(axes)), keepdims=keep)))


@pytest.mark.seeds(20)
def test_ranking_with_ties(device, rng):
    net, shape = Net(rng, opset=14), _shape(rng, 1, 3, 40)
    x = net.input(_whole_numbers(rng, shape, pick(rng, np.float32, np.int32)))
    axis = between(rng, -len(shape), len(shape) - 1)
    count = [between(rng, 1, shape[axis])]
    net.output(*net.op("TopK", x, count, axis=axis, largest=chance(rng), outputs=2))
    kind = pick(rng, "ArgMax", "ArgMin")
    net.output(net.op(kind, x, axis=axis, keepdims=chance(rng), select_last_index=chance(rng)))
    sums = net.op("CumSum", x, np.array(axis), exclusive=chance(rng), reverse=chance(rng))
    device.check(net.output(sums))


@pytest.mark.seeds(20)
def test_normalisations(device, rng):
    net, groups = Net(rng, opset=21), between(rng, 1, 4)
    shape = [between(rng, 1, 3), groups * pick(rng, 1, 3, 8), between(rng, 2, 9), 5]
    x, axis, (scale, bias) = net.input(shape), between(rng, -4, 3), net.random([2, shape[1]])
    net.output(net.op("InstanceNormalization", x, scale, bias))
    net.output(net.op("LayerNormalization", x, *net.random([2, *shape[axis:]]), axis=axis))
    net.output(net.op("LRN", x, size=pick(rng, 1, 3, 5), alpha=0.7))
    device.check(net.output(net.op(pick(rng, "Softmax", "LogSoftmax", "Hardmax"), x, axis=axis)))


@pytest.mark.seeds(10)
def test_suppression(device, rng):
    net, count = Net(rng, opset=11), between(rng, 1, 200)
    boxes = net.input(rng.uniform(1, 9, [2, count, 4]).astype(np.float32))
    scores = net.input(_whole_numbers(rng, [2, 3, count], np.float32))
    limits = [between(rng, 1, 50)], [rng.uniform(0.1, 0.7)], pick(rng, None, [4.0])
    y = net.op("NonMaxSuppression", boxes, scores, *limits, center_point_box=chance(rng))
    device.check(net.output(y))


@pytest.mark.seeds(10)
def test_masks(device, rng):
    net, shape = Net(rng), _shape(rng, 2, 4)
    x = net.input(_whole_numbers(rng, shape, pick(rng, np.float32, np.int64)))
    diagonal = between(rng, -4, 4)
    net.output(net.op("Trilu", x, _fed(net, np.array(diagonal)), upper=chance(rng)))
    net.output(net.op("EyeLike", net.input(shape[:2]), k=diagonal, dtype=pick(rng, 1, 7)))
    indices, axis = net.input(rng.integers(-7, 7, shape)), between(rng, -len(shape) - 1, len(shape))
    device.check(net.output(net.op("OneHot", indices, 5, _fed(net, net.random([2])), axis=axis)))


@pytest.mark.seeds(10)
def test_division_by_a_magnitude(device, rng):
    net, shape = Net(rng, opset=23), _shape(rng, 1, 4)
    x, axis = net.input(shape), between(rng, -len(shape), len(shape) - 1)
    net.output(net.op("RMSNormalization", x, net.random(shape[axis:]), axis=axis))
    sparse = net.op("Relu", x)
    device.check(net.output(net.op("LpNormalization", sparse, axis=axis, p=between(rng, 1, 2))))


@pytest.mark.seeds(10)
def test_affine_grid(device, rng):
    net, rank = Net(rng), between(rng, 2, 3)
    size = [2, 3, *(between(rng, 2, 9) for _ in range(rank))]
    y = net.op("AffineGrid", net.input([2, rank, rank + 1]), size, align_corners=chance(rng))
    device.check(net.output(y))


def _window(rng, rank):
    """An image's sizes, a kernel, a window's attributes, and the count of windows on each axis."""
    kernel, strides, dilations = rng.integers(1, 4, [3, rank])
    pads, extents = rng.integers(0, 3, [2, rank]), (kernel - 1) * dilations + 1
    sizes = extents + rng.integers(0, 5, rank)
    window = {"strides": strides, "dilations": dilations, "pads": pads.ravel()}
    counts = (sizes + pads.sum(0) - extents) // strides + 1
    return sizes, kernel, {name: value.tolist() for name, value in window.items()}, counts


@pytest.mark.seeds(20)
def test_folding_blocks(device, rng):
    """ONNX Runtime gives other sums in three dimensions."""
    net, (sizes, kernel, window, counts) = Net(rng), _window(rng, between(rng, 2, 3))
    x = net.input([2, between(rng, 1, 3) * kernel.prod(), counts.prod()])
    net.output(net.op("Col2Im", x, sizes, kernel, **window))
    device.check(net, expected=ReferenceEvaluator(net.model()).run(None, net.feeds))


@pytest.mark.seeds(20)
def test_deformable_convolution(device, rng):
    net, (sizes, kernel, window, counts) = Net(rng), _window(rng, 2)
    group, offset_group, taps = pick(rng, 1, 2), pick(rng, 1, 2, 3), kernel.prod()
    inputs = [net.input([2, 6, *sizes]), net.random([4, 6 // group, *kernel], 0.3)]
    inputs += [net.input([2, offset_group * taps * 2, *counts]), pick(rng, None, net.random([4]))]
    if chance(rng):
        inputs.append(net.input([2, offset_group * taps, *counts]))
    y = net.op("DeformConv", *inputs, group=group, offset_group=offset_group, **window)
    device.check(net.output(y))


def test_grid_sample_of_labels(device, rng):
    net, labels = Net(rng), _whole_numbers(rng, [1, 1, 2, 2], np.int32)
    corners = np.array([[[[1, 1], [-1, 1]], [[1, -1], [-1, -1]]]], np.float32)
    net.output(net.op("GridSample", net.input(labels), corners, mode="nearest", align_corners=1))
    device.check(net, expected=[labels[..., ::-1, ::-1]])


@pytest.mark.seeds(4)
def test_group_normalisation(device, rng):
    """Before opset 21, the scale and bias have an element for each group."""
    net, groups, width = Net(rng, opset=21), between(rng, 2, 4), between(rng, 2, 9)
    x, parameters = net.input([2, groups * width, 5, 3]), net.random([2, groups])
    net.output(net.op("GroupNormalization", x, *parameters.repeat(width, 1), num_groups=groups))
    expected, model = device.check(net), net.model()
    model.opset_import[0].version = 18
    for tensor, values in zip(model.graph.initializer, parameters, strict=True):
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    device.check(model, net.feeds, expected)


OLDER_MEANINGS = {
    "softmax_flattens": (11, lambda net, x: net.op("Softmax", x)),
    "log_softmax_flattens": (7, lambda net, x: net.op("LogSoftmax", x, axis=2)),
    "hardmax_flattens": (11, lambda net, x: net.op("Hardmax", x, axis=-2)),
    "clip_attributes": (7, lambda net, x: net.op("Clip", x, max=0.5)),
    "pad_attributes": (7, lambda net, x: net.op("Pad", x, pads=[0, 1, 2, -1] * 2, value=1.5)),
    "slice_attributes": (9, lambda net, x: net.op("Slice", x, starts=[1, -3], ends=[9, -1])),
    "split_attribute": (11, lambda net, x: net.op("Split", x, split=[1, 3], axis=1, outputs=2)[1]),
    "unsqueeze_attribute": (11, lambda net, x: net.op("Unsqueeze", x, axes=[-1, 0])),
    "squeeze_attribute": (7, lambda net, x: net.op("Squeeze", net.input([1, 3, 1]), axes=[2])),
    "top_k_attribute": (9, lambda net, x: net.op("TopK", x, k=2, outputs=2)[1]),
    "upsample_attribute": (7, lambda net, x: net.op("Upsample", x, scales=[1.0, 1.0, 2.0, 1.5])),
    "upsample_linear": (9, lambda net, x: net.op("Upsample", x, [1.0, 1, 2, 3], mode="linear")),
    "resize_rounds_up_to_shrink": (10, lambda net, x: net.op("Resize", x, [1.0, 1, 0.6, 2.5])),
    "resize_empty_inputs": (
        11,
        lambda net, x: net.op("Resize", x, *np.zeros([2, 0], "f"), [2] * 4),
    ),
    "dropout_ratio": (7, lambda net, x: net.op("Dropout", x, ratio=0.3)),
    "batch_norm": (7, lambda net, x: net.batch_norm(x)),
}


@pytest.mark.parametrize("case", OLDER_MEANINGS)
def test_older_meaning(device, rng, case):
    opset, build = OLDER_MEANINGS[case]
    net = Net(rng, opset=opset)
    device.check(net.output(build(net, net.input([2, 4, 6, 8]))))
