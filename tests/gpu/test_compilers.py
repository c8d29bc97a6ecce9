"""Real GPU compilers take the kernels. Nothing runs here, so no card is needed."""

import shutil
import subprocess
from pathlib import Path

import pytest

import convolt
from devices.test_fusion import PATTERNS
from support import Net

from .cases import CASES

BUDGET = 4_000_000
ELF_MACHINE_OFFSET, ELF_MACHINE_CUDA = 18, 190
STRICT_BUILTINS = Path(__file__).parents[1] / "double" / "device" / "strict.h"


@pytest.fixture
def dump(double, monkeypatch, tmp_path):
    monkeypatch.setenv("CONVOLT_DUMP_KERNELS", str(tmp_path))
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path))
    return tmp_path


def _compile(build, rng, device, precision):
    net = Net(rng)
    results = build(net) if build in CASES else build(net, BUDGET)[:1]
    model = net.output(*results).serialize()
    convolt.InferenceSession(model, device, precision).profile(net.feeds, timed=False)


@pytest.mark.seeds(3)
@pytest.mark.parametrize("build", [*CASES, *PATTERNS])
def test_nvrtc_compiles_every_tier(dump, monkeypatch, rng, seed, build):
    """Ten seeds give each case every architecture at both precisions."""
    turn = seed + [*CASES, *PATTERNS].index(build)
    monkeypatch.delenv("CONVOLT_CUDA_COMPILER")
    monkeypatch.setenv("CONVOLT_MUSA_DRIVER", str(dump / "absent"))
    monkeypatch.setenv("CONVOLT_DOUBLE_ARCH", ("75", "80", "90", "100", "120")[turn % 5])
    if any("no usable NVRTC" in device.description for device in convolt.devices()):
        pytest.skip("NVRTC is not installed")
    _compile(build, rng, "cuda", ("fp32", "fp16")[turn % 2])
    machines = {path.read_bytes()[ELF_MACHINE_OFFSET] for path in dump.glob("*.bin")}
    assert machines == {ELF_MACHINE_CUDA}


def _clang_errors(sources):
    if not shutil.which("clang++"):
        pytest.skip("clang is not installed")
    options = "-x cuda --cuda-device-only -nocudainc -nocudalib -std=c++17 -fsyntax-only -w"
    command = ["clang++", *options.split(), "-include", STRICT_BUILTINS, *sources]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


@pytest.mark.parametrize("build", [*CASES, *PATTERNS[:5]])
def test_musa_kernels_keep_clangs_rules_for_device_code(dump, rng, build):
    """mcc and MTRTC derive from clang."""
    _compile(build, rng, "musa", "fp16")
    assert _clang_errors(dump.glob("*.cu")) == ""


def test_clang_refuses_a_function_that_is_not_marked_for_the_device(tmp_path):
    source = tmp_path / "unmarked.cu"
    source.write_text("int one() { return 1; } __global__ void kernel(int *x) { *x = one(); }")
    assert "__host__ function" in _clang_errors([source])


def test_no_name_from_the_model_reaches_kernel_source(dump):
    net = Net()
    model = net.output(net.op("Softmax", net.conv(net.input([1, 8, 4, 4]), 8))).model()
    for port in [*model.graph.input, *model.graph.output, *model.graph.initializer]:
        port.name += "_stranger"
    for node in model.graph.node:
        node.name += "_stranger"
        for names in (node.input, node.output):
            names[:] = [f"{name}_stranger" for name in names]
    feeds = {f"{name}_stranger": array for name, array in net.feeds.items()}
    convolt.InferenceSession(model.SerializeToString(), "cuda").run(None, feeds)
    sources = [path.read_text() for path in dump.glob("*.cu")]
    assert sources
    assert not any("stranger" in source for source in sources)
