"""Other packages, unchanged and offline, on Convolt and on ONNX Runtime.

They need an environment of their own, so only `make test-packages` runs these tests.
"""

import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from .common import execute
from .environments import paths_without_onnxruntime
from .streams import import_with_gpu

PROGRAM = Path(__file__).with_name("package_users.py")
SETTINGS = {
    "HF_HUB_OFFLINE": "1",
    "NUMBA_DISABLE_JIT": "1",  # or importing rembg compiles for a minute
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "1",
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return tmp_path_factory.mktemp("packages")


def run(folder, paths, *words):
    homes = dict.fromkeys(["HF_HOME", "REMBG_HOME", "U2NET_HOME", "YOLO_CONFIG_DIR"], folder)
    environment = os.environ | SETTINGS | homes | {"PYTHONPATH": os.pathsep.join(paths)}
    done = execute(sys.executable, "-S", PROGRAM, folder.name, *words, cwd=folder, env=environment)
    return done.stdout + done.stderr


def assert_agrees(folder, paths, device="cpu"):
    if not importlib.util.find_spec(folder.name):
        pytest.skip(f"needs {folder.name}")
    if not (folder / "onnxruntime.npz").exists():
        folder.mkdir(exist_ok=True)
        run(folder, sys.path, "build")
        run(folder, sys.path, "onnxruntime")
    assert "requirement" not in run(folder, paths, "convolt", device)  # ultralytics' complaint

    ours, theirs = (np.load(folder / f"{name}.npz") for name in ("convolt", "onnxruntime"))
    assert list(ours) == list(theirs)
    for name, expected in theirs.items():
        assert expected.size, name
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(
                ours[name], expected, 0, 1e-3 * np.abs(expected).max(), err_msg=name
            )
        elif expected.dtype == np.uint8:  # pixels, which may round either way
            np.testing.assert_allclose(ours[name].astype(int), expected, 0, 2, err_msg=name)
        else:
            np.testing.assert_array_equal(ours[name], expected, name)


@pytest.mark.parametrize("package", ["ultralytics", "insightface", "optimum", "rembg", "rapidocr"])
def test_where_onnxruntime_is_not_installed(package, folders, tmp_path):
    assert_agrees(folders / package, paths_without_onnxruntime(tmp_path))


def test_optimum_with_onnxruntime_s_own_tools(folders):
    assert_agrees(folders / "optimum", sys.path)


def test_ultralytics_on_a_card(folders, tmp_path):
    import_with_gpu("torch")
    assert_agrees(folders / "ultralytics", paths_without_onnxruntime(tmp_path), "0")
