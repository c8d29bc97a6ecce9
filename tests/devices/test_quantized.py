"""A GPU runs quantised layers in integers, and gives the same bits as the CPU."""

import pytest

from cpu.quantized import LAYERS, assert_exact
from support.plans import steps_of


@pytest.fixture
def gpu(device):
    if not device.is_gpu:
        pytest.skip("tests/cpu has these for the CPU")
    return device


@pytest.mark.parametrize("build", LAYERS, ids=lambda build: build.__name__)
@pytest.mark.seeds(16)
def test_a_layer_is_exact(gpu, build, rng):
    net = build(rng)
    assert not {"conv", "matmul"} & set(steps_of(net, device=gpu))
    assert_exact([gpu], net)
