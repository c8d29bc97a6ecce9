"""Whole graphs drawn at random. `--scale 400` runs 20,000 of them."""

import pytest

from support import REFERENCE
from support.draw import between
from support.random_graph import RandomGraph


def draw_graph(device, rng):
    return RandomGraph(rng, device.budget, between(rng, 2, 6 if device.emulated else 14))


@pytest.mark.seeds(40)
def test_random_graph(device, rng):
    device.check(draw_graph(device, rng), least_scale=1)


@pytest.mark.seeds(10)
def test_random_graph_with_nan_and_infinity(device, rng):
    if device == REFERENCE:
        pytest.skip("ONNX Runtime, its judge, drops NaN in maxima and activations")
    net = draw_graph(device, rng)
    net.spoil_input()
    device.check(net, least_scale=1)
