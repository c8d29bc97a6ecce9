"""Whole networks compile for each generation of card, fit it, and keep their sums in registers.

`make test-cards` runs this. NVRTC compiles, and the test double holds each launch to the card's
limits on threads and shared memory.
"""

import functools
import io
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torchvision

import convolt

from .machine_code import spills_in_main_loops

NETWORKS = ["resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0"]
# Multiprocessors and MiB of L2 of a T4, A100, A10, L4, H100, B200 and RTX 5090.
CARDS = {
    75: (40, 4),
    80: (108, 40),
    86: (72, 6),
    89: (58, 48),
    90: (132, 50),
    100: (148, 126),
    120: (170, 96),
}
# The largest tiles, which a large batch gets, are the ones that are short of registers.
CASES = [(architecture, "fp16", 64) for architecture in CARDS] + [(80, "fp32", 64)]
CASES += [(architecture, "int8", 64) for architecture in (75, 86, 90)]


def _with_batch(model, batch):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = batch
    return model.SerializeToString()


@functools.cache
def _exported(name, batch):
    torch.manual_seed(0)
    network, file = torchvision.models.get_model(name).eval(), io.BytesIO()
    options = {"dynamo": False, "input_names": ["image"], "dynamic_axes": {"image": [0]}}
    torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), file, **options)
    return _with_batch(onnx.load_from_string(file.getvalue()), batch)


@functools.cache
def _quantized(name, batch):
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(_exported(name, 1))
        samples = np.random.default_rng(0).standard_normal([10, 3, 224, 224], np.float32)
        convolt.quantize(source, samples, result, tolerance=1, progress=False, device="cpu")
        return _with_batch(onnx.load(result), batch)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("architecture", "precision", "batch"), CASES)
@pytest.mark.parametrize("name", NETWORKS)
def test_kernels_suit_the_card(double, monkeypatch, tmp_path, name, architecture, precision, batch):
    multiprocessors, l2_size = CARDS[architecture]
    monkeypatch.delenv("CONVOLT_CUDA_COMPILER")
    monkeypatch.setenv("CONVOLT_DOUBLE_ARCH", str(architecture))
    monkeypatch.setenv("CONVOLT_DOUBLE_MULTIPROCESSORS", str(multiprocessors))
    monkeypatch.setenv("CONVOLT_DOUBLE_L2", str(l2_size << 20))
    monkeypatch.setenv("CONVOLT_DUMP_KERNELS", str(tmp_path))
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path))
    if precision == "int8":
        session = convolt.InferenceSession(_quantized(name, batch), "cuda", "fp16")
    else:
        session = convolt.InferenceSession(_exported(name, batch), "cuda", precision)
    # From the host, the batch would go in parts, each with a second set of kernels.
    feeds = {"image": session.to_device(np.zeros((batch, 3, 224, 224), np.float32))}
    session.run(None, feeds)
    assert any("mma" in layer.kernel for layer in session.profile(feeds, timed=False))

    reports = {path: path.read_text() for path in tmp_path.glob("*.log")}
    assert reports and all(f"sm_{architecture}" in report for report in reports.values())
    spilling = {
        re.search(r"_config CONFIG = (.*);", path.with_suffix(".cu").read_text())[1]: count
        for path, report in reports.items()
        if re.search(r"[1-9]\d* bytes spill", report)
        and (count := spills_in_main_loops(path.with_suffix(".bin")))
    }
    assert spilling == {}
