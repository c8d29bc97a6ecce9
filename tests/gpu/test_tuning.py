"""Tuning records, and the profiles that stand in for a measurement."""

import pytest

import convolt
from support import Net


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path))
    return tmp_path


def _net(size=6):
    net = Net()
    return net.output(net.op("Relu", net.conv(net.input([1, 32, size, size]), 32, 3)))


def _is_tuned(device, net):
    session = device.session(net)
    device.check(net, session=session)
    return all(layer.is_tuned for layer in session.profile(net.feeds, timed=False))


def test_later_sessions_use_a_record_while_it_is_whole_and_fits(device, cache):
    if device.name == "reference" or (device.emulated and device.label != "cuda-sm80-fp16"):
        pytest.skip("it has no candidates, or each would be compiled for the host")
    net = _net()
    assert not _is_tuned(device, net)
    device.check(net, session=device.session(net, tune=True))
    assert _is_tuned(device, net)
    assert not _is_tuned(device, _net(size=7))

    (record,) = [
        path for path in cache.rglob("*") if path.is_file() and b"tuning 0." in path.read_bytes()
    ]
    whole = record.read_bytes()
    for damaged in (whole[:-5], whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:], b""):
        record.write_bytes(damaged)
        assert not _is_tuned(device, net)


def _kernels(architecture, monkeypatch):
    monkeypatch.setenv("CONVOLT_DOUBLE_ARCH", architecture)
    net = Net()
    net.output(net.conv(net.input([8, 128, 14, 14]), 128))
    session = convolt.InferenceSession(net.serialize(), "cuda", "fp32")
    return " ".join(layer.kernel for layer in session.profile(net.feeds, timed=False))


@pytest.mark.parametrize(
    ("architecture", "kernel"), [("75", "tiled"), ("80", "mma"), ("86", "tiled"), ("89", "tiled")]
)
def test_floats_use_tensor_cores_only_where_they_are_faster(
    double, monkeypatch, architecture, kernel
):
    assert kernel in _kernels(architecture, monkeypatch)


def test_a_profile_can_be_named(double, monkeypatch):
    monkeypatch.setenv("CONVOLT_GPU_PROFILE", "sm_89")
    assert "tiled" in _kernels("80", monkeypatch)
    monkeypatch.setenv("CONVOLT_GPU_PROFILE", "fast")
    with pytest.raises(convolt.InvalidArgument, match='CONVOLT_GPU_PROFILE is "fast"'):
        _kernels("80", monkeypatch)
