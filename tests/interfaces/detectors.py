"""Models that give planted candidates in each family's form, and what should be found in them."""

import numpy as np
from onnx import helper, numpy_helper

CLASSES = 5
NAMES = ["person", "it's", 'a "b"\x1b', "chaton é", "猫"]
ULTRALYTICS = {"author": "Ultralytics", "task": "detect", "names": repr(dict(enumerate(NAMES)))}


def planted(outputs, side=64, rows="n", metadata=None, sizes_input=False):
    """Gives each image the `outputs`. Red in its middle pixel scales those that are named in
    capitals, so that rows differ."""
    side = [side, side] if isinstance(side, int) else side
    constants = {"start": [0, 32, 32], "end": [1, 33, 33], "axes": [1, 2, 3], "zero": np.float32(0)}
    nodes = [
        helper.make_node("Slice", ["images", "start", "end", "axes"], ["red"]),
        helper.make_node("Mul", ["red", "zero"], ["zeros"]),
    ]
    ports = []
    for name, value in outputs.items():
        constants |= {f"{name}0": value, f"{name}1": [-1] + [1] * value.ndim}
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        source, join = ("red", "Mul") if name.isupper() else ("zeros", "Add")
        nodes += [
            helper.make_node("Reshape", [source, f"{name}1"], [f"{name}2"]),
            helper.make_node("Cast", [f"{name}2"], [f"{name}3"], to=element),
            helper.make_node(join, [f"{name}3", f"{name}0"], [name]),
        ]
        ports.append(helper.make_tensor_value_info(name, element, [rows, *value.shape]))
    inputs = [helper.make_tensor_value_info("images", 1, [rows, 3, *side])]
    if sizes_input:
        inputs.append(helper.make_tensor_value_info("orig_target_sizes", 7, [rows, 2]))
    weights = [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "planted", inputs, ports, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
    helper.set_model_props(model, metadata or {})
    return model.SerializeToString()


def random_candidates(rng, count, side=64):
    """Centred boxes, and class scores of which about half have one above 0.25."""
    boxes = np.hstack([rng.uniform(0, side, (count, 2)), rng.uniform(0.2, 0.6, (count, 2)) * side])
    scores = rng.uniform(0, 0.1, (count, CLASSES))
    scores[np.arange(count), rng.integers(CLASSES, size=count)] = rng.uniform(0, 0.5, count) + 0.01
    return boxes.astype(np.float32), scores.astype(np.float32)


def corners_of(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def overlap(a, b):
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    return shared / (
        np.prod(np.subtract(a[2:], a[:2])) + np.prod(np.subtract(b[2:], b[:2])) - shared
    )


def survivors(boxes, scores, max_overlap, min_score=0.25, most=300):
    """Rows of corners, score and class."""
    kept = []
    rows = np.column_stack([corners_of(boxes), scores.max(1), scores.argmax(1)])
    for row in rows[np.argsort(-rows[:, 4], kind="stable")]:
        rivals = (other for other in kept if other[5] == row[5])
        if row[4] > min_score and all(overlap(row[:4], r[:4]) <= max_overlap for r in rivals):
            kept.append(row)
    return np.array(kept[:most])


def rows_of(detections):
    return np.array([[*found.box, found.score, found.class_index] for found in detections])
