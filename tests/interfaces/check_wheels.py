"""Installs with pip. Each test builds the library afresh, so only `make test-wheels` runs them."""

import os
import sys

import pytest

from .common import BUILD, DEMO, ROOT, execute

CLASSIFY = """
import sys, numpy, convolt
session = convolt.InferenceSession(sys.argv[1])
image = numpy.zeros((40, 40), numpy.uint8)
image[10:30, 10:30] = 200
print(session.run(None, {"image": session.preprocess(image)})[0].argmax())
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The bin folder of a clean environment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    execute(sys.executable, "-m", "venv", "clean")
    return tmp_path / "clean" / "bin"


def assert_works(programs):
    assert execute(programs / "python", "-c", CLASSIFY, DEMO / "shapes.onnx").stdout == "2\n"
    words = [DEMO / "shapes.onnx", DEMO / "images" / "star.png", "--labels", DEMO / "labels.txt"]
    assert execute(programs / "convolt", "run", *words, "--top=1").stdout.endswith("star\n")


def test_from_a_git_url(programs):
    execute(programs / "pip", "install", f"git+{ROOT.as_uri()}")
    assert_works(programs)


def test_from_a_wheel_with_the_cuda_extra(programs, tmp_path):
    execute(programs / "pip", "wheel", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("convolt-*-abi3-*.whl")
    execute(programs / "pip", "install", f"{wheel}[cuda]")
    assert_works(programs)

    # With the driver's double for a card, NVIDIA's wheel compiles the kernels.
    settings = {
        "CONVOLT_CUDA_DRIVER": BUILD / "double" / "libcuda.so",
        "CONVOLT_CACHE_DIR": tmp_path / "cache",
        "LD_DEBUG": "libs",
    }
    words = ["info", DEMO / "shapes.onnx", "--device=cuda"]
    log = execute(programs / "convolt", *words, env=os.environ | settings).stderr
    loaded = [line for line in log.splitlines() if "calling init" in line and "libnvrtc.so" in line]
    assert loaded and all(str(tmp_path) in line for line in loaded)
