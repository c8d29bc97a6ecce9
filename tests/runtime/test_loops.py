"""Loop, which the host runs step by step."""

import numpy as np
import pytest

import convolt
from support.plans import parse

X = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2) / 8

# Its carried value grows, and it uses an outer value and outer weights.
GROWING = """g (int64 count, float[1, 2, 2, 2] x) => (float[?, 2, 2, 2] all, float[?, 2] means)
<float[2, 2, 1, 1] weights = {0.5, -0.25, 1, 0.125}, bool yes = {1}> {
    all, means = Loop(count, yes, x) <body = b (int64 i, bool c, float[?, 2, 2, 2] so_far) =>
            (bool d, float[?, 2, 2, 2] more, float[2] mean) {
        d = Identity(c)
        last = Gather(so_far, i)
        moved = Add(last, x)
        next = Conv(moved, weights)
        more = Concat<axis = 0>(so_far, next)
        axes = Constant<value = int64[3] {0, 2, 3}>()
        mean = ReduceMean<keepdims = 0>(next, axes)
    }>
}"""

DOUBLING = """g (float[3] x) => (float[3] y) <bool yes = {1}, float limit = {100}> {
    y = Loop(, yes, x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] twice) {
        twice = Add(v, v)
        largest = ReduceMax<keepdims = 0>(twice)
        d = Less(largest, limit)
    }>
}"""

NESTED = """g (int64 count, float[3] x) => (float[3] y) <bool yes = {1}> {
    y = Loop(count, yes, x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
        d = Identity(c)
        w = Loop(i, c, v) <body = inner (int64 j, bool e, float[3] u) => (bool f, float[3] sum) {
            f = Identity(e)
            sum = Add(u, x)
        }>
    }>
}"""


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_counted_loop_carries_and_stacks(device, count):
    device.check(parse(GROWING), {"count": np.array(count), "x": X})


@pytest.mark.parametrize("start", [1, 70])
def test_a_loop_ends_on_its_condition(device, start):
    device.check(parse(DOUBLING), {"x": np.array([-1, 0, start], np.float32)})


def test_loops_nest(device):
    x = np.array([1, 2, 3], np.float32)
    device.check(parse(NESTED), {"count": np.array(4), "x": x}, expected=[7 * x])


@pytest.mark.parametrize(("model", "feeds"), [(DOUBLING, {}), (NESTED, {"count": 400})])
def test_an_endless_or_very_long_loop_is_an_error(model, feeds):
    session = convolt.InferenceSession(parse(model).SerializeToString(), "cpu", threads=1)
    with pytest.raises(convolt.Unsupported, match="limit of 65536 steps"):
        session.run(None, feeds | {"x": np.zeros(3, np.float32)})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("mean = ReduceMean<keepdims = 0>(next, axes)", "mean = Neg(more)", "differ in type or"),
        ("d = Identity(c)", "d = Less(x, x)", "the condition must have one element"),
        ("Loop(count, yes, x)", "Loop(count, yes)", "body has 3 inputs, not 2"),
        ("all, means = Loop", "means = Neg(x)  all = Loop", "body has 3 outputs, not 2"),
    ],
)
def test_an_inconsistent_loop_is_refused(device, old, new, cause):
    with pytest.raises(convolt.Error, match=cause):
        device.run(parse(GROWING.replace(old, new)), {"count": np.array(2), "x": X})
