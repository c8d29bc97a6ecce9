"""On GPUs, 1x1 convolutions of one input run as one."""

import pytest

from support import Net
from support.plans import steps_of


def count_convolutions(net, device):
    return steps_of(net, device=device).count("conv")


@pytest.mark.seeds(40)
def test_any_siblings_give_the_same_results(device, rng):
    net = Net(rng)
    x = net.input([2, 8, 5, 5])
    kinds = rng.choice([None, "Relu", "Relu6", "SiLU", "PRelu"], 2)
    for _ in range(rng.integers(2, 6)):
        kernel, stride, group = rng.choice([1, 1, 1, 1, 2], 3).tolist()
        channels = int(rng.choice([6, 8, 8, 16, 20]))
        branch = net.conv(x, channels, kernel, stride, group, bias=rng.random() < 0.7)
        branch = net.batch_norm(branch) if rng.random() < 0.5 else branch
        branch = net.activation(branch, rng.choice(kinds))
        net.output(net.conv(branch, 4, 3) if rng.random() < 0.5 else branch)
    device.check(net)


@pytest.mark.parametrize(
    ("branches", "convolutions"),
    [
        ([(8, 1, "Relu"), (16, 1, "Relu"), (8, 1, "Relu")], 1),
        ([(5, 1, "SiLU"), (8, 1, "SiLU")], 1),  # the odd one goes last
        ([(8, 2, "Relu6"), (8, 2, "Relu6")], 1),
        ([(8, 1, None), (8, 1, None)], 1),
        ([(5, 1, "Relu"), (6, 1, "Relu")], 2),
        ([(8, 1, "Relu"), (8, 2, "Relu")], 2),
        ([(8, 1, "Relu"), (8, 1, "Sigmoid"), (8, 1, None)], 3),
        ([(8, 1, "PRelu"), (8, 1, "PRelu")], 2),
    ],
)
def test_only_like_siblings_merge(gpu, rng, branches, convolutions):
    net = Net(rng)
    x = net.input([1, 8, 4, 4])
    for channels, stride, activation in branches:
        net.output(net.activation(net.batch_norm(net.conv(x, channels, 1, stride)), activation))
    gpu.check(net)
    assert count_convolutions(net, gpu) == convolutions


@pytest.mark.parametrize(
    ("widths", "biased", "products"),
    [([16, 16, 32], "qkv", 1), ([16, 16, 16], "v", 1), ([16, 16, 6], "", 2)],
)
def test_the_projections_of_attention_merge(gpu, rng, widths, biased, products):
    net = Net(rng)
    x, heads = net.input([2, 9, 24]), []
    for name, width in zip("qkv", widths, strict=True):
        y = net.op("MatMul", x, net.random([24, width], 0.1))
        y = net.op("Add", net.random([width]), y) if name in biased else y
        order = [0, 2, 3, 1] if name == "k" else [0, 2, 1, 3]
        heads.append(net.op("Transpose", net.op("Reshape", y, [2, 9, 2, -1]), perm=order))
    net.output(net.op("MatMul", net.op("Softmax", net.op("MatMul", *heads[:2])), heads[2]))
    gpu.check(net)
    steps = steps_of(net, device=gpu)
    assert steps.count("matmul") == (products if "attention" in steps else 5)


def test_projections_whose_heads_join_the_batch_stay_apart(gpu, rng):
    """As in PyTorch's MultiheadAttention, where a slice of the result would have to be copied."""
    net = Net(rng)
    x = net.input([9, 2, 24])
    for _ in range(2):
        heads = net.op("Reshape", net.linear(x, 16), [9, 4, 8])
        net.output(net.op("Transpose", heads, perm=[1, 0, 2]))
    assert steps_of(net, device=gpu).count("matmul") == 2
