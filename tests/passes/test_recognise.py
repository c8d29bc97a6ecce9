"""Operators that exporters spell in pieces become one, and their near misses do not."""

import math

import numpy as np
import pytest

from support import Net
from support.plans import steps_of


def combine(net, kind, *operands):
    """Joins the operands in a random order and grouping."""
    operands = list(operands)
    while len(operands) > 1:
        net.rng.shuffle(operands)
        if all(isinstance(operand, float) for operand in operands[-2:]):
            continue
        operands.append(net.op(kind, operands.pop(), operands.pop()))
    return operands[0]


def scaled(net, x, factor):
    return (
        net.op("Div", x, 1 / factor) if net.rng.random() < 0.5 else combine(net, "Mul", x, factor)
    )


def silu(net, x, off):
    return combine(net, "Mul", x, net.op("Sigmoid", x if off == 1 else scaled(net, x, off)))


def hard_sigmoid(net, x, off):
    return scaled(net, net.op("Clip", combine(net, "Add", x, 3.0), 0.0, 6.0), off / 6)


def hard_swish(net, x, off):
    form = net.rng.integers(3)
    if form == 0:
        return combine(net, "Mul", x, net.op("HardSigmoid", x, alpha=off / 6))
    if form == 1:
        return combine(net, "Mul", x, hard_sigmoid(net, x, off))
    return combine(net, "Mul", x, net.op("Clip", combine(net, "Add", x, 3.0), 0.0, 6.0), off / 6)


def gelu(net, x, off):
    gate = net.op("Erf", scaled(net, x, off * math.sqrt(0.5)))
    return combine(net, "Mul", x, combine(net, "Add", gate, 1.0), 0.5)


def gelu_tanh(net, x, off):
    cube = net.op("Pow", x, 3.0) if net.rng.random() < 0.5 else combine(net, "Mul", x, x, x)
    inner = combine(net, "Add", x, scaled(net, cube, 0.044715 * off))
    gate = net.op("Tanh", scaled(net, inner, math.sqrt(2 / math.pi)))
    return combine(net, "Mul", x, combine(net, "Add", gate, 1.0), 0.5)


ACTIVATIONS = [silu, hard_sigmoid, hard_swish, gelu, gelu_tanh]


@pytest.mark.seeds(12)
@pytest.mark.parametrize("spell", ACTIVATIONS)
def test_activations(device, rng, spell):
    net = Net(rng)
    device.check(net.output(spell(net, net.input(net.random([2, 5, 7], 3)), 1.0)))
    assert steps_of(net) == [spell.__name__]


@pytest.mark.seeds(4)
@pytest.mark.parametrize("spell", ACTIVATIONS)
def test_activations_of_a_product(device, rng, spell):
    net = Net(rng)
    x = net.op("Mul", net.input([2, 5, 7]), net.input([7]))
    device.check(net.output(spell(net, x, 1.0)))
    assert steps_of(net) == ["mul", spell.__name__]


@pytest.mark.seeds(4)
@pytest.mark.parametrize("spell", ACTIVATIONS)
def test_other_constants_make_other_functions(device, rng, spell):
    net = Net(rng)
    device.check(net.output(spell(net, net.input(net.random([2, 5, 7], 3)), 1.001)))
    assert spell.__name__ not in steps_of(net)


def test_a_gate_of_another_value_is_not_silu(device, rng):
    net = Net(rng)
    device.check(net.output(net.op("Mul", net.input([3, 9]), net.op("Sigmoid", net.input([3, 9])))))
    assert "silu" not in steps_of(net)


def test_a_constant_may_add_axes(device, rng):
    net = Net(rng)
    x = net.input([40])
    clipped = net.op("Clip", net.op("Add", x, np.full([1, 1, 1], 3, np.float32)), 0.0, 6.0)
    device.check(net.output(net.op("Div", net.op("Mul", x, clipped), 6.0)))


def test_integer_division_is_not_hard_swish(device):
    net = Net()
    x = net.input(np.arange(-8, 8))
    device.check(
        net.output(net.op("Div", net.op("Mul", x, net.op("Clip", net.op("Add", x, 3), 0, 6)), 6))
    )


def layer_norm(net, x, axes, variance_axes=None, power=2.0, numerator=None):
    rng = net.rng
    centred = net.op("Sub", x, net.op("ReduceMean", x, axes))
    by_product = power == 2 and rng.random() < 0.5
    square = net.op("Mul", centred, centred) if by_product else net.op("Pow", centred, power)
    variance = net.op("ReduceMean", square, variance_axes or axes)
    deviation = net.op("Sqrt", combine(net, "Add", variance, 0.01))
    if rng.random() < 0.5:
        centred = net.op("Sub", x, net.op("ReduceMean", x, axes))
    if rng.random() < 0.5:
        return net.op("Div", numerator or centred, deviation)
    return combine(net, "Mul", numerator or centred, net.op("Reciprocal", deviation))


