"""Installs with pip. They build the library afresh, so only `make test-wheels` runs these tests."""

import os
import re
import shutil
import sys

import pytest
from PIL import Image

from .common import BUILD, DEMO, ROOT, execute

CLASSIFY = """
import sys, numpy, convolt
session = convolt.InferenceSession(sys.argv[1])
image = numpy.zeros((40, 40), numpy.uint8)
image[10:30, 10:30] = 200
print(session.run(None, {"image": session.preprocess(image)})[0].argmax())
"""
READ = """
import sys, convolt
session = convolt.InferenceSession(sys.argv[1], preprocess=convolt.Preprocess())
assert len(set(session.run(None, {"image": sys.argv[2:]})[0].argmax(1))) == 1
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


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    folder = tmp_path_factory.mktemp("dist")
    execute(ROOT / ".ci" / "build-wheel", folder)
    (path,) = folder.glob("convolt-*-abi3-manylinux_2_28_*.whl")
    return path


def loaded_libraries(*words, **settings):
    log = execute(*words, env=os.environ | settings | {"LD_DEBUG": "libs"}).stderr
    return re.findall(r"calling init: (.*)", log)


def test_the_wheel_needs_no_compiler_or_codec(wheel, programs, tmp_path):
    execute(programs / "pip", "install", "--only-binary=:all:", wheel)
    assert_works(programs)

    images = [f"star.{kind}" for kind in ("jpg", "png", "webp", "tiff", "bmp")]
    for name in images:
        Image.open(DEMO / "images" / "star.png").save(name)
    by_command = [programs / "convolt", "run", DEMO / "shapes.onnx", *images]
    by_package = [programs / "python", "-c", READ, DEMO / "shapes.onnx", *images]
    for words in (by_command, by_package):
        codecs = [
            path for path in loaded_libraries(*words) if re.search("lib(jpeg|png|webp|tiff)", path)
        ]
        assert len(codecs) >= 4 and all(path.startswith(str(tmp_path)) for path in codecs)


def test_the_wheel_looks_for_libraries_only_in_itself(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path, "zip")
    binaries = [*tmp_path.rglob("*.so*"), tmp_path / "convolt/bin/convolt"]
    paths = re.findall(r"r(?:un)?path: \[(.*)\]", execute("readelf", "--dynamic", *binaries).stdout)
    assert paths and all(path.startswith("$ORIGIN") for path in ":".join(paths).split(":"))
    assert list(tmp_path.glob("*.dist-info/licenses/libtiff/*"))


def test_the_cuda_extra_suits_either_driver(wheel, programs, tmp_path):
    """With the driver's double for a card, NVIDIA's wheels compile the kernels."""
    execute(programs / "pip", "install", f"{wheel}[cuda]")
    words = [programs / "convolt", "info", DEMO / "shapes.onnx", "--device=cuda"]
    for driver, major in [("12030", 12), ("13000", 13)]:
        loaded = loaded_libraries(
            *words,
            CONVOLT_CUDA_DRIVER=BUILD / "double" / "libcuda.so",
            CONVOLT_DOUBLE_DRIVER_VERSION=driver,
            CONVOLT_CACHE_DIR=tmp_path / driver,
        )
        compilers = [path for path in loaded if "libnvrtc.so" in path]
        assert compilers[-1].startswith(str(tmp_path)) and compilers[-1].endswith(f".so.{major}")
