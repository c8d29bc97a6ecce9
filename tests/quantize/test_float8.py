"""Quantising to FP8."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import convolt
from support import Net, relative_error

from .common import draw_samples, quantize

CLOSE = 0.08


def transformer(net, tokens=12, width=64):
    x = net.input([1, tokens, width])
    y = net.op("LayerNormalization", x, 1 + net.random([width], 0.2), net.random([width]))
    queries, keys, values = (net.linear(y, width) for _ in range(3))
    scores = net.op("MatMul", queries, net.op("Transpose", keys, perm=[0, 2, 1]))
    y = net.op("MatMul", net.op("Softmax", net.op("Mul", scores, 0.1)), values)
    x = net.op("Add", x, net.linear(y, width))
    return net.output(net.op("Add", x, net.linear(net.op("Gelu", net.linear(x, 128)), width)))


def test_the_form_is_plain_qdq_and_only_layers_read_float8(rng, tmp_path):
    net = transformer(Net(rng))
    result = quantize(net, tmp_path, type="fp8")
    assert (result.report.quantized_layers, result.report.float_layers) == (6, [])
    graph = result.model.graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    rounded = {n.output[0]: n for n in graph.node if n.op_type == "DequantizeLinear"}
    assert {types[node.input[2]] for node in rounded.values()} == {TensorProto.FLOAT8E4M3FN}
    readers = [node for node in graph.node if rounded.keys() & node.input]
    assert [(n.op_type, rounded.keys() >= set(n.input)) for n in readers] == [("MatMul", True)] * 6
    assert max(result.errors(net.feeds)) < CLOSE


def test_onnx_runtime_runs_it_with_its_optimiser_on(rng, tmp_path):
    net = transformer(Net(rng))
    result = quantize(net, tmp_path, type="fp8")
    peer, own = onnxruntime.InferenceSession(result.path), convolt.InferenceSession(result.path)
    assert relative_error(peer.run(None, net.feeds)[0], own.run(None, net.feeds)[0]) < 0.01


def test_each_device_can_calibrate(device, rng, tmp_path):
    net = transformer(Net(rng))
    result = quantize(net, tmp_path, draw_samples(net, 10), type="fp8", device=device.name)
    assert result.report.quantized_layers == 6
    assert max(result.errors(net.feeds)) < CLOSE


def test_it_holds_a_range_that_int8_cannot(rng, tmp_path):
    net = Net(rng)
    sizes = np.float32([300] + [1] * 15)[:, None]  # of tokens, which no factor by channel evens out
    x = net.op("Mul", net.input([1, 16, 64]), sizes)
    net.output(net.op("Div", net.op("MatMul", x, net.random([64, 64], 0.1)), sizes))
    int8, fp8 = (
        max(quantize(net, tmp_path, type=kind, tolerance=1).errors(net.feeds))
        for kind in ("int8", "fp8")
    )
    assert fp8 < CLOSE < 5 * CLOSE < int8


def test_layers_that_share_an_input_stay_in_float_together(rng, tmp_path):
    net = Net(rng)
    x = net.op("Add", net.input([4, 64]), 100.0)
    weights = net.random([64, 64], 0.2)
    fragile = net.op("Gemm", x, weights, -100 * weights.sum(0))
    sturdy = net.op("Gemm", x, net.random([64, 64], 1e-4))
    net.output(net.linear(net.op("Add", fragile, sturdy), 32))
    assert dict(quantize(net, tmp_path, type="fp8").report.float_layers).keys() == {fragile, sturdy}


def test_layers_without_depth_stay_in_float(rng, tmp_path):
    net = Net(rng)
    stem = net.conv(net.input([1, 3, 8, 8]), 64, kernel=3)
    depthwise = net.depthwise(stem)
    with pytest.raises(convolt.Unsupported, match="at least 64 input"):
        quantize(net.output(depthwise), tmp_path, type="fp8")
    result = quantize(net.output(net.conv(depthwise, 32, kernel=3)), tmp_path, type="fp8")
    assert dict(result.report.float_layers) == {stem: None, depthwise: None}
    assert max(result.errors(net.feeds)) < CLOSE
