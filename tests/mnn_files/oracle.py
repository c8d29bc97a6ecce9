"""MNN's converter and runtime."""

import contextlib
import functools
import json
import multiprocessing
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import numpy as np
import onnx
import pytest

from support import REFERENCE, assert_close
from support.devices import CPU

MNN = pytest.importorskip("MNN")
# The converter itself, which unlike the `mnnconvert` script sends no usage report.
converter = pytest.importorskip("_tools")
_WINOGRAD_LEVEL = 3


@functools.cache
def _helper():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _apart(function, *arguments):
    """MNN crashes on some models, which must not end the whole run of tests."""
    try:
        return _helper().submit(function, *arguments).result()
    except BrokenExecutor:
        _helper.cache_clear()
        raise


def _convert(folder, arguments):
    with contextlib.chdir(folder):  # two conversions in one folder would share a temporary file
        converter.mnnconvert(["convert", *map(str, arguments)])


def convert(source, folder, *options, kind="ONNX"):
    target = folder / "model.mnn"
    _apart(_convert, folder, ["-f", kind, "--modelFile", source, "--MNNModel", target, *options])
    assert target.exists()
    return target


def convert_net(net, folder, *options):
    model = net.model()
    for node in model.graph.node:  # the converter takes missing strides for zeros, and crashes
        if node.op_type in ("MaxPool", "AveragePool") and all(
            a.name != "strides" for a in node.attribute
        ):
            node.attribute.append(onnx.helper.make_attribute("strides", [1, 1]))
    onnx.save(model, folder / "model.onnx")
    return convert(folder / "model.onnx", folder, *options)


def rewrite(path, change):
    """Changes a file in place, by way of its JSON."""
    text = path.with_suffix(".json")
    _apart(_convert, path.parent, ["-f", "MNN", "--modelFile", path, "--JsonFile", text])
    net = json.loads(text.read_text())
    change(net)
    text.write_text(json.dumps(net))
    return convert(text, path.parent, kind="JSON")


def _run_mnn(path, feeds, output_names):
    settings = {"backend": "CPU", "precision": "high", "numThread": 1}
    runtime = MNN.nn.create_runtime_manager((settings,))
    runtime.set_hint(_WINOGRAD_LEVEL, 0)  # its large tiles are up to 2e-4 off
    runtime.set_external(f"{path}.weight")
    module = MNN.nn.load_module_from_file(
        str(path), list(feeds), output_names, runtime_manager=runtime
    )
    inputs = []
    for array, port in zip(feeds.values(), module.get_info()["inputs"], strict=True):
        layout = MNN.expr.NHWC if port.data_format == MNN.expr.NHWC else MNN.expr.NCHW
        kind = MNN.expr.int if array.dtype == np.int32 else MNN.expr.float
        inputs.append(MNN.expr.const(array, list(array.shape), layout, kind))
    results = []
    for result in module.forward(inputs):
        plain = (
            MNN.expr.convert(result, MNN.expr.NCHW)
            if result.data_format == MNN.expr.NC4HW4
            else result
        )
        results.append(np.array(plain.read()).reshape(plain.shape))
    return results


def check_against_mnn(path, feeds, tolerance=1e-4, devices=(REFERENCE, CPU)):
    for device in devices:
        session = device.session(path, threads=1)
        names = [port.name for port in session.get_outputs()]
        results = session.run(None, feeds)
        assert [result.dtype for result in results] == [
            {"tensor(float)": np.float32, "tensor(int32)": np.int32}[port.type]
            for port in session.get_outputs()
        ]
        for name, result, wanted in zip(
            names, results, _apart(_run_mnn, path, feeds, names), strict=True
        ):
            assert_close(result, wanted, tolerance, name)


class Script:
    """A model in MNN's own terms, for what the converter makes of TensorFlow and Caffe files."""

    def __init__(self, rng):
        self.rng = rng
        self.feeds = {}
        self._ops = []
        self._tensors = []

    def random(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def op(self, kind, inputs, table="NONE", outputs=1, default_layout="NHWC", **params):
        """An input is a tensor's number, or a list or array that becomes a constant."""
        inputs = [x if isinstance(x, int) else self.constant(x) for x in inputs]
        made = list(range(len(self._tensors), len(self._tensors) + outputs))
        self._tensors += [f"t{index}" for index in made]
        op = {"type": kind, "name": f"t{made[0]}", "inputIndexes": inputs, "outputIndexes": made}
        op["defaultDimentionFormat"] = default_layout
        self._ops.append(op | ({} if table == "NONE" else {"main_type": table, "main": params}))
        return made[0] if outputs == 1 else made

    def input(self, shape, layout="NC4HW4"):
        x = self.op("Input", [], "Input", dims=shape, dformat=layout)
        self.feeds[f"t{x}"] = self.random(*shape)
        return x

    def constant(self, value, layout="NHWC"):
        array = np.asarray(value)
        kind, field = (
            ("DT_INT32", "int32s") if array.dtype.kind == "i" else ("DT_FLOAT", "float32s")
        )
        blob = {"dims": list(array.shape), "dataFormat": layout, "dataType": kind}
        return self.op("Const", [], "Blob", **blob, **{field: array.ravel().tolist()})

    def convert(self, x, layout):
        return self.op("ConvertTensor", [x], "TensorConvertInfo", dest=layout)

    def conv(self, x, depth, filters, kernel, kind="Convolution", more_inputs=(), **common):
        count = filters * kernel[0] * kernel[1] * (1 if "Depthwise" in kind else depth)
        common |= {
            "kernelY": kernel[0],
            "kernelX": kernel[1],
            "inputCount": depth,
            "outputCount": filters,
        }
        weights = {
            "weight": self.random(count, scale=0.3).tolist(),
            "bias": self.random(filters).tolist(),
        }
        return self.op(kind, [x, *more_inputs], "Convolution2D", common=common, **weights)

    def save(self, folder):
        """It names no outputs, so they are the tensors that nothing uses."""
        net = {"oplists": self._ops, "tensorName": self._tensors, "sourceType": "TENSORFLOW"}
        (folder / "model.json").write_text(json.dumps(net))
        return convert(folder / "model.json", folder, kind="JSON")

    def check(self, folder, tolerance=1e-4):
        check_against_mnn(self.save(folder), self.feeds, tolerance)
