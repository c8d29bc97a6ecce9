"""Quantises small models, and looks at the results."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import convolt
from support import Net, relative_error, run_onnxruntime


@dataclass
class Result:
    source: Path
    path: Path
    report: convolt.QuantizationReport

    @property
    def model(self):
        return onnx.load(self.path)

    def count(self, operator):
        return sum(node.op_type == operator for node in self.model.graph.node)

    def errors(self, feeds):
        """The worst output's, in Convolt and in ONNX Runtime."""
        expected = convolt.InferenceSession(self.source, "cpu").run(None, feeds)
        own = convolt.InferenceSession(self.path, "cpu").run(None, feeds)
        return [
            max(map(relative_error, results, expected))
            for results in (own, run_onnxruntime(self.path.read_bytes(), feeds))
        ]


def draw_samples(net, count=20):
    """The net's float inputs are drawn afresh, and the others repeat."""
    return [
        {
            name: net.random(fed.shape) if fed.dtype == np.float32 else fed
            for name, fed in net.feeds.items()
        }
        for _ in range(count)
    ]


def save(model, folder):
    path = folder / "float.onnx"
    onnx.save(model.model() if isinstance(model, Net) else model, path)
    return path


def quantize(net, folder, samples=None, model=None, **options):
    source, path = save(model or net, folder), folder / "int8.onnx"
    samples = draw_samples(net) if samples is None else samples
    report = convolt.quantize(source, samples, path, **({"device": "cpu"} | options))
    onnx.checker.check_model(path, full_check=True)
    return Result(source, path, report)


def classifier(rng, shape=(1, 3, 16, 16), dims=None):
    net = Net(rng)
    x = net.op("Relu", net.batch_norm(net.conv(net.input(shape, dims), 16, kernel=3)))
    x = net.op("Relu", net.op("Add", net.conv(x, 16, kernel=3), x))
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    return net.output(net.op("Gemm", x, net.random([10, 16]), net.random([10]), transB=1))
