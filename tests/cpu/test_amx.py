"""The AMX layers, on a plain C stand-in for the tile instructions. On a CPU that has them, the
other tests run on the real ones."""

import re
import subprocess
from pathlib import Path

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
