"""On GPUs, the products around a norm take its sums and apply it."""

import numpy as np
import pytest

from support import Net
from support.compare import relative_error

from .common import layers_of
from .test_moves import regroup, roll

pytestmark = [pytest.mark.usefixtures("on_tensor_cores"), pytest.mark.sampled_on("cuda-sm90-fp16")]
on_ampere = pytest.mark.sampled_on("cuda-sm80-fp16")


@pytest.fixture
def on_tensor_cores(device):
    if not device.is_gpu or device.precision != "fp16" or device.tier == "portable":
        pytest.skip("only tensor cores divide norms, in fp16")


def plan_of(device, net):
    return [(layer.operators, layer.kernel) for layer in layers_of(device, net)]


def as_operator(net, x, scale, shift):
    return net.op("LayerNormalization", x, scale, shift, epsilon=1e-6)


def in_pieces(net, x, scale, shift):
    centred = net.op("Sub", x, net.op("ReduceMean", x, [-1]))
    variance = net.op("ReduceMean", net.op("Pow", centred, 2.0), [-1])
    standard = net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, 1e-6)))
    return net.op("Add", net.op("Mul", standard, scale), shift)


def normed_layer(net, x, spelling=as_operator, scale=None):
    width = net.shape(x)[-1]
    scale = 1 + net.random([width], 0.3) if scale is None else scale
    return net.linear(spelling(net, x, scale, net.random([width], 0.5)), 40)


def force(device, monkeypatch, tuning):
    deep = "deep" in tuning and device.tier == "sm_90"
    chains = f"followers=0 cascade_nodes=1 {'deep' if deep else 'gemm'}_nodes=2,1"
    monkeypatch.setenv("CONVOLT_GPU_TUNING", f"{chains} {tuning}")


@pytest.mark.parametrize(
    ("tuning", "spelling"),
    [
        ("gemm=1,1,64", as_operator),
        pytest.param("gemm=1,2,32,2", in_pieces, marks=on_ampere),
        ("gemm=2,1,64,2", as_operator),
        ("deep=1,2,96,1", as_operator),
    ],
)
def test_a_layer_norm_between_layers_has_no_kernel(device, rng, monkeypatch, tuning, spelling):
    force(device, monkeypatch, tuning)
    net = Net(rng)
    x = net.linear(net.input([2, 41, 128]), 136)
    net.output(normed_layer(net, x, spelling))
    device.check(net)
    operators, kernel = plan_of(device, net)[-1]
    assert operators == "normalize+matmul+add"
    assert "normalize" not in kernel


@pytest.mark.parametrize(
    ("axis", "padding", "width", "is_folded"),
    [(2, 0, 48, True), (3, 0, 48, False), (2, 3, 48, False), (1, 0, 24, False)],
    ids=["whole rows", "rolled channels", "padded", "halved rows"],
)
def test_a_layer_applies_its_norm_across_moves_of_whole_rows(
    device, rng, monkeypatch, axis, padding, width, is_folded
):
    force(device, monkeypatch, "gemm=1,1,64")
    net = Net(rng)
    x = as_operator(net, net.linear(net.input([2, 6, 6, 16]), 48), *net.random([2, 48]))
    x = roll(net, net.op("Pad", x, [0, 0, 0, 0, 0, 0, padding, 0]), 2, axis)
    windows = regroup(net, x, [2, 2, 3, -1, 3, width], [-1, 9, width])
    net.output(net.linear(net.linear(windows, 40), 8))
    device.check(net)
    assert any("normalize" in kernel for _, kernel in plan_of(device, net)) != is_folded


def test_a_layer_applies_its_norm_where_one_window_is_all(device, rng, monkeypatch):
    force(device, monkeypatch, "gemm=1,1,64")
    net = Net(rng)
    x = as_operator(net, net.linear(net.input([2, 6, 6, 16]), 48), *net.random([2, 48]))
    net.output(net.linear(regroup(net, x, [2, 1, 6, 1, 6, 48], [2, 36, 48]), 40))
    device.check(net)
    assert not any("normalize" in kernel for _, kernel in plan_of(device, net))


