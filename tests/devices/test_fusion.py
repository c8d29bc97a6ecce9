"""The patterns that devices fuse. Each is also tried with an inner value that must survive."""

import numpy as np
import pytest

from support import Net, draw
from support.draw import activation, between, chance, channels, pick

PATTERNS = []


def pattern(build):
    """`build(net, budget)` returns the result, and then the values that fusion would remove."""
    PATTERNS.append(build)
    return build


@pattern
def epilogue(net, budget):
    rng, width = net.rng, channels(net.rng, 70)
    x = draw.image(net, width, budget // (width * width * 9))
    values = [pick(rng, net.conv(x, width, pick(rng, 1, 3)), net.depthwise(x))]
    batch, _, height, _ = net.shape(x)
    shapes = [[width, 1, 1], [batch, width, 1, 1], [height, 1], [], net.shape(x)]
    for _ in range(between(rng, 1, 4)):
        step = pick(rng, "activation", "norm", "residual", "operand")
        y = values[-1]
        if step == "activation":
            values.append(activation(net, y))
        elif step == "norm":
            values.append(net.batch_norm(y))
        else:
            array = net.random(pick(rng, *shapes))
            other = x if step == "residual" else pick(rng, net.input, net.constant)(array)
            operands = pick(rng, (y, other), (other, y))
            values.append(net.op(pick(rng, "Add", "Add", "Sub", "Mul", "Max"), *operands))
    return values[-1], values[:-1]


def _project(net, x, inner, width):
    """A 1x1 convolution, and a residual from `x` if the shapes allow one."""
    y = net.conv(inner, width)
    return net.op("Add", y, x) if net.shape(y) == net.shape(x) else y


@pattern
def inverted_residual(net, budget):
    rng, width = net.rng, channels(net.rng, 64)
    hidden, kind = width * pick(rng, 2, 4, 6), pick(rng, "Relu6", "Relu", "HardSwish", "SiLU")
    x = draw.image(net, width, budget // (hidden * (2 * width + 25)))
    expanded = net.activation(net.conv(x, hidden), kind)
    window = {"stride": pick(rng, 1, 1, 2), "dilations": pick(rng, 1, 1, 1, 2)}
    filtered = net.activation(net.depthwise(expanded, pick(rng, 3, 3, 5), **window), kind)
    return _project(net, x, filtered, pick(rng, width, width, channels(rng, 64))), [
        expanded,
        filtered,
    ]


@pattern
def depthwise_then_pointwise(net, budget):
    rng, width, filters = net.rng, channels(net.rng), channels(net.rng)
    x = draw.image(net, width, budget // (width * (filters + 49)))
    filtered = net.depthwise(x, pick(rng, 3, 3, 5, 7), pick(rng, 1, 1, 2), fed=chance(rng, 0.15))
    filtered = activation(net, filtered)
    return activation(net, _project(net, x, filtered, filters)), [filtered]


@pattern
def bottleneck(net, budget):
    rng, width = net.rng, pick(net.rng, 16, 20, 32, 64, 64, 128)
    x = draw.image(net, 4 * width, budget // (21 * width * width))
    stride, group = pick(rng, 1, 1, 2), pick(rng, 1, 1, 1, 4)
    reduced = net.op("Relu", net.conv(x, width))
    middle = net.op("Relu", net.conv(reduced, width, 3, stride, group))
    shortcut = x if stride == 1 and chance(rng, 0.7) else net.conv(x, 4 * width, 1, stride)
    tail = net.conv(middle, 4 * width)
    y = net.op("Relu", net.op("Add", tail, shortcut))
    return net.op("Relu", net.conv(y, width)) if chance(rng) else y, [reduced, middle, tail, y]


@pattern
def stem_then_pooling(net, budget):
    rng, filters, kernel = net.rng, pick(net.rng, 24, 32, 64, 64, 30), pick(net.rng, 3, 7)
    batch, sizes = draw.extent(rng, 4 * budget // (3 * kernel * kernel * filters), least=9)
    x = net.conv(net.input([batch, 3, *sizes]), filters, kernel, pick(rng, 2, 2, 1))
    x = net.activation(x, pick(rng, "Relu", "Relu", None, "SiLU"))
    size, pad, ceil = pick(rng, (3, 1, 0), (3, 0, 1), (2, 0, 0), (3, 0, 0))
    window = {"kernel_shape": [size] * 2, "strides": [2, 2], "pads": [pad] * 4, "ceil_mode": ceil}
    return net.op(pick(rng, "MaxPool", "MaxPool", "AveragePool"), x, **window), [x]


@pattern
def squeeze_and_excite(net, budget):
    rng, width = net.rng, channels(net.rng, 40)
    x = draw.image(net, width, budget // (4 * width * (2 * width + 25)))
    expanded = activation(net, net.conv(x, 4 * width))
    features = activation(net, net.depthwise(expanded, pick(rng, 3, 5), pick(rng, 1, 2)))
    mean = pick(rng, net.op("GlobalAveragePool", features), net.op("ReduceMean", features, [2, 3]))
    squeezed = activation(net, net.conv(mean, between(rng, 1, width)))
    gate = net.op(pick(rng, "Sigmoid", "HardSigmoid"), net.conv(squeezed, 4 * width))
    scaled = net.op("Mul", *pick(rng, (features, gate), (gate, features)))
    return _project(net, x, scaled, width), [features, mean, squeezed, gate, scaled]


def _layer_norm(net, x):
    scale, bias = net.random([2, net.shape(x)[-1]])
    if chance(net.rng, 0.7):
        return net.op("LayerNormalization", x, scale, bias, epsilon=1e-6)
    centred = net.op("Sub", x, net.op("ReduceMean", x, [-1]))
    variance = net.op("ReduceMean", net.op("Pow", centred, 2.0), [-1])
    normal = net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, 1e-6)))
    return net.op("Add", net.op("Mul", normal, scale), bias)


def _gelu(net, x):
    if chance(net.rng):
        return net.op("Gelu", x)
    gate = net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0)
    return net.op("Mul", net.op("Mul", x, gate), 0.5)


@pattern
def layer_norm_and_mlp(net, budget):
    width = pick(net.rng, 16, 30, 40, 64, 96, 96, 192)
    x = draw.image(net, width, budget // (8 * width * width))
    filtered = net.depthwise(x, 7)
    normal = _layer_norm(net, net.op("Transpose", filtered, perm=[0, 2, 3, 1]))
    hidden = _gelu(net, net.linear(normal, 4 * width))
    y = net.op("Transpose", net.linear(hidden, width), perm=[0, 3, 1, 2])
    y = net.op("Add", net.op("Mul", net.random([width, 1, 1], 0.3), y), x)
    return y, [filtered, normal, hidden]


def _heads(net, x, heads, order):
    batch, tokens, width = net.shape(x)
    split = net.op("Reshape", net.linear(x, width), [batch, tokens, heads, width // heads])
    return net.op("Transpose", split, perm=order)


def _add_biases(net, scores):
    """A learnt bias, and a mask that is added to the scores of several windows at once."""
    batch, heads, queries, keys = shape = net.shape(scores)
    if chance(net.rng):
        scores = net.op("Add", net.random([heads, queries, keys]), scores)
    if chance(net.rng):
        mask = np.where(net.random([batch, 1, queries, keys]) > 0, pick(net.rng, -100, -np.inf), 0)
        mask[..., -1] = 0
        mask = pick(net.rng, net.constant, net.input)(mask.astype(np.float32))
        windows = net.op("Add", net.op("Reshape", scores, [1, *shape]), mask)
        scores = net.op("Reshape", windows, shape)
    return scores


@pattern
def attention(net, budget):
    rng = net.rng
    batch, heads, depth = between(rng, 1, 2), between(rng, 1, 3), pick(rng, 5, 20, 32, 64, 72)
    width = heads * depth
    most = min(max(budget // (batch * width * (4 * width + 200)), 2), 150)
    x = net.input([batch, between(rng, 1, most), width])
    memory = pick(rng, x, net.input([batch, between(rng, 1, most), width]))
    queries, values = (_heads(net, source, heads, [0, 2, 1, 3]) for source in (x, memory))
    keys = _heads(net, memory, heads, [0, 2, 3, 1])
    if chance(rng):
        scores = net.op("MatMul", *(net.op("Mul", y, depth**-0.25) for y in (queries, keys)))
    else:
        scores = net.op("Div", net.op("MatMul", queries, keys), depth**0.5)
    weights = net.op("Softmax", _add_biases(net, scores), axis=-1)
    mixed = net.op("MatMul", weights, values)
    joined = net.op("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), net.shape(x))
    return net.linear(joined, width), [scores, weights, mixed]


@pattern
def attention_over_pixels(net, budget):
    """YOLO11's: channels come before pixels throughout."""
    heads, depth = between(net.rng, 1, 2), pick(net.rng, 8, 16, 20)
    batch, sizes = between(net.rng, 1, 2), [between(net.rng, 2, 11) for _ in range(2)]
    packed = net.conv(net.input([batch, 16, *sizes]), 4 * heads * depth)
    packed = net.op("Reshape", packed, [batch, heads, 4 * depth, -1])
    queries, keys, values = net.op("Split", packed, [depth, depth, 2 * depth], outputs=3, axis=2)
    scores = net.op("MatMul", net.op("Transpose", queries, perm=[0, 1, 3, 2]), keys)
    weights = net.op("Softmax", net.op("Mul", scores, depth**-0.5), axis=-1)
    mixed = net.op("MatMul", values, net.op("Transpose", weights, perm=[0, 1, 3, 2]))
    return net.conv(net.op("Reshape", mixed, [batch, -1, *sizes]), 16), [scores, weights, mixed]


@pattern
def group_norm(net, budget):
    """As PyTorch exports it."""
    rng, groups = net.rng, pick(net.rng, 1, 2, 8)
    width = groups * pick(rng, 1, 2, 3, 4, 8, 10)
    x = net.conv(draw.image(net, 8, budget // (20 * width), least=3), width)
    flat = net.op("Reshape", x, [0, groups, -1])
    identity = np.float32([[1] * groups, [0] * groups])
    normal = net.op(
        "InstanceNormalization", flat, *pick(rng, identity, identity, net.random([2, groups]))
    )
    scale, shift = net.random([2, width, 1, 1])
    y = net.op("Add", net.op("Mul", net.op("Reshape", normal, net.shape(x)), scale), shift)
    return net.conv(activation(net, y), 8), [x, flat, normal]


@pattern
def dense_block(net, budget):
    """Each BatchNorm and ReLU comes before a convolution, whose padding must stay zero."""
    rng, growth = net.rng, pick(net.rng, 8, 12, 32)
    features = [draw.image(net, channels(rng, 64), budget // 50_000, least=2)]
    inner = []
    for _ in range(between(rng, 1, 3)):
        inner.append(net.op("Concat", *features, axis=1))
        inner.append(net.op("Relu", net.batch_norm(inner[-1])))
        x = net.op("Relu", net.conv(inner[-1], 32)) if chance(rng, 0.7) else inner[-1]
        features.append(net.conv(x, growth, 3))
    y = net.conv(net.op("Relu", net.batch_norm(net.op("Concat", *features, axis=1))), 24)
    return net.op("AveragePool", y, kernel_shape=[2, 2], strides=[2, 2]), inner + features[1:]


def shuffle_channels(net, x, groups):
    batch, depth, *sizes = net.shape(x)
    x = net.op("Reshape", x, [batch, groups, depth // groups, *sizes])
    return net.op("Reshape", net.op("Transpose", x, perm=[0, 2, 1, 3, 4]), [batch, depth, *sizes])


@pattern
def channel_shuffle(net, budget):
    rng, half = net.rng, pick(net.rng, 8, 12, 24, 58)
    x, inner = draw.image(net, 2 * half, budget // (8 * half * half)), []
    for _ in range(2):
        if chance(rng):
            kept, branch = net.op("Split", x, outputs=2, axis=1, num_outputs=2)
        else:
            kept, branch = (net.op("Slice", x, [at], [at + half], [1]) for at in (0, half))
        branch = net.op(
            "Relu", net.conv(net.depthwise(net.op("Relu", net.conv(branch, half))), half)
        )
        joined = net.op("Concat", kept, branch, axis=1)
        x = shuffle_channels(net, joined, pick(rng, 2, 2, 2, half // 2))
        inner += [kept, branch, joined, x]
    return net.conv(x, 16, pick(rng, 1, 3)), inner


@pattern
def sibling_convolutions(net, budget):
    rng = net.rng
    x = draw.image(net, channels(rng, 70), budget // 50_000)
    kind = pick(rng, "Relu", "SiLU", None)
    heads = [
        net.activation(
            net.conv(x, channels(rng, 40), bias=chance(rng, 0.8)), pick(rng, kind, kind, "Relu6")
        )
        for _ in range(between(rng, 2, 3))
    ]
    branches = [net.conv(head, channels(rng, 24), 3) if chance(rng) else head for head in heads]
    pooled = net.conv(net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), 16)
    return net.op("Concat", *branches, pooled, axis=1), heads


@pattern
def split(net, budget):
    rng = net.rng
    sizes = [channels(rng, 40) for _ in range(between(rng, 2, 3))]
    whole = activation(net, net.conv(draw.image(net, 16, budget // 30_000), sum(sizes)))
    parts = net.op("Split", whole, sizes, outputs=len(sizes), axis=1)
    last = pick(rng, net.conv(parts[-1], sizes[-1], 3), net.depthwise(parts[-1]))
    joined = net.op(
        "Concat", *pick(rng, parts, parts[::-1]), net.op("Add", last, parts[-1]), axis=1
    )
    return net.conv(joined, 24), [whole, *parts, joined]


@pattern
def nearest_resize(net, budget):
    rng, width, factor = net.rng, channels(net.rng, 40), pick(net.rng, 2, 2, 3, 4)
    coarse = net.conv(draw.image(net, 16, budget // (width * 300 * factor**2)), width)
    batch, _, *sizes = net.shape(coarse)
    rules = pick(rng, ("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"))
    modes = dict(zip(("coordinate_transformation_mode", "nearest_mode"), rules, strict=True))
    larger = net.op("Resize", coarse, None, [1.0, 1.0, factor, factor], **modes)
    fine = net.conv(net.input([batch, 8, *(size * factor for size in sizes)]), width)
    merged = pick(rng, net.op("Add", fine, larger), net.op("Concat", larger, fine, axis=1), larger)
    return net.conv(merged, 16, pick(rng, 1, 3)), [coarse, larger]


@pattern
def pad_then_window(net, budget):
    rng = net.rng
    x = draw.image(net, channels(rng, 40), budget // 20_000, least=5)
    top, left, bottom, right = (between(rng, -1, 2) for _ in range(4))
    mode, value = pick(rng, ("constant", 0.0), ("constant", 0.0), ("constant", 1.0), ("edge", None))
    padded = net.op("Pad", x, [0, 0, top, left, 0, 0, bottom, right], value, mode=mode)
    window = {
        "kernel_shape": [3, 3],
        "strides": [pick(rng, 1, 2)] * 2,
        "pads": [pick(rng, 0, 1)] * 4,
    }
    readers = [
        net.op("MaxPool", padded, ceil_mode=pick(rng, 0, 1), **window),
        net.op("AveragePool", padded, count_include_pad=pick(rng, 0, 1), **window),
        net.conv(padded, 24, 3, window["strides"], pads=window["pads"]),
        net.depthwise(padded, 3, 2, auto_pad=pick(rng, "SAME_UPPER", "VALID")),
    ]
    return pick(rng, *readers), [padded]


each_pattern = pytest.mark.parametrize("build", PATTERNS, ids=lambda build: build.__name__)


@each_pattern
@pytest.mark.seeds(5)
def test_fused(device, rng, build):
    net = Net(rng)
    result, _ = build(net, device.budget)
    device.check(draw.finish(net, result))


@each_pattern
@pytest.mark.seeds(2)
def test_inner_value_survives(device, rng, build):
    """It is an output as well, or has a second user."""
    net = Net(rng)
    result, inner = build(net, device.budget)
    kept = pick(rng, *inner)
    device.check(net.output(result, kept if chance(rng) else net.op("Neg", kept)))
