"""From a 1080p frame on the device to boxes on the host, beside the ultralytics package.

PYTHONPATH=build/python python -m bench.detect MODEL.onnx PHOTO [--device cuda --precision fp16]
"""

import argparse
import importlib
import os
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

import convolt

USUAL_BOXES = 20


def _report(name: str, work: Callable[[], object]) -> None:
    work()
    timer = timeit.Timer(work)
    calls = max(1, int(0.03 / timer.timeit(1)))
    print(f"{min(timer.repeat(5, calls)) / calls * 1e3:9.3f} ms  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a detector with one input, of a fixed size")
    parser.add_argument("photo")
    parser.add_argument("--family")
    parser.add_argument("--min-score", type=float)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    arguments = parser.parse_args()
    opening = (arguments.model, arguments.device, arguments.precision)

    photo = Image.open(arguments.photo).convert("RGB").resize((1920, 1080))
    bgr, yuv = np.asarray(photo)[..., ::-1].copy(), np.asarray(photo.convert("YCbCr"))
    nv12 = np.vstack([yuv[..., 0], yuv[::2, ::2, 1:].reshape(540, 1920)])
    session = convolt.InferenceSession(*opening)
    for pixels, frame in {"bgr": bgr, "nv12": nv12}.items():
        detector = partial(
            convolt.Detector, *opening, family=arguments.family, pixels=pixels, yuv="bt601-full"
        )
        resident, usual = session.to_device(frame), detector(min_score=arguments.min_score)
        found = usual(resident)
        _report(f"Convolt, {pixels}, {len(found)} boxes", partial(usual, resident))
        if len(found) > USUAL_BOXES:  # as an untrained model gives
            fewer = partial(
                detector(min_score=arguments.min_score, max_detections=USUAL_BOXES), resident
            )
            _report(f"Convolt, {pixels}, {len(fewer())} boxes", fewer)

    feeds = {session.get_inputs()[0].name: session.preprocess(bgr)}
    wait = partial(session.to_device, np.zeros(1, np.uint8))
    _report("the model alone", lambda: (session.run(None, feeds), np.asarray(wait())))
    if not arguments.family and session.device == "cpu":
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
        predict = partial(importlib.import_module("ultralytics").YOLO(arguments.model), bgr)
        _report(f"ultralytics on ONNX Runtime, {len(predict()[0])} boxes", predict)


if __name__ == "__main__":
    main()
