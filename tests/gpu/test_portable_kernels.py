"""The kernels that run on every card."""

import numpy as np
import pytest

import convolt
from support import REFERENCE, Net
from support.draw import between, pick

from .cases import CASES


@pytest.mark.seeds(30)
@pytest.mark.parametrize("build", CASES)
def test_kernel(gpu, rng, build):
    net = Net(rng)
    gpu.check(net.output(*build(net)))


@pytest.mark.seeds(12)
@pytest.mark.parametrize("tile", range(7))
def test_every_tile(gpu, rng, tile, monkeypatch):
    depth, splits = pick(rng, 8, 16, 32), pick(rng, 1, 1, 3)
    monkeypatch.setenv("CONVOLT_GPU_TIER", "portable")
    monkeypatch.setenv("CONVOLT_GPU_TUNING", f"tiled={tile},{depth},{splits}")
    net, channels = Net(rng), pick(rng, 3, 16, 21, 32)
    x = net.input([2, channels, 9, between(rng, 7, 9)])
    x = net.op("Mul", net.op("Sigmoid", x), net.input([2, channels, 1, 1]))
    y = net.conv(x, pick(rng, 30, 128, 136), kernel=pick(rng, 1, 3))
    gpu.check(net.output(net.op("Relu", net.op("Add", y, net.input(net.shape(y))))))


