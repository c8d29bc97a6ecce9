"""CONVOLT_STOP_AFTER skips the later rewrites, and the results stay right."""

import pytest

import convolt
from support import Net
from support.devices import CPU
from support.plans import steps_of

STOPS = [
    "read",
    "recognise_float8",
    "recognise_quantized",
    "fold_constants",
    "join_activations",
    "fold_affine",
    "sum_branches",
    "merge_siblings",
    "merge_projections",
    "fold_layer_norms",
    "fold_uniform",
    "drop_no_ops",
    "recognise_global_pool",
    "fold_padding",
    "recognise_layer_norm",
    "recognise_activation",
    "rejoin_slices",
    "recognise_group_norm",
    "keep_quantized",
    "fuse_quantized",
    "convolve_blocks",
    "keep_batch_first",
    "nest_pools",
    "hoist_slices",
    "recognise_attention",
    "join_shortcuts",
    "resize_last",
    "transpose_enlarged",
    "compose_layers",
    "multiply_patches",
    "widen_stems",
    "join_moves",
    "gather_rows",
    "sink_gathers",
    "activate_parts",
    "repeat_steps",
    "widen_concats",
    "sink_views",
    "convolve_tokens",
    "sink_views_again",
    "merge_quantized",
    "fuse_elementwise",
    "interleave_concats",
    "reach_through",
    "read_through_norms",
    "keep_remainders",
    "hoist_followers",
]


def work_for_every_pass(rng):
    net = Net(rng)
    x = net.op("Pad", net.input([1, 8, 6, 6]), [0, 0, 1, 1, 0, 0, 1, 1])
    x = net.activation(net.batch_norm(net.conv(x, 16, 3, pads=[0] * 4)), "SiLU")
    x = net.op("Add", net.conv(x, 16, 3), net.conv(x, 16))
    halves = [net.op("Relu", net.conv(x, 8)) for _ in range(2)]
    x = net.op("Reshape", net.op("Concat", *halves, axis=1), [1, 2, 8, 6, 6])
    x = net.op("Reshape", net.op("Transpose", x, perm=[0, 2, 1, 3, 4]), [1, 16, 6, 6])
    x = net.op("GroupNormalization", x, *net.random([2, 16]), num_groups=4)
    net.output(net.op("AveragePool", net.op("Mul", x, 1.0), kernel_shape=[6, 6]))

    x = net.op("Transpose", net.op("Reshape", x, [1, 16, 36]), perm=[0, 2, 1])
    x = net.op("Sub", x, net.op("ReduceMean", x, [-1]))
    variance = net.op("ReduceMean", net.op("Mul", x, x), [-1])
    x = net.op("Div", x, net.op("Sqrt", net.op("Add", variance, 1e-5)))
    keys = net.op("Transpose", net.linear(x, 16), perm=[0, 2, 1])
    scores = net.op("Mul", net.op("MatMul", x, keys), net.op("Sqrt", 1 / 16))
    return net.output(net.op("MatMul", net.op("Softmax", scores), x))


@pytest.mark.parametrize("stop", STOPS)
def test_results_are_right_at_every_stop(device, monkeypatch, rng, stop):
    if device.emulated and stop not in ("read", "recognise_activation", "sink_views"):
        pytest.skip("each stop has kernels of its own to compile")
    net = work_for_every_pass(rng)
    expected = device.expect(net, net.feeds)
    monkeypatch.setenv("CONVOLT_STOP_AFTER", stop)
    device.check(net, expected=expected)


@pytest.mark.parametrize(
    ("stop", "step"),
    [("join_activations", "sigmoid"), ("fold_padding", "pad"), ("recognise_layer_norm", "sqrt")],
)
def test_a_rewrite_happens_only_from_its_own_stop(monkeypatch, rng, stop, step):
    net = work_for_every_pass(rng)
    monkeypatch.setenv("CONVOLT_STOP_AFTER", STOPS[STOPS.index(stop) - 1])
    assert step in steps_of(net)
    monkeypatch.setenv("CONVOLT_STOP_AFTER", stop)
    assert step not in steps_of(net)


def test_an_unknown_stop_is_refused_with_the_names(monkeypatch, rng):
    monkeypatch.setenv("CONVOLT_STOP_AFTER", "fold")
    with pytest.raises(convolt.Error, match=f"is 'fold', which is none of: {', '.join(STOPS)}$"):
        CPU.session(work_for_every_pass(rng))
