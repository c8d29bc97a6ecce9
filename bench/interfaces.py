"""What surrounds a run: pre-processing, a call from Python, and a whole application.

PYTHONPATH=build/python python -m bench.interfaces [--device cuda] [preprocess] [call] [ocr]
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

import convolt

from .engines.c_api import build_folder

MEAN, STD = np.array([convolt.IMAGENET.mean, convolt.IMAGENET.std], np.float32)


def _relu(shape: list[Any]) -> bytes:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    return bytes(helper.make_model(graph).SerializeToString())


def _best(session: convolt.InferenceSession, work: Callable[[], object], calls: int) -> float:
    """Microseconds for each call, in the best round of a second."""
    rounds: list[float] = []
    end = time.perf_counter() + 1
    while time.perf_counter() < end or len(rounds) < 5:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        np.asarray(session.to_device([0]))  # waits for a GPU
        rounds.append((time.perf_counter() - start) / calls * 1e6)
    return min(rounds)


def _with_opencv(frame: Any) -> Any:
    import cv2

    rgb = cv2.cvtColor(cv2.resize(frame, (640, 640)), cv2.COLOR_BGR2RGB)
    return np.ascontiguousarray(((rgb.astype(np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1))


def _with_tuned_opencv(frame: Any) -> Any:
    """As quick as NumPy allows: one conversion, then arithmetic in place on whole planes."""
    import cv2

    planes = cv2.resize(frame, (640, 640)).transpose(2, 0, 1)[::-1].astype(np.float32, order="C")
    planes *= (1 / (255 * STD))[:, None, None]
    planes -= (MEAN / STD)[:, None, None]
    return planes


def preprocess(device: str) -> None:
    session = convolt.InferenceSession(_relu(["n", 3, 640, 640]), device, threads=1)
    on_gpu = ":" in session.device
    count = 16 if on_gpu else 1  # more than a card's cache holds
    frames = np.random.default_rng(0).integers(0, 256, (count, 1080, 1920, 3), np.uint8)
    resident = session.to_device(frames)
    print(f"1920x1080 BGR to 3x640x640 float32 on {session.device}, us a frame")
    for antialias in (False, True):
        options = convolt.Preprocess(
            antialias=antialias, pixels="bgr", mean=MEAN.tolist(), std=STD.tolist()
        )
        taken = _best(session, partial(session.preprocess, resident, options), count) / count
        print(f"{taken:9.1f}  Convolt, antialias={antialias}")
        if on_gpu:
            alone = partial(session.preprocess, session.to_device(frames[0]), options)
            print(f"{_best(session, alone, 200):9.1f}    with one frame to a call")
    if not on_gpu:
        importlib.import_module("cv2").setNumThreads(1)
        for name, peer in [("as usually written", _with_opencv), ("tuned", _with_tuned_opencv)]:
            print(f"{_best(session, partial(peer, frames[0]), 1):9.1f}  OpenCV and NumPy, {name}")


def call(device: str) -> None:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(_relu([1, 16]))
        session = convolt.InferenceSession(file.name, device)
        words = [str(build_folder() / "convolt"), "bench", file.name, "--device", device, "--json"]
        from_c = json.loads(subprocess.check_output(words))["best_ms"] * 1e3
    print(f"A run of one small layer on {session.device}, us\n{from_c:9.2f}  from C")
    inputs = {"Python": session.to_device(np.ones((1, 16), np.float32))}
    if session.device.startswith("cuda"):
        inputs["PyTorch"] = importlib.import_module("torch").ones(1, 16, device=session.device)
    for name, x in inputs.items():
        print(f"{_best(session, partial(session.run, None, {'x': x}), 2000):9.2f}  from {name}")


_READ_PAGE = """
import importlib, sys, time, timeit
from PIL import Image, ImageDraw, ImageFont
sys.modules["onnxruntime"] = importlib.import_module(sys.argv[1])
from rapidocr import RapidOCR
page = Image.new("RGB", (800, 600), "white")
words = "the quick brown fox jumps over a lazy dog"
lines = "\\n".join(f"Line {n}: {words[: 12 + 3 * n]}" for n in range(10))
ImageDraw.Draw(page).text((20, 20), lines, "black", ImageFont.load_default(28), spacing=24)
start = time.perf_counter()
engine = RapidOCR(params={"Global.log_level": "error"})
text = engine(page).txts
first = time.perf_counter() - start
print(first, min(timeit.repeat(lambda: engine(page), number=1, repeat=5)), text)
"""


def ocr(device: str) -> None:
    print("RapidOCR on a page of ten lines, on the CPU, ms: load and first page, later pages")
    texts = set()
    for runtime in ("convolt", "onnxruntime"):
        output = subprocess.check_output([sys.executable, "-c", _READ_PAGE, runtime], text=True)
        first, later, text = output.split(maxsplit=2)
        print(f"{float(first) * 1e3:9.0f} {float(later) * 1e3:9.0f}  {runtime}")
        texts.add(text)
    if len(texts) > 1:
        sys.exit(f"the texts differ: {texts}")


def main() -> None:
    parts = {part.__name__: part for part in (preprocess, call, ocr)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default, all")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        if name not in parts:
            parser.error(f"there is no part '{name}'")
        parts[name](arguments.device)


if __name__ == "__main__":
    main()
