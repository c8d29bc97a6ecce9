"""Cases that nobody tuned on, drawn from a seed. The worst ratios are listed first."""

import importlib
import itertools
import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from .cases import Case, Model, Shape
from .results import Table

_BATCHES = (1, 1, 3, 17, 256)
_CHANNELS = (5, 8, 13, 24, 37, 48, 67, 100, 136, 200, 333)
_SIZES: dict[int, list[Shape]] = {
    1: [(8,), (100,), (1001,), (16000,)],
    2: [(8, 8), (14, 10), (22, 38), (50, 50), (90, 160), (250, 198), (720, 1280)],
    3: [(4, 8, 8), (7, 20, 20), (16, 56, 56)],
}
_SEQUENCES = ((8,), (26,), (100,), (401,))
_TOKENS = ((17,), (50,), (197,), (577,), (1370,))
_LONE_SIZES = [(3, 224, 224), (58, 23, 28), (16, 8, 8), (256, 14, 14), (21, 90, 160), (80, 80, 80)]
_EXTREMES: list[Shape] = [(8, 8), (2160, 3840)]


@dataclass(frozen=True)
class _Family:
    name: str
    products: Callable[[int, int], int]  # for each value, by channels and taps
    kernels: tuple[int, ...] = (3,)
    rank: int = 2
    sizes: tuple[Shape, ...] = ()  # by default, those of its rank


def _dense(factor: int) -> Callable[[int, int], int]:
    return lambda channels, taps: factor * channels * taps


def _attention(channels: int, _: int) -> int:
    return 12 * channels + 6 * 500


def _light(channels: int, taps: int) -> int:
    return 8 + taps


_FAMILIES = [
    _Family("conv", _dense(1), (3, 3, 5, 7)),
    _Family("conv", _dense(1), (3, 7, 11), rank=1),
    _Family("conv", _dense(1), rank=3),
    _Family("depthwise", _light, (3, 5, 7, 13)),
    _Family("depthwise", _light, (3, 31), rank=1),
    _Family("depthwise", _light, rank=3),
    _Family("pointwise", _dense(4), (1,)),
    _Family("grouped", _dense(5)),
    _Family("dilated", _dense(1), (3, 5, 11)),
    _Family("transposed", _dense(1)),
    _Family("mlp", _dense(8), (1,)),
    _Family("concat", _dense(3), (1,)),
    _Family("pixel shuffle", _dense(1), (1,)),
    *(_Family(name, _light, (3, 5, 9)) for name in ("max pool", "average pool", "pad")),
    *(_Family(f"{kind} resize", _light, (1,)) for kind in ("nearest", "linear")),
    *(
        _Family(name, _light, (1,))
        for name in ("reduction", "group norm", "softmax", "elementwise")
    ),
    *(_Family(name, _light, (1,)) for name in ("grid sample", "gather", "top k", "running sum")),
    *(_Family(name, _dense(8), (1,), rank=1, sizes=_SEQUENCES) for name in ("lstm", "gru")),
    *(_Family(name, _attention, (1,), 1, _TOKENS) for name in ("attention", "cross-attention")),
]
# Those that ONNX Runtime's quantiser turns to integers.
_QUANTIZED = {"conv", "depthwise", "pointwise", "grouped", "dilated", "transposed", "mlp", "concat"}
_QUANTIZED |= {
    "pixel shuffle",
    "max pool",
    "average pool",
    "nearest resize",
    "reduction",
    "attention",
}
_QUANTIZED_CASES = 8

# From timm. These take any size that is a multiple of 32, and the transformers take 224.
_NETWORKS = """regnetx_008 ghostnet_100 hrnet_w18_small repvgg_a0 dla34 mixnet_s efficientnet_lite0
    mobileone_s0 resnest14d ese_vovnet19b_dw poolformer_s12 convnextv2_atto hardcorenas_a
    seresnet18 selecsls42b lcnet_100"""
_TRANSFORMERS = """vit_tiny_patch16_224 pit_ti_224 swin_tiny_patch4_window7_224 mobilevit_xxs
    levit_128s efficientformer_l1 xcit_nano_12_p16_224 pvt_v2_b0 tiny_vit_5m_224 efficientvit_m0
    edgenext_xx_small deit3_small_patch16_224 coat_lite_tiny"""


