"""Convolt's quantiser on trained classifiers: its time, and its files' answers and speed.

PYTHONPATH=build/python python -m bench.quantizer PHOTOS [MODEL...] [--type fp8]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import convolt

_MODELS = {
    "int8": [
        "resnet18.a1_in1k",
        "resnet50.a1_in1k",
        "mobilenetv2_100.ra_in1k",
        "mobilenetv3_large_100.ra_in1k",
        "efficientnet_b0.ra_in1k",
    ],
    "fp8": ["google/vit-base-patch16-224"],
}
# How each type's models take a photo: for the command, and the same for Python.
_IMAGE_OPTIONS = {"int8": ["--imagenet"], "fp8": ["--mean=0.5", "--std=0.5"]}
_PREPROCESS = {"int8": convolt.IMAGENET, "fp8": convolt.Preprocess(mean=0.5, std=0.5)}
_COMMAND = Path(convolt.__file__).parents[2] / "convolt"
# A child's peak memory starts from its parent's, so the command gets a small parent.
_WATCHER = """import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
_CALIBRATION_PHOTOS = 100
_LEAST_AGREEMENT = {"int8": 0.95, "fp8": 0.97}
_LEAST_SPEEDUP, _LEAST_MEAN_SPEEDUP = 1.3, 2.0


def _export(name: str, path: Path) -> None:
    import timm
    import torch
    import transformers

    if "/" in name:
        network = transformers.AutoModelForImageClassification.from_pretrained(name)
    else:
        network = timm.create_model(name, pretrained=True)
    images = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(network.eval(), images, path, opset_version=17, dynamo=False)


def _quantize(source: Path, photos: list[Path], output: Path, kind: str) -> tuple[Any, float, int]:
    """The command's report, its seconds and its peak memory in KiB."""
    options = [
        *_IMAGE_OPTIONS[kind],
        "--device=cpu",
        "--json",
        f"--type={kind}",
        f"--output={output}",
    ]
    start = time.perf_counter()
    words = [sys.executable, "-c", _WATCHER, _COMMAND, "quantize", source, *photos, *options]
    report, memory = subprocess.check_output([str(word) for word in words]).splitlines()
    return json.loads(report), time.perf_counter() - start, int(memory)


def _answers(session: Any, batches: list[Any]) -> Any:
    name = session.get_inputs()[0].name
    return np.array([session.run(None, {name: batch})[0].argmax() for batch in batches])


def _milliseconds(sessions: list[Any], batch: Any) -> list[float]:
    """They take turns, and each has the median of its best."""

    def once(session: Any) -> float:
        feeds = {session.get_inputs()[0].name: batch}
        start = time.perf_counter()
        session.run(None, feeds)
        return (time.perf_counter() - start) * 1e3

    turns = [[statistics.median(once(s) for _ in range(7)) for s in sessions] for _ in range(5)]
    return [min(times) for times in zip(*turns, strict=True)]


def _measure(source: Path, photos: list[Path], output: Path, kind: str) -> tuple[float, float]:
    """Prints a row, and returns the worse agreement and the speed-up."""
    import onnxruntime

    calibration = photos[:: len(photos) // _CALIBRATION_PHOTOS][:_CALIBRATION_PHOTOS]
    report, seconds, memory = _quantize(source, calibration, output, kind)
    original, own = (convolt.InferenceSession(path, "cpu", threads=1) for path in (source, output))
    batches = [original.preprocess(p, _PREPROCESS[kind]) for p in photos if p not in calibration]
    expected = _answers(original, batches)
    peer = onnxruntime.InferenceSession(output)
    agreements = [np.mean(_answers(session, batches) == expected) for session in (own, peer)]
    del peer
    before, after = _milliseconds([original, own], batches[0])
    in_float = len(report["float_layers"])
    print(
        f"| {source.stem} | {in_float} of {in_float + report['quantized_layers']} "
        f"| {agreements[0]:.1%} | {agreements[1]:.1%} | {before:.2f} | {after:.2f} "
        f"| {before / after:.2f}x | {seconds:.0f} | {memory / 1024:.0f} |",
        flush=True,
    )
    return min(agreements), before / after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of 200 or more ImageNet JPEGs")
    parser.add_argument("models", nargs="*", help="timm's or Hugging Face's names, or ONNX files")
    parser.add_argument("--type", choices=_MODELS, default="int8")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    photos = sorted(arguments.photos.rglob("*.[jJ][pP]*[gG]"))
    if len(photos) < 2 * _CALIBRATION_PHOTOS:
        parser.error(f"{arguments.photos} has only {len(photos)} JPEGs")

    print(
        "| Model | Layers in float | Same answer: Convolt | ONNX Runtime | fp32, ms "
        f"| {arguments.type}, ms | Speed-up | Quantising, s | MiB |\n{'| --- ' * 9}|"
    )
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.models or _MODELS[arguments.type]:
            source = (
                Path(name) if name.endswith(".onnx") else Path(folder, f"{Path(name).name}.onnx")
            )
            if not name.endswith(".onnx"):
                _export(name, source)
            rows.append(_measure(source, photos, Path(folder, "quantized.onnx"), arguments.type))
    agreements, speedups = zip(*rows, strict=True)
    print(
        f"\nLeast agreement {min(agreements):.1%} (target {_LEAST_AGREEMENT[arguments.type]:.0%})"
    )
    if arguments.type == "fp8":  # which a CPU runs in float
        return
    print(f"Least speed-up {min(speedups):.2f}x (target {_LEAST_SPEEDUP}x)")
    print(
        f"Mean speed-up {statistics.geometric_mean(speedups):.2f}x (target {_LEAST_MEAN_SPEEDUP}x)"
    )


if __name__ == "__main__":
    main()
