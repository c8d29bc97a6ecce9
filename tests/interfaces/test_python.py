"""The Python package's sessions, arrays and errors."""

import os
import pickle
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import convolt
from convolt._types import ELEMENT_TYPES
from support import Net

from .common import BUILD, DEMO, difference, execute, identity, small_model

A = np.arange(8, dtype=np.float32).reshape(2, 4)
B = np.ones((2, 4), np.float32)


@pytest.fixture
def session():
    return convolt.InferenceSession(difference(), "cpu")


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
@pytest.mark.parametrize("dtype", [known.name for known in ELEMENT_TYPES])
def test_every_type_comes_back_as_an_array_of_its_own(rng, dtype, shape):
    x = np.array(rng.integers(-8, 8, shape)).astype(dtype)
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
        (None, {"a": A, "b": "cat.jpg"}, "'b' is not an array.*preprocess="),
        (None, {"a": A, "b": [[1], [2, 3]]}, "'b' is not an array of float32"),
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
    for name, wrong in {"device": 0, "precision": np.float16, "preprocess": "imagenet"}.items():
        with pytest.raises((TypeError, convolt.Error), match=f"{name} must be"):
            convolt.InferenceSession(difference(), **{name: wrong})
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
    assert conv.sum_type == "float32"
    assert conv.operand_type == "float32" or device.precision != "fp32"
    # On a GPU a small layer can hide wholly behind the launch of the one before it.
    assert conv.microseconds > 0 or device.is_gpu
    assert sum(layer.microseconds for layer in layers) > 0 or device.emulated
    assert all(layer.microseconds == 0 for layer in session.profile(net.feeds, timed=False))


PASS_OVER = """
import sys, warnings, convolt
warnings.simplefilter("always")
print(*(convolt.InferenceSession(sys.argv[1]).device for _ in range(2)))
"""


def test_a_card_that_is_passed_over_is_warned_of_once():
    settings = {
        "CONVOLT_CUDA_DRIVER": BUILD / "double/libcuda.so",
        "CONVOLT_CUDA_COMPILER": "absent.so",
    }
    done = execute(sys.executable, "-c", PASS_OVER, DEMO / "shapes.onnx", env=os.environ | settings)
    assert done.stdout == "cpu cpu\n"
    (warning,) = (line for line in done.stderr.splitlines() if "RuntimeWarning" in line)
    assert warning.startswith("<string>:4") and "absent.so" in warning

    settings["CONVOLT_CUDA_DRIVER"] = "absent.so"
    done = execute(sys.executable, "-c", PASS_OVER, DEMO / "shapes.onnx", env=os.environ | settings)
    assert done.stderr == "" or Path("/dev/nvidiactl").exists()


def test_a_bad_index_is_raised_with_arrays_on_the_device(device):
    net = Net()
    x, index = net.input([3]), net.input(np.array([1]))
    session = device.session(net.output(net.op("Gather", x, index)))
    feeds = dict(zip(net.feeds, map(session.to_device, [A[0, :3], np.array([9])]), strict=True))
    with pytest.raises(convolt.InvalidArgument, match="out of range"):
        session.run(None, feeds)


def test_a_tuned_session_gives_the_same_results(device):
    net = Net()
    net.output(net.conv(net.input([1, 8, 6, 6]), 8, 1))
    device.check(net, session=pickle.loads(pickle.dumps(device.session(net, tune=True))))


def test_devices_lists_the_cpu():
    assert {"cpu", "reference"} <= {device.name for device in convolt.devices() if device.usable}
