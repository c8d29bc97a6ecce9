"""`convolt run` on a folder of JPEG files, start-up included, beside torchvision's nvJPEG call.

PYTHONPATH=build/python python -m bench.photos resnet50.onnx PHOTOS [--device cuda] [--count 50000]
"""

import argparse
import importlib
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import convolt

from .engines.c_api import build_folder
from .mosaics import DISTINCT, write_mosaics

BATCHES = (64, 256)


def _show(case: str, rate: float) -> None:
    print(f"{rate:9.0f}  {case}", flush=True)


def _from_command(words: list[Any], paths: Sequence[Path]) -> tuple[float, Any]:
    """The rate, and each file's highest score."""
    with tempfile.TemporaryFile() as answers:
        start = time.perf_counter()
        subprocess.check_call(words, stdout=answers)
        rate = len(paths) / (time.perf_counter() - start)
        answers.seek(0)
        lines = [json.loads(line) for line in answers]
    if [line["input"] for line in lines] != list(map(str, paths)):
        raise SystemExit("the command did not answer each file, in order")
    return rate, np.array([line["outputs"][0]["top"][0]["score"] for line in lines])


def _rate_of(work: Callable[[], object], files: int) -> float:
    work()
    calls, start = 0, time.perf_counter()
    while (taken := time.perf_counter() - start) < 0.5:
        work()
        calls += 1
    return calls * files / taken


def _from_torchvision(paths: Sequence[Path]) -> float:
    """From files that are already in memory, and with no start-up."""
    torch, io = map(importlib.import_module, ("torch", "torchvision.io"))
    files = [io.read_file(str(path)) for path in paths]
    return _rate_of(
        lambda: (io.decode_jpeg(files, device="cuda"), torch.cuda.synchronize()), len(files)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a classifier whose batch is open, or 1")
    parser.add_argument("photos", type=Path, help="a folder of a few, to make mosaics of")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--count", type=int, default=50000)
    arguments = parser.parse_args()
    model, device, precision = arguments.model, arguments.device, arguments.precision
    with tempfile.TemporaryDirectory() as folder:
        paths = write_mosaics(arguments.photos, Path(folder), arguments.count)
        size = np.mean([path.stat().st_size for path in paths[:DISTINCT]])
        print(f"files/s, of {len(paths)} files of {size / 1e3:.0f} KB")
        run = [build_folder() / "convolt", "run", model, "--imagenet", "--top=1", "--json"]
        run += [f"--device={device}", f"--precision={precision}"]
        few = paths[
            : 16 * BATCHES[0] + len(paths) % BATCHES[0]
        ]  # with a last batch of the same size
        for decoder in ("gpu", "cpu"):  # these also fill the kernel cache
            _, expected = _from_command([*run, f"--decoder={decoder}", *few], few)
        rate, scores = _from_command([*run, folder], paths)
        np.testing.assert_allclose(scores, np.resize(expected[:DISTINCT], len(paths)), 0.03)
        _show("convolt run", rate)

        session = convolt.InferenceSession(
            model, device, precision, preprocess=convolt.IMAGENET, open_batch=True
        )
        feeds = {session.get_inputs()[0].name: paths[: BATCHES[0]]}
        _show(
            f"Python, {BATCHES[0]} paths to a run",
            _rate_of(lambda: session.run(None, feeds), BATCHES[0]),
        )
        if device.startswith("cuda"):
            peer = max(_from_torchvision(paths[:batch]) for batch in BATCHES)
            _show(f"torchvision, which only decodes: convolt run is {rate / peer:.2f}x", peer)


if __name__ == "__main__":
    main()
