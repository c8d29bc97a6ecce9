"""Attention's spellings become one node, and its near misses do not."""

import numpy as np
import pytest

from support import Net
from support.devices import CPU, REFERENCE
from support.plans import steps_of

BATCH, HEADS, QUERIES, KEYS, DEPTH = 2, 3, 26, 37, 8
SCORES = [BATCH, HEADS, QUERIES, KEYS]


def _constant(net, values):
    return net.constant(np.asarray(values, net.dtype))


def _random(net, *shape):
    return net.random(shape).astype(net.dtype)


def scaled(net, scores):
    return net.op("Mul", scores, _constant(net, 0.3))


def biased_then_scaled(net, scores):
    return scaled(net, net.op("Add", net.input(_random(net, HEADS, 1, KEYS)), scores))


def scaled_by_head(net, scores):
    scores = net.op("Mul", _random(net, HEADS, 1, 1), scores)
    return net.op("Add", scores, _random(net, QUERIES, KEYS))


def masked_in_windows(net, scores):
    scores = net.op("Add", scaled(net, scores), net.input(_random(net, QUERIES, 1)))
    mask = np.where(net.random([2, 1, QUERIES, KEYS]) > 0.5, -np.inf, 0)
    windows = net.op("Reshape", scores, [3, 2, 1, QUERIES, KEYS])
    return net.op("Reshape", net.op("Add", windows, _constant(net, mask)), SCORES)


def masked_by_nothing(net, scores):
    return net.op("Add", scaled(net, scores), np.zeros([QUERIES, KEYS], net.dtype))


def negated(net, scores):
    return net.op("Div", scores, _constant(net, -3))


def scaled_by_key(net, scores):
    return net.op("Mul", scores, _random(net, KEYS) / 3)


def also_an_output(net, scores):
    net.output(scores)
    return scaled(net, scores)


def attention(rng, steps, dtype=np.float32, constant_queries=False, zeroes_nan=False):
    net = Net(rng)
    net.dtype = dtype
    queries = _random(net, HEADS, QUERIES, DEPTH) / 2
    keys = net.input(_random(net, BATCH, 1, DEPTH, KEYS))
    scores = net.op("MatMul", queries if constant_queries else net.input(queries), keys)
    weights = net.op("Softmax", steps(net, scores))
    if zeroes_nan:
        weights = net.op("Where", net.op("IsNaN", weights), _constant(net, 0), weights)
    mixed = net.op("MatMul", weights, net.input(_random(net, HEADS, KEYS, 5)))
    heads = net.op("Transpose", mixed, perm=[0, 2, 1, 3])
    return net.output(net.op("Reshape", heads, [BATCH, QUERIES, -1]))


def _fuses(device):
    return device.name == "cpu" or device.is_gpu


SPELLINGS = [
    scaled,
    biased_then_scaled,
    scaled_by_head,
    masked_in_windows,
    masked_by_nothing,
    negated,
]


@pytest.mark.parametrize("constant_queries", [False, True])
@pytest.mark.parametrize("steps", SPELLINGS)
def test_attention_is_one_node(device, rng, steps, constant_queries):
    net = attention(rng, steps, constant_queries=constant_queries)
    device.check(net)
    assert ("attention" in steps_of(net, device=device)) == _fuses(device)


@pytest.mark.parametrize("steps", SPELLINGS)
def test_the_plain_implementation(rng, steps):
    net = attention(rng, steps, np.float64)
    layers = CPU.session(net).profile(net.feeds, timed=False)
    assert ("attention", "plain") in [(layer.operators, layer.kernel) for layer in layers]
    np.testing.assert_allclose(CPU.run(net)[0], CPU.expect(net, net.feeds)[0], atol=1e-12)


@pytest.mark.parametrize("steps", [scaled_by_key, also_an_output])
def test_a_near_miss_stays_in_pieces(device, rng, steps):
    net = attention(rng, steps)
    device.check(net)
    assert "attention" not in steps_of(net, device=device)


def test_heads_are_joined_without_a_copy(rng):
    net = attention(rng, scaled)
    layers = CPU.session(net).profile(net.feeds, timed=False)
    assert [layer.operators for layer in layers] == ["attention"]


def _copies_heads(device, net):
    """A copy of an input, which has three axes, only changes its storage."""
    layers = device.session(net).profile(net.feeds, timed=False)
    return any(layer.operators == "copy" and len(layer.shape) > 3 for layer in layers)


