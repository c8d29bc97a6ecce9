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

import convolt


def _report(name: str, work: Callable[[], object]) -> None:
    work()
    timer = timeit.Timer(work)
    calls, _ = timer.autorange()
    print(f"{min(timer.repeat(5, calls)) / calls * 1e3:9.3f} ms  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a detector with one input, of a fixed size")
    parser.add_argument("photo")
    parser.add_argument("--family")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    arguments = parser.parse_args()
    opening = (arguments.model, arguments.device, arguments.precision)

    cv2 = importlib.import_module("cv2")
    bgr = cv2.resize(cv2.imread(arguments.photo), (1920, 1080))
    i420 = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
    nv12 = np.vstack([i420[:1080], i420[1080:].reshape(2, -1).T.reshape(540, 1920)])
    session = convolt.InferenceSession(*opening)
    for pixels, frame in {"bgr": bgr, "nv12": nv12}.items():
        detector = convolt.Detector(*opening, family=arguments.family, pixels=pixels)
        detect = partial(detector, session.to_device(frame))
        _report(f"Convolt, {pixels}, {len(detect())} boxes", detect)

    feeds = {session.get_inputs()[0].name: session.preprocess(bgr)}
    wait = partial(session.to_device, np.zeros(1, np.uint8))
    _report("the model alone", lambda: (session.run(None, feeds), np.asarray(wait())))
    if not arguments.family and session.device == "cpu":
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
        predict = partial(importlib.import_module("ultralytics").YOLO(arguments.model), bgr)
        _report(f"ultralytics on ONNX Runtime, {len(predict()[0])} boxes", predict)


if __name__ == "__main__":
    main()
