"""The operator tests on the NEON kernels, cross-compiled and run under qemu-user."""

import io
import math
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from support import REFERENCE, Device, Net

from .corners import CORNERS
from .operator_cases import each_operator_case

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
ROOT = Path(__file__).parents[2]
# In the order of convolt_type.
TYPES = ["float32", "float16", "float64", "int64", "int32", "int8", "uint8", "bool"]

pytestmark = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(EMULATOR)),
    reason=f"needs {COMPILER} and {EMULATOR}",
)


def read_tensor(stream):
    kind, rank = np.frombuffer(stream.read(16), np.int64)
    shape, dtype = np.frombuffer(stream.read(8 * rank), np.int64), np.dtype(TYPES[kind])
    return np.frombuffer(stream.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def tensor_bytes(array):
    header = [TYPES.index(array.dtype.name), array.ndim, *array.shape]
    return np.array(header, np.int64).tobytes() + array.tobytes()


class EmulatedSession:
    def __init__(self, runner, folder, net):
        self.command = [EMULATOR, runner, folder / "model.onnx"]
        self.command[-1].write_bytes(net.serialize())
        self.ports = REFERENCE.session(net)

    def get_outputs(self):
        return self.ports.get_outputs()

    def run(self, _names, feeds):
        inputs = b"".join(tensor_bytes(feeds[port.name]) for port in self.ports.get_inputs())
        done = subprocess.run(self.command, input=inputs, capture_output=True)
        assert done.returncode == 0, done.stderr
        assert done.stderr.startswith(b"neon")
        stream = io.BytesIO(done.stdout)
        return [read_tensor(stream) for _ in self.get_outputs()]


@dataclass(frozen=True)
class EmulatedCpu(Device):
    runner: Path = Path()
    folder: Path = Path()
    budget = 2_000_000

    def session(self, model, **_options):
        return EmulatedSession(self.runner, self.folder, model)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    build = tmp_path_factory.mktemp("aarch64")
    settings = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_C_COMPILER": COMPILER,
        "CONVOLT_WERROR": "ON",
        **dict.fromkeys(["CONVOLT_COMMAND", "CONVOLT_PYTHON", "CONVOLT_TESTS"], "OFF"),
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(["cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *definitions], check=True)
    subprocess.run(["ninja", "-C", build, "convolt"], check=True)
    source, program = Path(__file__).with_name("run_model.c"), build / "run_model"
    link = ["-static", "-o", program, *build.glob("CMakeFiles/convolt_*/**/*.o"), "-lm"]
    subprocess.run([COMPILER, "-I", ROOT / "include", source, *link], check=True)
    return program


@each_operator_case
def test_operator(runner, tmp_path, case, rng):
    case(device=EmulatedCpu("aarch64", "cpu", runner=runner, folder=tmp_path), rng=rng)


@pytest.mark.parametrize("build", CORNERS, ids=lambda build: build.__name__)
def test_corner(runner, tmp_path, build, rng):
    EmulatedCpu("aarch64", "cpu", runner=runner, folder=tmp_path).check(build(rng))


def test_winograd_and_bands(runner, tmp_path, rng):
    net = Net(rng)
    x = net.op("Relu", net.conv(net.input([1, 3, 96, 90]), 10, 3))
    x = net.conv(net.op("Relu", net.depthwise(x, 3, 2)), 18, 1)
    x = net.op("MaxPool", net.conv(x, 14, 3), kernel_shape=[4, 4], strides=[4, 4])
    EmulatedCpu("aarch64", "cpu", runner=runner, folder=tmp_path).check(
        net.output(net.conv(x, 22, 3))
    )
