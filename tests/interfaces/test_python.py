"""The Python package, as someone who knows ONNX Runtime would use it."""

import pickle
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import convolt
from support import Net

from .common import DEMO, difference, identity, small_model

A = np.arange(8, dtype=np.float32).reshape(2, 4)
B = np.ones((2, 4), np.float32)


@pytest.fixture
def session():
    return convolt.InferenceSession(difference(), "cpu")


def ordinary_code(runtime, path):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"], [{}])
    meta = session.get_modelmeta()
    ports = [(p.name, p.type, p.shape) for p in session.get_inputs() + session.get_outputs()]
    results = session.run(["more", "less"], input_feed={"a": A, "b": B.tolist()}, run_options=None)
    described = meta.producer_name, meta.graph_name, meta.version, meta.custom_metadata_map
    return ports, described, session.get_providers(), [result.tolist() for result in results]


def test_changing_the_import_is_enough(tmp_path):
    model = onnx.load_from_string(difference())
    model.producer_name, model.model_version = "maker", 7
    helper.set_model_props(model, {"characters": "a\né\n字"})
    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    assert ordinary_code(convolt, path) == ordinary_code(onnxruntime, path)


def test_providers_fall_back_only_as_far_as_they_are_told():
    absent = ("CUDAExecutionProvider", {"device_id": 99})
    providers = ["CoreMLExecutionProvider", absent, "CPUExecutionProvider"]
    assert convolt.InferenceSession(difference(), providers=providers).device == "cpu"
    with pytest.raises(convolt.Error, match="cuda"):
        convolt.InferenceSession(difference(), providers=[absent])
    with pytest.raises(convolt.Error, match="CoreML"):
        convolt.InferenceSession(difference(), providers=providers[:1])
    assert convolt.get_available_providers()[-1] == "CPUExecutionProvider"


def test_session_options_set_the_thread_count():
    options = convolt.SessionOptions(intra_op_num_threads=3)
    session = convolt.InferenceSession(difference(), "cpu", sess_options=options)
    assert "3 threads" in session._session.device()[1]


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        unaligned,
        memoryview,
        np.ndarray.tolist,
        lambda a: a.astype(">f4"),
        lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
        lambda a: np.repeat(a, 2, 1)[:, ::2],
        lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    ],
)
def test_arrays_work_however_they_lie(session, form):
    feeds = types.MappingProxyType({"a": form(A), "b": np.broadcast_to(np.float32(1), (2, 4))})
    np.testing.assert_array_equal(session.run(["less"], feeds)[0], A - 1)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i8", "i4", "i1", "u1", "?"])
def test_every_type_comes_back_as_an_array_of_its_own(rng, dtype, shape):
    x = rng.uniform(0, 100, shape).astype(dtype)
    (y,) = convolt.InferenceSession(identity(shape, dtype), "cpu").run(None, {"x": x})
    np.testing.assert_array_equal(y, x, strict=True)
    assert y.flags.writeable and y.flags.c_contiguous and not np.shares_memory(x, y)


@pytest.mark.parametrize(
    "names, feeds, cause",
    [
        (None, {"a": A}, "input 'b' is missing"),
        (None, {"a": A, "c": B}, r"no input 'c'; its inputs are \['a', 'b'\]"),
        (None, {"a": A, "b": B, "c": B}, "no input 'c'"),
        (["sum"], {"a": A, "b": B}, "no output 'sum'"),
        (None, {"a": A, "b": B.astype(float)}, "'b'.*float64.*float32"),
        (None, {"a": A, "b": B.astype(np.uint16)}, "'b'.*uint16.*float32"),
        (None, {"a": A, "b": B[:, :3]}, "'b'.*2x3"),
        (None, {"a": A, "b": "text"}, "'b' is not an array"),
        (None, {"a": A, "b": None}, "'b' is None"),
        (None, {"a": A, "b": np.ones([1] * 9, np.float32)}, "9 axes"),
    ],
)
def test_bad_calls_name_the_cause(session, names, feeds, cause):
    with pytest.raises(convolt.Error, match=cause):
        session.run(names, feeds)


