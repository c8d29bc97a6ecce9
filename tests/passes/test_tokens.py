"""Rewrites that leave transformers fewer elements to compute or to move."""

import numpy as np
import pytest

from support import Net
from support.plans import steps_of

from .common import layers_of, on_real_devices
from .test_resizes import enlarge

pytestmark = pytest.mark.sampled_on("cuda-sm90-fp16")


def attend(net, x, heads=2, bias=None):
    batch, tokens, width = net.shape(x)
    queries, keys, values = (
        net.op("Transpose", net.op("Reshape", net.linear(x, width), [0, 0, heads, -1]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = net.op("Mul", net.op("MatMul", queries, keys), 0.25)
    scores = net.op("Add", scores, bias) if bias is not None else scores
    mixed = net.op("MatMul", net.op("Softmax", scores), values)
    mixed = net.op("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), [batch, tokens, width])
    return net.linear(mixed, width)


def layer_norm(net, x):
    return net.op("LayerNormalization", x, *net.random([2, net.shape(x)[-1]]))


@on_real_devices
@pytest.mark.parametrize(("start", "end", "rows"), [(0, 1, 1), (5, 8, 3), (1, 20, 20)])
def test_only_the_tokens_that_are_used_are_computed(device, rng, start, end, rows):
    net = Net(rng)
    x = net.input([2, 20, 32])
    x = net.op("Add", x, attend(net, layer_norm(net, x), bias=net.random([2, 20, 20])))
    x = net.op("Add", x, net.linear(net.op("Relu", net.linear(layer_norm(net, x), 56)), 32))
    net.output(net.op("Slice", layer_norm(net, x), [start], [end], [1]))
    device.check(net)
    if device.name != "reference":
        shapes = [layer.shape for layer in layers_of(device, net)]
        assert all(shape[1] == rows for shape in shapes if shape[-1] == 56)
        assert any(shape[1] == rows for shape in shapes)


@on_real_devices
def test_rows_that_another_user_needs_are_kept(device, rng):
    net = Net(rng)
    x = net.op("Relu", net.linear(net.input([2, 12, 16]), 16))
    slices = [net.op("Slice", net.linear(x, 8), [at], [at + 2], [1]) for at in (0, 7)]
    mixed = net.op("Slice", net.op("Softmax", net.linear(x, 8), axis=1), [3], [4], [1])
    device.check(net.output(*slices, mixed))


def in_windows(net, x, shift):
    batch, side, _, width = net.shape(x)

    def roll(x, by):
        for axis in (1, 2) if by else ():
            ends = [net.op("Slice", x, [a], [b], [axis]) for a, b in ((by, side), (0, by))]
            x = net.op("Concat", *ends, axis=axis)
        return x

    def swap(x, shape):
        return net.op("Transpose", net.op("Reshape", x, shape), perm=[0, 1, 3, 2, 4, 5])

    y = swap(roll(layer_norm(net, x), shift), [batch, side // 4, 4, side // 4, 4, width])
    y = attend(net, net.op("Reshape", y, [-1, 16, width]))
    y = swap(y, [batch, side // 4, side // 4, 4, 4, width])
    return net.op("Add", x, roll(net.op("Reshape", y, net.shape(x)), -shift % side))


@pytest.mark.parametrize("shift", [0, 2])
def test_layers_write_their_rows_into_windows_and_back(device, rng, monkeypatch, shift):
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "cascade_nodes=1 gemm_nodes=2,1" if shift else "")
    net = Net(rng)
    x = in_windows(net, net.linear(net.input([2, 8, 8, 16]), 32), shift)
    x = net.op("Add", x, net.linear(layer_norm(net, x), 32))
    x = net.op("Transpose", net.op("Reshape", x, [2, 4, 2, 4, 2, 32]), perm=[0, 1, 3, 4, 2, 5])
    net.output(net.linear(net.op("Reshape", x, [2, 4, 4, 128]), 24))
    device.check(net)
    if device.is_gpu and device.precision == "fp16" and device.tier != "portable":
        moves = [layer for layer in layers_of(device, net)[1:] if "matmul" not in layer.operators]
        assert {layer.operators.split("+")[0] for layer in moves} <= {"attention", "normalize"}


@pytest.mark.parametrize(("sizes", "patch"), [([22, 30], [7, 7]), ([4, 10, 15], [2, 5, 5])])
def test_patches_are_multiplied_as_rows(device, rng, sizes, patch):
    net = Net(rng)
    image = net.conv(net.input([2, 3, *sizes]), 24, patch, patch, pads=[0] * 2 * len(patch))
    tokens = net.op("Transpose", net.op("Reshape", image, [0, 0, -1]), perm=[0, 2, 1])
    tokens = net.op("Concat", net.random([2, 1, 24]), tokens, axis=1)
    net.output(net.linear(net.op("Add", tokens, net.random([1, *net.shape(tokens)[1:]])), 8))
    device.check(net)
    assert ("conv" in steps_of(net, device=device)) != device.is_gpu


@on_real_devices
def test_a_huge_mask_of_ones_folds_away(device, rng):
    net = Net(rng)
    x = net.input([1, 20, 32])
    ones = net.op("Cast", net.op("Expand", np.array(True), [1, 1, 1100, 1000]), to=1)
    ones = enlarge(net, ones, [1, 20])
    places = net.op("Reshape", net.op("CumSum", ones, 3), [20, 1])
    mask = net.op("Where", net.op("Cast", ones, to=9), 0.0, -np.inf)
    net.output(attend(net, net.op("Add", x, net.op("Sin", places)), bias=mask))
    device.check(net)
    if device.name != "reference":
        assert not {"resize", "cumsum", "where"} & set(steps_of(net, device=device))


@on_real_devices
@pytest.mark.parametrize("batch", [1, 3])
def test_sequence_first_attention_takes_no_copy(device, rng, batch):
    """As PyTorch exports MultiheadAttention."""
    net, tokens, width, heads = Net(rng), 20, 32, 2

    def move(x, shape, order):
        return net.op("Transpose", net.op("Reshape", x, shape), perm=order)

    x = net.linear(net.input([batch, tokens, 8]), width)
    joined = net.linear(net.op("Transpose", layer_norm(net, x), perm=[1, 0, 2]), 3 * width)
    joined = move(joined, [1, tokens, batch, 3, width], [3, 1, 2, 0, 4])
    parts = [move(net.op("Gather", joined, i), [tokens, -1, 16], [1, 0, 2]) for i in range(3)]
    queries, keys, values = (net.op("Reshape", part, [batch, heads, -1, 16]) for part in parts)
    scores = net.op("MatMul", queries, net.op("Transpose", keys, perm=[0, 1, 3, 2]))
    y = net.op("MatMul", net.op("Softmax", net.op("Mul", scores, 0.25)), values)
    y = net.op("Reshape", net.op("Transpose", y, perm=[2, 0, 1, 3]), [-1, width])
    y = net.op("Gemm", y, net.random([width, width], 0.2), net.random([width]), transB=1)
    y = net.op("Add", move(y, [tokens, batch, width], [1, 0, 2]), x)
    device.check(net.output(net.linear(y, 8)))
    if "attention" in steps_of(net, device=device):
        assert "copy" not in [layer.operators for layer in layers_of(device, net)[1:-1]]


@on_real_devices
def test_a_linear_layer_and_a_convolution_become_one(device, rng):
    net = Net(rng)
    tokens = net.linear(net.input([2, 72, 8]), 32)
    image = net.op("Reshape", net.op("Transpose", tokens, perm=[0, 2, 1]), [2, 32, 8, 9])
    net.output(net.conv(image, 24))
    device.check(net)
    assert ("matmul" in steps_of(net, device=device)) == (device.name == "reference")


@on_real_devices
def test_a_filter_between_linear_layers_is_an_inverted_residual(device, rng):
    net = Net(rng)
    x = net.linear(net.input([2, 180 * 184, 8]), 16)
    wide = net.op("Transpose", net.linear(x, 64), perm=[0, 2, 1])
    wide = net.depthwise(net.op("Reshape", wide, [2, 64, 180, 184]))
    wide = net.op("Transpose", net.op("Reshape", wide, [2, 64, -1]), perm=[0, 2, 1])
    net.output(net.linear(net.op("Add", x, net.linear(net.op("Relu", wide), 16)), 8))
    device.check(net)
    assert (steps_of(net, device=device).count("conv") == 3) == (device.name != "reference")
    if device.name != "reference":
        assert "add" not in [layer.operators for layer in layers_of(device, net)]
