"""Cases that nobody tuned on, drawn from a seed. The worst ratios are listed first."""

import itertools
import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from .cases import Case, Model, Shape
from .results import Table

_BATCHES = (1, 1, 3, 17, 256)
_CHANNELS = (5, 8, 13, 24, 37, 48, 67, 100, 136, 200, 333)
_ROUTES = ("C", "Python", "command")
_SIZES: dict[int, list[Shape]] = {
    1: [(8,), (100,), (1001,), (16000,)],
    2: [(8, 8), (14, 10), (22, 38), (50, 50), (90, 160), (250, 198), (720, 1280)],
    3: [(4, 8, 8), (7, 20, 20), (16, 56, 56)],
}
_SEQUENCES = ((8,), (26,), (100,), (401,))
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
]

# From timm. These take any size that is a multiple of 32, and the transformers take 224.
_NETWORKS = """regnetx_008 ghostnet_100 hrnet_w18_small repvgg_a0 dla34 mixnet_s efficientnet_lite0
    mobileone_s0 resnest14d ese_vovnet19b_dw poolformer_s12 convnextv2_atto hardcorenas_a
    seresnet18 selecsls42b lcnet_100"""
_TRANSFORMERS = "vit_tiny_patch16_224 pit_ti_224 swin_tiny_patch4_window7_224 mobilevit_xxs"


@dataclass(frozen=True)
class Limits:
    """Of one layer. A sample has its own, since its true result is computed on the CPU."""

    values: float
    products: float
    sample_products: float = 2e9


CPU_LIMITS = Limits(values=7e7, products=2e9)
GPU_LIMITS = Limits(values=2.5e8, products=5e10)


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
    return Case(
        Model(name, "layer", ((3, *size),), json.dumps(recipe)), batch, route=rng.choice(_ROUTES)
    )


def _draw_network(rng: random.Random, name: str, limits: Limits) -> Case:
    height, width = (224 if name in _TRANSFORMERS else 32 * rng.randint(2, 14) for _ in range(2))
    batch = rng.choice(
        [b for b in _BATCHES if b == 1 or b * height * width * 2e3 <= limits.products]
    )
    model = Model(f"{name} on 3x{height}x{width}", "timm", ((3, height, width),), name)
    return Case(model, batch, route=rng.choice(_ROUTES))


def _shuffled(rng: random.Random, names: str) -> list[str]:
    return sorted(names.split(), key=lambda _: rng.random())


def draw(seed: int, networks: int, limits: Limits) -> list[Case]:
    """One case of each family, one at each extreme of size, and some whole networks."""
    rng = random.Random(seed)
    planar = [family for family in _FAMILIES if family.rank == 2]
    requests = [([family], list(family.sizes or _SIZES[family.rank])) for family in _FAMILIES]
    requests += [(planar, [size]) for size in _EXTREMES]
    cases = []
    for families, sizes in requests:
        attempts = (
            _draw_layers(rng, rng.choice(families), limits, sizes) for _ in itertools.count()
        )
        cases.append(next(filter(None, attempts)))
    transformers = _shuffled(rng, _TRANSFORMERS)[: (networks + 1) // 3]
    others = _shuffled(rng, _NETWORKS)[: networks - len(transformers)]
    return cases + [_draw_network(rng, name, limits) for name in transformers + others]


def worst_first(table: Table, cases: list[Case]) -> Table:
    for row, case in zip(table.rows, cases, strict=True):
        row.name += f", batch {case.batch}"
        row.note = case.route
    table.rows.sort(key=lambda row: row.ratio or 0)
    return table
