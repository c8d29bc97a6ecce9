"""Whole networks stay close to float, in Convolt and in ONNX Runtime."""

import tarfile

import numpy as np
import pytest

import convolt
from support import Net

from .common import classifier, draw_samples, quantize

CLOSE = 0.05


def uneven(net, x, channels, spread=300, **options):
    """A convolution whose channels differ in range by up to `spread`, and those ranges."""
    ranges = net.rng.permutation(np.geomspace(1, spread, channels)).astype(np.float32)
    return net.op("Mul", net.conv(x, channels, **options), ranges[:, None, None]), ranges


def evening(net, x, ranges, channels):
    """A 1x1 layer in which each of those channels counts alike."""
    weights = net.random([channels, len(ranges)], len(ranges) ** -0.5) / ranges
    return net.op("Conv", x, weights[..., None, None])


def inverted_residual(net, x):
    wide = net.activation(net.conv(x, 48), "SiLU")
    wide = net.activation(net.depthwise(wide, 5), "HardSwish")
    gate = net.op("Relu", net.conv(net.op("ReduceMean", wide, [2, 3]), 8))
    wide = net.op("Mul", net.op("Sigmoid", net.conv(gate, 48)), wide)
    return net.op("Add", x, net.conv(wide, 16))


def split_and_join(net, x):
    left, right = net.op("Split", x, [4, 12], axis=1, outputs=2)
    right = net.activation(net.conv(right, 8, kernel=3), "LeakyRelu")
    pooled = net.op("MaxPool", left, kernel_shape=[3, 3], pads=[1] * 4)
    return net.op("Concat", right, left, pooled, axis=1)


def pyramid(net, x):
    small = net.op("Relu", net.conv(x, 16, kernel=3, stride=2, auto_pad="SAME_UPPER"))
    nearest = net.op("Resize", small, None, [1.0, 1.0, 2.0, 2.0])
    linear = net.op("Resize", small, None, [1.0, 1.0, 2.0, 2.0], mode="linear")
    blurred = net.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4)
    return net.op("Concat", net.op("Add", nearest, blurred), linear, axis=1)


def shuffle(net, x):
    x = net.op("Reshape", net.activation(x, "PRelu"), [1, 2, 8, 12, 12])
    x = net.op("Reshape", net.op("Transpose", x, perm=[0, 2, 1, 3, 4]), [1, 16, 12, 12])
    x = net.op("Pad", net.op("Slice", x, [-1], [-99], [1], [-1]), [0, 0, 0, 0, 0, 0, 1, 1])
    return net.conv(x, 16, kernel=3, stride=2, group=4, pads=[0] * 4)


def mixer(net, x):
    tokens = net.op("Transpose", net.depthwise(x, dilations=2), perm=[0, 2, 3, 1])
    tokens = net.op("LayerNormalization", tokens, net.random([16]), net.random([16]))
    hidden = net.op("Gelu", net.linear(tokens, 32))
    tokens = net.op("MatMul", hidden, net.random([32, 16], 0.2))
    return net.op("Add", x, net.op("Transpose", tokens, perm=[0, 3, 1, 2]))


def parallel_branches(net, x):
    wide, narrow = (net.batch_norm(net.conv(x, 16, kernel)) for kernel in (3, 1))
    return net.op("Relu", net.op("Add", net.op("Add", wide, narrow), net.batch_norm(x)))


def upsampling(net, x):
    window = {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}
    x = net.op("ConvTranspose", net.op("Relu", x), net.random([16, 12, 3, 3], 0.2), **window)
    x = net.op("Relu", net.batch_norm(x))
    return net.op("ConvTranspose", x, net.random([12, 8, 3, 3], 0.2), output_shape=[25, 25])


def dense(net, x):
    x = net.op("Gemm", net.op("Flatten", x), net.random([16 * 12 * 12, 32], 0.02))
    return net.op("Reshape", net.op("Relu", x), [1, 8, 2, 2])


def shared_weights(net, x):
    weights = net.constant(net.random([16, 16, 1, 1], 0.25))
    x = net.activation(net.op("Conv", x, weights), "Relu6")
    return net.op("Relu", net.op("Conv", net.op("Identity", x), weights))


def also_an_output(net, x):
    x = net.op("Relu", x)
    net.output(x)
    return net.op("Add", x, net.op("Cast", net.op("Shape", x, end=1), to=1))


