"""The AMX layers, on a plain C stand-in for the tile instructions. On a CPU that has them, the
other tests run on the real ones."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import convolt
from support import REFERENCE, Net, relative_error

from .operator_cases import each_operator_case
from .quantized import LAYERS, assert_exact, inverted_residuals
from .runner import ROOT, RunnerDevice, link_runner

ARCHIVE = Path(convolt.__file__).parents[2] / "libconvolt_archive.a"
FLAGS = set(re.findall(r"avx512_\w+", Path("/proc/cpuinfo").read_text()))

pytestmark = pytest.mark.skipif(
    not (ARCHIVE.exists() and {"avx512_vnni", "avx512_bf16"} <= FLAGS),
    reason="needs the build's archive, and the vector instructions that come with AMX",
)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    """The archive's own tiles are left out, since these define the same name first."""
    tiles = tmp_path_factory.mktemp("amx") / "amx.o"
    header = f'-DCV_TILE_HEADER="{Path(__file__).with_name("tile_stand_in.h")}"'
    folders = [f"-I{ROOT / name}" for name in ("include", "src")]
    source = ROOT / "src/backends/cpu/amx/amx.c"
    subprocess.run(["cc", "-O2", "-c", header, *folders, source, "-o", tiles], check=True)
    return link_runner("cc", tiles.parent, [tiles, ARCHIVE])


def on_tiles(runner, folder, precision="fp32"):
    return RunnerDevice("amx", "cpu", precision, command=(runner,), folder=folder)


@pytest.mark.parametrize("build", [*LAYERS, inverted_residuals], ids=lambda build: build.__name__)
@pytest.mark.seeds(6)
def test_integer_layers_are_exact(runner, tmp_path, build, rng):
    assert_exact([on_tiles(runner, tmp_path)], build(rng))


@each_operator_case
def test_operator_in_bf16(runner, tmp_path, case, rng):
    case(device=on_tiles(runner, tmp_path, "bf16"), rng=rng)


@pytest.mark.parametrize(("depth", "kernel", "side"), [(3, 7, 30), (50, 1, 9), (300, 3, 7)])
def test_bf16_uses_the_tiles(runner, tmp_path, rng, depth, kernel, side):
    net = Net(rng)
    y = net.conv(net.input([2, depth, side, side]), 72, kernel)
    net.output(net.op("Relu", net.op("Add", y, net.input(net.shape(y)))))
    session = on_tiles(runner, tmp_path, "bf16").session(net)
    assert relative_error(session.run(None, net.feeds)[0], REFERENCE.run(net)[0]) < 3e-3
    assert "the tiles ran" in session.log


def run_bf16x6(runner, folder, net):
    session = on_tiles(runner, folder).session(net)
    result = session.run(None, net.feeds)[0]
    assert "the tiles ran" in session.log
    return result


@pytest.mark.parametrize(
    ("shape", "filters", "kernel", "stride"),
    [
        ([1, 130, 105, 103], 72, 1, 1),
        ([2, 1000, 9, 10], 600, 1, 1),
        ([1, 700, 37, 33], 490, 1, 2),
        ([3, 100, 39, 37], 100, 3, 2),
        ([1, 33, 4500], 65, 11, 1),
    ],
)
def test_bf16x6_is_as_accurate_as_fp32(runner, tmp_path, rng, shape, filters, kernel, stride):
    net = Net(rng)
    y = net.conv(net.input(shape), filters, kernel, stride)
    net.output(net.op("Relu", net.op("Add", y, net.input(net.shape(y)))))
    assert relative_error(run_bf16x6(runner, tmp_path, net), REFERENCE.run(net)[0]) < 3e-7


def test_bf16x6_keeps_every_bit(runner, tmp_path, rng):
    net = Net(rng)
    x = (net.random([470, 470]) * 10.0 ** rng.integers(-20, 37, [470, 470])).astype(np.float32)
    order = rng.permutation(470)
    net.output(net.op("MatMul", net.input(x), np.eye(470, dtype=np.float32)[:, order]))
    np.testing.assert_array_equal(run_bf16x6(runner, tmp_path, net), x[:, order])


def test_bf16x6_keeps_infinities(runner, tmp_path, rng):
    net = Net(rng)
    x, weights = rng.integers(-2, 3, [2, 470, 470]).astype(np.float32)
    x[1, 3], x[2, 469], x[3, 20], x[4, 5], x[5, 5] = np.inf, -np.inf, np.nan, np.inf, 0
    weights[5, 7], weights[6, 8] = -np.inf, np.nan
    net.output(net.op("MatMul", net.input(x), weights))
    np.testing.assert_array_equal(run_bf16x6(runner, tmp_path, net), REFERENCE.run(net)[0])