@pytest.mark.parametrize("shares_keys", [False, True])
def test_heads_that_are_merged_with_the_batch(device, rng, shares_keys):
    net = Net(rng)
    net.dtype = np.float32

    def heads(length):
        projected = net.linear(net.op("Tanh", net.input([BATCH, length, 8])), HEADS * DEPTH)
        split = net.op("Reshape", projected, [BATCH, length, HEADS, DEPTH])
        return net.op("Reshape", net.op("Transpose", split, perm=[0, 2, 1, 3]), [-1, length, DEPTH])

    keys = net.input([1, KEYS, DEPTH]) if shares_keys else heads(KEYS)
    scores = net.op("MatMul", heads(QUERIES), net.op("Transpose", keys, perm=[0, 2, 1]))
    scores = net.op("Add", scaled(net, scores), net.input([BATCH * HEADS, 1, KEYS]))
    mixed = net.op("MatMul", net.op("Softmax", scores), heads(KEYS))
    mixed = net.op("Transpose", net.op("Reshape", mixed, [*SCORES[:3], DEPTH]), perm=[0, 2, 1, 3])
    net.output(net.linear(net.op("Reshape", mixed, [BATCH, QUERIES, -1]), 8))
    device.check(net)
    if _fuses(device) and not shares_keys:
        assert not _copies_heads(device, net)


def test_heads_that_are_squeezed_from_one_projection(device, rng):
    """As in timm."""
    net = Net(rng)
    projected = net.linear(net.op("Tanh", net.input([BATCH, KEYS, 8])), 3 * HEADS * DEPTH)
    split = net.op("Reshape", projected, [BATCH, KEYS, 3, HEADS, DEPTH])
    parts = net.op("Split", net.op("Transpose", split, perm=[2, 0, 3, 1, 4]), [1] * 3, outputs=3)
    queries, keys, values = (net.op("Squeeze", part, [0]) for part in parts)
    scores = net.op("MatMul", queries, net.op("Transpose", keys, perm=[0, 1, 3, 2]))
    mixed = net.op("MatMul", net.op("Softmax", scores), values)
    joined = net.op("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), [BATCH, KEYS, -1])
    net.output(net.linear(joined, 8))
    device.check(net)
    if _fuses(device):
        assert not _copies_heads(device, net)


def first_keys_hidden_from_one_row(count, number):
    def steps(net, scores):
        mask = np.zeros([QUERIES, KEYS], net.dtype)
        mask[3, :count] = number
        return net.op("Add", scaled(net, scores), mask)

    return steps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("zeroes_nan", [False, True])
@pytest.mark.parametrize(("count", "number"), [(KEYS, -np.inf), (1, np.nan), (2, np.inf)])
def test_a_row_of_nan_weights_spoils_no_other(device, rng, count, number, zeroes_nan, dtype):
    if dtype == np.float64 and device != CPU:
        pytest.skip("this is for the plain implementation")
    steps = first_keys_hidden_from_one_row(count, number)
    net = attention(rng, steps, dtype, zeroes_nan=zeroes_nan)
    (result,) = REFERENCE.run(net)
    np.testing.assert_array_equal(result[:, 3], 0 if zeroes_nan else np.nan)
    assert np.isfinite(np.delete(result, 3, 1)).all()
    device.check(net, expected=[result])
    assert ("attention" in steps_of(net, device=device)) == _fuses(device)


def test_the_lowest_float_hides_keys(device, rng):
    device.check(attention(rng, first_keys_hidden_from_one_row(KEYS - 1, np.finfo(np.float32).min)))


@pytest.mark.sampled_on("cuda-sm90-fp16")
@pytest.mark.parametrize("is_masked", [False, True])
def test_biases_by_row_and_column_are_not_added_up(device, rng, is_masked):
    """SAM's relative positions. An infinite term must stay a bias."""
    net, rows, columns = Net(rng), 30, 37
    queries = net.op("Tanh", net.input([2, 5, DEPTH]))
    by_row, by_column = (
        net.op("MatMul", queries, net.random([DEPTH, side])) for side in (rows, columns)
    )
    if is_masked:
        by_row = net.op("Add", by_row, np.float32([-np.inf] + [0] * (rows - 1)))
    bias = net.op("Add", net.op("Unsqueeze", by_column, [2]), net.op("Unsqueeze", by_row, [3]))
    scores = net.op("Mul", net.op("MatMul", queries, net.input([DEPTH, rows * columns])), 0.3)
    scores = net.op("Add", scores, net.op("Reshape", bias, [2, 5, -1]))
    net.output(net.op("MatMul", net.op("Softmax", scores), net.input([rows * columns, 8])))
    device.check(net)
    if device.is_gpu and (device.tier, device.precision) == ("sm_90", "fp16"):
        assert ("add" in steps_of(net, device=device)) == is_masked
