"""Kinds of small model that engines are known to get wrong."""

import numpy as np
import onnx
import pytest

from support import Net, assert_close

IMAGE = [2, 6, 7, 9]
FAULTS = []


def fault(build):
    """`build(net, x)` returns outputs, each a different form of one kind of fault."""
    FAULTS.append(build)
    return build


@fault
def average_in_ceil_mode_counts_pads_but_not_the_overhang(net, x):
    window = {"ceil_mode": 1, "count_include_pad": 1}
    return [
        net.op("AveragePool", x, kernel_shape=[4, 4], strides=[2, 2], pads=[1] * 4, **window),
        net.op("AveragePool", x, kernel_shape=[2, 3], strides=[2, 4], pads=[0, 0, 0, 1], **window),
    ]


@fault
def ceil_mode_drops_a_window_that_starts_in_the_padding(net, x):
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    return [net.op(kind, x, **window) for kind in ("AveragePool", "MaxPool")]


@fault
def pooling_differs_on_each_axis(net, x):
    window = {"kernel_shape": [2, 3], "strides": [1, 2], "pads": [0, 2, 1, 0], "dilations": [2, 1]}
    return [net.op(kind, x, **window) for kind in ("AveragePool", "MaxPool")]


@fault
def concat_takes_empty_and_constant_parts(net, x):
    def around(axis):
        empty, fixed = ([*IMAGE[:axis], size, *IMAGE[axis:][1:]] for size in (0, 2))
        return net.op(
            "Concat", net.input(empty), x, net.random(fixed), net.random(empty), axis=axis
        )

    return [around(-1), around(1)]


@fault
def concat_part_has_other_uses(net, x):
    part, other = net.conv(x, 8, 3), net.conv(x, 8)
    twice, first = net.op("Concat", part, part, axis=1), net.op("Concat", other, part, axis=1)
    return [part, twice, first, net.op("Concat", part, first, axis=1)]


@fault
def pointwise_convolution_is_padded_or_strided(net, x):
    return [
        net.conv(x, 5, 1, 2, pads=[1, 0, 1, 0]),
        net.conv(x, 8, pads=[0, 2, 1, 0]),
        net.conv(x, 8, 1, [1, 3]),
    ]


@fault
def convolution_differs_on_each_axis(net, x):
    window = {"dilations": [1, 2], "pads": [0, 2, 1, 1]}
    return [net.conv(x, 5, [1, 3], [2, 1], **window), net.depthwise(x, [3, 2], [1, 2], **window)]


@fault
def convolution_has_groups(net, x):
    return [net.conv(x, 4, 3, group=2), net.conv(x, 3, 1, group=3), net.conv(x, 18, 2, group=2)]


@fault
def convolution_shrinks_the_image(net, x):
    return [net.conv(x, 5, kernel, pads=[0] * 4) for kernel in (3, [7, 9], [7, 1])]


@fault
def automatic_padding_is_uneven(net, x):
    return [
        net.conv(x, 5, 2, auto_pad="SAME_LOWER"),
        net.depthwise(x, 4, 2, auto_pad="SAME_UPPER"),
        net.op("MaxPool", x, kernel_shape=[2, 4], auto_pad="SAME_LOWER"),
    ]


@fault
def depthwise_is_dilated(net, x):
    return [net.depthwise(x, dilations=2), net.depthwise(x, 5, 2, dilations=[6, 3])]


@fault
def depthwise_has_a_multiplier(net, x):
    return [net.depthwise(x, 2, multiplier=2), net.depthwise(x, 3, 2, multiplier=3, fed=True)]


@fault
def weights_and_bias_are_inputs(net, x):
    return [
        net.depthwise(x, 3, 2, fed=True),
        net.depthwise(x, fed=True, bias=False),
        net.batch_norm(net.conv(x, 5, 3, fed=True)),
    ]


@fault
def batch_norm_follows_a_grouped_transposed_convolution(net, x):
    window = {"strides": [2, 2], "pads": [1] * 4}
    return [
        net.batch_norm(net.op("ConvTranspose", x, net.random(shape, 0.3), group=group, **window))
        for group, shape in ((3, [6, 2, 4, 4]), (2, [6, 5, 3, 3]), (6, [6, 1, 4, 4]))
    ]


@fault
def border_inside_a_block_is_zero_and_not_the_bias(net, x):
    def block(middle):
        expanded = net.op("Conv", x, net.random([16, 6, 1, 1], 0.4), np.full(16, 3, np.float32))
        return net.op("Add", net.conv(middle(net.activation(expanded, "Relu6")), 6), x)

    shifted = net.op("Add", x, np.full([6, 1, 1], 3, np.float32))
    return [block(net.depthwise), block(lambda y: net.conv(y, 16, 3)), net.conv(shifted, 8, 3)]


