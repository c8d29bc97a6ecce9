"""Builds PyTorch models with seeded weights under which every layer affects the result."""

import importlib
import json
from typing import Any

import torch
import torchvision

from . import layers, lone
from .cases import Model
from .unet import UNet

_OPTIONS: dict[str, dict[str, Any]] = {
    "googlenet": {"aux_logits": False, "init_weights": False},
    "inception_v3": {"aux_logits": False, "init_weights": False},
    "lraspp_mobilenet_v3_large": {"weights_backbone": None},
    "deeplabv3_mobilenet_v3_large": {"weights_backbone": None},
}
_BATCH_NORM = torch.nn.modules.batchnorm._BatchNorm

# The family, its settings, the task, and the main output.
_TRANSFORMERS: dict[str, tuple[str, dict[str, Any], str, str]] = {
    "segformer": ("Segformer", {"num_labels": 150}, "ForSemanticSegmentation", "logits"),
    "depth_anything": ("DepthAnything", {}, "ForDepthEstimation", "predicted_depth"),
    "detr": ("Detr", {"use_pretrained_backbone": False}, "ForObjectDetection", "logits"),
}


class _MainOutput(torch.nn.Module):  # type: ignore[misc]
    """Picks one of the things that a network returns."""

    def __init__(self, network: Any, key: str | int) -> None:
        super().__init__()
        self.network, self.key = network, key

    def forward(self, image: Any) -> Any:
        return self.network(image)[self.key]


def _construct(model: Model) -> Any:
    match model.source:
        case "layer":
            return layers.build(**json.loads(model.recipe))
        case "lone":
            return lone.build(model.recipe, model.shapes[0])
        case "unet":
            return UNet(model.shapes[0][0], axes=len(model.shapes[0]) - 1)
        case "timm":
            import timm

            return timm.create_model(model.recipe or model.name)
        case "ultralytics":
            tasks = importlib.import_module("ultralytics.nn.tasks")
            return _MainOutput(tasks.DetectionModel(f"{model.name}.yaml", verbose=False), 0)
        case "transformers":
            transformers = importlib.import_module("transformers")
            family, settings, task, output = _TRANSFORMERS[model.name]
            configuration = getattr(transformers, f"{family}Config")(**settings)
            return _MainOutput(getattr(transformers, family + task)(configuration), output)
    network = torchvision.models.get_model(model.name, **_OPTIONS.get(model.name, {}))
    return _MainOutput(network, "out") if "segmentation" in type(network).__module__ else network


def _wake_residual_branches(network: Any) -> None:
    """Some scales start at or near zero, which would hide any error in their branch."""
    for name, parameter in network.named_parameters():
        is_scale = name.endswith(("weight", "scale", "gamma"))
        if is_scale and parameter.abs().max() < 1e-4:
            parameter.uniform_(0.1, 0.3)


def _keep_the_scale(network: Any) -> None:
    """Many convolutions with small weights would leave a result too small for fp16."""
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight, nonlinearity="linear")


def _fit_batch_norms(network: Any, samples: Any) -> None:
    """Without statistics that fit, activations fade to zero, and any output would pass."""
    norms = [module for module in network.modules() if isinstance(module, _BATCH_NORM)]
    for norm in norms:
        norm.momentum = 1.0
        norm.training = True
    if norms:
        network(samples)
    network.eval()


def build(model: Model) -> Any:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network = _construct(model).eval().requires_grad_(False)
    _wake_residual_branches(network)
    if model.name == "depth_anything":
        _keep_the_scale(network)
    _fit_batch_norms(network, torch.from_numpy(model.samples()[0]))
    return network
