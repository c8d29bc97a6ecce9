"""Follows an object through frames, and prints its box in each.

    python track.py nanotrack_backbone.onnx nanotrack_head.onnx LEFT,TOP,RIGHT,BOTTOM FRAME...

The head slides the object's features over the frame's: a depthwise convolution whose weights
arrive at run time. The models are NanoTrack v3, from github.com/HonglinChu/SiamTrackers.
"""

import sys
from typing import Any

import numpy as np
from PIL import Image

import convolt

WINDOW = 255  # the side of the backbone's input
STRIDE = 16  # window pixels between the head's guesses
STEADINESS = 0.4  # how much a guess gains by lying near the last position


class Tracker:
    def __init__(self, backbone: str, head: str, frame: Image.Image, box: list[float]) -> None:
        preprocess = convolt.Preprocess(scale=1, model_order="bgr", antialias=False)
        self.backbone = convolt.InferenceSession(backbone, preprocess=preprocess)
        self.head = convolt.InferenceSession(head)
        corners = np.reshape(box, (2, 2))
        self.centre, self.size = corners.mean(0), corners[1] - corners[0]
        self.template = self._features(frame)[:, :, 4:12, 4:12]  # the object, less its surroundings

    def _side(self) -> int:
        """Of a square of the frame that holds the object, and room to move."""
        return round(2 * float(np.sqrt(np.prod(self.size + self.size.mean()))))

    def _features(self, frame: Image.Image) -> Any:
        side = self._side()
        left, top = np.rint(self.centre - side / 2)
        window = frame.crop((left, top, left + side, top + side))
        return self.backbone.run(None, {"input": window})[0]

    def update(self, frame: Image.Image) -> list[int]:
        feeds = {"input1": self.template, "input2": self._features(frame)}
        (logits,), (edges,) = self.head.run(None, feeds)
        likelihood = 1 / (1 + np.exp(logits[0] - logits[1]))
        taper = np.hanning(len(likelihood))
        scores = (1 - STEADINESS) * likelihood + STEADINESS * np.outer(taper, taper)
        row, column = np.unravel_index(scores.argmax(), scores.shape)

        zoom = self._side() / WINDOW
        before, after = edges[:, row, column].reshape(2, 2) * zoom
        guess = (np.array([column, row]) - len(scores) // 2) * STRIDE * zoom
        self.centre += guess + (after - before) / 2
        self.size += 0.3 * (before + after - self.size)
        return [round(x) for x in (*(self.centre - self.size / 2), *(self.centre + self.size / 2))]


def main(backbone: str, head: str, box: str, *paths: str) -> None:
    frames = (Image.open(path) for path in paths)
    tracker = Tracker(backbone, head, next(frames), [float(x) for x in box.split(",")])
    for frame in frames:
        print(*tracker.update(frame))


if __name__ == "__main__":
    if len(sys.argv) < 6:
        sys.exit(__doc__)
    main(*sys.argv[1:])
