"""Boxes agree with those that the ultralytics package finds with its own exports."""

import numpy as np
import pytest
from PIL import Image

import convolt

from .common import noise
from .detectors import rows_of

SIDE = 128
EXPORTS = {
    "raw": ("yolo11n.yaml", {}),
    "open sizes": ("yolov8n.yaml", {"dynamic": True}),
    "end to end": ("yolo26n.yaml", {"nms": False}),
    "suppressing": ("yolov8n.yaml", {"nms": True, "conf": 0.01}),
    "keypoints": ("yolov8n-pose.yaml", {}),
}

pytestmark = pytest.mark.xdist_group("ultralytics")


@pytest.fixture(scope="module")
def ultralytics(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_CONFIG_DIR", str(tmp_path_factory.mktemp("settings")))
        patch.setenv("YOLO_OFFLINE", "true")
        patch.setenv("YOLO_AUTOINSTALL", "false")
        patch.setattr(Image, "open", Image.open)  # the import replaces it
        return pytest.importorskip("ultralytics")


def enliven(network, rng):
    """An untrained network ignores its input until its norms have seen some."""
    import torch

    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.data.fill_(0.5)
            module.bias.data.fill_(1.0)  # where the activation is gentle
        elif isinstance(module, torch.nn.Conv2d) and module.bias is not None:
            module.weight.data *= 3
            module.bias.data.fill_(-3.0 if module.bias.data[0] < 0 else 0.5)  # scores, or sizes
    images = rng.random((4, 3, SIDE, SIDE), np.float32)
    images[0, :, :40] = images[1, ..., :30] = 114 / 255
    with torch.no_grad():
        network.train()(torch.from_numpy(images))


@pytest.fixture(scope="module", params=EXPORTS)
def export(request, ultralytics, tmp_path_factory):
    import torch

    torch.manual_seed(0)
    architecture, options = EXPORTS[request.param]
    model = ultralytics.YOLO(architecture)
    enliven(model.model, np.random.default_rng(0))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("export"))
        return folder / model.export(format="onnx", imgsz=SIDE, simplify=False, **options)


def test_boxes_agree(device, ultralytics, export, rng):
    if device.emulated or device.name == "reference" or device.precision != "fp32":
        pytest.skip("near ties need fp32, and the model a real device")
    theirs = ultralytics.YOLO(export)
    for shape in [(SIDE, 75), (50, SIDE)]:
        # Halving this rounds nothing, so OpenCV's 8-bit result is ours.
        image = noise(rng, *shape, 3).repeat(2, 0).repeat(2, 1)
        (result,) = theirs(image, conf=0.01, max_det=40, imgsz=SIDE, device="cpu", verbose=False)
        options = {"min_score": 0.01, "max_detections": 40, "pixels": "bgr"}
        found = convolt.Detector(export, device.name, **options)(image)
        expected = result.boxes.data.numpy()
        assert len(found) == len(expected) >= 10
        gaps = np.abs(rows_of(found)[:, None] - expected) / [0.05, 0.05, 0.05, 0.05, 1e-4, 0.5]
        assert gaps.max(2).min(0).max() <= 1
        assert all(each.label == result.names[each.class_index] for each in found)
