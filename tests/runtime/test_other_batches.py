"""Runs of another number of rows than was given or exported: parts, and open_batch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convolt
from support.plans import parse

from .test_merging import APART, MIXED, model_of

WIDTH = 1 << 19  # a row of 2 MB, of which the models read little
FEW = """a = Constant<value_ints = [5]>() b = Constant<value_ints = [9]>()
    c = Constant<value_ints = [1]>() few = Slice(x, a, b, c)"""


@pytest.mark.parametrize("rows, declared", [(8, "n"), (19, "n"), (12, 12)])
def test_each_row_of_a_large_host_batch_gets_its_own_answer(gpu, rng, rows, declared):
    shape = f"s = Constant<value_ints = [{-1 if declared == 'n' else rows}, 2, 2]>()"
    model = model_of(f"{FEW} {shape} r = Reshape(few, s) y = Neg(r)", f"{declared}, {WIDTH}")
    session, x = gpu.session(model), np.zeros((rows, WIDTH), np.float32)
    x[:, :9] = rng.integers(99, size=(rows, 9))
    with ThreadPoolExecutor(5) as threads:  # together they want more contexts than there are
        for (y,) in threads.map(lambda _: session.run(None, {"x": x}), range(5)):
            np.testing.assert_array_equal(y, -x[:, 5:9].reshape(rows, 2, 2))


@pytest.mark.parametrize("declared", ["n", 12])
def test_a_large_batch_whose_rows_mix_runs_whole(gpu, rng, declared):
    body = f"{FEW} z = Constant<value_int = 0>() y = CumSum(few, z)"
    x = np.zeros((12, WIDTH), np.float32)
    x[:, :9] = rng.integers(99, size=(12, 9))
    (y,) = gpu.session(model_of(body, f"{declared}, {WIDTH}")).run(None, {"x": x})
    np.testing.assert_array_equal(y, x[:, 5:9].cumsum(0))


def test_a_bad_index_in_a_late_part_is_reported(gpu):
    model = parse(f"""g (float[n, {WIDTH}] x) => (float[] y) {{ {FEW}
        i = Cast<to = 7>(few) t = Constant<value_floats = [3.0, 4.0]>() y = Gather(t, i) }}""")
    session, x = gpu.session(model), np.zeros((20, WIDTH), np.float32)
    x[-1, 5] = 2
    with pytest.raises(convolt.InvalidArgument, match="out of range"):
        session.run(None, {"x": x})
    np.testing.assert_array_equal(session.run(None, {"x": x / 2})[0][-2:, 0], [3, 4])


@pytest.mark.parametrize("name", ["heads", "token"])
def test_an_open_batch_gives_each_row_its_own_answer(gpu, rng, name):
    model, x = model_of(APART[name]), rng.standard_normal((3, 2, 3, 4), np.float32)
    session = gpu.session(model, open_batch=True)
    alone = [session.run(None, {"x": row[None]})[0][0] for row in x]
    np.testing.assert_allclose(session.run(None, {"x": x})[0], alone, atol=gpu.tolerance)
    with pytest.raises(convolt.InvalidArgument, match="takes 1x2x3x4"):
        gpu.session(model).run(None, {"x": x})


def test_an_open_batch_refuses_rows_that_would_mix(gpu):
    session = gpu.session(model_of(MIXED["softmax"]), open_batch=True)
    with pytest.raises(convolt.InvalidArgument, match="does not prove that 3 would stay apart"):
        session.run(None, {"x": np.zeros((3, 2, 3, 4), np.float32)})
