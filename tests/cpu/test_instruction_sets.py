"""Forcing a lower instruction set."""

import pytest

import convolt
from support import Device, Net

from .networks import encoder_decoder, inverted_residuals


def cpu_info():
    return next(device for device in convolt.devices() if device.name == "cpu")


@pytest.fixture(params=["portable", "avx2"])
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("CONVOLT_CPU_ISA", request.param)
    if not cpu_info().usable:
        pytest.skip(f"this CPU has no {request.param}")
    return request.param


def relu():
    net = Net()
    return net.output(net.op("Relu", net.input([4])))


@pytest.mark.parametrize("build", [inverted_residuals, encoder_decoder])
@pytest.mark.seeds(2)
def test_network(instruction_set, build, rng):
    Device(instruction_set, "cpu").check(build(rng))


def test_the_device_names_its_set(instruction_set):
    assert cpu_info().description.startswith(instruction_set)


def test_bf16_is_refused_without_its_instructions(instruction_set):
    with pytest.raises(convolt.Unsupported, match="bf16 needs AVX-512 BF16"):
        Device(instruction_set, "cpu", "bf16").session(relu())


def test_an_unknown_set_is_an_error(monkeypatch):
    monkeypatch.setenv("CONVOLT_CPU_ISA", "mmx")
    with pytest.raises(convolt.Error, match=r"CONVOLT_CPU_ISA is 'mmx'.*portable"):
        Device("mmx", "cpu").session(relu())
