"""convolt_model_check, through the command."""

import json
import subprocess
from functools import partial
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


def quantised(net, x, scale):
    zero = np.array(3, np.int8)
    return net.op("DequantizeLinear", net.op("QuantizeLinear", x, scale, zero), scale, zero)


def best_rows(net, x, spread=1e-4):
    """The rows of the best scores, in order, as a detector picks its boxes."""
    scores = net.op("Flatten", net.op("Sigmoid", net.op("Mul", net.conv(x, 1, 3), spread)))
    _, order = net.op("TopK", scores, [300], outputs=2)
    return net.op("Gather", net.op("Reshape", x, [net.shape(x)[1], -1]), order, axis=1)


def steps(net, x):
    for _ in range(3):
        x = quantised(net, net.conv(x, 16, 3), 0.03)
        x = quantised(net, net.op("AveragePool", x, kernel_shape=[2, 3]), 0.03)
    return x


def rounded(net, x):
    halves = net.op("Div", net.op("Round", net.op("Mul", x, 5.0)), 10.0)
    means = net.op("ReduceSum", halves, [1])
    return net.op("Floor", net.op("Mul", means, 10.0))


@pytest.mark.parametrize("jumping", [best_rows, steps, rounded])
def test_rounding_that_changes_a_choice_is_no_fault(device, jumping, rng, tmp_path):
    net = Net(rng)
    net.output(jumping(net, net.input([1, 16, 24, 24])))
    report = check(device, net, tmp_path)
    assert report["passed"] and report["outputs"][0]["error"] <= report["tolerance"]


@pytest.mark.parametrize("jumping", [partial(best_rows, spread=1.0), steps], ids=["rows", "steps"])
def test_a_wrong_layer_before_a_choice_is_named(device, jumping, rng, tmp_path):
    """Sums of float32 cannot hold these terms, which cancel."""
    if device.name == "reference":
        pytest.skip("it cannot depart from itself")
    net = Net(rng)
    x = net.random([1, 18, 24, 24])
    x[:, 0] += 3e3
    x[:, -1] = x[:, 0] / 3
    weights = net.random([16, 18, 1, 1], 0.25)
    weights[:, 0], weights[:, -1] = 3e3, -9e3
    wrong = net.op("Conv", net.input(x), weights)
    net.output(jumping(net, wrong))
    report = check(device, net, tmp_path)
    assert not report["passed"] and report["layer"]["name"] == wrong


def test_a_model_in_float16_is_held_to_that_precision(device, rng, tmp_path):
    net = Net(rng)
    x = net.input(net.random([1, 8, 12, 12]).astype(np.float16))
    for _ in range(3):
        x = net.op("Conv", x, net.random([8, 8, 3, 3], 0.12).astype(np.float16))
        x = net.op("BatchNormalization", x, *rng.uniform(0.5, 1.5, [4, 8]).astype(np.float16))
    report = check(device, net.output(x), tmp_path)
    assert report["passed"] and report["tolerance"] == max(
        1e-2, 5e-2 * (device.precision == "bf16")
    )
