"""Trains the demo's network on shapes that it draws, and writes the other files of this folder.

python examples/demo/train.py
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

SIDE = 32
# Each shape is a ring of points around a centre, at these distances in turn.
OUTLINES = {
    "circle": [0.9] * 40,
    "cross": [1.0, 1.0, 0.35] * 4,
    "square": [1.0] * 4,
    "star": [1.0, 0.45] * 5,
    "triangle": [1.0] * 3,
}


def draw(shape: str, side: int, rng: np.random.Generator) -> Image.Image:
    paper = rng.integers(0, 256, 3)
    ink = (paper + rng.integers(70, 186, 3)) % 256
    large = 3 * side
    distances = np.array(OUTLINES[shape]) * rng.uniform(0.28, 0.42) * large
    angles = rng.uniform(0, math.tau) + np.linspace(0, math.tau, len(distances), endpoint=False)
    x, y = rng.uniform(0.43, 0.57, 2) * large
    points = zip(x + distances * np.cos(angles), y + distances * np.sin(angles), strict=True)
    image = Image.new("RGB", (large, large), tuple(paper.tolist()))
    ImageDraw.Draw(image).polygon(list(points), fill=tuple(ink.tolist()))
    return image.reduce(3)


def make_data(count: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Gain, offset and noise vary, so that the network takes any usual normalisation."""
    classes = rng.integers(0, len(OUTLINES), count)
    pixels = np.array([draw(list(OUTLINES)[index], SIDE, rng) for index in classes]) / 255
    gain, offset = rng.uniform(0, 1, (2, count, 1, 1, 1))
    pixels = (pixels + rng.normal(0, 0.01, pixels.shape) - offset * 0.6) * (0.8 + 4 * gain)
    return torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2), torch.tensor(classes)


def conv(inputs: int, outputs: int, kernel: int, **options: int) -> Any:
    layer = nn.Conv2d(inputs, outputs, kernel, bias=False, **options)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


def separable(inputs: int, outputs: int) -> Any:
    depthwise = conv(inputs, inputs, 3, padding=1, groups=inputs)
    return nn.Sequential(depthwise, conv(inputs, outputs, 1))


class Network(nn.Module):  # type: ignore[misc]
    """Padding, convolution, depthwise convolution, pooling and concatenation."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.ReflectionPad2d(1), conv(3, 16, 3, stride=2))
        self.branches = nn.ModuleList([conv(16, 16, 3, padding=1), separable(16, 16)])
        self.body = nn.Sequential(
            nn.MaxPool2d(2), separable(32, 48), nn.AvgPool2d(2), conv(48, 48, 3, padding=1)
        )
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, len(OUTLINES))
        )

    def forward(self, image: Any) -> Any:
        features = self.stem(image)
        return self.head(self.body(torch.cat([branch(features) for branch in self.branches], 1)))


def train(network: Any, images: Any, classes: Any, steps: int = 900) -> None:
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(images), (48,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(images[batch]), classes[batch]).backward()
        optimiser.step()
        schedule.step()
    network.eval()


def export(network: Any, path: Path) -> None:
    torch.onnx.export(
        nn.Sequential(network, nn.Softmax(1)).eval(),
        (torch.zeros(1, 3, SIDE, SIDE),),
        path,
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        dynamo=False,
    )


def main() -> None:
    folder = Path(__file__).parent
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    network = Network()
    train(network, *make_data(12000, rng))
    images, classes = make_data(1000, rng)
    accuracy = (network(images).argmax(1) == classes).float().mean()
    print(f"{accuracy:.1%} right on 1000 new images")

    export(network, folder / "shapes.onnx")
    (folder / "labels.txt").write_text("".join(f"{shape}\n" for shape in OUTLINES))
    (folder / "images").mkdir(exist_ok=True)
    for shape in OUTLINES:
        draw(shape, 96, rng).save(folder / "images" / f"{shape}.png")


if __name__ == "__main__":
    main()
