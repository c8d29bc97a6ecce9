"""Convolutions run before a resize, and kernels read what would be resized from its source."""

import numpy as np
import pytest

from support import Net
from support.plans import steps_of

from .common import layers_of, on_real_devices

pytestmark = pytest.mark.sampled_on("cuda-sm90-fp16")


def enlarge(net, x, sizes, mode="nearest", **attributes):
    return net.op("Resize", x, None, None, [*net.shape(x)[:2], *sizes], mode=mode, **attributes)


RESIZES = {
    "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    "linear": {"mode": "linear"},
    "corners": {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    "cubic": {"mode": "cubic"},
}


@pytest.mark.parametrize(
    "kind", ["nearest", *(pytest.param(kind, marks=on_real_devices) for kind in list(RESIZES)[1:])]
)
def test_an_enlarged_image_is_convolved_while_it_is_small(device, rng, kind):
    net = Net(rng)
    large = net.conv(net.input([2, 8, 12, 10]), 16)
    small = net.conv(net.input([2, 8, 4, 5]), 24)
    joined = net.op("Concat", enlarge(net, small, [12, 10], **RESIZES[kind]), large, axis=1)
    net.output(net.conv(net.op("Relu", net.conv(joined, 20)), 8, kernel=3))
    device.check(net)
    if device.name != "reference":
        layers = layers_of(device, net)
        assert [2, 20, 4, 5] in [list(layer.shape) for layer in layers]
        assert ("resize" in steps_of(net, device=device)) != (device.is_gpu and kind == "nearest")


@pytest.mark.parametrize("kind", ["nearest", "corners"])
def test_a_pyramid_is_summed_by_one_resize(device, rng, kind):
    net = Net(rng)
    levels = [net.conv(net.input([2, 8, *sizes]), 16) for sizes in ([2, 5], [4, 2], [6, 5])]
    levels = [enlarge(net, net.op("Relu", level), [12, 10], **RESIZES[kind]) for level in levels]
    net.output(net.conv(net.op("Relu", net.conv(net.op("Concat", *levels, axis=1), 12)), 8, 3))
    device.check(net)
    if device.is_gpu and device.precision == "fp16":
        assert steps_of(net, device=device).count("resize") == 1


def test_a_blend_keeps_its_infinities(device, rng):
    net = Net(rng)
    small = net.random([1, 8, 3, 3])
    small[0, :, 1, 1] = -np.inf
    small = net.op("MaxPool", net.input(small), kernel_shape=[1, 2])
    large = enlarge(net, small, [5, 3], **RESIZES["corners"])
    device.check(net.output(net.conv(net.op("Relu", large), 8, kernel=3)))


@on_real_devices
@pytest.mark.parametrize(
    ("sizes", "kernel", "pads"), [([128, 128], 3, [1, 1, 1, 1]), ([192, 128], [3, 4], [0, 3, 2, 1])]
)
def test_a_filter_over_repeated_cells_is_transposed(device, rng, sizes, kernel, pads):
    net = Net(rng)
    large = enlarge(net, net.input([1, 64, 64, 64]), sizes, **RESIZES["nearest"])
    device.check(net.output(net.conv(large, 64, kernel, pads=pads)))
    assert ("resize" in steps_of(net, device=device)) != device.is_gpu


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (4, 3, 2)])
def test_a_volume_is_enlarged_by_a_transposed_convolution(device, rng, kernel, stride, pad):
    net = Net(rng)
    weights = net.random([16, 24, kernel, 2, kernel], 0.2)
    x = net.input([2, 16, 3, 4, 5])
    net.output(net.op("ConvTranspose", x, weights, strides=[stride, 2, 2], pads=[pad, 0, 1] * 2))
    device.check(net)
