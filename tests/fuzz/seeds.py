"""Writes the files that fuzzing starts from: python -m fuzz.seeds FOLDER"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from devices.test_fusion import PATTERNS
from operators import test_exported_forms as exported
from operators import test_quantised_forms as quantised
from operators.node_cases import cases
from operators.single import MICROSOFT, single
from reliability import models
from support import Net

LARGEST_SEED = 12_000


def exported_seeds():
    """The forms that ONNX's own cases lack."""
    rng = np.random.default_rng(0)
    yield onnx.parser.parse_model(exported.FUNCTIONS)
    yield from map(exported.with_numbers, exported.STATIC_LISTS + exported.LISTS)
    forms = [(name, MICROSOFT, *rest) for name, *rest in exported.fused_forms(rng)]
    forms += [
        (name, "", x, given | {"version": 1}) for name, x, given, _ in exported.old_forms(rng)
    ]
    forms += [*quantised.forms(rng, np.uint8), quantised.packed_form(rng, 4, "packed")]
    for operator, domain, operands, attributes in forms:
        yield onnx.load_from_string(single(operator, operands, domain=domain, **attributes)[0])


def onnx_seeds():
    yield from exported_seeds()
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
