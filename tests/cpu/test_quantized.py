"""Quantised layers sum in integers, exactly, on every instruction set."""

import os
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

import convolt
from support import REFERENCE, Device
from support.devices import CPU
from support.draw import pick
from support.plans import steps_of

from .networks import kernels_used
from .quantized import LAYERS, QuantizedNet, assert_exact, inverted_residuals

SETS = ["portable", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "amx", "neon", "neon_dot"]


@cache
def cpu_runs(name: str) -> bool:
    """Asked once, since listing the devices opens every GPU too."""
    with patch.dict(os.environ, CONVOLT_CPU_ISA=name):
        return next(device for device in convolt.devices() if device.name == "cpu").usable


@pytest.fixture
def each_set(monkeypatch):
    def devices():
        for name in filter(cpu_runs, SETS):
            monkeypatch.setenv("CONVOLT_CPU_ISA", name)
            print(name)
            yield Device(name, "cpu")

    return devices()


@pytest.mark.parametrize("build", LAYERS, ids=lambda build: build.__name__)
@pytest.mark.seeds(20)
def test_a_layer_is_exact(each_set, build, rng):
    net = build(rng)
    assert not {"conv", "matmul"} & set(steps_of(net))
    assert "plain" not in kernels_used(net)
    assert_exact(each_set, net)


@pytest.mark.seeds(2)
def test_bands_are_exact(each_set, rng):
    net = inverted_residuals(rng)
    assert "bands" in kernels_used(net)
    assert_exact(each_set, net)


@pytest.mark.parametrize("build", [*LAYERS, inverted_residuals], ids=lambda build: build.__name__)
@pytest.mark.seeds(3)
def test_the_thread_count_changes_no_bit(build, rng):
    net = build(rng)
    alone = CPU.session(net, threads=1).run(None, net.feeds)
    for result, expected in zip(
        CPU.session(net, threads=7).run(None, net.feeds), alone, strict=True
    ):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("stop", ["recognise_quantized", "keep_quantized"])
@pytest.mark.seeds(4)
def test_unfused_layers_are_exact(monkeypatch, stop, rng):
    monkeypatch.setenv("CONVOLT_STOP_AFTER", stop)
    assert_exact([CPU], pick(rng, *LAYERS)(rng))


def test_a_depthwise_window_may_be_very_tall(each_set, rng):
    net = QuantizedNet(rng)
    assert_exact(each_set, net.ending(net.qconv(net.source([2, 5, 70, 6]), 5, [66, 2], group=5)))


@pytest.mark.seeds(12)
def test_the_plain_implementation_is_exact(rng):
    net = QuantizedNet(rng)
    weights, scales = net.weights([5, 3, 3, 2], 1)
    x = net.source([1, 5, 2, 2])
    net.ending(net.op("ConvTranspose", x, weights, net.bias(scales), strides=[65, 64]))
    assert "plain" in kernels_used(net)
    assert_exact([CPU], net)


def assert_within_a_step(devices, net):
    """float32 holds a value to about 1e-5 of a step, so few round the other way."""
    (expected,) = REFERENCE.run(net)
    assert len(np.unique(expected)) > 30
    for device in devices:
        steps = np.abs(device.run(net)[0].astype(int) - expected)
        assert steps.max() <= 1
        assert steps.mean() < 2e-4


@pytest.mark.parametrize("kind", [None, "SiLU", "HardSwish", "Gelu", "LeakyRelu", "Relu6"])
@pytest.mark.parametrize("group", [1, 40])
def test_any_scales_and_activations_share_the_products_kernel(each_set, rng, kind, group):
    net = QuantizedNet(rng, np.uint8)
    zero = np.array(100, np.uint8)
    x = net.dq(net.input([1, 40, 30, 33]), (np.float32(0.0173), zero))
    scales = rng.uniform(0.002, 0.004, 40).astype(np.float32) * group**0.5 / 4
    weights = rng.integers(-127, 128, [40, 40 // group, 3, 3], np.int8)
    weights = net.op("DequantizeLinear", weights, scales, axis=0)
    y = net.activation(
        net.op("Conv", x, weights, net.random([40]), pads=[1] * 4, group=group), kind
    )
    y = net.op("Mul", y, rng.uniform(0.5, 2, [40, 1, 1]).astype(np.float32))
    net.output(net.op("QuantizeLinear", net.op("Add", y, x), np.float32(0.0411), zero))
    assert steps_of(net) == ["requantize", "quantized_conv"]
    assert_within_a_step(each_set, net)


def test_float_layers_mix_with_integer_ones(each_set, rng):
    net = QuantizedNet(rng, np.uint8)
    x = net.op("Relu", net.qconv(net.source([1, 24, 40, 40]), 32, 3))
    y = net.op("Tanh", net.conv(x, 32))
    net.output(net.q(net.op("Add", y, net.qconv(net.dq(x), 32))))
    assert [step for step in steps_of(net) if "conv" in step].count("conv") == 1
    assert_within_a_step(each_set, net)


@pytest.mark.parametrize("fault", ["fed weights", "scales by input", "deep"])
def test_other_products_stay_in_float(rng, fault):
    net, depth = QuantizedNet(rng), 40_000 if fault == "deep" else 6
    weights = net.integers([depth, 6], np.int8)
    weights = net.input(weights) if fault == "fed weights" else weights
    scales = np.float32([1, 2, 4, 1, 2, 4]) / 256
    weights = net.op("DequantizeLinear", weights, scales, axis=int(fault != "scales by input"))
    net.output(net.op("MatMul", net.source([3, depth]), weights))
    assert "matmul" in steps_of(net)
    CPU.check(net)


@pytest.mark.parametrize("weight", [127, -128])
@pytest.mark.parametrize("depth", [114, 115, 200])
def test_winograd_is_used_only_while_its_sums_are_exact(monkeypatch, each_set, depth, weight):
    net = QuantizedNet(np.random.default_rng(0))
    image = np.full([1, depth, 20, 20], 255, np.uint8)
    image[..., 10:, ::2] = 0
    weights = np.full([64, depth, 3, 3], weight, np.int8)
    net.output(net.op("ConvInteger", net.input(image), weights))
    assert_exact(each_set, net)
    monkeypatch.setenv("CONVOLT_CPU_ISA", "portable")
    assert ("winograd int16" in kernels_used(net)) == (255 * abs(weight) * 9 * depth < 2**25)
