"""Requests a second, from clients that each send one host image after another.

PYTHONPATH=build/python python -m bench.serving resnet50.onnx [--device cuda] [--seconds 1]
"""

import argparse
import importlib
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import convolt

from .engines.c_api import build_folder

Figures = tuple[float, ...]  # requests a second, the median, and the 99th percentile in us


def _show(case: str, figures: Figures) -> None:
    rate, median, tail = figures
    print(f"{rate:10.1f} {median / 1e3:10.3f} {tail / 1e3:10.3f}  {case}", flush=True)


def _from_python(session: Any, clients: int, seconds: float) -> Figures:
    (port,) = session.get_inputs()
    images = np.random.default_rng(0).standard_normal((clients, 1, *port.shape[1:]), np.float32)
    alone = np.array([session.run(None, {port.name: image})[0].ravel() for image in images])
    start = time.perf_counter() + 0.4 * seconds  # after a warm-up
    end = start + seconds

    def keep_requesting(number: int) -> tuple[list[float], Any]:
        times, feeds, answered = [], {port.name: images[number]}, time.perf_counter()
        while (sent := answered) < end:
            outputs = session.run(None, feeds)
            if start < (answered := time.perf_counter()) < end:
                times.append(answered - sent)
        return times, outputs[0].ravel()

    with ThreadPoolExecutor(clients) as pool:
        times, answers = zip(*pool.map(keep_requesting, range(clients)), strict=True)
    for number, answer in enumerate(answers):
        distances = np.linalg.norm(alone - answer, axis=1)
        if not distances[number] <= distances.min():
            raise SystemExit("a client's answer is not its own")
    taken = np.concatenate(times) * 1e6
    return len(taken) / seconds, *np.percentile(taken, [50, 99])


def on_gpu(model: str, device: str, seconds: float) -> None:
    source, build = Path(__file__).with_name("request_rate.c"), build_folder()
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/request_rate"
        flags = [f"-I{source.parents[1]}/include", f"-L{build}", f"-Wl,-rpath,{build}"]
        libraries = ["-lconvolt", "-lm", "-pthread"]
        subprocess.check_call(["cc", "-O2", str(source), *flags, *libraries, "-o", program])
        for max_batch, clients in [(64, 64), (1, 64), (64, 1), (1, 1)]:
            words = [program, model, device, "fp16", str(max_batch), str(clients), str(seconds)]
            figures = tuple(map(float, subprocess.check_output(words).split()))
            _show(f"C, {clients} clients, max_batch={max_batch}", figures)
    for max_batch in (64, 1):
        session = convolt.InferenceSession(model, device, "fp16", max_batch=max_batch)
        for clients in (64, 1):
            figures = _from_python(session, clients, seconds)
            _show(f"Python, {clients} clients, max_batch={max_batch}", figures)


def on_cpu(model: str, seconds: float) -> None:
    for max_batch in (1, 4):
        session = convolt.InferenceSession(model, "cpu", max_batch=max_batch)
        for clients in (4, 1):
            figures = _from_python(session, clients, seconds)
            _show(f"Convolt, {clients} clients, max_batch={max_batch}", figures)
    peer = importlib.import_module("onnxruntime")
    for threads, spins in [(1, 0), (0, 0), (0, 1)]:
        options = peer.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", str(spins))
        figures = _from_python(peer.InferenceSession(model, options), 4, seconds)
        _show(f"ONNX Runtime, 4 clients, threads={threads or 'all'}, spinning={spins}", figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="with one float32 input, of a fixed shape but for its batch")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=1, help="for each line")
    arguments = parser.parse_args()
    print("requests/s median, ms    99%, ms")
    if arguments.device == "cpu":
        on_cpu(arguments.model, arguments.seconds)
    else:
        on_gpu(arguments.model, arguments.device, arguments.seconds)


if __name__ == "__main__":
    main()
