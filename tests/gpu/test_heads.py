"""Chains that end a network."""

import pytest

from passes.common import layers_of
from support import Net

pytestmark = pytest.mark.sampled_on("cuda-sm90-fp16")


@pytest.mark.parametrize("bins", [16, 17])
def test_the_mean_of_a_softmax_is_one_kernel(device, rng, bins):
    net = Net(rng)
    scores = net.op("Reshape", net.conv(net.input([2, 8, 5, 6]), 4 * bins), [2, 4, bins, 30])
    shares = net.op("Softmax", net.op("Transpose", scores, perm=[0, 2, 1, 3]), axis=1)
    device.check(net.output(net.op("Relu", net.conv(shares, 1))))
    assert (layers_of(device, net)[-1].kernel == "expectation") == device.is_gpu


@pytest.mark.parametrize(("channels", "classes"), [(16, 1), (32, 5)])
def test_a_narrow_head_applies_the_norm_before_it(device, rng, monkeypatch, channels, classes):
    if not device.is_gpu or device.precision != "fp16" or device.tier == "portable":
        pytest.skip("the kernel is for halves, and needs shuffles")
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "image_norm=0,0")
    net = Net(rng)
    x = net.conv(net.input([2, 1, 5, 7, 9]), channels, kernel=3)
    net.output(
        net.conv(
            net.op("LeakyRelu", net.op("InstanceNormalization", x, *net.random([2, channels]))),
            classes,
        )
    )
    device.check(net)
    assert layers_of(device, net)[-1].kernel.endswith("project")
