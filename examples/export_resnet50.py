"""Writes a pretrained ResNet-50 as resnet50.onnx, and its class names as classes.txt.

    pip install timm onnx
    python examples/export_resnet50.py
    convolt run resnet50.onnx cat.jpg --imagenet --labels classes.txt

The weights are timm/resnet50.a1_in1k (Wightman, Touvron and Jegou; Apache-2.0), from Hugging Face.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
from onnx import helper, numpy_helper


def export(path: Path) -> None:
    torch.onnx.export(
        timm.create_model("resnet50.a1_in1k", pretrained=True).eval(),
        (torch.zeros(1, 3, 224, 224),),
        path,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        do_constant_folding=False,  # keeps each weight under its PyTorch name
        dynamo=False,
    )


def store_as_half(path: Path) -> None:
    """Rounds the filters and the classifier to fp16. The model still computes in float32."""
    model = onnx.load(path)
    for weights in model.graph.initializer:
        if len(weights.dims) > 1:
            name, stored = weights.name, f"{weights.name}.fp16"
            rounded = numpy_helper.to_array(weights).astype(np.float16)
            weights.CopyFrom(numpy_helper.from_array(rounded, stored))
            cast = helper.make_node("Cast", [stored], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="where to write")
    parser.add_argument("--fp16-weights", action="store_true", help="halve the file's size")
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    export(arguments.folder / "resnet50.onnx")
    if arguments.fp16_weights:
        store_as_half(arguments.folder / "resnet50.onnx")
    classes = timm.data.ImageNetInfo()
    names = (classes.index_to_description(index) for index in range(classes.num_classes()))
    (arguments.folder / "classes.txt").write_text("\n".join(names) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
