"""NVIDIA's own compiler takes the kernels for each tier. The double's driver loads its binaries,
and runs nothing."""

import pytest

import convolt
from devices.test_fusion import PATTERNS
from support import Net

from .cases import CASES

BUDGET = 4_000_000
ELF_MACHINE_OFFSET, ELF_MACHINE_CUDA = 18, 190


@pytest.fixture
def compile_net(double, monkeypatch, tmp_path):
    monkeypatch.delenv("CONVOLT_CUDA_COMPILER")
    monkeypatch.setenv("CONVOLT_MUSA_DRIVER", str(tmp_path / "absent"))
    monkeypatch.setenv("CONVOLT_DUMP_KERNELS", str(tmp_path))
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path))

    def compile_net(net, architecture, precision):
        monkeypatch.setenv("CONVOLT_DOUBLE_ARCH", str(architecture))
        card = next(device for device in convolt.devices() if device.name.startswith("cuda"))
        if "no usable NVRTC" in card.description:
            pytest.skip("NVRTC is not installed")
        session = convolt.InferenceSession(net.serialize(), "cuda", precision)
        session.profile(net.feeds, timed=False)
        binaries = [path.read_bytes() for path in tmp_path.glob("*.bin")]
        assert binaries
        assert all(binary[ELF_MACHINE_OFFSET] == ELF_MACHINE_CUDA for binary in binaries)

    return compile_net


def _turn(index, seed):
    """Cases take turns at the architectures and precisions, and six seeds give each of them all."""
    return (75, 80, 90)[(index + seed) % 3], ("fp32", "fp16")[(index + seed) % 2]


@pytest.mark.seeds(1)
@pytest.mark.parametrize("build", CASES)
def test_portable_kernels_compile(compile_net, rng, seed, build):
    net = Net(rng)
    compile_net(net.output(*build(net)), *_turn(CASES.index(build), seed))


@pytest.mark.seeds(3)
@pytest.mark.parametrize("build", PATTERNS)
def test_fused_layers_compile(compile_net, rng, seed, build):
    net = Net(rng)
    compile_net(net.output(build(net, BUDGET)[0]), *_turn(PATTERNS.index(build), seed))
