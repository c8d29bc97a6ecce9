"""convolt_model_check, through the command."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import convolt
from support import REFERENCE, Net, relative_error

COMMAND = Path(convolt.__file__).parents[2] / "convolt"


def check(device, net, folder, *flags):
    (folder / "model.onnx").write_bytes(net.serialize())
    np.save(folder / "x.npy", *net.feeds.values())
    command = [COMMAND, "check", folder / "model.onnx", folder / "x.npy", "--json", *flags]
    command += ["--device", device.name, "--precision", device.precision]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert report["passed"] == (result.returncode == 0)
    return report


def test_each_error_is_the_relative_l2_norm(device, rng, tmp_path):
    net = Net(rng)
    x = net.conv(net.input([1, 16, 6, 6]), 16, 3)
    net.output(x, net.op("Softmax", x))
    report = check(device, net, tmp_path)
    assert report["passed"] and "layer" not in report
    errors = map(relative_error, device.run(net), REFERENCE.run(net))
    assert [output["error"] for output in report["outputs"]] == pytest.approx(
        list(errors), abs=1e-12
    )


def test_the_first_layer_that_departs_is_named(device, rng, tmp_path):
    if device.name == "reference":
        pytest.skip("it cannot depart from itself")
    net = Net(rng)
    whole_numbers = rng.integers(-8, 8, [1, 16, 6, 6]).astype(np.float32)
    exact = net.op("MaxPool", net.input(whole_numbers), kernel_shape=[2, 2])
    rounded = net.conv(exact, 16, 3)
    activated = net.op("Relu", net.batch_norm(rounded))
    net.output(net.conv(net.op("Softmax", activated), 4))
    layer = check(device, net, tmp_path, "--tolerance", "1e-12")["layer"]
    assert (layer["name"], layer["operation"], layer["value"]) == (rounded, "conv", activated)
    assert not layer["overflows"]


def test_the_layer_that_overflows_is_named(device, rng, tmp_path):
    net = Net(rng)
    x = net.op("Softmax", net.conv(net.input([1, 8, 4, 4]), 8))
    grown = net.op("Conv", net.op("Mul", x, 1000.0), np.full([8, 8, 1, 1], 200, np.float32))
    pooled = net.op("Sub", grown, net.op("GlobalMaxPool", grown))
    net.output(net.conv(pooled, 8))
    report = check(device, net, tmp_path, "--tolerance", "0.1")
    assert report["passed"] == (device.precision != "fp16")
    if not report["passed"]:
        assert (report["layer"]["name"], report["layer"]["overflows"]) == (grown, True)
