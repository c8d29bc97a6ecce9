"""One operator in eager PyTorch and cuDNN, on channels-last fp16."""

from typing import Any

import torch
from torch.nn import functional

from ..operators import BATCH, INPUTS, Operator
from .pytorch import Replay


def _apply(op: Operator, x: Any, weight: Any) -> Any:
    match op.kind:
        case "conv" | "depthwise":
            window = (op.stride, op.padding, op.dilation, op.group_count)
            return functional.conv2d(x, weight, None, *window)
        case "max pool":
            return functional.max_pool2d(x, op.kernel, op.stride, op.padding)
        case "average pool":
            return functional.avg_pool2d(x, op.kernel, op.stride, op.padding)
        case "global average pool":
            return functional.adaptive_avg_pool2d(x, 1)
        case "concat":
            return torch.cat([x, x], 1)
    return functional.pad(x, (1, 1, 1, 1), op.kind.removesuffix(" pad"))


def _random(*shape: int) -> Any:
    values = torch.randn(shape, device="cuda", dtype=torch.float16)
    return values.to(memory_format=torch.channels_last)


class Copies(Replay):
    """Its run takes each of the inputs."""

    def error(self) -> None:
        """PyTorch's own operator is taken to be right."""

    def time(self) -> float:
        return super().time() / INPUTS


class Single(Copies):
    def __init__(self, op: Operator) -> None:
        inputs = [_random(BATCH, op.channels, op.size, op.size) for _ in range(INPUTS)]
        weight = _random(*op.weight_shape)

        def run() -> None:
            for x in inputs:
                _apply(op, x, weight)

        super().__init__(run)
