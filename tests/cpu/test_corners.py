"""The special paths of kernels, on each instruction set and on any number of threads."""

import numpy as np
import pytest

from support import Net
from support.devices import CPU, select_devices

from .corners import CORNERS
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
