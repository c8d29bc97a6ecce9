"""The operator tests on the NEON kernels, cross-compiled and run under qemu-user."""

import shutil
import subprocess

import pytest

from support import Net

from .corners import CORNERS
from .operator_cases import each_operator_case
from .quantized import LAYERS, assert_exact, inverted_residuals
from .runner import ROOT, RunnerDevice, link_runner

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"

pytestmark = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(EMULATOR)),
    reason=f"needs {COMPILER} and {EMULATOR}",
)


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
    return link_runner(COMPILER, build, ["-static", *build.glob("CMakeFiles/convolt_*/**/*.o")])


def emulated(runner, folder, name="neon"):
    return RunnerDevice(name, "cpu", command=(EMULATOR, runner), folder=folder)


@each_operator_case
def test_operator(runner, tmp_path, case, rng):
    case(device=emulated(runner, tmp_path), rng=rng)


@pytest.mark.parametrize("build", CORNERS, ids=lambda build: build.__name__)
def test_corner(runner, tmp_path, build, rng):
    emulated(runner, tmp_path).check(build(rng))


def test_winograd_and_bands(runner, tmp_path, rng):
    net = Net(rng)
    x = net.op("Relu", net.conv(net.input([1, 3, 96, 90]), 10, 3))
    x = net.conv(net.op("Relu", net.depthwise(x, 3, 2)), 18, 1)
    x = net.op("MaxPool", net.conv(x, 14, 3), kernel_shape=[4, 4], strides=[4, 4])
    emulated(runner, tmp_path).check(net.output(net.conv(x, 22, 3)))


@pytest.mark.parametrize("build", [*LAYERS, inverted_residuals], ids=lambda build: build.__name__)
@pytest.mark.seeds(3)
def test_integer_layers_are_exact(runner, tmp_path, build, rng):
    assert_exact([emulated(runner, tmp_path, name) for name in ("neon", "neon_dot")], build(rng))
