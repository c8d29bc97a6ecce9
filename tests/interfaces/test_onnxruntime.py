"""ONNX Runtime's sessions and settings. Where it can, a test runs on both and compares."""

import os
import pickle
import queue
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import convolt

from .common import DEMO, difference, execute, small_model
from .environments import paths_without_onnxruntime
from .streams import Stream

A = np.arange(8, dtype=np.float32).reshape(2, 4)
B = np.ones((2, 4), np.float32)
CPU = ["CPUExecutionProvider"]

on_both = pytest.mark.parametrize("runtime", [convolt, onnxruntime], ids=lambda m: m.__name__)


def errors_of(runtime):
    return runtime.capi.onnxruntime_pybind11_state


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
    with pytest.warns(RuntimeWarning, match="runs on cpu.*cuda:99"):
        assert convolt.InferenceSession(difference(), providers=providers).device == "cpu"
    with pytest.raises(convolt.DeviceError, match="cuda"):
        convolt.InferenceSession(difference(), providers=[absent])
    with pytest.raises(convolt.Error, match="CoreML"):
        convolt.InferenceSession(difference(), providers=providers[:1])
    assert convolt.InferenceSession(difference(), providers=providers[-1]).device == "cpu"
    assert convolt.get_available_providers()[-1] == "CPUExecutionProvider"


def test_session_options_set_the_thread_count():
    options = convolt.SessionOptions(intra_op_num_threads=3)
    session = convolt.InferenceSession(difference(), "cpu", sess_options=options)
    assert "3 threads" in session._session.device()[1]


@on_both
def test_what_packages_read_from_a_session(runtime):
    path = DEMO / "shapes.onnx"
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = runtime.InferenceSession(path, options, providers=CPU, enable_fallback=0)
    session.disable_fallback()
    assert (session._providers, session._model_path, session._model_bytes) == (CPU, str(path), None)
    assert session._provider_options == session.get_provider_options() == {CPU[0]: {}}
    kept = session.get_session_options()
    assert kept.intra_op_num_threads == 1
    assert kept.get_session_config_entry("session.disable_prepacking") == "1"
    assert set(convolt.get_available_providers()) <= set(convolt.get_all_providers())
    assert convolt.preload_dlls(cuda=True, directory="") is None


@on_both
def test_failures_have_onnxruntime_s_classes(runtime, tmp_path):
    errors = errors_of(runtime)
    with pytest.raises(errors.NoSuchFile):
        runtime.InferenceSession(tmp_path / "absent.onnx", providers=CPU)
    with pytest.raises(errors.InvalidProtobuf):
        runtime.InferenceSession(difference()[:-30], providers=CPU)
    session = runtime.InferenceSession(difference(), providers=CPU)
    for names, feeds in [(["sum"], {"a": A, "b": B}), (None, {"a": A, "b": B.astype(float)})]:
        with pytest.raises(errors.InvalidArgument):
            session.run(names, feeds)
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {"a": A})


@on_both
def test_output_shapes_are_inferred(runtime):
    nodes = [
        helper.make_node("Concat", ["x", "x"], ["twice"], axis=1),
        helper.make_node("ReduceMax", ["x"], ["most"], axes=[0]),
    ]
    model = small_model(nodes, {"x": ["n", 3]}, {"twice": None, "most": ["a", "b"]})
    session = runtime.InferenceSession(model, providers=CPU)
    assert [port.shape for port in session.get_outputs()] == [["n", 6], [1, 3]]


@on_both
def test_free_dimensions_can_be_fixed(runtime, tmp_path):
    model = onnx.load_from_string(difference(["n", "width"]))
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.save(model, tmp_path / "model.onnx")
    options = runtime.SessionOptions()
    options.add_free_dimension_override_by_name("width", 4)
    options.add_free_dimension_override_by_name("absent", 9)
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 2)
    session = runtime.InferenceSession(tmp_path / "model.onnx", options, CPU)
    assert [port.shape for port in session.get_inputs() + session.get_outputs()] == [[2, 4]] * 4
    np.testing.assert_array_equal(session.run(["less"], {"a": A, "b": B})[0], A - 1)
    with pytest.raises(errors_of(runtime).InvalidArgument):
        session.run(None, {"a": A[:1], "b": B[:1]})


@on_both
def test_an_initializer_that_is_an_input_may_be_fed(runtime):
    model = onnx.load_from_string(difference([2, 4]))
    model.graph.initializer.append(numpy_helper.from_array(B, "b"))
    session = runtime.InferenceSession(model.SerializeToString(), providers=CPU)
    assert [port.name for port in session.get_inputs()] == ["a"]
    (weight,) = session.get_overridable_initializers()
    assert (weight.name, weight.shape, weight.type) == ("b", [2, 4], "tensor(float)")
    for feeds, wanted in [({}, A - 1), ({"b": 3 * A}, -2 * A), ({}, A - 1)]:
        np.testing.assert_array_equal(session.run(["less"], feeds | {"a": A})[0], wanted)
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {"b": B})


