"""On GPUs, a kernel also runs the LayerNorms and elementwise nodes that read its result."""

import numpy as np
import pytest

from support import Net
from support.draw import chance, pick

from .common import layers_of

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.sampled_on("cuda-sm90-fp16")]
on_ampere = pytest.mark.sampled_on("cuda-sm80-fp16")
on_turing = pytest.mark.sampled_on("cuda-sm75-fp16")
in_fp32 = pytest.mark.sampled_on("cuda-sm90-fp32")


def check_plan(device, net, *unwanted):
    """Checks the results, and that the tensor cores leave no kernel of the `unwanted` names."""
    device.check(net)
    if device.precision == "fp16" and device.tier != "portable":
        plan = [(layer.operators, layer.kernel) for layer in layers_of(device, net)]
        assert not [entry for entry in plan[1:] if entry[1].startswith(unwanted)], plan


def force(device, monkeypatch, tuning):
    """A forced tiling takes its followers. Where the card lacks the kernel, any other must."""
    has_kernel = "deep" in tuning and device.tier == "sm_90" and device.precision == "fp16"
    monkeypatch.setenv("CONVOLT_GPU_TUNING", tuning if has_kernel else f"followers=1 {tuning}")


def norm(net, x):
    width = net.shape(x)[-1]
    return net.op("LayerNormalization", x, 1 + net.random([width], 0.3), net.random([width], 0.5))


def as_tokens(net, image):
    batch, channels, *_ = net.shape(image)
    return net.op("Transpose", net.op("Reshape", image, [batch, channels, -1]), perm=[0, 2, 1])


def as_image(net, tokens, height):
    batch, _, channels = net.shape(tokens)
    return net.op(
        "Reshape", net.op("Transpose", tokens, perm=[0, 2, 1]), [batch, channels, height, -1]
    )


def embedding(net, x, channels, kernel, stride):
    """As in Segformer: a norm's result is both a residual and the input of another norm."""
    image = net.conv(x, channels, kernel, stride)
    residual = norm(net, as_tokens(net, image))
    height = net.shape(image)[2]
    mixed = net.conv(as_image(net, norm(net, residual), height), channels, 3)
    return net.conv(net.op("Add", mixed, as_image(net, residual, height)), 8, 3)


@pytest.mark.parametrize(
    ("depth", "channels", "tuning"),
    [
        (3, 32, ""),
        pytest.param(3, 88, "", marks=on_turing),
        (16, 72, "gemm=1,1,96"),
        pytest.param(16, 64, "gemm=1,2,64", marks=on_ampere),
        pytest.param(16, 40, "gemm=1,1,64", marks=in_fp32),
        (64, 160, "deep=1,1,160,1"),
    ],
)
def test_a_convolution_runs_the_norms_of_its_pixels(
    device, rng, monkeypatch, depth, channels, tuning
):
    force(device, monkeypatch, tuning)
    net = Net(rng)
    check_plan(
        device,
        net.output(embedding(net, net.input([2, depth, 23, 26]), channels, 3, 2)),
        "normalize",
    )


@pytest.mark.parametrize("kernel", ["band", "cascade"])
def test_a_chain_runs_the_norm_after_it(device, rng, monkeypatch, kernel):
    monkeypatch.setenv("CONVOLT_GPU_TUNING", f"followers=1 {kernel}_nodes=3,1")
    net = Net(rng)
    x = net.input([2, 24, 9, 13])
    wide = net.op("Relu", net.conv(x, 96))
    y = net.conv(net.depthwise(wide) if kernel == "band" else wide, 24)
    normed = as_image(net, norm(net, as_tokens(net, y)), 9)
    check_plan(
        device, net.output(net.conv(net.op("Add", net.conv(normed, 24, 3), y), 8, 3)), "normalize"
    )


def test_rows_of_equal_elements_give_the_shift(device, rng, monkeypatch):
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "followers=1")
    net = Net(rng)
    x = net.op("MatMul", net.input([70, 32]), np.zeros([32, 56], np.float32))
    device.check(net.output(norm(net, net.op("Add", x, np.full(56, 41.3, np.float32)))))


