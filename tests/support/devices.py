"""The devices under test."""

import functools
import os
from dataclasses import dataclass

import convolt

from .compare import assert_close, run_onnxruntime
from .net import Net

TOLERANCES = {"fp32": 1e-4, "fp16": 5e-3, "bf16": 4e-2}


@dataclass(frozen=True)
class Device:
    """A device at one precision. `label` names it in test ids and for --device."""

    label: str
    name: str
    precision: str = "fp32"
    emulated: bool = False

    @property
    def tolerance(self):
        return TOLERANCES[self.precision]

    @property
    def is_gpu(self):
        return self.name not in ("reference", "cpu")

    @property
    def budget(self):
        """The most multiply-adds that a generated case should take."""
        return 4_000_000 if self.emulated else 30_000_000

    def session(self, model, **options):
        """Opens a Net, an onnx.ModelProto, bytes or a path."""
        return convolt.InferenceSession(
            _source(model), device=self.name, precision=self.precision, **options
        )

    def run(self, model, feeds=None):
        return self.session(model, threads=2).run(None, model.feeds if feeds is None else feeds)

    def expect(self, model, feeds):
        """What the judge gives: `reference`, whose own judge is ONNX Runtime."""
        if self.name == "reference":
            return run_onnxruntime(_source(model), feeds)
        return REFERENCE.run(model, feeds)

    def check(self, model, feeds=None, expected=None, session=None):
        """Asserts that the model's outputs match `expected`, or the judge's, and returns them."""
        feeds = model.feeds if feeds is None else feeds
        if isinstance(model, Net):
            print(model)  # pytest shows it if the test fails
        expected = self.expect(model, feeds) if expected is None else expected
        session = session or self.session(model, threads=2)
        results = session.run(None, feeds)
        for port, result, wanted in zip(session.get_outputs(), results, expected, strict=True):
            assert_close(result, wanted, self.tolerance, port.name)
        return results


def _source(model):
    if isinstance(model, Net):
        return model.serialize()
    if hasattr(model, "SerializeToString"):
        return model.SerializeToString()
    return model if isinstance(model, bytes) else os.fspath(model)


REFERENCE = Device("reference", "reference")
CPU = Device("cpu-fp32", "cpu")
OPTIONAL = [
    Device("cpu-bf16", "cpu", "bf16"),
    Device("cuda-fp32", "cuda"),
    Device("cuda-fp16", "cuda", "fp16"),
]


def _opens(device):
    net = Net()
    try:
        device.session(net.output(net.op("Relu", net.input([1]))))
    except convolt.Error:
        return False
    return True


@functools.cache
def select_devices(patterns):
    """The devices whose labels start with one of `patterns`; with none, all that work here."""
    if not patterns:
        return [REFERENCE, CPU, *filter(_opens, OPTIONAL)]
    known = [REFERENCE, CPU, *OPTIONAL]
    for pattern in patterns:
        if not any(device.label.startswith(pattern) for device in known):
            labels = ", ".join(device.label for device in known)
            raise ValueError(f"no device starts with '{pattern}'; there are {labels}")
    return [device for device in known if device.label.startswith(patterns)]