def endless():
    """Its loop goes on while x is positive, in steps too slow to reach their limit."""
    text = """<ir_version: 10, opset_import: ["": 17]>
    endless (float x) => (float y) <bool yes = {1}> {
        y = Loop("", yes, x) <body = step (int64 i, bool going, float v) => (bool goes, float w) {
            zero = Constant<value = float {0}>()
            sizes = Constant<value = int64[1] {1048576}>()
            many = Expand(v, sizes)
            w = ReduceMax<keepdims = 0>(many)
            goes = Greater(w, zero)
        }>
    }"""
    return onnx.parser.parse_model(text).SerializeToString()


def test_terminate_stops_a_run(device):
    session, options = device.session(endless()), convolt.RunOptions()
    threading.Timer(0.02, setattr, (options, "terminate", True)).start()
    for x in (1, -1):  # the second would end by itself
        with pytest.raises(errors_of(convolt).Fail, match="stopped"):
            session.run(None, {"x": np.array(x, np.float32)}, options)
    options.terminate = False
    assert session.run(None, {"x": np.array(-1, np.float32)}, options) == [-1]


@on_both
def test_run_async_reports_results_and_failures(runtime):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 2
    session, reports = runtime.InferenceSession(difference(), options, CPU), queue.Queue()

    def report(outputs, user_data, error):
        reports.put(([output.tolist() for output in outputs], user_data, error))

    session.run_async(["less"], {"a": A, "b": B}, report, "first")
    assert reports.get(timeout=60) == ([(A - 1).tolist()], "first", "")
    session.run_async(["less"], {"a": A, "b": B[:, :3].copy()}, report, None)
    outputs, _, error = reports.get(timeout=60)
    assert not outputs and "b" in error


def test_settings_that_would_change_results_are_refused():
    options, weight = convolt.SessionOptions(), convolt.OrtValue.ortvalue_from_numpy(B)
    folder = "session.model_external_initializers_file_folder_path"
    int8 = [("TensorrtExecutionProvider", {"trt_int8_enable": True}), *CPU]
    for attempt in [
        lambda: options.add_initializer("b", weight),
        lambda: options.add_external_initializers(["b"], [weight]),
        lambda: options.add_session_config_entry(folder, "elsewhere"),
        lambda: options.register_custom_ops_library("custom.so"),
        lambda: convolt.RunOptions().add_active_adapter(None),
        lambda: convolt.InferenceSession(difference(), providers=int8),
    ]:
        with pytest.raises(convolt.Unsupported):
            attempt()
    options.optimized_model_filepath = "saved.onnx"
    with pytest.warns(RuntimeWarning, match="does not write.*saved"):
        convolt.InferenceSession(difference(), options, CPU)


def test_a_gpu_provider_s_options_are_honoured(device):
    if not device.is_gpu or device.precision != "fp16":
        pytest.skip("needs a GPU or its double")
    half = device.session(DEMO / "shapes.onnx")
    stream, card = Stream(half), half.device.partition(":")[2]
    given = {"device_id": card, "trt_fp16_enable": "True", "user_compute_stream": str(stream.ptr)}
    session = convolt.InferenceSession(DEMO / "shapes.onnx", providers=CPU)
    session.set_providers(["TensorrtExecutionProvider"], [given])
    assert session.get_provider_options() == {"CUDAExecutionProvider": given}

    feeds = {"image": session.preprocess(DEMO / "images/star.png")}
    (output,) = session.run(None, feeds)
    assert output.__cuda_array_interface__["stream"] == stream.ptr
    np.testing.assert_array_equal(output, half.run(None, feeds)[0])
    copy = pickle.loads(pickle.dumps(session))
    assert copy.run(None, feeds)[0].__cuda_array_interface__["stream"] != stream.ptr


SWAP = """
import importlib.metadata, importlib.util, sys, warnings
import convolt
warnings.simplefilter("error", RuntimeWarning)
convolt.install_as_onnxruntime()
convolt.install_as_onnxruntime()

import onnxruntime, onnxruntime.backend
from onnxruntime.capi._pybind_state import get_available_providers
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented

assert InferenceSession is onnxruntime.InferenceSession is convolt.InferenceSession
assert NotImplemented is convolt.Unsupported and onnxruntime.backend.supports_device("CPU")
assert onnxruntime.capi.onnxruntime_pybind11_state.Fail is convolt.Error
assert importlib.util.find_spec("onnxruntime") and convolt.__version__ != onnxruntime.__version__
for name in ("onnxruntime", "onnxruntime_gpu"):
    assert importlib.metadata.version(name) == onnxruntime.__version__
try:
    from onnxruntime.quantization import quantize_static
    print("with tools")
except ModuleNotFoundError:
    from onnxruntime.transformers.io_binding_helper import TypeHelper
    print(TypeHelper.ort_type_to_numpy_type("tensor(float16)").__name__)
assert "onnxruntime_pybind11" not in open("/proc/self/maps").read()
"""


@pytest.mark.parametrize("installed", [False, True])
def test_the_swap(installed, tmp_path):
    paths = sys.path if installed else paths_without_onnxruntime(tmp_path)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    printed = execute(sys.executable, "-S", "-c", SWAP, env=environment).stdout
    assert printed == ("with tools\n" if installed else "float16\n")


def test_a_late_swap_is_warned_of():
    done = execute(sys.executable, "-c", "import onnxruntime\n" + SWAP, status=1)
    assert "RuntimeWarning: onnxruntime was imported already" in done.stderr
