"""Fixtures for the whole suite.

A test that takes `device` runs on each device under test. One marked `seeds(n)` runs n times, each
with a different `rng`. Emulated GPUs are slow, so they take turns at a sample of the cases.
"""

import math
import os
import zlib
from pathlib import Path

import numpy as np
import pytest

from support.devices import keep_open, select_devices

EMULATED_SHARE = 0.06
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the oracle must not report on the tests


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        default="reference,cpu,cuda",
        help="devices to test, by the start of their labels, such as cpu,cuda-fp16",
    )
    parser.addoption("--scale", type=float, default=1, help="multiplies the count of seeded cases")
    parser.addoption("--unsampled", action="store_true", help="emulated GPUs run every case")
    parser.addoption("--first-seed", type=int, default=0, help="where the seeded cases start")


def pytest_configure(config):
    config.addinivalue_line("markers", "sampled_on(label): the emulated device that runs it")
    config.addinivalue_line("markers", "seeds(count): runs the test with `count` different seeds")


def _devices(config):
    try:
        return select_devices(config.getoption("device"))
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_report_header(config):
    return "devices: " + ", ".join(device.label for device in _devices(config))


def _seeds(config, marker):
    first = config.getoption("first_seed")
    return range(first, first + math.ceil(marker.args[0] * config.getoption("scale")))


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        devices = _devices(metafunc.config)
        metafunc.parametrize("device", devices, indirect=True, ids=lambda device: device.label)
    if marker := metafunc.definition.get_closest_marker("seeds"):
        metafunc.parametrize("seed", _seeds(metafunc.config, marker))


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _fingerprint(item):
    """The same for one case on every device."""
    device = _parameters(item).get("device")
    return zlib.crc32(item.name.replace(getattr(device, "label", ""), "").encode())


def _is_sampled(item, emulated):
    """Gives each case to one emulated device, and drops all but the first seeds."""
    parameters = _parameters(item)
    device = parameters.get("device")
    if device not in emulated:
        return True
    if marker := item.get_closest_marker("seeds"):
        seeds = _seeds(item.config, marker)
        if parameters["seed"] - seeds.start >= len(seeds) * EMULATED_SHARE:
            return False
    if marker := item.get_closest_marker("sampled_on"):
        return device.label == marker.args[0]
    return emulated[_fingerprint(item) % len(emulated)] == device


def pytest_collection_modifyitems(config, items):
    if not config.getoption("unsampled"):
        emulated = [device for device in _devices(config) if device.emulated]
        items[:] = [item for item in items if _is_sampled(item, emulated)]


@pytest.fixture
def device(request, monkeypatch):
    for name, value in request.param.environment:
        monkeypatch.setenv(name, value)
    if request.param.is_gpu and not request.param.emulated:
        keep_open(request.param)
    return request.param


@pytest.fixture
def seed():
    return 0


@pytest.fixture
def rng(request, seed):
    """Random numbers that depend on the test and its seed, and not on the device."""
    return np.random.default_rng([seed, _fingerprint(request.node)])


@pytest.fixture(scope="session")
def test_data():
    """The folder that holds cases/, models/ and photos/."""
    folder = os.environ.get("CONVOLT_TEST_DATA")
    if not folder:
        pytest.skip("CONVOLT_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def gpu(device):
    if not device.is_gpu:
        pytest.skip("for GPUs")
    return device