@fault
def pad_reaches_the_batch_and_channels(net, x):
    padded = net.op("Pad", x, [0, 2, 1, 1, 0, 1, 1, 1])
    return [net.op("Pad", x, [1, 2, 0, 1, 0, 1, 3, 0], 1.5), net.conv(padded, 8, 3)]


@fault
def pad_crops_as_much_as_it_adds(net, x):
    shifts = ([0, 0, 0, -1, 0, 0, 0, 1], [0, 2, 0, 0, 0, -2, 0, 0])
    return [net.op("Pad", x, pads) for pads in shifts]


@fault
def pad_copies_from_the_image(net, x):
    pads = [0, 0, 2, 1, 0, 0, 0, 3]
    padded = [net.op("Pad", x, pads, mode=mode) for mode in ("reflect", "edge", "wrap")]
    return [*padded, net.conv(net.op("Pad", x, pads, mode="reflect"), 8, 3, pads=[0] * 4)]


@fault
def zero_pad_comes_before_pooling(net, x):
    def pooled(kind, **window):
        padded = net.op("Pad", net.op("Sub", x, 3.0), [0, 0, 1, 1] * 2)
        return net.op(kind, padded, kernel_shape=[3, 3], **window)

    return [pooled("MaxPool"), pooled("AveragePool", pads=[1] * 4), pooled("AveragePool")]


@fault
def activation_comes_before_the_residual_or_norm(net, x):
    residual = net.op("Add", net.op("Relu", net.conv(x, 6, 3)), x)
    return [residual, net.batch_norm(net.activation(net.depthwise(x), "Relu6"))]


@fault
def value_before_an_activation_is_an_output(net, x):
    raw, normal = net.depthwise(x), net.batch_norm(net.conv(x, 5, 3))
    return [raw, net.op("Relu", net.batch_norm(raw)), normal, net.op("Relu", normal)]


@fault
def linear_resize_goes_to_given_sizes(net, x):
    return [
        net.op(
            "Resize",
            x,
            None,
            None,
            [2, 6, *sizes],
            mode="linear",
            coordinate_transformation_mode=rule,
        )
        for sizes, rule in (
            ([20, 13], "half_pixel"),
            ([1, 4], "pytorch_half_pixel"),
            ([3, 20], "align_corners"),
        )
    ]


@pytest.mark.parametrize("build", FAULTS, ids=lambda build: build.__name__)
def test_fault(device, rng, build):
    net = Net(rng)
    device.check(net.output(*build(net, net.input(IMAGE))))


@pytest.mark.parametrize("fed", [True, False])
def test_fp32_keeps_weights_that_fp16_cannot_hold(device, fed):
    """Each channel is judged by itself, since their sizes differ by many powers of ten."""
    if device.precision != "fp32":
        pytest.skip("lower precisions round weights")
    net = Net()
    weights = np.array([1e6, 1e-9, 1 + 2**-12, -7e4, 3e-6, 1e20], np.float32).reshape(6, 1, 1, 1)
    x = net.input(IMAGE)
    place = net.input if fed else net.constant
    diagonal = weights * np.eye(6, dtype=np.float32).reshape(6, 6, 1, 1)
    net.output(net.op("Conv", x, place(weights), group=6), net.op("Conv", x, place(diagonal)))
    for result in device.run(net):
        assert_close(result / weights.reshape(6, 1, 1), net.feeds[x], 2e-6)


def _read_arrays(folder, kind):
    paths = sorted(folder.glob(f"test_data_set_0/{kind}_*.pb"))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


@pytest.mark.parametrize("index", range(24))
def test_recorded_case(device, test_data, index):
    """Models in the layout of ONNX's back-end tests, with results from PyTorch in float64."""
    folder = sorted((test_data / "cases").iterdir())[index]
    print(folder.name)
    if "beyond_fp16" in folder.name and device.precision == "fp16":
        pytest.skip("its values overflow fp16")
    session = device.session(folder / "model.onnx", threads=2)
    names = [port.name for port in session.get_inputs()]
    feeds = dict(zip(names, _read_arrays(folder, "input"), strict=True))
    device.check(folder / "model.onnx", feeds, _read_arrays(folder, "output"), session)


def test_positions_keep_their_digits_on_the_way_to_a_convolution(device, rng):
    """As halves, neither these indices nor these coordinates would name the right column."""
    net = Net(rng)
    image = net.input([1, 8, 1, 6000])
    columns = net.op("CumSum", net.input(np.full(5, 1171, np.float32)), 0)
    picked = net.op("Gather", image, net.op("Cast", columns, to=7), axis=3)
    corners = net.input(np.tile(np.float32([0.1871, 0]), [1, 1, 5, 1]))
    sampled = net.op("GridSample", image, net.op("CumSum", corners, 2), mode="nearest")
    device.check(net.output(net.conv(net.op("Add", picked, sampled), 16)))