@pytest.mark.parametrize(
    ("channels", "tuning"),
    [
        (40, "gemm=1,1,32,2"),
        pytest.param(21, "gemm=1,2,32", marks=on_ampere),
        (64, "deep=2,1,32,1"),
    ],
)
def test_an_activation_before_a_residual_block_has_no_kernel(
    device, rng, monkeypatch, channels, tuning
):
    force(device, monkeypatch, tuning)
    net = Net(rng)
    x = net.conv(net.input([2, 32, 11, 12]), channels, 3)
    for enlarges in (True, False):
        x = net.op("Add", x, net.conv(net.op("Relu", net.batch_norm(x)), channels, 3))
        x = net.op("Resize", x, None, [1.0, 1, 2, 2], mode="linear") if enlarges else x
    check_plan(device, net.output(net.conv(x, 8, 3)), "elementwise")


def test_slices_are_copied_by_their_maker(device, rng):
    """As in YOLO's attention, where a half skips the block, and the heads' values are an image."""
    net = Net(rng)
    x = net.op("Relu", net.conv(net.input([2, 16, 5, 6]), 64, 3))
    skip, rest = net.op("Split", x, axis=1, num_outputs=2, outputs=2)
    heads = net.op("Reshape", net.conv(rest, 96), [2, 2, 48, 30])
    values = net.op("Reshape", net.op("Slice", heads, [32], [48], [2]), [2, 32, 5, 6])
    joined = net.op("Concat", skip, net.op("Add", net.depthwise(values), rest), axis=1)
    check_plan(device, net.output(net.conv(joined, 8, 3)), "elementwise")


@pytest.mark.parametrize("batch", [1, 3])
def test_boxes_are_made_with_their_sides(device, rng, batch):
    net = Net(rng)
    x = net.input([batch, 16, 9, 7])
    scales = [net.op("Reshape", net.conv(x, 64, 3, stride), [batch, 64, -1]) for stride in (1, 2)]
    bins = net.op("Reshape", net.op("Concat", *scales, axis=2), [batch, 4, 16, -1])
    shares = net.op("Softmax", net.op("Transpose", bins, perm=[0, 2, 1, 3]), axis=1)
    means = net.op("Conv", shares, np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1))
    near, far = net.op(
        "Split", net.op("Reshape", means, [batch, 4, -1]), axis=1, num_outputs=2, outputs=2
    )
    anchors = net.random([2, net.shape(near)[2]], 9)
    first, last = net.op("Sub", anchors, near), net.op("Add", anchors, far)
    boxes = net.op(
        "Concat", net.op("Div", net.op("Add", first, last), 2.0), net.op("Sub", last, first), axis=1
    )
    check_plan(device, net.output(boxes), "elementwise")


def test_a_convolution_leaves_the_sums_of_its_pixels(device, rng, monkeypatch):
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "cascade_nodes=1 gemm_nodes=2,1 gemm=1,1,32,2")
    net = Net(rng)
    tokens = as_tokens(net, net.conv(net.input([2, 32, 10, 14]), 72, 2, 2, pads=[0] * 4))
    check_plan(device, net.output(net.linear(norm(net, tokens), 40)), "normalize")


@pytest.mark.seeds(100)
def test_any_view_may_be_followed(device, rng, monkeypatch):
    """Only some keep the rows of their maker, and the others must run apart."""
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "followers=1")
    net = Net(rng)
    batch, height = pick(rng, 1, 2), pick(rng, 1, 4, 8)
    x = net.conv(
        net.input([batch, 8, height, 8]), pick(rng, 8, 20, 32, 64), 3, group=pick(rng, 1, 1, 2)
    )
    view = x
    for _ in range(rng.integers(0, 4)):
        shape = net.shape(view)
        axis = int(rng.integers(len(shape)))
        if chance(rng, 0.4):
            view = net.op("Transpose", view, perm=rng.permutation(len(shape)))
        elif chance(rng) and shape[axis] % 2 == 0:
            view = net.op("Reshape", view, [*shape[:axis], 2, -1, *shape[axis + 1 :]])
        else:
            start, step = pick(rng, 0, shape[axis] // 2), pick(rng, 1, 1, 1, 2)
            view = net.op("Slice", view, [start], [pick(rng, start + 8, 99)], [axis], [step])
    if chance(rng) and net.shape(x)[1] >= 20:
        y = norm(
            net, net.op("Transpose", x, perm=[0, 2, 3, 1]) if net.shape(view)[-1] < 8 else view
        )
    else:
        y = net.op(
            "Relu",
            net.op(
                "Mul",
                view,
                net.random([size if chance(rng, 0.3) else 1 for size in net.shape(view)]),
            ),
        )
    device.check(net.output(net.op("Neg", y), net.op("Abs", y), net.conv(x, 8, 3)))
