"""The models of each table."""

import os
from pathlib import Path

from .cases import Case, Model, Shape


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


def _large_model(name: str, source: str, size: int) -> Model:
    return Model(name, source, ((3, size, size),), is_heavy=True)


# Transformers, U-Nets and large detectors, each with the batch sizes that it is timed at.
LARGE_MODELS = {
    _large_model("yolo11n", "ultralytics", 640): (1, 32),
    _large_model("yolov8m", "ultralytics", 640): (16,),
    _large_model("vit_base_patch16_224", "timm", 224): (1, 64),
    _large_model("vit_large_patch14_clip_224", "timm", 224): (32,),
    _large_model("vit_small_patch14_dinov2", "timm", 518): (8,),
    _large_model("swin_tiny_patch4_window7_224", "timm", 224): (32,),
    _large_model("segformer", "transformers", 512): (8,),
    _large_model("depth_anything", "transformers", 518): (1,),
    _large_model("detr", "transformers", 640): (4,),
    _large_model("unet", "unet", 512): (4,),
    Model("unet3d", "unet", ((1, 96, 96, 96),), is_heavy=True): (1,),
}

# More of the same kinds, which no kernel was tuned on.
HELD_OUT_LARGE_MODELS = {
    _large_model("yolov9m", "ultralytics", 640): (8,),
    _large_model("vit_base_patch32_clip_448", "timm", 448): (32,),
    _large_model("vit_small_patch8_224", "timm", 224): (16,),
    _large_model("davit_tiny", "timm", 224): (32,),
    Model("unet3d_mri", "unet", ((4, 80, 80, 80),), is_heavy=True): (2,),
}
_BATCHES = LARGE_MODELS | HELD_OUT_LARGE_MODELS

_INT8_DETECTORS = ["yolox_nano", "ultraface_rfb320"]
_QUANTIZED_BY_ONNXRUNTIME = [
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    *_INT8_DETECTORS,
]

# Quantised models on a GPU, likewise.
QUANTIZED_BATCHES: dict[str, dict[str, tuple[int, ...]]] = {
    "own-int8": {"resnet18": (64,), "resnet50": (1, 64, 256), "yolov8m": (16,), "unet": (16,)},
    "int8": dict.fromkeys(_QUANTIZED_BY_ONNXRUNTIME, (1, 64)),
    "fp8": {"vit_base_patch16_224": (64,), "vit_large_patch14_clip_224": (32,)},
}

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

_TIMM_CLASSIFIERS = [
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0.ra_in1k",
]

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
    "tiers": ["resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0"],
    "large": [model.name for model in LARGE_MODELS],
    "held-out-large": [model.name for model in HELD_OUT_LARGE_MODELS],
    "large-cpu": [
        "vit_base_patch16_224",
        "vit_small_patch14_dinov2",
        "swin_tiny_patch4_window7_224",
        "unet3d",
    ],
    "int8": [*(f"timm.{name}" for name in _TIMM_CLASSIFIERS), *_INT8_DETECTORS],
    **{f"gpu-{name}": list(models) for name, models in QUANTIZED_BATCHES.items()},
    "deployed": list(_DEPLOYED_SHAPES),
}


def _find(name: str) -> Model:
    if name in _DEPLOYED_SHAPES:
        if "CONVOLT_TEST_DATA" not in os.environ:
            raise SystemExit(f"{name} is read from $CONVOLT_TEST_DATA/models, which is not set")
        path = Path(os.environ["CONVOLT_TEST_DATA"], "models", f"{name}.onnx")
        return Model(name, "file", _DEPLOYED_SHAPES[name], str(path))
    known = {model.name: model for model in (*CPU_MODELS, *HELD_OUT_MODELS, *_BATCHES)}
    source, _, name = name.partition(".") if "." in name else ("", "", name)
    if name in known and source in ("", known[name].source):
        return known[name]
    if source == "ultralytics":
        return _large_model(name, source, 640)
    return _image_model(name, source=source or "torchvision")


def select(names: list[str]) -> list[Model]:
    """Each name is a group, a model above, any torchvision classifier, or "timm." or
    "ultralytics." and a name."""
    members = [member for name in names for member in GROUPS.get(name, [name])]
    return [_find(name) for name in dict.fromkeys(members)]


def usual_cases(names: list[str], quantization: str = "") -> list[Case]:
    """Large and quantised models at their own batch sizes, and others at 1."""
    own = QUANTIZED_BATCHES.get(quantization, {})
    return [
        Case(model, batch, quantization=quantization)
        for model in select(names)
        for batch in own.get(model.name) or _BATCHES.get(model, (1,))
    ]