@pytest.mark.seeds(16)
def test_layer_norm(device, rng):
    net = Net(rng)
    axes = [[-1], [1], [2, 3], [1, 2, 3]][rng.integers(4)]
    normal = layer_norm(net, net.input([2, 6, 5, 7]), axes)
    device.check(net.output(net.op("Add", net.op("Mul", normal, net.random([7])), net.random([7]))))
    assert steps_of(net) == ["normalize", "mul", "add"]


@pytest.mark.parametrize("fault", ["variance_axes", "power", "numerator"])
def test_near_misses_of_layer_norm(device, rng, fault):
    net = Net(rng)
    x = net.input([2, 6, 6])
    faults = {"variance_axes": [1], "power": 4.0, "numerator": x}
    device.check(net.output(layer_norm(net, x, [2], **{fault: faults[fault]})))
    assert "normalize" not in steps_of(net)


def zero_pad(net, x, most):
    begin, end = net.rng.integers(1, most + 1, (2, len(net.shape(x)) - 2)).tolist()
    return net.op("Pad", x, [0, 0, *begin, 0, 0, *end])


@pytest.mark.seeds(20)
def test_zero_padding_becomes_the_bounds_of_a_convolution(device, rng):
    net = Net(rng)
    x = zero_pad(net, net.input([1, 4, *rng.integers(3, 7, rng.integers(1, 4))]), 3)
    options = {"auto_pad": "SAME_LOWER"} if rng.random() < 0.3 else {}
    kernel, stride = rng.integers(1, 4, 2).tolist()
    device.check(net.output(net.conv(x, 8, kernel, stride, int(rng.choice([1, 4])), **options)))
    assert steps_of(net) == ["conv"]


@pytest.mark.parametrize(
    ("amounts", "fill", "mode"),
    [
        ([0, 0, 1, 1, 0, 0, 1, 1], 0.5, "constant"),
        ([0, 0, 1, 1, 0, 0, 1, 1], None, "edge"),
        ([0, 1, 1, 1, 0, 0, 1, 1], None, "constant"),
        ([0, 0, 1, 1, 0, 0, 1, 1], "fed", "constant"),
    ],
)
def test_other_padding_stays(device, rng, amounts, fill, mode):
    net = Net(rng)
    fill = net.input(np.array(2, np.float32)) if fill == "fed" else fill
    padded = net.op("Pad", net.input([1, 4, 5, 5]), amounts, fill, mode=mode)
    device.check(net.output(net.conv(padded, 4, 3)))


def test_padding_stays_before_max_pooling_and_transposed_convolution(device, rng):
    net = Net(rng)
    padded = zero_pad(net, net.input(-1 - np.abs(net.random([1, 4, 5, 5]))), 1)
    net.output(net.op("MaxPool", padded, kernel_shape=[3, 3]))
    device.check(net.output(net.op("ConvTranspose", padded, net.random([4, 4, 2, 2]))))
    assert "pad" in steps_of(net)


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("counted", [0, 1])
@pytest.mark.parametrize("own", [0, 1])
def test_padding_joins_an_average_only_where_exact(device, rng, own, counted, ceil_mode):
    net = Net(rng)
    padded = zero_pad(net, net.input([1, 4, 6, 7]), 1)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [own] * 4}
    net.output(
        net.op("AveragePool", padded, count_include_pad=counted, ceil_mode=ceil_mode, **window)
    )
    device.check(net)
    assert ("pad" in steps_of(net)) == bool(ceil_mode or (own and not counted))


@pytest.mark.parametrize("kind", ["AveragePool", "MaxPool"])
@pytest.mark.parametrize(
    ("window", "step"),
    [
        ({"kernel_shape": [5, 6]}, "reduce"),
        ({"kernel_shape": [5, 5], "strides": [5, 5]}, "pool"),
        ({"kernel_shape": [5, 6], "strides": [3, 3], "pads": [1, 1, 0, 0]}, "pool"),
    ],
)
def test_a_pool_of_the_whole_plane_is_a_reduction(device, rng, kind, window, step):
    net = Net(rng)
    device.check(net.output(net.op(kind, net.input([2, 20, 5, 6]), **window)))
    assert steps_of(net) == [step]


def test_nodes_that_change_nothing_are_dropped(device, rng):
    net = Net(rng)
    x = net.op("Cast", net.op("Identity", net.input([1, 3, 4, 4])), to=1)
    x = net.op("MaxPool", net.op("Pad", x, [0] * 8), kernel_shape=[1, 1])
    x = net.op("Div", net.op("Mul", 1.0, net.op("Dropout", x)), 1.0)
    device.check(net.output(net.op("Relu", x)))
    assert steps_of(net) == ["relu"]


def test_nodes_that_only_seem_to_change_nothing_stay(device, rng):
    net = Net(rng)
    x = net.input([1, 3, 4, 4])
    net.output(net.op("Cast", net.op("Cast", net.op("Mul", x, 4.0), to=6), to=1))
    net.output(net.op("Pad", x, [0, 0, 1, 0, 0, 0, -1, 0]))
    net.output(net.op("MaxPool", x, kernel_shape=[1, 1], strides=[2, 2]))
    device.check(net.output(net.op("Mul", x, np.ones([1] * 5, np.float32))))
