"""A card that is present gets used, or the user hears why not."""

import shutil
import subprocess
import sys

import pytest

import convolt
from support import Net


@pytest.fixture
def model(tmp_path):
    net = Net()
    path = tmp_path / "relu.onnx"
    path.write_bytes(net.output(net.op("Relu", net.input([1]))).serialize())
    return path


@pytest.fixture
def only_cuda(double, monkeypatch):
    monkeypatch.setenv("CONVOLT_MUSA_DRIVER", "/absent")
    return double


def _python(program, *arguments):
    """A process of its own, since drivers and compilers stay loaded."""
    command = [sys.executable, "-c", f"import convolt, os, sys\n{program}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _install_nvrtc(double, folder, release):
    """The double takes its version from the folder's name."""
    home = folder / f"nvrtc-{release}"
    (home / "lib64").mkdir(parents=True)
    shutil.copy(double / "libnvrtc.so", home / "lib64" / f"libnvrtc.so.{release[:2]}")
    return home


def test_auto_tries_every_card(only_cuda, monkeypatch, model):
    monkeypatch.setenv("CONVOLT_DOUBLE_ARCH", "61,70,86")
    assert convolt.InferenceSession(model).device == "cuda:2"


_SHOW_COMPILER = """
os.environ["CONVOLT_DUMP_KERNELS"] = sys.argv[2]
convolt.InferenceSession(sys.argv[1], "cuda")
"""


@pytest.mark.parametrize(("releases", "clusters"), [(["12.0", "12.4"], 1), (["12.0"], 0)])
def test_a_cuda_12_driver_gets_the_best_nvrtc(
    only_cuda, monkeypatch, tmp_path, model, releases, clusters
):
    if "libnvrtc.so.12" in subprocess.getoutput("/sbin/ldconfig -p; ls /usr/local/cuda/lib64"):
        pytest.skip("this machine's own NVRTC 12 would be found")
    monkeypatch.delenv("CONVOLT_CUDA_COMPILER")
    monkeypatch.setenv("CONVOLT_DOUBLE_DRIVER_VERSION", "12030")
    for variable, release in zip(["CUDA_HOME", "CUDA_PATH"], releases, strict=False):
        monkeypatch.setenv(variable, str(_install_nvrtc(only_cuda, tmp_path, release)))
    _python(_SHOW_COMPILER, model, tmp_path)
    [source] = tmp_path.glob("*.cu")
    assert f"#define HAS_CLUSTERS {clusters}" in source.read_text()


def test_a_cuda_12_driver_is_told_of_the_package_that_suits_it(only_cuda, monkeypatch):
    monkeypatch.setenv("CONVOLT_DOUBLE_DRIVER_VERSION", "12030")
    card = convolt.devices()[0]
    assert not card.usable
    assert "nvidia-cuda-nvrtc-cu12" in card.description
    assert "it is for CUDA 13, and the driver for CUDA 12" in card.description


def test_one_vendor_s_cards_are_listed_while_the_other_s_are_in_use(double, model):
    program = """
session = convolt.InferenceSession(sys.argv[1], "cuda")
print(*[card.usable for card in convolt.devices() if card.name.startswith("musa")])
"""
    assert _python(program, model).split() == ["True"]


_LIST_AND_FORK = """
print(convolt.devices()[0].usable, len(convolt.get_available_providers()), flush=True)
if os.fork() == 0:
    print(convolt.InferenceSession(sys.argv[1]).device, flush=True)
    os._exit(0)
os.wait()
"""


def test_a_worker_forked_after_listing_gets_the_card(device, model):
    if not device.name.startswith("cuda"):
        pytest.skip("for NVIDIA cards")
    assert _python(_LIST_AND_FORK, model).split()[::2] == ["True", "cuda:0"]
