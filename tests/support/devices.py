"""The devices under test."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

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
    environment: tuple[tuple[str, str], ...] = ()  # selects an instruction set or a test double

    @property
    def emulated(self):
        return self.is_gpu and bool(self.environment)

    @property
    def tolerance(self):
        return TOLERANCES[self.precision]

    @property
    def tier(self):
        """Of a GPU's kernels, such as "sm_80" or "portable". It needs the device's environment."""
        card = next(card for card in convolt.devices() if card.name.startswith(self.name))
        return card.description.split()[-2]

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

    def check(self, model, feeds=None, expected=None, session=None, least_scale=0.0):
        """Asserts that the model's outputs match `expected`, or the judge's, and returns them."""
        feeds = model.feeds if feeds is None else feeds
        if isinstance(model, Net):
            print(model)  # pytest shows it if the test fails
        expected = self.expect(model, feeds) if expected is None else expected
        session = session or self.session(model, threads=2)
        results = session.run(None, feeds)
        for port, result, wanted in zip(session.get_outputs(), results, expected, strict=True):
            assert_close(result, wanted, self.tolerance, port.name, least_scale)
        return results


def _source(model):
    if isinstance(model, Net):
        return model.serialize()
    if hasattr(model, "SerializeToString"):
        return model.SerializeToString()
    return model if isinstance(model, bytes) else os.fspath(model)


REFERENCE = Device("reference", "reference")
CPU = Device("cpu-fp32", "cpu")
_DOUBLE = Path(convolt.__file__).parents[2] / "double"
_CUDA_DOUBLE = {
    "CONVOLT_CUDA_DRIVER": _DOUBLE / "libcuda.so",
    "CONVOLT_CUDA_COMPILER": _DOUBLE / "libnvrtc.so",
    "CONVOLT_CUDA_JPEG": _DOUBLE / "libnvjpeg.so",
    "CONVOLT_DOUBLE_ARCH": "90,80,75,120",
}
_MUSA_DOUBLE = {"CONVOLT_MUSA_DRIVER": _DOUBLE / "libmusa.so"}
_EMULATED_FORMS = {
    "cuda": [
        ("sm90", "cuda:0", _CUDA_DOUBLE),
        ("sm80", "cuda:1", _CUDA_DOUBLE),
        ("sm75", "cuda:2", _CUDA_DOUBLE),
        ("sm120", "cuda:3", _CUDA_DOUBLE),
        ("portable", "cuda:0", _CUDA_DOUBLE | {"CONVOLT_GPU_TIER": "portable"}),
    ],
    "musa": [
        ("rtc", "musa", _MUSA_DOUBLE | {"MUSA_PATH": _DOUBLE / "musa"}),
        ("mcc", "musa", _MUSA_DOUBLE | {"MUSA_PATH": _DOUBLE / "musa-mcc"}),
    ],
}


@functools.cache
def keep_open(device):
    """A card's context closes with its last session, and takes longer to open than a test does."""
    net = Net()
    return device.session(net.output(net.op("Relu", net.input([1]))))


def _opens(device):
    net = Net()
    try:
        with mock.patch.dict(os.environ, device.environment):
            device.session(net.output(net.op("Relu", net.input([1]))))
    except convolt.Error:
        return False
    return True


def _cpus():
    lower_sets = [
        Device(f"cpu-{name}-fp32", "cpu", environment=(("CONVOLT_CPU_ISA", name),))
        for name in ("avx2", "portable")
    ]
    return [CPU, *filter(_opens, [Device("cpu-bf16", "cpu", "bf16"), *lower_sets])]


def _gpus(kind):
    """The real card if there is one, and else each form of the test double."""
    precisions = ("fp32", "fp16")
    if any(device.usable and device.name.startswith(kind) for device in convolt.devices()):
        return [Device(f"{kind}-{precision}", kind, precision) for precision in precisions]
    devices = []
    for form, name, settings in _EMULATED_FORMS[kind]:
        settings = settings | {"CONVOLT_CACHE_DIR": _DOUBLE / "cache"}
        environment = tuple((key, str(value)) for key, value in settings.items())
        devices += [Device(f"{kind}-{form}-{p}", name, p, environment) for p in precisions]
    return devices


def _matching(pattern):
    kind = pattern.split("-")[0]
    known = _gpus(kind) if kind in _EMULATED_FORMS else [REFERENCE, *_cpus()]
    if matches := [device for device in known if device.label.startswith(pattern)]:
        return matches
    labels = ", ".join(device.label for device in known)
    raise ValueError(f"no device's label starts with '{pattern}'; the nearest are {labels}")


@functools.cache
def select_devices(patterns):
    """The devices whose labels start with one of the comma-separated `patterns`."""
    return [device for pattern in patterns.split(",") for device in _matching(pattern)]
