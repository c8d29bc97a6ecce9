"""Single operators in fp16. Those on images have a batch of 64."""

import math
from dataclasses import dataclass
from typing import ClassVar

BATCH = 64
INPUTS = 8  # taken in turn, so that they do not stay in the cache


@dataclass(frozen=True)
class Operator:
    family: ClassVar = "operator"  # ends the names of its engines

    kind: str
    channels: int
    size: int
    kernel: int = 1
    stride: int = 1
    filters: int = 0  # for an ordinary convolution
    groups: int = 1
    dilation: int = 1
    fed: bool = False  # the weights are an input of the model

    @property
    def padding(self) -> int:
        return self.kernel // 2 * self.dilation

    @property
    def group_count(self) -> int:
        return self.channels if self.kind == "depthwise" else self.groups

    @property
    def weight_shape(self) -> tuple[int, ...]:
        filters = self.filters or self.channels
        return (filters, self.channels // self.group_count, self.kernel, self.kernel)

    @property
    def output_values(self) -> int:
        size = (self.size - 1) // self.stride + 1
        if self.kind.endswith("pad"):
            size += 2
        if self.kind == "global average pool":
            size = 1
        channels = 2 * self.channels if self.kind == "concat" else self.filters or self.channels
        return BATCH * channels * size * size

    @property
    def arithmetic(self) -> int:
        has_weights = self.kind in ("conv", "depthwise")
        return 2 * self.output_values * math.prod(self.weight_shape[1:]) * has_weights

    @property
    def bytes(self) -> int:
        return 2 * (BATCH * self.channels * self.size**2 + self.output_values)

    def __str__(self) -> str:
        has_window = self.kind in ("conv", "depthwise", "max pool", "average pool")
        parts = [
            (self.kind, True),
            (f" {self.kernel}x{self.kernel}", has_window),
            (f"/{self.stride}", self.stride > 1),
            (f" to {self.filters}", self.filters > 0),
            (f", {self.groups} groups", self.groups > 1),
            (f", dilation {self.dilation}", self.dilation > 1),
            (f" on {self.channels}x{self.size}x{self.size}", True),
            (", run-time weights", self.fed),
        ]
        return "".join(text for text, shown in parts if shown)


@dataclass(frozen=True)
class Attention:
    family: ClassVar = "attention"

    batch: int
    heads: int
    tokens: int
    channels: int = 64
    fed: bool = False

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.batch, self.tokens, 3, self.heads, self.channels)

    @property
    def arithmetic(self) -> int:
        return 4 * self.batch * self.heads * self.tokens**2 * self.channels

    @property
    def bytes(self) -> int:
        return 2 * 4 * self.batch * self.heads * self.tokens * self.channels

    def __str__(self) -> str:
        return f"attention, batch {self.batch}, {self.heads} heads of {self.tokens}x{self.channels}"


OPERATORS: list[Operator | Attention] = [
    Operator("conv", 3, 224, 7, 2, filters=64),
    Operator("conv", 3, 224, 3, 2, filters=32),
    Operator("conv", 64, 56, 3, filters=64),
    Operator("conv", 256, 14, 3, filters=256),
    Operator("conv", 512, 7, 3, filters=512),
    Operator("conv", 128, 56, 3, filters=128, groups=32),
    Operator("conv", 64, 56, filters=256),
    Operator("conv", 1024, 14, filters=256),
    Operator("conv", 24, 56, filters=144),
    Operator("conv", 58, 28, filters=58),
    Operator("depthwise", 144, 56, 3),
    Operator("depthwise", 144, 56, 3, fed=True),
    Operator("depthwise", 96, 112, 3, 2),
    Operator("depthwise", 240, 28, 5),
    Operator("depthwise", 240, 28, 5, fed=True),
    Operator("depthwise", 96, 56, 7),
    Operator("depthwise", 960, 32, 5, dilation=2),
    Operator("max pool", 64, 112, 3, 2),
    Operator("max pool", 256, 20, 5),
    Operator("average pool", 288, 35, 3),
    Operator("global average pool", 144, 56),
    Operator("constant pad", 64, 112),
    Operator("reflect pad", 64, 112),
    Operator("concat", 128, 56),
    Attention(8, 6, 1370),
    Attention(64, 12, 197),
    Attention(1, 12, 4096),
]
