"""A run on a GPU returns its own bad index, wherever its tensors are."""

import ctypes

import numpy as np
import pytest

import convolt
from support import Net
from support.plans import parse

_BODIES = {
    "alone": "y = Gather(x, i)",
    "in an If": """y = If(c) <
        then_branch = a () => (float[1] t) { t = Gather(x, i) },
        else_branch = b () => (float[1] e) { e = Constant<value = float[1] {0}>() }>""",
    "before a cut": """g = Gather(x, i)
        y = If(c) <
            then_branch = a () => (float[1] t) { t = Neg(g) },
            else_branch = b () => (float[1] e) { e = Abs(g) }>""",
    "in a Loop": """n = Constant<value = int64 {2}>()
        first = Constant<value = float[1] {0}>()
        y = Loop(n, c, first) <body = step (int64 k, bool go, float[1] s) => (bool on, float[1] t) {
            on = Identity(go)
            g = Gather(x, i)
            t = Add(s, g) }>""",
}


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("place", _BODIES)
def test_a_bad_index_is_the_runs_error(device, place, on_device):
    if on_device and not device.is_gpu:
        pytest.skip("for GPUs")
    session = device.session(
        parse(f"g (float[3] x, int64[1] i, bool c) => (float[1] y) {{ {_BODIES[place]} }}")
    )

    def run(index):
        feeds = {"x": np.float32([1, 2, 3]), "i": np.int64([index]), "c": np.array(True)}
        if on_device:
            feeds = {name: session.to_device(array) for name, array in feeds.items()}
        return session.run(None, feeds)[0]

    with pytest.raises(convolt.Error, match="out of range"):
        run(9)
    result = run(2)
    assert abs(result.numpy() if on_device else result) == (6 if "Loop" in place else 3)


@pytest.mark.parametrize(("divisor", "waits"), [(4, False), (3, True)])
def test_a_run_does_not_wait_for_indices_that_must_be_in_range(double, divisor, waits):
    """As a detector finds the boxes of its best scores."""
    net = Net()
    scores = net.input(np.arange(20, 0, -1, dtype=np.float32))
    _, best = net.op("TopK", scores, [2], outputs=2)
    net.output(net.op("Gather", net.input([5, 4]), net.op("Div", best, divisor)))
    session = convolt.InferenceSession(net.serialize(), "cuda")
    feeds = {name: session.to_device(array) for name, array in net.feeds.items()}
    count_waits = ctypes.CDLL(str(double / "libcuda.so")).double_waits
    before = count_waits()
    results = session.run(None, feeds)
    assert count_waits() - before == waits
    assert results[0].numpy().shape == (2, 4)