def test_bad_models_and_options_name_the_cause(tmp_path):
    with pytest.raises(convolt.Error, match=r"absent\.onnx"):
        convolt.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(convolt.Error, match="abacus"):
        convolt.InferenceSession(difference(), "abacus")
    with pytest.raises(convolt.Error, match="fp8"):
        convolt.InferenceSession(difference(), precision="fp8")
    odd = small_model([helper.make_node("Frobnicate", ["x"], ["y"])], {"x": [1]}, {"y": [1]})
    with pytest.raises(convolt.Unsupported, match="Frobnicate"):
        convolt.InferenceSession(odd)


def test_calls_keep_no_references(session):
    a, wrong = A.copy(), np.ones(3, np.float32)
    before = sys.getrefcount(a), sys.getrefcount(wrong)
    for _ in range(3):
        session.run(["less"], {"a": a, "b": a})
        with pytest.raises(convolt.Error):
            session.run(None, {"a": a, "b": wrong})
    assert (sys.getrefcount(a), sys.getrefcount(wrong)) == before


def test_other_threads_run_meanwhile():
    net = Net()
    net.output(net.conv(net.input([1, 32, 64, 64]), 32, 3))
    session = convolt.InferenceSession(net.serialize(), "reference")
    go, seen = threading.Event(), []
    watcher = threading.Thread(target=lambda: (go.wait(), seen.append(True)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so only a call that lets go of the GIL hands it over
    try:
        watcher.start()
        go.set()
        assert any(session.run(None, net.feeds) and seen for _ in range(100))
    finally:
        sys.setswitchinterval(interval)
        watcher.join()


def test_threads_share_a_session(device):
    session = device.session(difference())
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: session.run(None, {"a": A * i, "b": B})[0], range(40))
    np.testing.assert_array_equal(list(results), [A * i - B for i in range(40)])


def test_a_pickled_session_needs_no_file(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes((DEMO / "shapes.onnx").read_bytes())
    session = convolt.InferenceSession(path, "cpu", preprocess=convolt.IMAGENET)
    pickled = pickle.dumps(session)
    path.write_bytes(difference())
    feeds = {"image": DEMO / "images" / "star.png"}
    np.testing.assert_array_equal(pickle.loads(pickled).run(None, feeds), session.run(None, feeds))
    with pytest.raises(convolt.Error, match="has changed"):
        pickle.dumps(session)


def test_a_pickled_session_finds_its_external_weights(tmp_path):
    net = Net()
    net.output(net.conv(net.input([1, 8, 5, 5]), 8, 3))
    onnx.save(net.model(), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    session = convolt.InferenceSession(tmp_path / "m.onnx", "cpu")
    copy = pickle.loads(pickle.dumps(session))
    np.testing.assert_array_equal(copy.run(None, net.feeds), session.run(None, net.feeds))


def test_profile_describes_each_layer(device):
    net = Net()
    net.output(net.conv(net.input([1, 8, 6, 6]), 4, 3, bias=False))
    session = device.session(net)
    layers = session.profile(net.feeds)
    (conv,) = [layer for layer in layers if "conv" in layer.operators]
    assert (conv.shape, conv.arithmetic) == ((1, 4, 6, 6), 2 * 8 * 9 * 4 * 36)
    # On a GPU a small layer can hide wholly behind the launch of the one before it.
    assert conv.microseconds > 0 or device.is_gpu
    assert sum(layer.microseconds for layer in layers) > 0 or device.emulated
    assert all(layer.microseconds == 0 for layer in session.profile(net.feeds, timed=False))


def test_devices_lists_the_cpu():
    assert {"cpu", "reference"} <= {device.name for device in convolt.devices() if device.usable}