@pytest.mark.parametrize(
    ("shape", "k", "element", "largest"),
    [
        ([150, 300], 5, np.float32, 1),
        ([2, 2500], 70, np.int64, 1),
        ([2, 8200], 600, np.float32, 1),
        ([3, 700], 700, np.float16, 0),
        ([1, 9000], 30, np.int8, 0),
    ],
)
def test_top_k_of_long_lines_with_ties(gpu, rng, shape, k, element, largest):
    values = rng.integers(-100, 100, shape).astype(element)
    if values.dtype.kind == "f":
        values[0, 5:10] = np.nan, -np.nan, -0.0, np.inf, -np.inf
    net = Net()
    net.output(*net.op("TopK", net.input(values), [k], largest=largest, outputs=2))
    for result, expected in zip(gpu.run(net), REFERENCE.run(net), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_top_k_ranks_nan_highest(gpu):
    values = np.arange(200, dtype=np.float32)
    values[[3, 150]], values[7], values[90] = np.nan, np.inf, -np.inf
    net = Net()
    x = net.input(values)
    net.output(
        net.op("TopK", x, [4], outputs=2)[1], net.op("TopK", x, [2], largest=0, outputs=2)[1]
    )
    gpu.check(net, expected=[np.array([3, 150, 7, 199]), np.array([90, 0])])


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(("rows", "columns"), [(900, 1), (900, 3), (4, 2)])
def test_a_scatter_applies_repeated_indices_in_order(gpu, rng, reduction, rows, columns):
    """Sums of float32 tell the order. The second run needs the first to have left no trace."""
    net = Net(opset=18)
    inputs = [rows, columns], rng.integers(-rows, rows, [2000, 1]), [2000, columns]
    net.output(net.op("ScatterND", *map(net.input, inputs), reduction=reduction))
    session = gpu.session(net)
    for _ in range(2):
        list(net.feeds.values())[1][:] = rng.integers(-rows, rows, [2000, 1])
        np.testing.assert_array_equal(session.run(None, net.feeds), REFERENCE.run(net))


@pytest.mark.parametrize("kind", ["Gather", "ScatterND", "RoiAlign"])
def test_an_index_out_of_range_is_an_error(device, kind):
    net = Net(opset=16)
    data = net.input([3, 1, 2, 2])
    indices = net.input(np.array([1]) if kind == "RoiAlign" else np.array([[1]]))
    operands = {
        "Gather": [indices],
        "ScatterND": [indices, net.input([1, 1, 2, 2])],
        "RoiAlign": [np.float32([[0, 0, 1, 1]]), indices],
    }
    session = device.session(net.output(net.op("Neg", net.op(kind, data, *operands[kind]))))
    for bad in (3, -4, 2**40, -(2**63)):
        with pytest.raises(convolt.Error, match=f"{kind.lower()}0.*(out of range|names image)"):
            session.run(None, net.feeds | {indices: np.full_like(net.feeds[indices], bad)})
        device.check(net, session=session)


def test_resizing_keeps_an_infinity_to_its_own_cells(gpu):
    image = np.ones([1, 2, 3, 3], np.float32)
    image[0, 0, 1, 1] = np.inf
    net = Net()
    options = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    gpu.check(net.output(net.op("Resize", net.input(image), None, None, [1, 2, 5, 5], **options)))


def test_empty_inputs_give_outputs_with_elements(gpu):
    net = Net()
    empty = net.op("Slice", net.op("Relu", net.input([2, 3, 4, 5])), [0], [0], [1])
    net.output(
        net.op("Pad", empty, [0, 1, 0, 0, 0, 1, 0, 0], 7.0),
        net.op("ReduceSum", empty, [1]),
        net.op("MatMul", net.op("Transpose", empty, perm=[0, 2, 3, 1]), net.input([0, 6])),
    )
    gpu.check(net)


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
@pytest.mark.parametrize(("batch", "size"), [(1, 150), (19, 133), (2, 270), (300, 6)])
def test_recurrent_layers_that_blocks_and_sequences_share(gpu, rng, kind, gates, batch, size):
    net = Net(rng, opset=14)
    weights = [net.random([2, gates * size, depth], depth**-0.5) for depth in (4, size)]
    lengths = net.input(rng.integers(1, 4, batch, np.int32))
    inputs = [net.input([3, batch, 4]), *weights, None, lengths, net.input([2, batch, size])]
    options = {"hidden_size": size, "direction": "bidirectional", "outputs": gates - 1}
    gpu.check(net.output(*net.op(kind, *inputs, **options)))


@pytest.mark.parametrize(("size", "k"), [(3, 3), (65, 8), (200, 1), (520, 5)])
@pytest.mark.parametrize("largest", [0, 1])
def test_the_best_few_of_many_lines(gpu, rng, size, k, largest):
    """With ties, and a NaN."""
    net, values = Net(rng), rng.integers(-20, 20, [2, size, 1030]).astype(np.float32)
    values[0, 1, 2] = np.nan
    gpu.check(
        net.output(*net.op("TopK", net.input(values), [k], outputs=2, axis=1, largest=largest))
    )


@pytest.mark.seeds(16)
def test_running_sums_along_close_elements(gpu, rng):
    """An infinity must reach only the sums that come after it."""
    net, size = Net(rng, opset=14), pick(rng, 2, 5, 33, 198, 1500)
    values = net.random([2, 1, 3, size])
    values[0, 0, 0, size // 2] = np.inf
    x = net.input(values)
    if channels := pick(rng, 0, 3, 8):
        x = net.conv(x, channels, 1)
    options = {"exclusive": between(rng, 0, 1), "reverse": between(rng, 0, 1)}
    gpu.check(net.output(net.op("Add", x, net.op("CumSum", x, 3, **options))))


@pytest.mark.parametrize("operator", ["InstanceNormalization", "Softmax"])
def test_slices_that_many_blocks_share(gpu, rng, operator, monkeypatch):
    monkeypatch.setenv("CONVOLT_GPU_TUNING", "merge_apart=1")
    net = Net(rng)
    x = net.conv(net.input([1, 2, 5000]), 20, 1)
    if operator == "Softmax":
        y = net.op("Mul", net.op(operator, x, axis=2), 1000.0)
    else:
        y = net.op(operator, x, *net.random([2, 20]))
    session = gpu.session(net.output(net.conv(y, 2, 1)))
    gpu.check(net, session=session)
    kernels = [layer.kernel for layer in session.profile(net.feeds, timed=False)]
    assert "normalize + normalize + normalize" in kernels


def test_whole_quotients_are_exact(gpu):
    divisors = np.arange(1, 41, dtype=np.float32).reshape(1, 1, 1, -1)
    wholes = np.arange(-20, 20, dtype=np.float32).reshape(1, 1, -1, 1) + 0 * divisors
    net = Net()
    floors = net.op("Floor", net.op("Div", net.input(wholes * divisors), net.input(divisors)))
    net.output(net.op("Conv", floors, np.ones([1, 1, 1, 1], np.float32)))
    np.testing.assert_array_equal(gpu.run(net)[0], wholes)
