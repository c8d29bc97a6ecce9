"""The reference device judges every other, so PyTorch in float64 judges it."""

import numpy as np
import pytest

from support import REFERENCE, Net, assert_close
from support.draw import between, chance, pick


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def _check(net, outputs, *expected):
    print(net.output(*outputs))
    for result, wanted in zip(REFERENCE.run(net), expected, strict=True):
        assert_close(result, wanted.numpy(), 1e-13)


def _each(rng, rank, low, high):
    return [between(rng, low, high) for _ in range(rank)]


def _padded(torch, x, begins, ends, **options):
    amounts = [amount for pair in zip(begins, ends, strict=True) for amount in pair[::-1]]
    return torch.nn.functional.pad(x, amounts[::-1], **options)


def _same_padding(auto_pad, sizes, spans, strides):
    totals = np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0)
    begins = totals // 2 if auto_pad == "SAME_UPPER" else (totals + 1) // 2
    return begins.tolist(), (totals - begins).tolist()


def _operands(net, *shapes):
    """Each array is an input or a constant, by chance."""
    arrays = [net.rng.standard_normal(shape) for shape in shapes]
    return arrays, [net.input(x) if chance(net.rng) else net.constant(x) for x in arrays]


@pytest.mark.seeds(150)
@pytest.mark.parametrize("depthwise", [False, True])
def test_convolution(torch, rng, depthwise):
    net, rank, groups = Net(rng), between(rng, 1, 3), between(rng, 1, 4)
    depth, filters = 1 if depthwise else between(rng, 1, 5), groups * between(rng, 1, 4)
    kernel, strides, dilations = (np.array(_each(rng, rank, 1, most)) for most in (4, 3, 3))
    spans = (kernel - 1) * dilations + 1
    begins, ends = _each(rng, rank, 0, 4), _each(rng, rank, 0, 4)
    sizes = np.maximum(spans - begins - ends, 1) + _each(rng, rank, 0, 6)
    padding = {"pads": begins + ends}
    if auto_pad := pick(rng, None, None, "SAME_UPPER", "SAME_LOWER"):
        padding = {"auto_pad": auto_pad}
        begins, ends = _same_padding(auto_pad, sizes, spans, strides)
    shapes = [[between(rng, 1, 3), groups * depth, *sizes], [filters, depth, *kernel], [filters]]
    arrays, names = _operands(net, *shapes[: between(rng, 2, 3)])
    strides, dilations = strides.tolist(), dilations.tolist()
    y = net.op("Conv", *names, strides=strides, dilations=dilations, group=groups, **padding)

    x, *parameters = map(torch.from_numpy, arrays)
    convolve = getattr(torch.nn.functional, f"conv{rank}d")
    options = {"stride": strides, "dilation": dilations, "groups": groups}
    _check(net, [y], convolve(_padded(torch, x, begins, ends), *parameters, **options))


@pytest.mark.seeds(150)
def test_transposed_convolution(torch, rng):
    net, rank, groups = Net(rng), between(rng, 1, 3), between(rng, 1, 3)
    depth, filters = groups * between(rng, 1, 4), between(rng, 1, 3)
    kernel, strides, dilations, sizes = (_each(rng, rank, 1, most) for most in (4, 3, 2, 5))
    extra = [between(rng, 0, stride - 1) for stride in strides]
    shapes = [[between(rng, 1, 2), depth, *sizes], [depth, filters, *kernel], [groups * filters]]
    arrays, names = _operands(net, *shapes[: between(rng, 2, 3)])
    convolve = getattr(torch.nn.functional, f"conv_transpose{rank}d")
    options = {"stride": strides, "dilation": dilations, "groups": groups, "output_padding": extra}
    full = convolve(*map(torch.from_numpy, arrays), **options)

    cut = np.array([between(rng, 0, size - 1) for size in full.shape[2:]])
    if chance(rng):
        begins = rng.integers(0, cut + 1)
        padding = {"pads": [*begins.tolist(), *(cut - begins).tolist()]}
    else:
        auto_pad = pick(rng, "NOTSET", "SAME_UPPER", "SAME_LOWER")
        begins = cut // 2 if auto_pad == "SAME_UPPER" else (cut + 1) // 2
        padding = {"auto_pad": auto_pad, "output_shape": (full.shape[2:] - cut).tolist()}
    window = {"strides": strides, "dilations": dilations, "output_padding": extra, **padding}
    y = net.op("ConvTranspose", *names, group=groups, **window)
    _check(net, [y], _padded(torch, full, (-begins).tolist(), (begins - cut).tolist()))


