"""What the tests of the command, the package and the examples share."""

import json
import subprocess
from pathlib import Path

import numpy as np
from onnx import helper

import convolt

ROOT = Path(__file__).parents[2]
BUILD = Path(convolt.__file__).parents[2]
DEMO = ROOT / "examples" / "demo"
SHAPES = (DEMO / "labels.txt").read_text().split()


def execute(*words, status=0, **options):
    """Runs a program, checks its exit status (unless None), and returns its CompletedProcess."""
    words = [word if isinstance(word, bytes) else str(word) for word in words]
    options = {"capture_output": True, "encoding": "utf-8", "timeout": 600} | options
    done = subprocess.run(words, **options)
    assert status in (None, done.returncode), f"{words}\n{done.stdout}\n{done.stderr}"
    return done


def command(*words, **options):
    return execute(BUILD / "convolt", *words, **options)


def json_lines(text):
    """Strictly: Python would otherwise accept NaN and Infinity."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in text.splitlines()]


def small_model(nodes, inputs, outputs, dtype=np.float32):
    """The bytes of a model. `inputs` and `outputs` map names to shapes."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, element, shape) for name, shape in ports.items()]
        for ports in (inputs, outputs)
    )
    graph = helper.make_graph(nodes, "small", inputs, outputs)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def identity(shape, dtype=np.float32):
    """A model whose output y shows what its input x was."""
    return small_model(
        [helper.make_node("Identity", ["x"], ["y"])], {"x": shape}, {"y": shape}, dtype
    )


def difference(shape=("n", 4), names=("a", "b")):
    """A model with outputs a - b and a + b."""
    nodes = [helper.make_node("Sub", names, ["less"]), helper.make_node("Add", names, ["more"])]
    return small_model(nodes, dict.fromkeys(names, shape), {"less": shape, "more": shape})


def noise(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def y4m(frames, fields=""):
    """A YUV4MPEG2 video. Each frame is a sequence of planes."""
    height, width = frames[0][0].shape
    header = f"YUV4MPEG2 W{width} H{height} {fields}".rstrip().encode() + b"\n"
    return header + b"".join(b"FRAME\n" + b"".join(map(np.ndarray.tobytes, f)) for f in frames)
