"""The classic U-Net, for images and for volumes."""

from typing import Any

import torch
from torch import nn


class UNet(nn.Module):  # type: ignore[misc]
    """Images get BatchNorm and 64 to 512 channels; volumes get InstanceNorm and 32 to 256."""

    def __init__(self, channels: int, axes: int, classes: int = 4) -> None:
        super().__init__()
        conv, up, pool, norm, first = {
            2: (nn.Conv2d, nn.ConvTranspose2d, nn.MaxPool2d, nn.BatchNorm2d, 64),
            3: (nn.Conv3d, nn.ConvTranspose3d, nn.MaxPool3d, nn.InstanceNorm3d, 32),
        }[axes]

        def block(inputs: int, outputs: int) -> Any:
            layers = []
            for depth in (inputs, outputs):
                layers += [
                    conv(depth, outputs, 3, padding=1),
                    norm(outputs, affine=True),
                    nn.ReLU(),
                ]
            return nn.Sequential(*layers)

        widths = [first << level for level in range(4)]
        self.pool = pool(2)
        self.down = nn.ModuleList(map(block, [channels, *widths], widths))
        self.up = nn.ModuleList(up(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(block(2 * width, width) for width in widths[-2::-1])
        self.head = conv(first, classes, 1)

    def forward(self, image: Any) -> Any:
        features: list[Any] = []
        for block in self.down:
            features.append(block(self.pool(features[-1]) if features else image))
        x = features.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([features.pop(), up(x)], 1))
        return self.head(x)