def test_a_norm_after_a_cascade_needs_no_sums(device, rng):
    net = Net(rng)
    x = net.linear(net.op("Relu", normed_layer(net, net.linear(net.input([70, 32]), 32))), 32)
    net.output(normed_layer(net, x))
    plan = plan_of(device, net)
    assert not any(kernel.startswith("normalize") for _, kernel in plan), plan


def test_sums_that_no_layer_left_are_taken_apart(device, rng, monkeypatch):
    force(device, monkeypatch, "")
    net = Net(rng)
    net.output(normed_layer(net, net.op("Relu", net.input([70, 72]))))
    device.check(net)
    assert plan_of(device, net)[-1][1].startswith("normalize + ")


@pytest.mark.parametrize("kind", ["large mean", "outliers", "equal elements"])
def test_hard_rows_lose_no_more_than_with_the_norm_apart(device, rng, monkeypatch, kind):
    net, width = Net(rng), 136
    offsets, scale = np.full(width, 40, np.float32), 1 + net.random([width], 0.3)
    if kind == "outliers":
        offsets[:] = 0
        offsets[[3, 77]], scale[[3, 77]] = [900, -2500], 1e-3
    weights = net.random([128, width], 0 if kind == "equal elements" else 0.1)
    x = net.op("Add", net.op("MatMul", net.input([70, 128]), weights), offsets)
    net.output(normed_layer(net, x, scale=scale))
    expected, errors = device.expect(net, net.feeds)[0], []
    for tuning in ("gemm=1,1,64", "gemm=1,1,64 whole_norms=1"):
        force(device, monkeypatch, tuning)
        errors.append(relative_error(device.run(net)[0], expected))
    assert errors[0] < max(1.3 * errors[1], 2e-3 if kind == "equal elements" else 5e-4)


def image_norm(net, x, groups):
    scale, shift = net.random([2, net.shape(x)[1]])
    if groups:  # older versions of onnx cannot tell its shape
        normed = net.op("GroupNormalization", x, scale, shift, num_groups=groups)
        return net.op("Reshape", normed, net.shape(x))
    return net.op("InstanceNormalization", x, scale, shift)


@pytest.mark.parametrize(
    ("shape", "channels", "groups", "tuning", "kernels"),
    [
        ([2, 8, 4, 4, 6], 24, 0, "gemm=1,2,32", "moments + rescale"),
        ([1, 8, 9, 11], 48, 4, "gemm=2,1,32", "moments + rescale"),
        ([1, 16, 60, 62], 72, 8, "gemm=2,1,96", "parts + moments + rescale"),
        ([2, 16, 32, 7], 32, 4, "deep=2,2,32,1,1", "moments + rescale"),
        ([3, 8, 9, 11], 40, 4, "gemm=1,1,64", "sums + moments + rescale"),
    ],
    ids=["instances", "groups", "many parts", "strips", "images share warps"],
)
def test_a_convolution_takes_an_images_sums(
    device, rng, monkeypatch, shape, channels, groups, tuning, kernels
):
    if "deep" in tuning and device.tier != "sm_90":
        pytest.skip("the kernel is Hopper's")
    monkeypatch.setenv("CONVOLT_GPU_TUNING", f"image_norm=0,0 cascade_nodes=1 {tuning}")
    net = Net(rng)
    x = net.op("Add", net.conv(net.input(shape), channels, kernel=1 if shape[2] > 32 else 3), 3.0)
    net.output(net.conv(net.op("Relu", image_norm(net, x, groups)), 16))
    device.check(net)
    assert kernels in [kernel for _, kernel in plan_of(device, net)]


