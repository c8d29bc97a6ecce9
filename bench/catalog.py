"""The models of each table."""

import os
from pathlib import Path

from .cases import Model, Shape


def _image_model(name: str, size: int = 224, source: str = "torchvision") -> Model:
    return Model(name, source, ((3, size, size),))


CPU_MODELS = [
    _image_model("resnet18"),
    _image_model("resnet50"),
    _image_model("mobilenet_v2"),
    _image_model("mobilenet_v3_large"),
    _image_model("efficientnet_b0"),
    _image_model("squeezenet1_1"),
    _image_model("shufflenet_v2_x1_0"),
    _image_model("googlenet"),
    _image_model("inception_v3", 299),
    _image_model("densenet121"),
    _image_model("convnext_tiny"),
    _image_model("regnet_y_800mf"),
    _image_model("lraspp_mobilenet_v3_large", 512),
]

HELD_OUT_MODELS = [
    _image_model("resnext50_32x4d"),
    _image_model("densenet121"),
    _image_model("deeplabv3_mobilenet_v3_large", 512),
    _image_model("rexnet_100", source="timm"),
    _image_model("mobilenetv4_conv_medium", source="timm"),
]

_DEPLOYED_SHAPES: dict[str, tuple[Shape, ...]] = {
    "ultraface_rfb320": ((3, 240, 320),),
    "yunet_n_dynamic": ((3, 320, 320),),
    "yolox_nano": ((3, 416, 416),),
    "ppocr_v3_det": ((3, 160, 448),),
    "ppocr_v2_cls": ((3, 48, 192),),
    "ppocr_v2_rec_en": ((3, 32, 100),),
    "nanotrack_v3_backbone": ((3, 255, 255),),
    "nanotrack_v3_head": ((96, 8, 8), (96, 16, 16)),
}

GROUPS = {
    "cpu": [model.name for model in CPU_MODELS],
    "gpu": [
        "resnet18",
        "resnet50",
        "mobilenet_v2",
        "efficientnet_b0",
        "squeezenet1_1",
        "googlenet",
        "convnext_tiny",
    ],
    "gpu-fp32": ["resnet50", "mobilenet_v2", "efficientnet_b0"],
    "held-out": [model.name for model in HELD_OUT_MODELS],
    "deployed": list(_DEPLOYED_SHAPES),
}


def _find(name: str) -> Model:
    if name in _DEPLOYED_SHAPES:
        if "CONVOLT_TEST_DATA" not in os.environ:
            raise SystemExit(f"{name} is read from $CONVOLT_TEST_DATA/models, which is not set")
        path = Path(os.environ["CONVOLT_TEST_DATA"], "models", f"{name}.onnx")
        return Model(name, "file", _DEPLOYED_SHAPES[name], str(path))
    if name.startswith("timm."):
        return _image_model(name.removeprefix("timm."), source="timm")
    known = {model.name: model for model in CPU_MODELS + HELD_OUT_MODELS}
    return known.get(name) or _image_model(name)


def select(names: list[str]) -> list[Model]:
    """Each name is a group, a model above, any torchvision classifier, or "timm." and a name."""
    members = [member for name in names for member in GROUPS.get(name, [name])]
    return [_find(name) for name in dict.fromkeys(members)]
