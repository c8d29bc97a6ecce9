"""Graphs in which data decides a shape or a branch."""

import numpy as np
import pytest

import convolt
from support.devices import CPU
from support.plans import parse, steps_of


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def check_each(device, model, all_feeds):
    """One session takes every case in turn, twice, so that its kept plans are tried too."""
    session = device.session(model)
    for feeds in all_feeds * 2:
        device.check(model, feeds, session=session)


def test_plans_are_keyed_on_the_values_that_decide_shapes(device, rng):
    model = parse("""g (float[24] x, int64[2] shape) => (float[?, ?] y) {
        r = Reshape(x, shape)
        y = Softmax(r)
    }""")
    shapes = [[4, 6], [6, 4], [1, 24], [-1, 2]]
    check_each(device, model, [{"x": floats(rng, 24), "shape": np.array(s)} for s in shapes])


def test_a_shape_may_be_computed_from_data(device, rng):
    model = parse("""g (float[n] x, float[2] w) => (float[?] y, float[n] early) {
        one = Constant<value_ints = [1]>()
        early = Relu(x)
        best = ArgMax(w)
        k = Add(best, one)
        top, positions = TopK(early, k)
        size = Shape(x)
        longer = Add(size, k)
        ones = ConstantOfShape<value = float[1] {1}>(longer)
        y = Concat<axis = 0>(top, ones)
    }""")
    cases = [(5, [0, 1]), (5, [1, 0]), (9, [0, 1])]
    check_each(device, model, [{"x": floats(rng, n), "w": np.float32(w)} for n, w in cases])


SELECTION = parse("""g (float[n, 3] x) => (float[?] y, int64[2, ?] places, float[n, 3] x2) {
    zero = Constant<value = float {0}>()
    positive = Greater(x, zero)
    places = NonZero(positive)
    rows = Transpose(places)
    picked = GatherND(x, rows)
    y = Sqrt(picked)
    x2 = Neg(x)
}""")


def test_results_whose_size_depends_on_data(device, rng):
    arrays = [floats(rng, 4, 3), -np.ones([4, 3], np.float32), floats(rng, 0, 3), floats(rng, 7, 3)]
    check_each(device, SELECTION, [{"x": x} for x in arrays])


def test_a_cut_waits_until_nothing_else_can_run(rng):
    layers = CPU.session(SELECTION).profile({"x": floats(rng, 4, 3)})
    kernels = [layer.kernel for layer in layers]
    assert kernels.count("host") == 1
    assert "neg" in [layer.operators for layer in layers[: kernels.index("host")]]


def test_shape_arithmetic_runs_no_kernel(device, rng):
    model = parse("""g (float[n, 4, h] x) => (float[n, ?] y) {
        rest = Constant<value_ints = [-1]>()
        batch = Shape<end = 1>(x)
        shape = Concat<axis = 0>(batch, rest)
        flat = Reshape(x, shape)
        y = Relu(flat)
    }""")
    check_each(device, model, [{"x": floats(rng, n, 4, 5 - n)} for n in range(1, 4)])
    assert steps_of(model, {"x": floats(rng, 2, 4, 3)}) == ["relu"]


def test_nested_branches(device, rng):
    model = parse("""g (bool outer, bool inner, float[1, 2, n] x) => (float[1, ?, ?] y)
    <float[3, 2, 1] w = {1, 2, 3, 4, 5, 6}> {
        r = Relu(x)
        chosen = If(outer) <
            then_branch = a () => (float[1, ?, ?] a_out) {
                a_out = If(inner) <
                    then_branch = b () => (float[1, ?, ?] b_out) { b_out = Conv(r, w) },
                    else_branch = c () => (float[1, ?, ?] c_out) { c_out = Identity(x) }>
            },
            else_branch = d () => (float[1, ?, ?] d_out) {
                d_out = Constant<value = float[1, 1, 1] {7}>()
            }>
        y = Neg(chosen)
    }""")
    cases = [(True, True, 4), (True, False, 4), (False, True, 4), (True, True, 6)]
    feeds = [
        {"outer": np.array(a), "inner": np.array(b), "x": floats(rng, 1, 2, n)} for a, b, n in cases
    ]
    check_each(device, model, feeds)


def squeeze_if_single(size):
    return parse(f"""g (float[3, {size}] x) => (float[] y) {{
        one = Constant<value_ints = [1]>()
        r = Relu(x)
        width = Shape<start = 1>(r)
        single = Equal(width, one)
        chosen = If(single) <
            then_branch = a () => (float[] a_out) {{ a_out = Squeeze(r, one) }},
            else_branch = b () => (float[] b_out) {{ b_out = Identity(r) }}>
        y = Sqrt(chosen)
    }}""")


def test_a_branch_on_a_dynamic_size(device, rng):
    check_each(device, squeeze_if_single("n"), [{"x": floats(rng, 3, n)} for n in (1, 2)])


@pytest.mark.parametrize("size", [1, 2])
def test_a_branch_on_a_fixed_size_is_inlined(device, rng, size):
    model, feeds = squeeze_if_single(size), {"x": floats(rng, 3, size)}
    device.check(model, feeds, [np.sqrt(np.maximum(feeds["x"], 0)).squeeze()])
    assert CPU.session(model).profile(feeds)[0].operators == "relu+sqrt"


def test_a_session_outlives_a_bad_deciding_value(device, rng):
    model = parse(
        "g (float[6] x, int64[2] shape) => (float[?, ?] y) { [fold] y = Reshape(x, shape) }"
    )
    session = device.session(model)
    with pytest.raises(convolt.Error, match="fold"):
        session.run(None, {"x": floats(rng, 6), "shape": np.array([4, 4])})
    device.check(model, {"x": floats(rng, 6), "shape": np.array([3, 2])}, session=session)


def test_more_sizes_than_plans_are_kept(device, rng):
    model = parse("g (float[n] x) => (float[n] y) { y = Softmax(x) }")
    check_each(device, model, [{"x": floats(rng, n)} for n in range(1, 21)])
