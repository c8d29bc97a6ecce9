"""Reading ONNX files: their storage forms, and what is refused."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import convolt
from convolt import backend
from support import REFERENCE

from . import table

X = np.array([1, -2, 3], np.float32)
WEIGHTS = np.array([10, 20, 30], np.float32)


def _model(body, opset=18, ports="(float[3] x) => (float[3] y)"):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "other" : 1]>'
    return parser.parse_model(f"{header} test {ports} {{ {body} }}")


def _run(model, **feeds):
    return REFERENCE.run(model, feeds or {"x": X})[0]


def _refusal(model, kind=convolt.Error):
    with pytest.raises(kind) as caught:
        REFERENCE.session(model)
    return str(caught.value)


def test_the_operator_page_is_current():
    assert table.DOCUMENT.read_text() == table.document(), "run tests/operators/table.py"


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "bool", *(s + n for s in "iu" for n in "1248")]
)
@pytest.mark.parametrize("raw", [False, True])
def test_each_type_in_each_storage(dtype, raw):
    array = np.array([[0, -1, 100], [-128, 7, 1]]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    model = _model("y = Identity(w)")
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", code, array.shape))
    model.graph.initializer.append(helper.make_tensor("w", code, array.shape, array, raw))
    np.testing.assert_array_equal(_run(model), array, strict=True)


@pytest.mark.parametrize("name", ["INT4", "UINT4", "BFLOAT16"])
@pytest.mark.parametrize("raw", [False, True])
def test_types_that_numpy_lacks(name, raw):
    code = getattr(TensorProto, name)
    numbers = np.array([0, 7, 3] if name == "UINT4" else [-8, 7, -1], np.float32)
    array = numbers.astype(helper.tensor_dtype_to_np_dtype(code))
    model = _model("y = Cast<to = 1>(w)")
    model.graph.initializer.append(helper.make_tensor("w", code, [3], array, raw))
    np.testing.assert_array_equal(_run(model), numbers, strict=True)


def test_an_initializer_listed_as_an_input_may_be_fed(device, tmp_path):
    body = """a = Add(x, w)
        y = If(c) <then_branch = t () => (float r) { r = Mul(a, v) },
                   else_branch = e () => (float r) { r = Neg(a) }>"""
    ports = "(float[3] w, float[3] x, bool c, float[?] v, float[3] unused) => (float[3] y)"
    model = _model(body, ports=ports)
    for name, value in {"w": WEIGHTS, "v": -WEIGHTS, "c": np.array(True), "unused": X}.items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    session = device.session(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").unlink()
    assert [port.name for port in session.get_inputs()] == ["x"]
    for feeds, expected in [
        ({"w": X}, 2 * X * -WEIGHTS),
        ({}, (X + WEIGHTS) * -WEIGHTS),
        ({"v": X[1:2], "unused": X}, (X + WEIGHTS) * X[1]),
        ({"w": -X}, 0 * X),
        ({"c": np.array(False)}, -X - WEIGHTS),
    ]:
        np.testing.assert_array_equal(session.run(None, feeds | {"x": X})[0], expected)
    with pytest.raises(convolt.Error, match="input 'w': its shape is 2"):
        session.run(None, {"x": X, "w": X[:2]})


def test_a_position_in_a_sequence_may_be_fed():
    body = "n = Neg(x)  s = SequenceConstruct(x, n)  y = SequenceAt(s, at)"
    model = _model(body, ports="(float[3] x, int64 at = {0}) => (float[3] y)")
    np.testing.assert_array_equal(_run(model), X)
    np.testing.assert_array_equal(_run(model, x=X, at=np.array(1)), -X)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = Relu(x)", ["n", "c", "h", 4]),
        ("y = Transpose<perm = [0, 3, 1, 2]>(x)", ["n", 4, "c", "h"]),
        ("y = Conv(x, w)", ["n", 5, "h", 4]),
    ],
)
def test_the_shapes_of_outputs_are_inferred(body, shape):
    model = _model(body, ports="(float[n, c, h, 4] x) => (float[?] y)")
    model.graph.initializer.append(numpy_helper.from_array(np.ones([5, 3, 1, 1], "f4"), "w"))
    assert REFERENCE.session(model).get_outputs()[0].shape == shape


def test_an_initializer_that_nothing_uses_is_never_read():
    model = _model("y = Neg(x)")
    graph = model.graph
    graph.initializer.append(helper.make_tensor("words", TensorProto.STRING, [1], [b"cat"]))
    graph.input.append(helper.make_tensor_value_info("words", TensorProto.STRING, [1]))
    graph.initializer.add(name="hollow", data_type=TensorProto.FLOAT, dims=[1] * 9)
    graph.initializer.add(name="lost", data_type=TensorProto.FLOAT, data_location="EXTERNAL")
    graph.sparse_initializer.add().values.name = "sparse"
    np.testing.assert_array_equal(_run(model), -X)
    for name, cause in [("words", "type string"), ("sparse", "sparse initializers")]:
        graph.node[0].input[0] = name
        assert cause in _refusal(model, convolt.Unsupported)


def test_ports_and_metadata():
    model = _model("y = Relu(x)", ports="(float[batch, ?, 0, 3] x) => (float[3] y)")
    model.producer_name, model.model_version, model.doc_string = "maker", 7, "naïve %s"
    helper.set_model_props(model, {"labels": "a\nb"})
    session = REFERENCE.session(model)
    meta = session.get_modelmeta()
    assert session.get_inputs()[0].shape == ["batch", None, 0, 3]
    assert (meta.producer_name, meta.version, meta.description) == ("maker", 7, "naïve %s")
    assert (meta.graph_name, meta.custom_metadata_map) == ("test", {"labels": "a\nb"})


def test_nodes_may_stand_in_any_order():
    model = _model("y = Sub(c, a)  c = Identity(b)  b = Relu(a)  a = Neg(x)")
    np.testing.assert_array_equal(_run(model), np.maximum(X, 0))


def test_a_long_chain_in_reverse_needs_no_deep_stack():
    count = 100_000
    model = _model(f"y = Identity(v0)  v{count} = Identity(x)")
    model.graph.node.extend(helper.make_node("Neg", [f"v{i + 1}"], [f"v{i}"]) for i in range(count))
    np.testing.assert_array_equal(_run(model), X)


@pytest.mark.parametrize(("first", "second", "factor"), [(0, 0, -1), (1, 0, 4), (1, 1, 2)])
def test_branches_use_values_of_every_outer_graph(first, second, factor):
    body = """
        y = If(first) <
            then_branch = outer () => (float[3] r) {
                r = If(second) <
                    then_branch = a () => (float[3] twice) {},
                    else_branch = b () => (float[3] s) { s = Add(twice, twice) }>
            },
            else_branch = c () => (float[3] s) { s = Neg(x) }>
        twice = Add(x, x)"""
    model = _model(body, ports="(float[3] x, bool first, bool second) => (float[3] y)")
    result = _run(model, x=X, first=np.array(first, bool), second=np.array(second, bool))
    np.testing.assert_array_equal(result, X * factor)


def test_transposed_convolution_may_list_its_whole_output_shape():
    body = "y = ConvTranspose<strides = [2], output_shape = [1, 1, 6]>(x, w)"
    model = _model(body, ports="(float[1, 1, 3] x, float[1, 1, 2] w) => (float[1, 1, 6] y)")
    result = _run(model, x=X[None, None], w=np.ones([1, 1, 2], np.float32))
    np.testing.assert_array_equal(result[0, 0], X.repeat(2))


def test_dropout_that_always_trains_is_refused_at_load():
    model = _model("on = Constant<value = bool {1}>()  y = Dropout(x, , on)")
    assert "Dropout with training_mode" in _refusal(model, convolt.Unsupported)


def _field(number, payload):
    size, length = b"", len(payload)
    while length > 127:
        size, length = size + bytes([length & 127 | 128]), length >> 7
    return bytes([number << 3 | 2]) + size + bytes([length]) + payload


def test_deep_nesting_is_refused():
    """Built as bytes, since the protobuf library stops at a depth of 100."""
    attribute = onnx.AttributeProto(name="then_branch", type=onnx.AttributeProto.GRAPH)
    node, graph = helper.make_node("If", ["x"], ["y"]).SerializeToString(), b""
    for _ in range(3000):
        graph = _field(1, node + _field(5, attribute.SerializeToString() + _field(6, graph)))
    model = _model("y = Relu(x)").SerializeToString() + _field(7, graph)
    assert "nested more than 32 deep" in _refusal(model, convolt.Unsupported)


def test_everything_unsupported_is_listed_once_in_one_message():
    body = """
        a = Det(x)  b = Det(a)  c = other.Conv(b)  d = Cast<to = 19>(c)
        e = Pad<mode = "mirror">(d, x)  f = Relu<slope = 2.0>(e)
        y = If(f) <then_branch = t () => (float r) { r = STFT(x) },
                   else_branch = e () => (float r) { r = Relu(x) }>"""
    listed, advice = _refusal(_model(body), convolt.Unsupported).split(": ")[-1].split(". ")
    assert advice.startswith("Export the model in float32")
    assert listed.split(", ") == [
        "Det",
        "other.Conv",
        "Cast with type float8e5m2",
        "Pad with mode 'mirror'",
        "Relu with attribute slope",
        "STFT",
    ]


@pytest.mark.parametrize("opset", [8, table.latest_opset() + 1])
def test_an_unknown_opset_is_refused(opset):
    assert f"opset {opset}" in _refusal(_model("y = Sign(x)", opset), convolt.Unsupported)


@pytest.mark.parametrize(
    ("domain", "operator", "advice"),
    [
        ("com.microsoft.nchwc", "Conv", "before ONNX Runtime's optimiser"),
        ("ai.onnx.ml", "SVMClassifier", "run this model in ONNX Runtime"),
        ("mmdeploy", "TRTBatchedNMS", "extract_model"),
    ],
)
def test_a_refusal_says_what_to_do(domain, operator, advice):
    message = _refusal(_model(f"y = {domain}.{operator}(x)"), convolt.Unsupported)
    assert f"{domain}.{operator}" in message and advice in message


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Add(x, z)", "nothing makes value 'z'"),
        ("a = Relu(x)", "nothing makes value 'y'"),
        ("y = Relu(x)  y = Neg(x)", "'y' is defined twice"),
        ("a = Add(x, y)  y = Relu(a)", "depends on itself"),
        ("a = Identity(y)  y = Identity(a)", "depends on itself"),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Concat(x, x)", "attribute axis is missing"),
        ("y = Concat<axis = 1.0>(x, x)", "attribute axis has the wrong type"),
        ("y = Concat<axis = 4294967296>(x, x)", "attribute axis is out of range"),
        ("y = MaxPool(x)", "kernel_shape is missing"),
        ("y = MaxPool<kernel_shape = [2, 2], strides = [1]>(x)", "strides has the wrong length"),
        ('y = Einsum<equation = "i,j->k">(x, x)', "is not an equation"),
    ],
)
def test_an_inconsistent_graph_is_refused(body, cause):
    assert cause in _refusal(_model(body))


@pytest.mark.parametrize("dims", [[4], [2], [-3], [2**35], [2**40, 2**40, 0]])
@pytest.mark.parametrize("raw", [False, True])
def test_data_must_match_its_shape(dims, raw):
    model = _model("y = Add(x, w)")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, [3], WEIGHTS, raw))
    model.graph.initializer[0].dims[:] = dims
    assert "initializer 'w'" in _refusal(model)


def test_a_file_cut_anywhere_is_refused():
    model = _model("y = Add(x, w)")
    del model.opset_import[1]
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    whole = model.SerializeToString()
    for size in range(len(whole)):
        assert _refusal(whole[:size])


def _with_external_weights(path, location, **entries):
    model = _model("y = Add(x, w)")
    tensor = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[3])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data(tmp_path, monkeypatch):
    path = _with_external_weights(tmp_path / "model.onnx", "./parts/..w", offset=5, length=12)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/..w").write_bytes(bytes(5) + WEIGHTS.tobytes())
    monkeypatch.chdir(tmp_path)
    for spelling in (path, "model.onnx"):
        np.testing.assert_array_equal(_run(spelling), X + WEIGHTS)
    assert "by its path" in _refusal(path.read_bytes())


def test_external_data_in_a_download_cache_of_links(tmp_path):
    _with_external_weights(tmp_path / "blobs/1", "model.data")
    (tmp_path / "blobs/2").write_bytes(WEIGHTS.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1")
    (snapshot / "model.data").symlink_to("../../blobs/2")
    np.testing.assert_array_equal(_run(snapshot / "model.onnx"), X + WEIGHTS)


@pytest.mark.parametrize(
    "location", ["../model-private", "{}/model-private", "link", "up/model-private"]
)
def test_external_data_stays_in_the_folder(tmp_path, location):
    path = _with_external_weights(tmp_path / "model/model.onnx", location.format(tmp_path))
    (tmp_path / "model-private").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "model/link").symlink_to("../model-private")
    (tmp_path / "model/up").symlink_to("..")
    assert "outside the model's folder" in _refusal(path)


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("absent", {}, "No such file"),
        ("pipe", {}, "regular file"),
        ("data", {"offset": 1}, "cut short"),
        ("data", {"offset": 2**64 - 4}, "cut short"),
        ("data", {"offset": -4}, "not an offset"),
        ("data", {"length": 8}, "does not match"),
    ],
)
def test_bad_external_data(tmp_path, location, entries, cause):
    (tmp_path / "data").write_bytes(WEIGHTS.tobytes())
    os.mkfifo(tmp_path / "pipe")
    assert cause in _refusal(_with_external_weights(tmp_path / "model.onnx", location, **entries))


def test_backend_interface():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("TPU")
    node = helper.make_node("Less", ["a", "b"], ["c"])
    np.testing.assert_array_equal(backend.run_node(node, [X, -X])["c"], X < 0, strict=True)
    np.testing.assert_array_equal(backend.run_model(_model("y = Neg(x)"), X)[0], -X)
    with pytest.raises(convolt.Error, match="takes 1 inputs"):
        backend.run_model(_model("y = Neg(x)"), [X, X])
