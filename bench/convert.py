"""Converts cases to the formats of the peers that cannot read ONNX."""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

from .cases import Case

# The converter's own entry point, which unlike the `mnnconvert` script sends no usage report.
_MNN_CONVERTER = "import sys, _tools; _tools.mnnconvert(sys.argv)"


def mnn_path(case: Case) -> Path:
    return case.path.with_suffix(".mnn")


def ncnn_paths(case: Case) -> tuple[Path, Path]:
    return case.path.with_suffix(".param"), case.path.with_suffix(".bin")


def _to_mnn(case: Case, scratch: Path) -> None:
    import onnx

    graph = onnx.load(case.path).graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [port.name for port in graph.input if port.name not in constants]
    ports = "\t".join(inputs) + "\n" + "\t".join(port.name for port in graph.output)
    mnn_path(case).with_suffix(".ports").write_text(ports)
    arguments = ["-f", "ONNX", "--modelFile", str(case.path), "--MNNModel", "model.mnn"]
    command = [sys.executable, "-c", _MNN_CONVERTER, *arguments]
    subprocess.run(command, cwd=scratch, check=True, capture_output=True)
    (scratch / "model.mnn").replace(mnn_path(case))


def _to_ncnn(case: Case, scratch: Path) -> None:
    import torch

    from . import zoo

    shape = [1, *case.model.shapes[0]]
    torch.jit.trace(zoo.build(case.model), torch.zeros(shape)).save(scratch / "model.pt")
    package = importlib.util.find_spec("pnnx")
    assert package and package.origin
    program = Path(package.origin).with_name("pnnx")
    arguments = ["model.pt", f"inputshape={shape}".replace(" ", ""), "fp16=0"]
    subprocess.run([program, *arguments], cwd=scratch, check=True, capture_output=True)
    for target in reversed(ncnn_paths(case)):
        (scratch / f"model.ncnn{target.suffix}").replace(target)


def convert(case: Case, peer: str) -> None:
    """Does nothing if the cache has the file. A failure shows when the peer opens it."""
    converters = {"mnn": (mnn_path(case), _to_mnn), "ncnn": (ncnn_paths(case)[0], _to_ncnn)}
    if peer not in converters or converters[peer][0].exists():
        return
    # Converters leave temporary files with fixed names in their working folder.
    with tempfile.TemporaryDirectory(dir=case.model.folder) as scratch:
        try:
            converters[peer][1](case, Path(scratch))
        except (subprocess.CalledProcessError, OSError) as error:
            print(f"{case.model.name} was not converted for {peer}: {error}", file=sys.stderr)