def _pooling(net):
    """An input and a window within PyTorch's limits: even padding, of half the kernel at most."""
    rng, rank = net.rng, between(net.rng, 1, 3)
    kernel, strides = _each(rng, rank, 1, 5), _each(rng, rank, 1, 4)
    pads = [between(rng, 0, size // 2) for size in kernel]
    x = rng.standard_normal([between(rng, 1, 2), between(rng, 1, 3), *_each(rng, rank, 9, 14)])
    window = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}
    return x, rank, (kernel, strides, pads), window | {"ceil_mode": chance(rng)}


@pytest.mark.seeds(100)
def test_max_pool(torch, rng):
    net = Net(rng)
    x, rank, arguments, window = _pooling(net)
    x, dilations = x.round(), _each(rng, rank, 1, 2)  # rounding makes ties
    outputs = net.op("MaxPool", net.input(x), dilations=dilations, outputs=2, **window)
    pool = getattr(torch.nn.functional, f"max_pool{rank}d")
    y, in_plane = pool(torch.from_numpy(x), *arguments, dilations, window["ceil_mode"], True)
    planes = torch.arange(0, x.size, x[0, 0].size).reshape(*x.shape[:2], *[1] * rank)
    _check(net, outputs, y, planes + in_plane)


@pytest.mark.seeds(100)
def test_average_pool(torch, rng):
    net, counts_padding = Net(rng), chance(rng)
    x, rank, arguments, window = _pooling(net)
    y = net.op("AveragePool", net.input(x), count_include_pad=counts_padding, **window)
    pool = getattr(torch.nn.functional, f"avg_pool{rank}d")
    _check(net, [y], pool(torch.from_numpy(x), *arguments, window["ceil_mode"], counts_padding))


@pytest.mark.seeds(10)
def test_global_pools(torch, rng):
    net, x = Net(rng), rng.standard_normal(_each(rng, between(rng, 3, 5), 1, 6))
    outputs = [net.op(f"Global{kind}Pool", net.input(x)) for kind in ("Average", "Max")]
    x, axes = torch.from_numpy(x), list(range(2, x.ndim))
    _check(net, outputs, x.mean(axes, True), x.amax(axes, True))


@pytest.mark.seeds(100)
def test_pad(torch, rng):
    net, rank = Net(rng), between(rng, 1, 3)
    modes = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    mode, x = pick(rng, *modes), rng.standard_normal(_each(rng, rank, 8, 10))
    begins, ends = np.array([_each(rng, rank, -2, 3), _each(rng, rank, -2, 3)])
    fill = rng.standard_normal(()) if mode == "constant" else None
    y = net.op("Pad", net.input(x), np.concatenate([begins, ends]), fill, mode=mode)

    x = _padded(torch, torch.from_numpy(x), begins.clip(max=0), ends.clip(max=0))
    options = {"mode": modes[mode], "value": fill and float(fill)}
    x = _padded(torch, x[None, None], begins.clip(min=0), ends.clip(min=0), **options)
    _check(net, [y], x[0, 0])


@pytest.mark.seeds(50)
def test_concat(torch, rng):
    net, rank = Net(rng), between(rng, 1, 6)
    axis, shapes = between(rng, -rank, rank - 1), np.tile(_each(rng, rank, 1, 4), (7, 1))
    shapes[:, axis] = _each(rng, 7, 0, 4)
    arrays, names = _operands(net, *shapes[: between(rng, 1, 7)])
    y = net.op("Concat", *names, axis=axis)
    _check(net, [y], torch.cat([torch.from_numpy(x) for x in arrays], axis))


@pytest.mark.seeds(60)
def test_grid_sample(torch, rng):
    net, rank = Net(rng), between(rng, 2, 3)
    mode = pick(rng, "linear", "nearest", "cubic" if rank == 2 else "linear")
    border, aligned = pick(rng, "zeros", "border", "reflection"), chance(rng)
    x = rng.standard_normal([2, 3, *_each(rng, rank, 1, 6)])
    grid = 2 * rng.standard_normal([2, *_each(rng, rank, 1, 5), rank])
    options = {"padding_mode": border, "align_corners": aligned}
    y = net.op("GridSample", net.input(x), net.input(grid), mode=mode, **options)
    options["mode"] = mode if mode == "nearest" else f"bi{mode}"
    sample = torch.nn.functional.grid_sample
    _check(net, [y], sample(torch.from_numpy(x), torch.from_numpy(grid), **options))
