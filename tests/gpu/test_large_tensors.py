"""What is done only for tensors that outgrow the L2 cache, here for all."""

import numpy as np
import pytest

from support import Net
from support.draw import between, chance, pick
from support.plans import steps_of

EVERY_TENSOR = "streamed_bytes=2"


@pytest.mark.seeds(24)
def test_rows_may_go_backwards(gpu, rng, monkeypatch):
    """Each kernel comes twice, and so goes both ways."""
    net = Net(rng)
    x = net.conv(net.input([2 if gpu.emulated else 40, 8, *rng.integers(19, 30, 2)]), 64)
    kind = pick(rng, "gemm=1,1,32,1,1,1", "deep=1,1,32,1,0,1", "deep=2,1,64,2", "cascade", "band")
    for _ in range(2):
        if kind == "cascade":
            x = net.op("Relu", net.conv(net.op("Relu", net.conv(x, 64, pick(rng, 1, 3))), 64))
        elif kind == "band":
            x = net.depthwise(net.op("Relu", net.conv(x, 64)))
        else:
            x = net.op("Relu", net.conv(x, 64, 3))
    x = net.op("MaxPool", x, kernel_shape=[2, 2])
    net.output(net.op("Softmax", x, axis=1), net.op("Pad", x, [0, 0, 1, 0, 0, 0, 0, 2]))
    tuning = f"{kind} cascade_nodes=1" if "=" in kind else f"{kind}_nodes=2,1"
    monkeypatch.setenv("CONVOLT_GPU_TUNING", tuning)
    forwards = gpu.run(net)
    monkeypatch.setenv("CONVOLT_GPU_TUNING", f"{tuning} {EVERY_TENSOR}")
    for result, wanted in zip(gpu.run(net), forwards, strict=True):
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.seeds(12)
@pytest.mark.parametrize("broadcasts", [False, True])
def test_a_shortcut_joins_the_layer_that_it_is_added_to(gpu, rng, monkeypatch, broadcasts):
    net, stride = Net(rng), between(rng, 1, 3)
    x = net.op("Relu", net.input([2, 16, *rng.integers(4, 9, between(rng, 1, 3))]))
    y = net.op("Relu", net.conv(x, 8, 3, stride))
    x = net.op("GlobalAveragePool", x) if broadcasts else x
    terms = net.conv(y, 40, bias=chance(rng)), net.conv(x, 40, 1, stride, bias=chance(rng))
    net.output(net.op("Add", *terms))
    monkeypatch.setenv("CONVOLT_GPU_TUNING", EVERY_TENSOR)
    gpu.check(net)
    joins = gpu.precision == "fp16" and not broadcasts
    assert steps_of(net, device=gpu).count("conv") == (2 if joins else 3)
