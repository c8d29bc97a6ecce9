"""Writes the files that fuzzing starts from: python -m fuzz.seeds FOLDER"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from devices.test_fusion import PATTERNS
from operators.node_cases import cases
from reliability import models
from support import Net

LARGEST_SEED = 12_000


def onnx_seeds():
    yield from (models.tiny(), models.classifier(), models.detector())
    for group, members in cases().items():  # those of no group are refused at load
        yield from (models.with_stored_operands(case) if group else case.model for case in members)
    for seed in range(20):
        for build in PATTERNS:
            net = Net(np.random.default_rng(seed))
            yield net.output(build(net, 20_000)[0]).model()


def mnn_seeds():
    """The files that the tests of the format make."""
    with tempfile.TemporaryDirectory() as folder:
        tests = Path(__file__).parents[1] / "mnn_files"
        options = ["--quiet", "--device=reference", "--scale=0.2", f"--basetemp={folder}"]
        subprocess.run([sys.executable, "-m", "pytest", tests, *options], check=False)
        files = sorted({path.read_bytes() for path in Path(folder).rglob("*.mnn")})
    assert files, "the mnn package is needed"
    return files


def npy_seeds():
    for index, code in enumerate(["<f4", ">f4", "<f2", ">f8", "<i8", "<i4", "i1", "u1", "?"]):
        array = np.arange(2 ** (index % 4)).reshape([2] * (index % 4)).astype(code)
        file = io.BytesIO()
        np.lib.format.write_array(file, array.T, version=(1 + index % 3, 0))
        yield file.getvalue()


def write(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    for index, content in enumerate(contents):
        if len(content) <= LARGEST_SEED:
            (folder / f"seed{index}").write_bytes(content)


def main(root):
    write(root / "onnx", map(onnx.ModelProto.SerializeToString, onnx_seeds()))
    write(root / "mnn", mnn_seeds())
    write(root / "npy", npy_seeds())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
