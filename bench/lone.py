"""Models of one operator, for the sweep. Nothing amortises their copies or changes of layout."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional


class _Quantize(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_: Any, x: Any, scale: Any, zero: Any) -> Any:
        limits = torch.iinfo(zero.dtype)
        steps = (x / scale.view(-1, 1, 1)).round() + zero.view(-1, 1, 1)
        return steps.clamp(limits.min, limits.max).to(zero.dtype)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("QuantizeLinear", *inputs)


class _Dequantize(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_: Any, x: Any, scale: Any, zero: Any) -> Any:
        return (x.float() - zero.view(-1, 1, 1)) * scale.view(-1, 1, 1)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("DequantizeLinear", *inputs)


class _Lone(nn.Module):  # type: ignore[misc]
    """An operator, and the constants that it may take, for images of this size."""

    def __init__(self, name: str, channels: int, width: int) -> None:
        super().__init__()
        self.function = OPERATORS[name][1]
        self.channels, self.width = channels, width
        constants = {
            "channel_order": torch.randperm(channels),
            "column_order": torch.randperm(width),
            "scale": torch.tensor(0.03),
            "scales": torch.rand(channels) / 30 + 0.02,
            "shifts": torch.randn(channels),
            "zero": torch.tensor(120, dtype=torch.uint8),
            "signed_zero": torch.tensor(-3, dtype=torch.int8),
            "zeros": torch.zeros(channels, dtype=torch.int8),
            "filters": torch.randn(channels, channels, 3, 3) / channels**0.5,
            "pointwise": torch.randn(channels, channels, 1, 1) / channels**0.5,
            "depthwise": torch.randn(channels, 1, 3, 3),
            "matrix": torch.randn(width, width) / width**0.5,
        }
        for title, constant in constants.items():
            self.register_buffer(title, constant)

    def forward(self, *inputs: Any) -> Any:
        return self.function(self, *inputs)


def _set_columns(constants: Any, *inputs: Any) -> Any:
    x, index, updates = (tensor.reshape(-1, constants.width) for tensor in inputs)
    rows = torch.arange(x.shape[0], device=x.device).view(-1, 1)
    return x.index_put((rows, index), updates).view_as(inputs[0])


_FLOAT = "float32"

# The kinds of each operator's inputs, as `Model.samples` draws them, and what it computes.
OPERATORS: dict[str, tuple[str, Callable[..., Any]]] = {
    "Add": ("float32 float32", lambda _, x, y: x + y),
    "Add of int32": ("int32 int32", lambda _, x, y: x + y),
    "ArgMax over channels": (_FLOAT, lambda _, x: x.argmax(1)),
    "ArgMax over columns": (_FLOAT, lambda _, x: x.argmax(3)),
    "AveragePool": (_FLOAT, lambda _, x: functional.avg_pool2d(x, 3, 1, 1)),
    "BatchNormalization": (_FLOAT, lambda c, x: functional.batch_norm(x, c.shifts, c.scales)),
    "Cast from uint8": ("uint8", lambda _, x: x.float()),
    "Cast to bool": ("levels", lambda _, x: x.bool()),
    "Cast to float16": (_FLOAT, lambda _, x: x.half()),
    "Cast to int32": ("levels", lambda _, x: x.int()),
    "Cast to int64": ("levels", lambda _, x: x.long()),
    "Cast to uint8": ("levels", lambda _, x: x.to(torch.uint8)),
    "Clip": (_FLOAT, lambda _, x: x.clamp(0, 6)),
    "Concat of channels": ("float32 float32", lambda _, x, y: torch.cat([x, y], 1)),
    "Concat of columns": ("float32 float32", lambda _, x, y: torch.cat([x, y], 3)),
    "Conv 1x1": (_FLOAT, lambda c, x: functional.conv2d(x, c.pointwise)),
    "Conv 3x3": (_FLOAT, lambda c, x: functional.conv2d(x, c.filters, padding=1)),
    "Conv, depthwise": (
        _FLOAT,
        lambda c, x: functional.conv2d(x, c.depthwise, padding=1, groups=c.channels),
    ),
    "CumSum": (_FLOAT, lambda _, x: x.cumsum(2)),
    "DequantizeLinear": ("uint8", lambda c, x: _Dequantize.apply(x, c.scale, c.zero)),
    "Gather of channels": (_FLOAT, lambda c, x: x.index_select(1, c.channel_order)),
    "Gather of columns": (_FLOAT, lambda c, x: x.index_select(3, c.column_order)),
    "GatherElements": ("float32 index", lambda _, x, index: x.gather(3, index)),
    "GlobalAveragePool": (_FLOAT, lambda _, x: functional.adaptive_avg_pool2d(x, 1)),
    "Greater": ("float32 float32", lambda _, x, y: x > y),
    "InstanceNormalization": (
        _FLOAT,
        lambda c, x: functional.instance_norm(x, weight=c.scales, bias=c.shifts),
    ),
    "LayerNormalization": (_FLOAT, lambda c, x: functional.layer_norm(x, [c.width])),
    "MatMul": (_FLOAT, lambda c, x: x @ c.matrix),
    "MaxPool": (_FLOAT, lambda _, x: functional.max_pool2d(x, 3, 2, 1)),
    "MaxPool 2x2": (_FLOAT, lambda _, x: functional.max_pool2d(x, 2)),
    "Pad": (_FLOAT, lambda _, x: functional.pad(x, (1, 2, 2, 1))),
    "Pad, reflect": (_FLOAT, lambda _, x: functional.pad(x, (3, 3, 3, 3), "reflect")),
    "Pad of uint8": ("uint8", lambda _, x: functional.pad(x, (1, 2, 2, 1))),
    "QuantizeLinear": (_FLOAT, lambda c, x: _Quantize.apply(x, c.scale, c.zero)),
    "QuantizeLinear to int8": (_FLOAT, lambda c, x: _Quantize.apply(x, c.scale, c.signed_zero)),
    "QuantizeLinear by channel": (_FLOAT, lambda c, x: _Quantize.apply(x, c.scales, c.zeros)),
    "ReduceMax over channels": (_FLOAT, lambda _, x: x.amax(1)),
    "ReduceSum over columns": (_FLOAT, lambda _, x: x.sum(3)),
    "Relu": (_FLOAT, lambda _, x: x.relu()),
    "Resize, linear": (_FLOAT, lambda _, x: functional.interpolate(x, None, 2, "bilinear")),
    "Resize, nearest": (_FLOAT, lambda _, x: functional.interpolate(x, None, 2)),
    "ScatterElements": ("float32 index float32", lambda _, x, i, y: x.scatter(3, i, y)),
    "ScatterElements, adding": ("float32 index float32", lambda _, x, i, y: x.scatter_add(3, i, y)),
    "ScatterND": ("float32 index float32", _set_columns),
    "Sigmoid": (_FLOAT, lambda _, x: x.sigmoid()),
    "Slice": (_FLOAT, lambda _, x: x[:, :, 1:-1, 1:-1].contiguous()),
    "Slice with steps": (_FLOAT, lambda _, x: x[:, :, ::2, ::2].contiguous()),
    "Softmax over channels": (_FLOAT, lambda _, x: x.softmax(1)),
    "Softmax over columns": (_FLOAT, lambda _, x: x.softmax(3)),
    "Tile": (_FLOAT, lambda _, x: x.repeat(1, 1, 2, 2)),
    "TopK of columns": (_FLOAT, lambda _, x: x.topk(5, 3)[0]),
    "TopK of an image": (_FLOAT, lambda _, x: x.flatten(1).topk(300)[0]),
    "Transpose to NHWC": (_FLOAT, lambda _, x: x.permute(0, 2, 3, 1).contiguous()),
    "Transpose of uint8 to NHWC": ("uint8", lambda _, x: x.permute(0, 2, 3, 1).contiguous()),
    "Transpose of uint8 to NCHW": ("uint8", lambda _, x: x.permute(0, 3, 1, 2).contiguous()),
    "Where": ("bool float32 float32", lambda _, mask, x, y: torch.where(mask, x, y)),
}


def build(name: str, shape: tuple[int, ...]) -> Any:
    return _Lone(name, shape[0], shape[-1])
