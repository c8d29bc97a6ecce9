"""Labels a folder of photos with an ImageNet model, on a Ray cluster, as JSON lines.

    python label_folder.py resnet50.onnx classes.txt photos/ results/

It joins the cluster that runs here, or the one in RAY_ADDRESS. Every node must reach both folders.
"""

import sys
from pathlib import Path
from typing import Any

import ray

import convolt
import convolt.ray


def main(model_path: str, labels_path: str, photos: str, results: str) -> None:
    ray.init(address="auto")
    model = Path(model_path).read_bytes()
    labels = Path(labels_path).read_text(encoding="utf-8-sig").splitlines()
    ports = convolt.InferenceSession(model, device="cpu")
    image, scores = ports.get_inputs()[0].name, ports.get_outputs()[0].name

    def name_class(row: dict[str, Any]) -> dict[str, str]:
        return {"path": row["path"], "label": labels[row[scores].argmax()]}

    gpus, cpus = (int(ray.cluster_resources().get(kind, 0)) for kind in ("GPU", "CPU"))
    files = ray.data.read_binary_files(
        photos, include_paths=True, file_extensions=["jpg", "jpeg", "png"]
    )
    files.map_batches(
        convolt.ray.Predictor,
        fn_constructor_args=(ray.put(model),),
        fn_constructor_kwargs={"columns": {image: "bytes"}, "preprocess": convolt.IMAGENET},
        compute=ray.data.ActorPoolStrategy(size=gpus or max(cpus // 2, 1)),
        num_gpus=1 if gpus else 0,
        batch_size=64,
    ).map(name_class).write_json(str(Path(results).absolute()))


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
