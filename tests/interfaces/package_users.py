"""Programs that use other packages as their own docs say. check_packages.py runs them.

    python package_users.py PACKAGE build|onnxruntime|convolt [DEVICE]

`build` writes a package's models into the current folder. The others save what it gives.
"""

import pickle
import sys
from pathlib import Path

import numpy as np


def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise OSError(f"these tests are offline, and refuse {event}")


def export(model, path, shape, dynamic_axes=None, outputs=("output",)):
    import torch

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    names = {"input_names": ["input"], "output_names": [*outputs], "dynamic_axes": dynamic_axes}
    torch.onnx.export(model.eval(), torch.zeros(shape), path, dynamo=False, **names)


def stem(width, stride):
    from torch import nn

    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1), nn.PReLU(8), nn.Conv2d(8, width, stride // 2, stride // 2)
    )


YOLO_SIDE = 256
PHOTOS = ("bus.jpg", "zidane.jpg")


def build_ultralytics():
    import cv2
    import torch
    from ultralytics import ASSETS, YOLO
    from ultralytics.data.augment import LetterBox

    fit = LetterBox((YOLO_SIDE, YOLO_SIDE))
    photos = np.stack([fit(image=cv2.imread(str(ASSETS / name)))[..., ::-1] for name in PHOTOS])
    for name, dynamic in [("yolo11n", False), ("yolo26n", True)]:
        model = YOLO(f"{name}.yaml")
        # Untrained, the activations fade until every score is the same.
        for layer in model.model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
                torch.nn.init.constant_(layer.weight, 0.3)
            elif getattr(layer, "bias", None) is not None:
                layer.bias.data.clamp_(min=0)
        with torch.no_grad():
            model.model.train()(torch.tensor(photos).permute(0, 3, 1, 2) / 255)
        model.export(format="onnx", imgsz=YOLO_SIDE, dynamic=dynamic, simplify=False)


def use_ultralytics(device):
    from ultralytics import ASSETS, YOLO

    results = {}
    for name in ("yolo11n", "yolo26n"):
        model = YOLO(f"{name}.onnx", task="detect")
        for photo in PHOTOS:
            options = {"imgsz": YOLO_SIDE, "max_det": 5, "device": device}
            boxes = model(ASSETS / photo, **options)[0].boxes.cpu()
            results[f"{name} {photo} boxes"] = boxes.xyxy.numpy()
            results[f"{name} {photo} scores"] = boxes.conf.numpy()
        if device != "cpu":
            assert model.predictor.model.session.get_providers()[0] == "CUDAExecutionProvider"
            assert model.predictor.model.use_io_binding == (name == "yolo11n")

    Path("damaged.onnx").write_bytes(Path("yolo11n.onnx").read_bytes()[:9999])
    try:
        YOLO("damaged.onnx", task="detect")(ASSETS / "bus.jpg", device=device)
    except TypeError as error:
        results["refusal"] = "not a loadable ONNX model" in str(error)
    return results


def build_insightface():
    from torch import nn

    class Detector(nn.Module):
        """SCRFD's outputs: scores, boxes and landmarks, for two anchors at three strides."""

        def __init__(self):
            super().__init__()
            self.levels = nn.ModuleList(stem(2 * 15, stride) for stride in (8, 16, 32))

        def forward(self, x):
            maps = [level(x).permute(0, 2, 3, 1).reshape(-1, 15) for level in self.levels]
            scores = [(m[:, :1] * 4 - 2).sigmoid() for m in maps]
            return *scores, *(m[:, 1:5] + 2 for m in maps), *(m[:, 5:] * 8 for m in maps)

    outputs = [f"output{i}" for i in range(9)]
    axes = {"input": {2: "?", 3: "?"}} | {name: {0: f"{name} anchors"} for name in outputs}
    export(Detector(), "pack/detector.onnx", (1, 3, 64, 64), axes, outputs)
    for name, side, width in [("recogniser", 112, 512), ("age", 96, 3), ("landmarks", 192, 212)]:
        model = nn.Sequential(stem(4, 16), nn.Flatten(), nn.Linear(4 * (side // 16) ** 2, width))
        export(model, f"pack/{name}.onnx", (1, 3, side, side), {"input": {0: "batch"}})


def use_insightface(device):
    import insightface

    analysis = insightface.app.FaceAnalysis("pack")
    analysis.prepare(ctx_id=0, det_thresh=0.1, det_size=(256, 256))
    recogniser = analysis.models["recognition"]
    recogniser.session = pickle.loads(pickle.dumps(recogniser.session))
    faces = analysis.get(insightface.data.get_image("t1"), max_num=3)
    fields = ("bbox", "kps", "det_score", "embedding", "landmark_2d_106", "gender")
    return {field: [face[field] for face in faces] for field in fields}


def build_optimum():
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    config = transformers.ViTConfig(**sizes, num_attention_heads=4, num_labels=10)
    transformers.ViTForImageClassification(config).save_pretrained("vit")
    transformers.ViTImageProcessor().save_pretrained("vit")


def use_optimum(device):
    import torch
    import transformers
    from optimum.onnxruntime import ORTModelForImageClassification

    model = ORTModelForImageClassification.from_pretrained("vit", export=True)
    classify = transformers.pipeline("image-classification", model, image_processor="vit")
    answers = classify(page())
    model.use_io_binding = True
    pixels = torch.rand(3, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    return {
        "labels": [answer["label"] for answer in answers],
        "scores": [answer["score"] for answer in answers],
        "bound": model(pixel_values=pixels).logits.numpy(),
    }


def build_rembg():
    from torch import nn

    layers = stem(8, 4), nn.ReLU(), nn.Upsample(scale_factor=4, mode="bilinear")
    export(
        nn.Sequential(*layers, nn.Conv2d(8, 1, 3, 1, 1), nn.Sigmoid()),
        "u2net.onnx",
        (1, 3, 320, 320),
    )


def use_rembg(device):
    import rembg

    session = rembg.new_session("u2net_custom", model_path="u2net.onnx")
    return {"cut-out": np.asarray(rembg.remove(page(), session=session))}


def build_rapidocr():
    """It ships trained models."""


def use_rapidocr(device):
    from rapidocr import RapidOCR

    result = RapidOCR()(page())
    assert result.txts == tuple(TEXT.splitlines())
    return {"boxes": result.boxes, "scores": result.scores}


TEXT = "Convolution networks\nInvoice 40213, due in May"


def page():
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", (480, 400), "white")
    ImageDraw.Draw(image).text((20, 40), TEXT, "black", ImageFont.load_default(32), spacing=40)
    return image


def main(package, step, device="cpu"):
    sys.addaudithook(refuse_the_network)
    if step == "build":
        import torch

        torch.manual_seed(0)
        return globals()[f"build_{package}"]()
    if step == "convolt":
        import convolt

        convolt.install_as_onnxruntime()
    np.savez(step, **globals()[f"use_{package}"](device))
    assert (step == "convolt") != ("onnxruntime_pybind11" in Path("/proc/self/maps").read_text())


if __name__ == "__main__":
    main(*sys.argv[1:])
