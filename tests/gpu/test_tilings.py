"""Each way of dividing a layer, and each fused kernel, whether or not a cost model would pick it."""

import convolt
import pytest
from support import Net
from support.draw import between, pick


@pytest.fixture
def forced(device, monkeypatch):
    """Checks a net with some choices forced, and returns the names of its kernels."""
    if not device.is_gpu or "portable" in _description(device):
        pytest.skip("the device has no tensor cores")

    def check(net, tuning):
        monkeypatch.setenv("CONVOLT_GPU_TUNING", tuning)
        session = device.session(net)
        device.check(net, session=session)
        return " | ".join(layer.kernel for layer in session.profile(net.feeds, timed=False))

    return check


@pytest.fixture
def fused(device, forced):
    if device.precision != "fp16":
        pytest.skip("layers are fused in fp16 only")
    return forced


def _description(device):
    return next(card.description for card in convolt.devices() if card.name.startswith(device.name))


def _is_hopper(device):
    return "sm_90" in _description(device)


def _image(net, device, channels, many=False):
    """With `many`, each block of the GPU gets several tiles."""
    batch = (2 if device.emulated else 90) if many else between(net.rng, 1, 2)
    size = (25, 31) if many else (5, 19)
    return net.input([batch, channels, between(net.rng, *size), between(net.rng, *size)])


@pytest.mark.seeds(6)
def test_any_tile(device, rng, forced):
    net = Net(rng)
    x = _image(net, device, pick(rng, 24, 64, 70, 128))
    y = net.conv(x, pick(rng, 64, 100, 200), pick(rng, 1, 3), pick(rng, 1, 2))
    net.output(net.op("Relu", net.op("Add", y, net.input(net.shape(y)))))
    tile = f"{between(rng, 1, 2)},{between(rng, 1, 2)},{pick(rng, 32, 64)},1,"
    if device.precision == "fp32":
        tile = f"{between(rng, 1, 2)},1,{pick(rng, 32, 64)},1,"
    assert tile in forced(net, f"product={tile}{between(rng, 1, 3)}")


@pytest.mark.parametrize("split", [2, 4, 8])
def test_depth_shared_by_a_cluster(device, rng, forced, split):
    if not _is_hopper(device):
        pytest.skip("the device has no clusters")
    net = Net(rng)
    y = net.conv(_image(net, device, pick(rng, 64, 72, 128)), 72, 3)
    net.output(net.op("Relu", net.op("Add", y, net.input(net.shape(y)))))
    tile = f"{between(rng, 1, 2)},1,{pick(rng, 32, 64)},{split}"
    assert tile in forced(net, f"product={tile}")


@pytest.mark.parametrize(
    ("channels", "kernel", "dilation"), [(64, 1, 1), (22, 3, 2), (64, 3, 1), (16, (1, 5), 1)]
)
def test_blocks_that_go_on_to_further_tiles(device, rng, forced, channels, kernel, dilation):
    net = Net(rng)
    net.output(net.conv(_image(net, device, channels, many=True), 8, kernel, dilations=dilation))
    kernels = forced(net, "product=1,1,32,1,1,2")
    if device.precision == "fp16":
        assert ("staged" if _is_hopper(device) else "resident") in kernels


@pytest.mark.seeds(6)
def test_band(device, rng, fused):
    net = Net(rng)
    is_stem = pick(rng, False, True)
    x = _image(net, device, between(rng, 1, 4) if is_stem else pick(rng, 16, 36, 80))
    first = (between(rng, 2, 7), between(rng, 1, 2)) if is_stem else ()
    y = net.activation(net.conv(x, pick(rng, 30, 96, 150), *first), "Relu6")
    kernel, stride = pick(rng, 3, 5), between(rng, 1, 2)
    pooling = {"kernel_shape": [3, 3], "strides": [stride] * 2, "pads": [1] * 4, "ceil_mode": 1}
    y = pick(rng, net.depthwise(y, kernel, stride), net.op("MaxPool", y, **pooling))
    y = net.conv(y, pick(rng, 20, 48))
    net.output(net.op("Add", y, net.input(net.shape(y))))
    band = f"4,{pick(rng, 4, 8)},{between(rng, 1, 2)},{pick(rng, 32, 64)},"
    tuning = f"band={band}2,{between(rng, 1, 2)},2 band_nodes={between(rng, 2, 3)},1"
    assert f"band {band}" in fused(net, tuning)


@pytest.mark.parametrize("many", [False, True])
@pytest.mark.seeds(3)
def test_bottleneck_in_registers(device, rng, fused, many):
    net = Net(rng)
    width = 16 if many else pick(rng, 20, 64, 96)
    x = _image(net, device, width, many)
    y = net.conv(net.op("Relu", net.conv(x, width, 3)), pick(rng, 72, 128) if many else 600)
    y = net.op("Relu", net.op("Add", y, net.input(net.shape(y))))
    z = net.conv(net.op("Relu", net.conv(y, pick(rng, 12, 40))), 8, 3)
    net.output(z, net.op("ReduceMax", net.conv(net.op("Add", y, net.conv(z, 1)), 8)))
    assert "cascade" in fused(net, f"cascade_nodes=3,1 cascade=1,{between(rng, 1, 3)}")


@pytest.mark.parametrize("nodes", [2, 3])
@pytest.mark.parametrize("width", [40, 96, 192])
def test_normalised_mlp_in_registers(device, rng, fused, nodes, width):
    net = Net(rng)

    def dense(x, inputs, outputs):
        product = net.op("MatMul", x, net.constant(net.random([inputs, outputs], inputs**-0.5)))
        return net.op("Add", product, net.constant(net.random([outputs])))

    image = net.op("Transpose", net.depthwise(_image(net, device, width)), perm=[0, 2, 3, 1])
    scale, shift = (net.constant(net.random([width])) for _ in range(2))
    y = net.op("LayerNormalization", image, scale, shift)
    y = dense(net.activation(dense(y, width, 3 * width), "SiLU"), 3 * width, width)
    net.output(dense(net.op("Add", y, image), width, 8))
    assert "cascade" in fused(net, f"cascade_nodes={nodes},1")
