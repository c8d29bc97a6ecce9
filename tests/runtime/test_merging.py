"""max_batch: which models may be merged, and that each request gets its own answer or error."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convolt
from support.plans import parse

CLIENTS = 12

APART = {
    "reshape": "s = Constant<value_ints = [1, -1]>() y = Reshape(x, s)",
    "heads": """s = Constant<value_ints = [2, 2, 6]>() h = Reshape(x, s) p = Softmax(h)
        t = Constant<value_ints = [1, 24]>() y = Reshape(p, t)""",
    "measured": "s = Shape(x) f = Flatten(x) r = Relu(f) y = Reshape(r, s)",
    "resize": "s = Constant<value_ints = [1, 2, 6, 8]>() y = Resize(x, , , s)",
    "token": """s = Constant<value_ints = [1, 12, 2]>() t = Reshape(x, s)
        c = Constant<value = float[1, 1, 2] {5, 7}>() y = Concat<axis = 1>(c, t)""",
}
MIXED = {
    "softmax": "y = Softmax<axis = 0>(x)",
    "mean": "m = ReduceMean(x) y = Sub(x, m)",
    "running sum": "a = Constant<value_int = 0>() y = CumSum(x, a)",
    "joined rows": "y = Concat<axis = 0>(x, x)",
    "no rows left": "s = Constant<value_ints = [2, 12]>() y = Reshape(x, s)",
    "first row": "i = Constant<value_ints = [0]>() y = Gather(x, i)",
}


def model_of(body, shape="1, 2, 3, 4"):
    return parse(f"g (float[{shape}] x) => (float[] y) {{ {body} }}").SerializeToString()


def merging(model, device="cpu", max_batch=6):
    with warnings.catch_warnings(action="error"):
        return convolt.InferenceSession(model, device, max_batch=max_batch)


def in_a_crowd(request, rounds=200):
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(lambda client: [request(client) for _ in range(rounds)], range(CLIENTS)))


def assert_own_answers(session, model, inputs, rounds=200):
    alone = convolt.InferenceSession(model, "reference")
    expected = [alone.run(None, {"x": x})[0] for x in inputs]
    answers = []
    in_a_crowd(lambda i: answers.append((i, session.run(None, {"x": inputs[i]})[0])), rounds)
    for client in range(CLIENTS):
        own = np.array([answer for i, answer in answers if i == client])
        np.testing.assert_allclose(own, [expected[client]] * rounds, rtol=1e-4, atol=1e-4)


def slowly(body):
    """Long enough for requests to queue behind it."""
    return f"""n = Constant<value_ints = [1, 40, 20, 20]>() wide = Tile(x, n) e = Erf(wide)
        a = Constant<value_ints = [1, 2, 3]>() mean = ReduceMean(e, a) slow = Add(x, mean)
        {body.replace("(x", "(slow")}"""


@pytest.mark.parametrize("body", APART.values(), ids=APART)
def test_a_model_exported_at_batch_1_is_merged(body, rng):
    model = model_of(slowly(body))
    inputs = rng.standard_normal((CLIENTS, 1, 2, 3, 4), np.float32)
    assert_own_answers(merging(model), model, inputs, 50)


@pytest.mark.parametrize("batch", ["1", "n"])
@pytest.mark.parametrize("body", MIXED.values(), ids=MIXED)
def test_a_model_that_mixes_rows_is_not(body, batch, monkeypatch):
    monkeypatch.setattr(convolt._session, "_warned", set())
    with pytest.warns(RuntimeWarning, match="max_batch has no effect"):
        convolt.InferenceSession(model_of(body, f"{batch}, 2, 3, 4"), "cpu", max_batch=4)


@pytest.mark.parametrize("body", ["y = Softmax(x)", MIXED["mean"]])
def test_shapes_and_row_counts_may_differ(body, rng):
    model = model_of(slowly(body), "n, 2, h, w")
    shapes = [(1, 2, 3, 4), (1, 2, 4, 3)] * 5 + [(2, 2, 3, 4), (1, 2, 1, 1)]
    inputs = [rng.standard_normal(shape, np.float32) for shape in shapes]
    assert_own_answers(merging(model), model, inputs, 50)


def test_a_bad_request_fails_alone():
    model = parse("""g (int64[1, 20000] x) => (float[1, 20000] y)
        <float[4] table = {10, 11, 12, 13}> { y = Gather(table, x) }""")
    session = merging(model.SerializeToString())

    def request(client):
        feeds = {"x": np.full((1, 20000), client % 5)}
        if client % 5 < 4:
            assert (session.run(None, feeds)[0] == 10 + client % 5).all()
        else:
            with pytest.raises(convolt.InvalidArgument, match="out of range"):
                session.run(None, feeds)

    in_a_crowd(request, 50)


def test_inputs_on_the_host_and_on_a_gpu_share_batches(device, rng):
    if not device.is_gpu or device.precision != "fp32":
        pytest.skip("for GPUs, in fp32")
    model = parse("g (float[1, 5] a, float[1, 3] b) => (float[1, 8] y) {y = Concat<axis=1>(a, b)}")
    session = merging(model.SerializeToString(), device.name)
    rows = rng.standard_normal((CLIENTS, 1, 8), np.float32)

    def request(client):
        a, b = rows[client, :, :5], rows[client, :, 5:]
        feeds = {"a": session.to_device(a) if client % 2 else a, "b": b}
        assert (session._run(None, feeds, None, False, None)[0] == rows[client]).all()

    in_a_crowd(request, 30)


@pytest.mark.parametrize("max_batch", [-1, 1025])
def test_the_limit_is_checked(max_batch):
    with pytest.raises(convolt.InvalidArgument, match="max_batch must be from 0 to 1024"):
        merging(model_of("y = Relu(x)"), max_batch=max_batch)


def test_it_survives_pickling():
    assert pickle.loads(pickle.dumps(merging(model_of("y = Relu(x)"))))._max_batch == 6
