"""Sessions on a GPU whose driver fails, runs out of memory, or was started before a fork."""

import ctypes
import gc
import itertools
import os
import warnings

import numpy as np
import pytest

import convolt
from support import REFERENCE, Net, assert_close


@pytest.fixture
def net():
    """Has packed, plain and run-time weights, and two branches."""
    net = Net()
    x = net.conv(net.input([1, 8, 3, 3]), 8)
    return net.output(net.op("Add", net.depthwise(x, fed=True), net.op("Softmax", x)))


def _load(path):
    driver = ctypes.CDLL(str(path))
    for name in ("fail_call", "outstanding", "context_depth"):
        getattr(driver, f"double_{name}").restype = ctypes.c_long
    driver.double_fail_call.argtypes = [ctypes.c_long]
    return driver


def _run_both_ways(session, feeds, expected):
    """With arrays on the host, and then on the device."""
    on_device = {name: session.to_device(array) for name, array in feeds.items()}
    assert_close(session.run(None, feeds)[0], expected, 1e-4)
    assert_close(session.run(None, on_device)[0].numpy(), expected, 1e-4)


@pytest.mark.parametrize("vendor", ["cuda", "musa"])
def test_each_driver_call_may_fail(double, net, vendor):
    driver, model = _load(double / f"lib{vendor}.so"), net.serialize()
    [expected] = REFERENCE.run(net)
    gc.collect()
    held_by_others = driver.double_outstanding()
    errors = []
    for call in itertools.count(1):
        session = None
        driver.double_fail_call(call)
        try:
            session = convolt.InferenceSession(model, vendor)
            _run_both_ways(session, net.feeds, expected)
        except convolt.Error as error:
            errors.append(str(error))
        was_reached = driver.double_fail_call(0) == 0
        if session:
            _run_both_ways(session, net.feeds, expected)
        del session
        assert (driver.double_outstanding(), driver.double_context_depth()) == (held_by_others, 0)
        if not was_reached:
            break
    assert len(errors) > call / 2
    assert [error for error in errors if "injected failure" not in error] == []


def test_running_out_of_memory_says_how_much_was_needed(double, monkeypatch):
    net = Net()
    net.output(net.op("ReduceSum", net.op("Pad", net.input([4]), [0, 1_000_000])))
    session = convolt.InferenceSession(net.serialize(), "cuda")
    with monkeypatch.context() as scarce:
        scarce.setenv("CONVOLT_DOUBLE_MEMORY", "1000000")
        with pytest.raises(convolt.Error, match=r"4\d{6} bytes of GPU memory were needed"):
            session.run(None, net.feeds)
    assert_close(session.run(None, net.feeds)[0], REFERENCE.run(net)[0], 1e-4)


def test_a_forked_child_gets_an_error_and_the_parent_goes_on(device, net):
    if not device.is_gpu:
        pytest.skip("for GPUs")
    session = device.session(net)
    [before] = session.run(None, net.feeds)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            session.run(None, net.feeds)
        except convolt.Error as error:
            del session
            os._exit("fork" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(session.run(None, net.feeds)[0], before)


def test_auto_passes_over_a_musa_card_that_gives_wrong_answers(double, net, monkeypatch):
    monkeypatch.setenv("CONVOLT_DOUBLE_ARCH", "")
    assert convolt.InferenceSession(net.serialize()).device == "musa:0"
    monkeypatch.setenv("CONVOLT_DOUBLE_IDLE", "1")
    with pytest.warns(RuntimeWarning, match="failed its self-test"):
        assert convolt.InferenceSession(net.serialize()).device == "cpu"
    [card] = [device for device in convolt.devices() if device.name.startswith("musa")]
    assert not card.usable
    assert "failed its self-test" in card.description