@pytest.mark.parametrize(
    ("shape", "groups", "activation", "stride", "tuning"),
    [
        ([3, 24, 5, 14, 15], 0, "Relu", 1, "deep=3,1,32,1,2"),
        ([2, 72, 23, 21], 3, "Sigmoid", 1, "deep=1,1,64,1,1"),
        ([1, 64, 33, 35], 8, "Relu", 2, "deep=2,1,32,2"),
    ],
    ids=["instances", "groups", "strided"],
)
def test_a_convolution_applies_an_images_norm(
    device, rng, monkeypatch, shape, groups, activation, stride, tuning
):
    if device.tier != "sm_90":
        pytest.skip("the kernel is Hopper's")
    force(device, monkeypatch, f"image_norm=0,0 {tuning}")
    net = Net(rng)
    offsets = net.random([*shape[:2], *[1] * len(shape[2:])], 2)
    x = net.op("Add", net.conv(net.input([shape[0], 8, *shape[2:]]), shape[1]), offsets)
    net.output(net.conv(net.op(activation, image_norm(net, x, groups)), 32, 3, stride))
    device.check(net)
    assert any("moments + deep" in kernel for _, kernel in plan_of(device, net))


@pytest.mark.parametrize(
    ("shape", "groups", "window", "skips"),
    [([2, 24, 4, 6, 10], 0, [2, 2, 2], True), ([3, 16, 9, 14], 4, [3, 2], False)],
)
def test_a_pool_joins_an_images_norm(device, rng, monkeypatch, shape, groups, window, skips):
    force(device, monkeypatch, "image_norm=0,0")
    net = Net(rng)
    x = net.op("Relu", image_norm(net, net.conv(net.input(shape), shape[1]), groups))
    net.output(net.conv(net.op("MaxPool", x, kernel_shape=window, strides=window), 16))
    if skips:
        net.output(net.conv(net.op("Concat", x, net.conv(net.input(shape), 8), axis=1), 16))
    device.check(net)
    assert any(kernel.endswith("moments + pool") for _, kernel in plan_of(device, net))


def post_norm_block(net, x, positions):
    """As in DETR, where a norm's result is a residual, and is read with and without positions."""
    width = net.shape(x)[-1]
    gate = net.linear(net.op("Add", x, positions), width)
    mixed = net.linear(net.op("Mul", net.op("Sigmoid", gate), net.linear(x, width)), width)
    return as_operator(net, net.op("Add", x, mixed), *(1 + net.random([2, width], 0.3)))


@pytest.mark.parametrize(
    ("tuning", "rows", "fed"),
    [
        ("gemm=1,1,64", 41, False),
        pytest.param("gemm=1,2,32,2", 41, True, marks=on_ampere),
        ("deep=1,1,96,1", 250, False),
    ],
)
def test_a_norm_that_is_a_residual_has_no_kernel(device, rng, monkeypatch, tuning, rows, fed):
    force(device, monkeypatch, f"gemm_nodes=2,1 {tuning}")
    net = Net(rng)
    x = net.linear(net.input([2, rows, 64]), 136)
    for _ in range(2):
        positions = net.input([rows, 136]) if fed else net.random([rows, 136])
        x = post_norm_block(net, x, positions)
    net.output(net.linear(x, 24))
    device.check(net)
    assert not any("normalize" in kernel for _, kernel in plan_of(device, net))


@pytest.mark.parametrize(
    ("norms", "is_large"),
    [("before", False), ("before", True), pytest.param("after", False, marks=on_ampere)],
)
def test_a_long_residual_stream_loses_little_to_rounding(device, rng, monkeypatch, norms, is_large):
    force(device, monkeypatch, "gemm=1,1,32" + " streamed_bytes=1" * is_large)
    net, width, roundings = Net(rng), 32, 44
    x = net.linear(net.input([16, width]), width)

    def norm(x):
        return as_operator(net, x, 1 + net.random([width], 0.01), net.random([width], 0.01))

    def branch(x, depth):
        hidden = net.op("Relu", net.linear(x, depth))
        return net.op("MatMul", hidden, net.random([depth, width], 0.01))

    for depth in [width, 2 * width] * (roundings // (2 if norms == "before" else 4)):
        if norms == "before":
            x = net.op("Add", x, branch(norm(x), depth))
        else:
            x = norm(net.op("Add", x, branch(x, depth)))
    net.output(net.linear(x, width))
    error = relative_error(device.run(net)[0], device.expect(net, net.feeds)[0])
    all_rounded = 2.1e-4 * roundings**0.5
    # A large stream keeps every other remainder, for speed.
    assert 0.5 < error / all_rounded < 0.8 if is_large else error / all_rounded < 0.45