@pytest.mark.parametrize(
    "block",
    [
        inverted_residual,
        split_and_join,
        pyramid,
        shuffle,
        mixer,
        parallel_branches,
        upsampling,
        dense,
        shared_weights,
        also_an_output,
    ],
)
@pytest.mark.seeds(2)
def test_blocks(block, rng, tmp_path):
    net = Net(rng)
    x, _ = uneven(net, net.input([1, 3, 12, 12]), 16, spread=4, kernel=3)
    net.output(net.conv(block(net, x), 8))
    result = quantize(net, tmp_path, tolerance=1)
    assert result.report.float_layers == []
    assert 0 < result.report.error < 2 * CLOSE
    assert max(result.errors(net.feeds)) < 2 * CLOSE


@pytest.mark.parametrize("axes", [1, 3])
def test_other_dimensions(axes, rng, tmp_path):
    net = Net(rng)
    x = net.op("Relu", net.conv(net.input([2, 4] + [6] * axes), 8, kernel=3))
    assert max(quantize(net.output(net.conv(x, 4, kernel=2)), tmp_path).errors(net.feeds)) < CLOSE


def test_each_device_can_calibrate(device, rng, tmp_path):
    net = classifier(rng, (1, 3, 6, 6))
    result = quantize(net, tmp_path, draw_samples(net, 10), device=device.name, tolerance=1)
    assert result.report.quantized_layers == 3
    assert max(result.errors(net.feeds)) < CLOSE


@pytest.mark.parametrize(("activation", "products"), [("Relu", 0), ("HardSwish", 2)])
def test_uneven_channels_are_balanced(activation, products, rng, tmp_path):
    """One scale for these channels would leave most of them a level or two."""
    net = Net(rng)
    x, ranges = uneven(net, net.input([1, 8, 16, 16]), 32)
    x = net.activation(net.depthwise(net.activation(x, activation), bias=False), activation)
    result = quantize(net.output(evening(net, x, ranges, 8)), tmp_path)
    assert result.report.float_layers == []
    assert max(result.errors(net.feeds)) < CLOSE
    assert result.count("Mul") == products


def test_a_rare_outlier_does_not_set_the_range(rng, tmp_path):
    net = Net(rng)
    net.output(net.conv(net.input([1, 1, 512, 512]), 4))
    samples = draw_samples(net, 10)
    samples[0]["input0"].flat[0] = 80
    model = quantize(net, tmp_path, samples, tolerance=1).model
    (scale,) = [t for t in model.graph.initializer if t.name == "input0.scale"]
    assert np.frombuffer(scale.raw_data, np.float32) * 255 < 50


def test_biases_make_up_for_rounding(rng, tmp_path):
    """All weights but the largest round to zero, and the input is far from zero."""
    net = Net(rng)
    weights = np.full([4, 64, 1, 1], 0.003, np.float32)
    weights[:, 0] = 1
    net.output(net.op("Conv", net.input(net.random([1, 64, 8, 8]) + 10), weights))
    samples = [sample["input0"] + 10 for sample in draw_samples(net)]
    assert max(quantize(net, tmp_path, samples, tolerance=1).errors(net.feeds)) < 0.01


def test_the_layer_that_needs_float_stays_in_float(rng, tmp_path):
    net = Net(rng)
    x = net.op("Add", net.op("Relu", net.conv(net.input([1, 8, 8, 8]), 16)), 300.0)
    weights = net.random([16, 16, 1, 1], 0.25)
    fragile = net.op("Conv", net.op("Abs", x), weights, -300 * weights.sum((1, 2, 3)))
    net.output(net.conv(net.op("Relu", fragile), 8))
    result = quantize(net, tmp_path)
    ((name, error),) = result.report.float_layers
    assert (name, result.report.quantized_layers) == (fragile, 2)
    assert result.report.error <= result.report.tolerance < error
    assert max(result.errors(net.feeds)) < CLOSE


def test_what_cannot_be_quantised_is_reported(rng, tmp_path):
    net = Net(rng)
    x = net.conv(net.input([1, 3, 8, 8]), 8, kernel=3)
    upsampled = net.op("ConvTranspose", x, net.random([8, 4, 2, 2]), group=2)
    best, _ = net.op("TopK", net.op("Flatten", x), [16], outputs=2)
    picked = net.op("MatMul", best, net.random([16, 4]))
    result = quantize(net.output(upsampled, picked), tmp_path)
    assert dict(result.report.float_layers) == {upsampled: None, picked: None}
    assert result.report.agreement is None
    assert max(result.errors(net.feeds)) < CLOSE


