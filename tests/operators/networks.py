"""Small networks with the structure, and so the operators, of deployed vision models."""

import torch
import torchvision
from torch import nn
from torch.nn import functional as F
from torchvision.models import resnet


def conv(inputs, outputs, kernel=1, stride=1, groups=1, activation=nn.SiLU):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


def doubled(x):
    return F.interpolate(x, scale_factor=2.0, mode="nearest")


def cell_centres(feature):
    """[height * width, 2] as (x, y)."""
    rows, columns = (torch.arange(size, dtype=feature.dtype) + 0.5 for size in feature.shape[2:])
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1], -1).reshape(-1, 2)


class SplitBlock(nn.Module):
    """Half of the channels pass through `inner`, and every stage is joined."""

    def __init__(self, inputs, outputs, inner=None):
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = conv(inputs, outputs), conv(3 * half, outputs)
        self.inner = inner or nn.Sequential(conv(half, half // 2, 3), conv(half // 2, half, 3))

    def forward(self, x):
        kept, changed = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([kept, changed, changed + self.inner(changed)], 1))


class PoolPyramid(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.enter, self.leave = conv(channels, channels // 2), conv(2 * channels, channels)

    def forward(self, x):
        levels = [self.enter(x)]
        for _ in range(3):
            levels.append(F.max_pool2d(levels[-1], 5, 1, 2))
        return self.leave(torch.cat(levels, 1))


class PixelAttention(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.project = conv(channels, 2 * channels, activation=nn.Identity)
        self.position = conv(channels, channels, 3, groups=channels, activation=nn.Identity)

    def forward(self, x):
        batch, channels, height, width = x.shape
        heads = self.project(x).view(batch, 2, channels, height * width)
        query, key, value = heads.split([8, 8, 16], 2)
        weights = (query.transpose(-2, -1) @ key * 8**-0.5).softmax(-1)
        return (value @ weights.transpose(-2, -1)).view_as(x) + self.position(value.reshape_as(x))


class Yolo(nn.Module):
    """In the style of YOLO11, with the boxes decoded in the graph."""

    BINS, CLASSES = 16, 5

    def __init__(self):
        super().__init__()
        self.early = nn.Sequential(
            conv(3, 16, 3, 2), conv(16, 32, 3, 2), SplitBlock(32, 32), conv(32, 32, 3, 2)
        )
        self.late = nn.Sequential(
            conv(32, 64, 3, 2), PoolPyramid(64), SplitBlock(64, 64, PixelAttention(32))
        )
        self.up, self.shrink, self.down = SplitBlock(96, 32), conv(32, 32, 3, 2), SplitBlock(96, 64)
        self.heads = nn.ModuleList(
            nn.Sequential(conv(c, c, 3, groups=c), nn.Conv2d(c, 4 * self.BINS + self.CLASSES, 1))
            for c in (32, 64)
        )

    def forward(self, image):
        fine = self.early(image)
        coarse = self.late(fine)
        fine = self.up(torch.cat([doubled(coarse), fine], 1))
        levels = [fine, self.down(torch.cat([self.shrink(fine), coarse], 1))]
        raw = torch.cat([head(x).flatten(2) for head, x in zip(self.heads, levels, strict=True)], 2)
        centres = [cell_centres(x) for x in levels]
        strides = torch.cat([torch.full_like(c[:, 0], 8 << i) for i, c in enumerate(centres)])
        bins, scores = raw.split([4 * self.BINS, self.CLASSES], 1)
        spread = bins.view(raw.shape[0], 4, self.BINS, -1).transpose(1, 2).softmax(1)
        sides = F.conv2d(spread, torch.arange(float(self.BINS)).view(1, -1, 1, 1))[:, 0]
        before, after = sides.chunk(2, 1)
        middle = torch.cat(centres).T + (after - before) / 2
        return torch.cat([middle * strides, (before + after) * strides, scores.sigmoid()], 1)


class DeformableDecoderLayer(nn.Module):
    HEADS, LEVELS, POINTS = 4, 2, 3

    def __init__(self, width):
        super().__init__()
        samples = self.HEADS * self.LEVELS * self.POINTS
        self.attention = nn.MultiheadAttention(width, self.HEADS, batch_first=True)
        self.offsets, self.weights = nn.Linear(width, 2 * samples), nn.Linear(width, samples)
        self.values, self.place = nn.Linear(width, width), nn.Linear(4, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.refine = nn.Linear(width, 4)

    def forward(self, queries, boxes, memory, sizes):
        placed = queries + self.place(boxes)
        queries = self.norms[0](queries + self.attention(placed, placed, queries)[0])
        batch, count, width = queries.shape
        offsets = self.offsets(queries).view(batch, count, self.HEADS, self.LEVELS, -1, 2)
        centre, size = boxes[:, :, None, None, None].chunk(2, -1)
        grids = (2 * (centre + offsets * size) - 1).transpose(1, 2).flatten(0, 1)
        values = self.values(memory).split([h * w for h, w in sizes], 1)
        samples = [
            F.grid_sample(
                values[level].transpose(1, 2).reshape(batch * self.HEADS, -1, *sizes[level]),
                grids[:, :, level],
                align_corners=False,
            )
            for level in range(self.LEVELS)
        ]
        weights = self.weights(queries).view(batch, count, self.HEADS, -1).softmax(-1)
        weighted = torch.cat(samples, -1) * weights.transpose(1, 2).flatten(0, 1)[:, None]
        queries = self.norms[1](
            queries + weighted.sum(-1).view(batch, width, count).transpose(1, 2)
        )
        return queries, (self.refine(queries) + torch.logit(boxes, 1e-5)).sigmoid()


class RtDetr(nn.Module):
    """In the style of RT-DETR: a hybrid encoder, query selection and deformable attention."""

    def __init__(self, width=32):
        super().__init__()
        self.early = nn.Sequential(
            conv(3, 16, 3, 2, activation=nn.ReLU), nn.MaxPool2d(3, 2, 1), conv(16, width, 3, 2)
        )
        self.late = nn.Sequential(nn.AvgPool2d(2, 2, ceil_mode=True), conv(width, width, 3))
        self.encoder = nn.TransformerEncoderLayer(width, 4, 2 * width, 0, "gelu", batch_first=True)
        self.fuse = SplitBlock(2 * width, width)
        self.scores = nn.Linear(width, 5)
        self.decoders = nn.ModuleList(DeformableDecoderLayer(width) for _ in range(2))

    def forward(self, image):
        fine = self.early(image)
        coarse = self.late(fine)
        angles = (cell_centres(coarse)[:, :, None] / 4.0 ** torch.arange(8)).flatten(1)
        tokens = coarse.flatten(2).transpose(1, 2) + torch.cat([angles.sin(), angles.cos()], 1)
        coarse = self.encoder(tokens).transpose(1, 2).reshape_as(coarse)
        levels = [self.fuse(torch.cat([doubled(coarse), fine], 1)), coarse]
        memory = torch.cat([x.flatten(2) for x in levels], 2).transpose(1, 2)
        centres = torch.cat([cell_centres(x) / max(x.shape[2:]) for x in levels])
        anchors = torch.cat([centres, torch.full_like(centres, 0.2)], 1).repeat(len(image), 1, 1)
        best = self.scores(memory).amax(-1).topk(10, 1).indices[..., None]
        queries = memory.gather(1, best.repeat(1, 1, memory.shape[2]))
        boxes = anchors.gather(1, best.repeat(1, 1, 4))
        for decoder in self.decoders:
            queries, boxes = decoder(queries, boxes, memory, [x.shape[2:] for x in levels])
        scores, picks = self.scores(queries).sigmoid().flatten(1).topk(10)
        return scores, picks % 5, boxes.gather(1, (picks // 5)[..., None].expand(-1, -1, 4))


class UNet(nn.Module):
    """One level rises by a transposed convolution and one bilinearly; both pad odd sizes."""

    def __init__(self):
        super().__init__()

        def stage(inputs, outputs):
            first = conv(inputs, outputs, 3, activation=nn.ReLU)
            return nn.Sequential(first, conv(outputs, outputs, 3, activation=nn.ReLU))

        self.down = nn.ModuleList([stage(3, 8), stage(8, 16), stage(16, 32)])
        bilinear = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
        self.rise = nn.ModuleList([nn.ConvTranspose2d(32, 16, 2, 2), bilinear])
        self.up = nn.ModuleList([stage(32, 16), stage(24, 8)])
        self.classify = nn.Conv2d(8, 3, 1)

    def forward(self, image):
        skips = [self.down[0](image)]
        for stage in self.down[1:]:
            skips.append(stage(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for rise, stage in zip(self.rise, self.up, strict=True):
            x, skip = rise(x), skips.pop()
            x = F.pad(x, [0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]])
            x = stage(torch.cat([skip, x], 1))
        return self.classify(x)


class DenseBlock(nn.Module):
    def __init__(self, channels, growth=8):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(channels + i * growth, growth if i < 4 else channels, 3, 1, 1)
            for i in range(5)
        )

    def forward(self, x):
        features = [x]
        for layer in self.layers[:-1]:
            features.append(F.leaky_relu(layer(torch.cat(features, 1)), 0.2))
        return x + 0.2 * self.layers[-1](torch.cat(features, 1))


class Upscaler(nn.Module):
    """In the style of Real-ESRGAN, with the tails of both its large and its compact model."""

    def __init__(self, channels=16):
        super().__init__()
        self.enter = nn.Conv2d(12, channels, 3, 1, 1)
        self.body = nn.Sequential(*(DenseBlock(channels) for _ in range(3)))
        self.grow = nn.Sequential(nn.Conv2d(channels, channels, 3, 1, 1), nn.PReLU(channels))
        self.leave = nn.Conv2d(channels, 12, 3, 1, 1)

    def forward(self, image):
        x = self.enter(F.pixel_unshuffle(image, 2))
        x = self.grow(doubled(x + 0.2 * self.body(x)))
        return F.pixel_shuffle(self.leave(x), 2) + doubled(image)


class DeepLab(nn.Module):
    def __init__(self):
        super().__init__()
        segmentation = torchvision.models.segmentation
        self.network = segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)

    def forward(self, image):
        return self.network(image)["out"]


def _vit():
    return torchvision.models.VisionTransformer(32, 8, 2, 4, 48, 96, num_classes=10)


def _swin():
    return torchvision.models.SwinTransformer([4, 4], 24, [2, 2], [2, 4], [4, 4], num_classes=10)


def _resnet():
    return resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1], num_classes=100)


NETWORKS = {
    "yolo": (Yolo, (2, 3, 64, 96)),
    "rt_detr": (RtDetr, (2, 3, 64, 64)),
    "unet": (UNet, (1, 3, 45, 54)),
    "deeplab": (DeepLab, (2, 3, 97, 97)),
    "upscaler": (Upscaler, (1, 3, 24, 30)),
    "vit": (_vit, (2, 3, 32, 32)),
    "swin": (_swin, (2, 3, 56, 56)),
    "resnet": (_resnet, (4, 3, 64, 64)),
}


def build(name):
    """A seeded network in which no layer is silent, and an input for it."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    network, image = make().eval().requires_grad_(False), torch.randn(shape)
    for parameter in network.parameters():
        if parameter.min() == parameter.max():
            parameter += 0.1 * torch.randn_like(parameter)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum, module.training = 1.0, True
    network(torch.randn(8, *shape[1:]))
    return network.eval(), image
