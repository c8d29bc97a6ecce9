"""convolt_session_keeps_rows: yes for the usual models, and never where a batch changes a row."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

import convolt
from support import REFERENCE, assert_close
from support.plans import parse

LIBRARY = ctypes.CDLL(str(Path(convolt.__file__).parents[2] / "libconvolt.so"))
ROWS = 3


class Tensor(ctypes.Structure):
    _fields_ = [
        *[(name, ctypes.c_int) for name in ("type", "memory", "rank")],
        ("dims", ctypes.c_int64 * 8),
        ("data", ctypes.c_void_p),
        ("capacity", ctypes.c_size_t),
    ]


def keeps_rows(path, shapes, batched=None, device="cpu"):
    """For float32 inputs."""
    options = (ctypes.c_char_p * 64)(device.encode())  # the device, and then zeros
    session, apart = ctypes.c_void_p(), ctypes.c_bool()
    assert LIBRARY.convolt_session_open(bytes(path), options, ctypes.byref(session)) == 0
    inputs = (Tensor * len(shapes))(*(Tensor(rank=len(s), dims=tuple(s)) for s in shapes))
    flags = batched and (ctypes.c_bool * len(shapes))(*batched)
    count = ctypes.c_size_t(len(shapes))
    status = LIBRARY.convolt_session_keeps_rows(session, inputs, count, flags, ctypes.byref(apart))
    LIBRARY.convolt_session_free(session)
    assert status == 0
    return apart.value


def save(folder, body, ports="float[n, 6, 4, 4] x"):
    """Numbers in the body are constants: i2 is an int64 scalar, v2_m1 the vector [2, -1], and
    w6_6 random floats of that shape. `n` and `ns` are the number of rows, as scalar and vector."""
    model = parse(f"""test ({ports}) => (float y) {{
        ns = Shape<end = 1>(x)  n = Squeeze(ns)  {body} }}""")
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, None))
    words = set(body.translate(str.maketrans("(),", "   ")).split())
    for word in sorted(words):
        parts = word[1:].replace("m", "-").split("_")
        if word[0] in "ivw" and all(part.lstrip("-").isdigit() for part in parts):
            numbers = np.array(parts, np.int64)
            floats = np.random.default_rng(0).standard_normal(np.abs(numbers) % 100, np.float32)
            value = {"i": numbers[0], "v": numbers, "w": floats}[word[0]]
            model.graph.initializer.append(numpy_helper.from_array(np.array(value), word))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def picks(stride, indices):
    return f"""a = Reshape(x, v0_96)  b, best = TopK(a, v3)  whole = Cast<to = 7>(b)
        r = Range(i0, n, i1)  c = Unsqueeze(r, v1)  first = Mul(c, {stride})
        at = Add({indices}, first)  flat = Reshape(x, vm1)  y = Gather(flat, at)"""


APART = {
    "picks by row": picks("i96", "best"),
    "fixed picks by row": picks("i96", "v3_95"),
    "classifier": """a = Conv(x, w5_6_3_3)  b = MaxPool<kernel_shape = [2, 2]>(a)  c = Flatten(b)
        d = Gemm(c, w5_3, w3)  y = Softmax(d)""",
    "heads": """s = Concat<axis = 0>(ns, v3_2_16)  a = Reshape(x, s)  b = Reshape(a, vm1_2_16)
        t = Transpose<perm = [0, 2, 1]>(b)  c = MatMul(b, t)  d = Softmax(c)  e = MatMul(d, b)
        y = Reshape(e, s)""",
    "tokens first": """a = Reshape(x, v0_6_16)  b = Transpose<perm = [2, 0, 1]>(a)
        c = Reshape(b, vm1_6)  d = MatMul(c, w6_6)  e = Reshape(d, v16_m1_3)
        f = LayerNormalization(e, w3)  g = Reshape(f, v16_m1_6)
        y = Transpose<perm = [1, 0, 2]>(g)""",
    "class token": """s = Concat<axis = 0>(ns, v1_1)  t = Expand(w1_1_16, s)
        a = Reshape(x, v0_6_16)  b = Concat<axis = 1>(t, a)  y = Gather<axis = 1>(b, i0)""",
    "mask": """s = Concat<axis = 0>(ns, v1_4_4)  a = ConstantOfShape<value = float[1] {1}>(s)
        b = CumSum(a, i2)  y = Add(x, b)""",
    "best boxes": """a = Reshape(x, v0_6_16)  b, c = TopK(a, v3)
        y = GatherElements<axis = 2>(a, c)""",
    "resize": "s = Concat<axis = 0>(ns, v6_8_8)  y = Resize(x, , , s)",
    "sampling": "g = Slice(x, v0, v2, v3)  y = GridSample(x, g)",
    "recurrent": """a = Reshape(x, v0_6_16)  b = Transpose<perm = [1, 0, 2]>(a)
        s = Concat<axis = 0>(v1, ns, v2)  h = ConstantOfShape(s)
        c = LSTM<hidden_size = 2>(b, w1_8_16, w1_8_2, , , h)
        y = Transpose<perm = [2, 0, 1, 3]>(c)""",
    "branch on a size": """s = Shape<start = 3>(x)  c = Equal(s, v4)
        y = If(c) <then_branch = a () => (float r) { r = Relu(x) },
                   else_branch = b () => (float r) { r = Softmax<axis = 0>(x) }>""",
}
MIXED = {
    "picks from other rows": picks("i48", "best"),
    "picks from the row before": picks("i96", "v3_m1"),
    "picks from anywhere": picks("i96", "whole"),
    "detections": """z = Constant<value = float {2}>()  a = Greater(x, z)  b = NonZero(a)
        c = Transpose(b)  y = Cast<to = 1>(c)""",
    "softmax": "y = Softmax<axis = 0>(x)",
    "centred": "a = ReduceMean(x, v0)  y = Sub(x, a)",
    "running sum": "y = CumSum(x, i0)",
    "reversed": "y = Slice(x, vm1, vm99, v0, vm1)",
    "shifted": "y = Pad(x, v1_0_0_0_m1_0_0_0)",
    "first row": "a = Gather(x, v0)  y = Add(x, a)",
    "similarities": "a = Flatten(x)  b = Gemm<transB = 1>(a, a)  y = MatMul(b, a)",
    "transposed": "a = Transpose<perm = [1, 0, 2, 3]>(x)  s = Shape(x)  y = Reshape(a, s)",
    "row number": """a = Range(i0, n, i1)  b = Cast<to = 1>(a)  c = Reshape(b, vm1_1_1_1)
        y = Add(x, c)""",
    "table by row": "a = Slice(w9_1_1_1, v0, ns)  y = Add(x, a)",
    "row count": "a = Cast<to = 1>(n)  y = Div(x, a)",
    "bound by row count": "a = Cast<to = 1>(n)  y = Clip(x, a)",
    "slice by row count": "e = Add(ns, v1)  y = Slice(x, ns, e, v1)",
    "branch on row count": """c = Equal(ns, v1)
        y = If(c) <then_branch = a () => (float r) { r = Relu(x) },
                   else_branch = b () => (float r) { r = Neg(x) }>""",
    "positions": "a, b = MaxPool<kernel_shape = [2, 2]>(x)  y = Cast<to = 1>(b)",
    "several rows each": "y = Reshape(x, vm1_48)",
}


@pytest.mark.parametrize("host", ["cpu", "reference"])
@pytest.mark.parametrize("name", APART)
def test_rows_that_stay_apart(name, host, rng, tmp_path):
    path = save(tmp_path, APART[name])
    x = rng.standard_normal([ROWS, 6, 4, 4], np.float32)
    assert keeps_rows(path, [x.shape], device=host)
    alone = [REFERENCE.run(path, {"x": row[None]})[0] for row in x]
    assert_close(REFERENCE.run(path, {"x": x})[0], np.concatenate(alone), 1e-6)


@pytest.mark.parametrize("rows", [2, ROWS, 6])
@pytest.mark.parametrize("name", MIXED)
def test_rows_that_do_not(name, rows, tmp_path):
    assert not keeps_rows(save(tmp_path, MIXED[name]), [[rows, 6, 4, 4]])


@pytest.mark.parametrize(
    ("body", "apart"),
    [
        (APART["classifier"], True),
        (APART["class token"], True),
        ("y = Add(x, w3_1_1_1)", False),
        (MIXED["centred"], False),
    ],
)
def test_a_fixed_number_of_rows(body, apart, tmp_path):
    assert keeps_rows(save(tmp_path, body, "float[3, 6, 4, 4] x"), [[3, 6, 4, 4]]) == apart


def test_inputs_that_the_rows_share(tmp_path):
    path = save(tmp_path, "y = Add(x, z)", "float[n, 4] x, float[m, 4] z")
    assert keeps_rows(path, [[3, 4], [3, 4]])
    assert keeps_rows(path, [[3, 4], [1, 4]], [True, False])
    assert not keeps_rows(path, [[3, 4], [3, 4]], [True, False])
    assert not keeps_rows(path, [[3, 4], [1, 4]])
    assert not keeps_rows(path, [[3, 4], [2, 4]], [True, False])


@pytest.mark.parametrize(
    ("name", "shape"), [("ppocr_v3_det", [2, 3, 64, 96]), ("ppocr_v2_rec_en", [3, 3, 32, 100])]
)
def test_trained_models(name, shape, test_data):
    assert keeps_rows(test_data / f"models/{name}.onnx", [shape])