def test_the_decoding_of_boxes_stays_in_float(rng, tmp_path):
    net = Net(rng)
    bins = net.op("Softmax", net.conv(net.input([1, 3, 8, 8]), 16), axis=1)
    sides = net.op("Conv", bins, np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1))
    assert quantize(net.output(sides), tmp_path).report.float_layers == [(sides, None)]


def test_dead_and_constant_channels(rng, tmp_path):
    net = Net(rng)
    weights, bias = net.random([8, 3, 1, 1]), net.random([8])
    weights[:3], bias[:3] = [[[[0]]], [[[0]]], [[[1e-30]]]], [-1, 0, 2]
    x = net.op("Relu", net.op("Conv", net.input([1, 3, 8, 8]), weights, bias))
    dead = net.op("Relu", net.op("Conv", x, np.zeros([4, 8, 1, 1], np.float32)))
    net.output(net.op("Add", net.conv(dead, 4), net.conv(x, 4)))
    assert max(quantize(net, tmp_path).errors(net.feeds)) < CLOSE


def test_open_sizes_stay_open(rng, tmp_path):
    net = classifier(rng, dims=["batch", 3, "height", "width"])
    samples = [net.random([1 + i % 2, 3, 12 + i, 16]) for i in range(12)]
    result = quantize(net, tmp_path, samples, tolerance=1)
    assert max(result.errors({"input0": net.random([5, 3, 20, 9])})) < CLOSE


def test_a_fixed_batch_is_filled_with_samples(rng, tmp_path):
    net = classifier(rng, (4, 3, 8, 8))
    result = quantize(net, tmp_path, net.random([22, 3, 8, 8]), tolerance=1)
    assert (result.report.calibrated, result.report.held_out) == (16, 4)
    assert max(result.errors(net.feeds)) < CLOSE


def test_a_classifier_runs_in_bytes_throughout(rng, tmp_path):
    net = Net(rng)
    x = net.activation(net.conv(net.input([1, 3, 16, 16]), 16, kernel=3), "Relu6")
    x = net.op("MaxPool", inverted_residual(net, x), kernel_shape=[2, 2], strides=[2, 2])
    result = quantize(net.output(net.conv(x, 8)), tmp_path, tolerance=1)
    layers = convolt.InferenceSession(result.path, "cpu").profile(net.feeds, timed=False)
    steps = [step for layer in layers for step in layer.operators.split("+")]
    assert steps.count("quantized_conv") == result.report.quantized_layers == 7
    assert not {"conv", "add", "reduce"} & set(steps)


def test_a_shortcut_is_rounded_and_the_main_branch_takes_the_sum(rng, tmp_path):
    net = Net(rng)
    x = net.op("Relu", net.conv(net.input([1, 3, 8, 8]), 16))
    main = net.conv(net.op("Relu", net.conv(x, 8, kernel=3)), 32)
    shortcut = net.conv(x, 32)
    y = net.op("Relu", net.op("Add", main, shortcut))
    net.output(net.conv(net.op("GlobalAveragePool", y), 4))
    nodes = quantize(net, tmp_path, tolerance=1).model.graph.node
    rounded = {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
    assert rounded & {main, shortcut, y} == {shortcut, y}


@pytest.mark.parametrize(
    ("name", "preprocess"),
    [
        ("ultraface_rfb320", convolt.Preprocess(scale=1 / 128, mean=127 / 128)),
        ("yunet_n_dynamic", convolt.Preprocess(scale=1, size=(160, 160))),
    ],
)
def test_trained_detectors(name, preprocess, photos, test_data, tmp_path):
    source, path = test_data / "models" / f"{name}.onnx", tmp_path / "int8.onnx"
    report = convolt.quantize(source, photos, path, preprocess=preprocess, device="cpu")
    assert report.quantized_layers > len(report.float_layers)
    sessions = [convolt.InferenceSession(p, "cpu", preprocess=preprocess) for p in (source, path)]
    feeds = {sessions[0].get_inputs()[0].name: test_data / "photos" / "astronaut.png"}
    for expected, result in zip(*(s.run(None, feeds) for s in sessions), strict=True):
        assert np.linalg.norm(result - expected) < 0.15 * np.linalg.norm(expected)


@pytest.fixture
def photos(test_data):
    with tarfile.open(test_data / "imagenet500.tar") as archive:
        return [archive.extractfile(m).read() for m in archive.getmembers()[::10] if m.isfile()]
