"""A small network around each family of operators, for the sweep."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

_REPEATS = 3


class _Around(nn.Module):  # type: ignore[misc]
    """Computes `function(layer, x)`."""

    def __init__(self, layer: Any, function: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self.layer = layer
        self.function = function

    def forward(self, x: Any) -> Any:
        return self.function(self.layer, x)


class _Shuffle(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("order", torch.randperm(channels))

    def forward(self, x: Any) -> Any:
        return x.index_select(1, self.order)


class _Attention(nn.Module):  # type: ignore[misc]
    """Over a signal's cells, with heads as wide as its channels. Every `step`th cell is a key."""

    def __init__(self, channels: int, step: int, heads: int = 3) -> None:
        super().__init__()
        self.step, self.heads = step, heads
        self.norm = nn.LayerNorm(channels)
        self.projections = nn.ModuleList(nn.Linear(channels, heads * channels) for _ in "qkv")
        self.mix = nn.Linear(heads * channels, channels)

    def forward(self, x: Any) -> Any:
        tokens = self.norm(x.transpose(1, 2))
        sources = (tokens, tokens[:, :: self.step], tokens[:, :: self.step])
        heads = (
            project(source).reshape(x.shape[0], source.shape[1], self.heads, -1).transpose(1, 2)
            for project, source in zip(self.projections, sources, strict=True)
        )
        mixed = nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return x + self.mix(mixed).transpose(1, 2)


def _channels_last(layer: Any, x: Any) -> Any:
    return x + layer(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _along_time(layer: Any, x: Any) -> Any:
    return layer(x.permute(2, 0, 1))[0].permute(1, 2, 0)


def _warped(layer: Any, x: Any) -> Any:
    grid = layer(x).permute(0, 2, 3, 1) * 0.02
    return x + nn.functional.grid_sample(x, grid, align_corners=False)


def _block(family: str, c: int, kernel: int, conv: Any) -> list[Any]:
    """Layers that keep the shape of `c` channels."""
    half = kernel // 2
    shrink = conv(c, c, 3, 2, 1, groups=c)
    blocks: dict[str, Callable[[], list[Any]]] = {
        "conv": lambda: [conv(c, c, kernel, padding=half), nn.ReLU()],
        "pointwise": lambda: [conv(c, 2 * c + 1, 1), nn.SiLU(), conv(2 * c + 1, c, 1)],
        "grouped": lambda: [
            conv(c, 4 * c, 1),
            conv(4 * c, 4 * c, 3, 1, 1, groups=4),
            nn.ReLU(),
            conv(4 * c, c, 1),
        ],
        "depthwise": lambda: [conv(c, c, kernel, padding=half, groups=c), nn.Hardswish()],
        "dilated": lambda: [conv(c, c, 3, padding=half + 1, dilation=half + 1), nn.LeakyReLU()],
        "transposed": lambda: [shrink, nn.ConvTranspose2d(c, c, 4, 2, 1), nn.ReLU()],
        "max pool": lambda: [nn.MaxPool2d(kernel, 1, half)],
        "average pool": lambda: [nn.AvgPool2d(kernel, 1, half)],
        "pad": lambda: [nn.ReflectionPad2d(half), conv(c, c, kernel, groups=c)],
        "nearest resize": lambda: [shrink, nn.Upsample(scale_factor=2)],
        "linear resize": lambda: [shrink, nn.Upsample(scale_factor=2, mode="bilinear")],
        "pixel shuffle": lambda: [shrink, conv(c, 4 * c, 1), nn.PixelShuffle(2)],
        "concat": lambda: [
            _Around(conv(c, c, 1), lambda f, x: torch.cat([x, f(x).relu()], 1)),
            conv(2 * c, c, 1),
        ],
        "reduction": lambda: [
            _Around(conv(c, c, 1), lambda f, x: x * f(x.mean((2, 3), True)).sigmoid())
        ],
        "group norm": lambda: [nn.GroupNorm(1, c), nn.GELU(), nn.InstanceNorm2d(c, affine=True)],
        "softmax": lambda: [_Around(nn.Softmax(1), lambda f, x: x + f(x))],
        "mlp": lambda: [
            _Around(
                nn.Sequential(nn.LayerNorm(c), nn.Linear(c, 4 * c), nn.GELU(), nn.Linear(4 * c, c)),
                _channels_last,
            )
        ],
        "attention": lambda: [_Attention(c, 1)],
        "cross-attention": lambda: [_Attention(c, 4)],
        "lstm": lambda: [_Around(nn.LSTM(c, c), _along_time)],
        "gru": lambda: [_Around(nn.GRU(c, c), _along_time)],
        "grid sample": lambda: [_Around(conv(c, 2, 1), _warped)],
        "gather": lambda: [_Around(_Shuffle(c), lambda f, x: x + f(x))],
        "top k": lambda: [_Around(None, lambda _, x: x - x.topk(3, 1)[0].mean(1, True))],
        "running sum": lambda: [_Around(None, lambda _, x: x + x.cumsum(3) / 1000)],
        "elementwise": lambda: [
            _Around(nn.PReLU(c), lambda f, x: f(x) + x.tanh() * (-x.abs()).exp())
        ],
    }
    return blocks[family]()


def build(family: str, channels: int, kernel: int, rank: int) -> Any:
    """Narrow ends keep the conversions at the model's edge from counting for much."""
    conv = getattr(nn, f"Conv{rank}d")
    body = [layer for _ in range(_REPEATS) for layer in _block(family, channels, kernel, conv)]
    return nn.Sequential(conv(3, channels, 1), *body, conv(channels, 2, 1))
