"""The special paths of kernels, on each instruction set and on any number of threads."""

import numpy as np
import pytest
from onnx import TensorProto

import convolt
from support import REFERENCE, Net
from support.devices import CPU, select_devices

from .corners import CORNERS, casts, quantizers
from .networks import kernels_used


@pytest.fixture(
    params=[device for device in select_devices("cpu") if device.precision == "fp32"],
    ids=lambda device: device.label,
)
def cpu(request, monkeypatch):
    for name, value in request.param.environment:
        monkeypatch.setenv(name, value)
    return request.param


@pytest.mark.parametrize("build", CORNERS, ids=lambda build: build.__name__)
@pytest.mark.seeds(8)
def test_corner(cpu, build, rng):
    net = build(rng)
    kernels = kernels_used(net, cpu)
    assert CORNERS[build] in kernels
    assert "plain" not in kernels
    alone = cpu.check(net, session=cpu.session(net, threads=1))
    shared = cpu.session(net, threads=5).run(None, net.feeds)
    for result, expected in zip(shared, alone, strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("stride", [1, 2])
def test_an_image_too_large_for_the_cache(rng, stride):
    net = Net(rng)
    x = net.depthwise(net.input([1, 150, 70, 210]), 3, stride)
    CPU.check(net.output(x))


@pytest.mark.parametrize("build", [casts, quantizers])
def test_casts_are_exact(cpu, rng, build):
    net = build(rng)
    for result, expected in zip(cpu.run(net), REFERENCE.run(net), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_float16_is_rounded_exactly(cpu):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    exact = halves[np.isfinite(halves)].astype(np.float32)
    ties = (exact[1:] + exact[:-1]) / 2
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.float32([65520, 1e38, np.nan])])
    net = Net()
    narrowed = net.op("Cast", net.input(x), to=TensorProto.FLOAT16)
    widened = [net.op("Cast", y, to=TensorProto.FLOAT) for y in (narrowed, net.input(halves))]
    with np.errstate(over="ignore"):
        expected = [x.astype(np.float16), x.astype(np.float16), halves]
    for result, wanted in zip(cpu.run(net.output(narrowed, *widened)), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_logarithms_sines_and_cubes_are_accurate(cpu):
    zeros_of_sines = np.arange(6000) * np.pi / 2
    spans = [np.geomspace(1e-44, 3e38, 3000), np.linspace(0, 7, 3000), zeros_of_sines, [np.inf]]
    sizes = np.concatenate(spans)
    net = Net()
    x = net.input(np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32))
    net.output(
        *(net.op(name, x) for name in ("Log", "Sin", "Cos")), net.op("Pow", net.op("Neg", x), 3.0)
    )
    for result, expected in zip(cpu.run(net), REFERENCE.run(net), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("index", [-5, 4, 2**62])
@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "ScatterND", "RoiAlign"])
def test_an_index_out_of_range_is_named(cpu, operator, index):
    net = Net()
    x, indices = net.input([4, 2, 3, 3]), np.array([0, index, 1])
    operands = {
        "Gather": lambda: [net.input(indices)],
        "GatherElements": lambda: [net.input(indices.reshape(3, 1, 1, 1))],
        "ScatterND": lambda: [net.input(indices[:, None]), net.input([3, 2, 3, 3])],
        "RoiAlign": lambda: [net.input([3, 4]), net.input(indices)],
    }
    net.output(net.op(operator, x, *operands[operator]()))
    assert "plain" not in kernels_used(net, cpu)
    with pytest.raises(convolt.Error, match=f"(index|image) {index} "):
        cpu.run(net)
