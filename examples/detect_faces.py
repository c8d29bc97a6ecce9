"""Finds the faces in a photo, prints their boxes and draws them.

    python detect_faces.py version-RFB-320.onnx photo.jpg boxes.png

The model is from github.com/Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB.
"""

import sys
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

import convolt

Array = NDArray[np.float32]
LEAST_SCORE = 0.7
MOST_OVERLAP = 0.3


def distinct(boxes: Array, scores: Array) -> Iterator[Array]:
    """Non-maximum suppression. A box is left, top, right and bottom."""
    boxes = boxes[np.argsort(-scores)]
    while len(boxes):
        best = boxes[0]
        yield best
        sides = np.minimum(boxes[:, 2:], best[2:]) - np.maximum(boxes[:, :2], best[:2])
        shared = sides.clip(0).prod(1)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        boxes = boxes[1:][(shared < MOST_OVERLAP * (areas + areas[0] - shared))[1:]]


def main(model: str, photo_path: str, result_path: str) -> None:
    preprocess = convolt.Preprocess(scale=1, mean=127, std=128)
    session = convolt.InferenceSession(model, preprocess=preprocess)
    photo = ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB")
    scores, boxes = session.run(["scores", "boxes"], {"input": photo})

    likely = scores[0, :, 1] > LEAST_SCORE
    for box in distinct(boxes[0, likely], scores[0, likely, 1]):
        corners = np.rint(box * (photo.size * 2)).astype(int).tolist()
        print(*corners)
        ImageDraw.Draw(photo).rectangle(corners, outline="lime", width=3)
    photo.save(result_path)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
