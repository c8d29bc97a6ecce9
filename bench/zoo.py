"""Builds PyTorch models with seeded weights under which every layer affects the result."""

import json
from typing import Any

import torch
import torchvision

from . import layers
from .cases import Model, draw_samples

_OPTIONS: dict[str, dict[str, Any]] = {
    "googlenet": {"aux_logits": False, "init_weights": False},
    "inception_v3": {"aux_logits": False, "init_weights": False},
    "lraspp_mobilenet_v3_large": {"weights_backbone": None},
    "deeplabv3_mobilenet_v3_large": {"weights_backbone": None},
}
_BATCH_NORM = torch.nn.modules.batchnorm._BatchNorm


class _MainOutput(torch.nn.Module):  # type: ignore[misc]
    """Unwraps the dictionary that a segmentation network returns."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Any) -> Any:
        return self.network(image)["out"]


def _construct(model: Model) -> Any:
    if model.source == "layer":
        return layers.build(**json.loads(model.recipe))
    if model.source == "timm":
        import timm

        return timm.create_model(model.recipe or model.name)
    network = torchvision.models.get_model(model.name, **_OPTIONS.get(model.name, {}))
    return _MainOutput(network) if "segmentation" in type(network).__module__ else network


def _wake_residual_branches(network: Any) -> None:
    """Some scales start at or near zero, which would hide any error in their branch."""
    for name, parameter in network.named_parameters():
        is_scale = name.endswith(("weight", "scale", "gamma"))
        if is_scale and parameter.abs().max() < 1e-4:
            parameter.uniform_(0.1, 0.3)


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
    _fit_batch_norms(network, torch.from_numpy(draw_samples(model.shapes[0])))
    return network