@dataclass(frozen=True)
class Limits:
    """Of one layer. A sample has its own, since its true result is computed on the CPU."""

    values: float
    products: float
    routes: tuple[str, ...]
    sample_products: float = 2e9


CPU_LIMITS = Limits(values=7e7, products=2e9, routes=("C", "Python", "io_binding", "command"))
GPU_LIMITS = Limits(values=2.5e8, products=5e10, routes=("C", "Python", "command"))


def _draw_layers(
    rng: random.Random, family: _Family, limits: Limits, sizes: list[Shape]
) -> Case | None:
    """The batch is drawn first, so that large ones are not crowded out."""
    batch, kernel = rng.choice(_BATCHES), rng.choice(family.kernels)
    fitting = []
    for size, channels in itertools.product(sizes, _CHANNELS):
        values = math.prod(size) * channels
        products = values * family.products(channels, kernel**family.rank)
        within_batch = batch * values <= limits.values and batch * products <= limits.products
        if within_batch and products <= limits.sample_products:
            fitting.append((size, channels))
    if not fitting:
        return None
    size, channels = rng.choice(fitting)
    recipe = {"family": family.name, "channels": channels, "kernel": kernel, "rank": family.rank}
    name = f"{family.name}{f' {kernel}' * (kernel > 1)} on {'x'.join(map(str, (channels, *size)))}"
    model = Model(name, "layer", ((3, *size),), json.dumps(recipe))
    return Case(model, batch, route=rng.choice(limits.routes))


def _draw_network(rng: random.Random, name: str, limits: Limits) -> Case:
    height, width = (224 if name in _TRANSFORMERS else 32 * rng.randint(2, 14) for _ in range(2))
    batch = rng.choice(
        [b for b in _BATCHES if b == 1 or b * height * width * 2e3 <= limits.products]
    )
    model = Model(f"{name} on 3x{height}x{width}", "timm", ((3, height, width),), name)
    return Case(model, batch, route=rng.choice(limits.routes))


def _shuffled(rng: random.Random, names: str) -> list[str]:
    return sorted(names.split(), key=lambda _: rng.random())


def _draw_among(
    rng: random.Random, families: list[_Family], limits: Limits, size: Shape | None = None
) -> Case:
    while True:
        family = rng.choice(families)
        sizes = [size] if size else list(family.sizes or _SIZES[family.rank])
        if case := _draw_layers(rng, family, limits, sizes):
            return case


def draw(seed: int, networks: int, limits: Limits) -> list[Case]:
    """One case of each family, one at each extreme of size, some in int8, and some whole networks:
    a third of those are transformers, and a third are in int8."""
    rng = random.Random(seed)
    cases = [_draw_among(rng, [family], limits) for family in _FAMILIES]
    planar = [family for family in _FAMILIES if family.rank == 2]
    cases += [_draw_among(rng, planar, limits, size) for size in _EXTREMES]
    quantizable = [family for family in _FAMILIES if family.name in _QUANTIZED]
    for family in rng.sample(quantizable, _QUANTIZED_CASES):
        cases.append(replace(_draw_among(rng, [family], limits), quantization="int8"))
    transformers = _shuffled(rng, _TRANSFORMERS)[: (networks + 1) // 3]
    others = _shuffled(rng, _NETWORKS)[: networks - len(transformers)]
    for index, name in enumerate(transformers + others):
        quantization = "int8" if index % 3 == 1 else ""
        cases.append(replace(_draw_network(rng, name, limits), quantization=quantization))
    return cases


def draw_lone(seed: int, routes: tuple[str, ...]) -> list[Case]:
    """One case of each lone operator."""
    rng = random.Random(seed)
    cases = []
    for operator, (inputs, _) in importlib.import_module("bench.lone").OPERATORS.items():
        shape, kinds = rng.choice(_LONE_SIZES), tuple(inputs.split())
        name = f"{operator} on {'x'.join(map(str, shape))}"
        model = Model(name, "lone", (shape,) * len(kinds), operator, is_heavy=True, kinds=kinds)
        cases.append(Case(model, route=rng.choice(routes)))
    return cases


def worst_first(table: Table, cases: list[Case], seed: int) -> Table:
    table.seed = seed
    for row, case in zip(table.rows, cases, strict=True):
        row.note = case.route
    table.rows.sort(key=lambda row: row.ratio or 0)
    return table
