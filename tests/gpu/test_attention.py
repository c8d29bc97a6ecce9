"""Each attention kernel and way of dividing it, whatever the cost models would pick."""

import numpy as np
import pytest

from support import Net
from support.draw import between, pick

on_hopper = pytest.mark.sampled_on("cuda-sm90-fp16")


@pytest.fixture
def kernel_of(device, monkeypatch):
    """Checks a net with some choices forced, and returns the name of its attention's kernel."""
    if not device.is_gpu:
        pytest.skip("these are a GPU's kernels")

    def check(net, tuning=""):
        monkeypatch.setenv("CONVOLT_GPU_TUNING", tuning)
        session = device.session(net)
        device.check(net, session=session)
        layers = session.profile(net.feeds, timed=False)
        (kernel,) = (layer.kernel for layer in layers if "attention" in layer.operators)
        return kernel

    return check


@pytest.fixture
def wide(device, kernel_of):
    """Checks a net on wgmma, with these numbers."""
    if (device.tier, device.precision) != ("sm_90", "fp16"):
        pytest.skip("this kernel is Hopper's, for fp16")

    def check(net, numbers):
        kernel = kernel_of(net, "wide_attention={},{},{}".format(*numbers))
        assert kernel.startswith(f"wide_attention {numbers[0]},")

    return check


def _computed(net, values, dims=None):
    """A model's own inputs are floats. What a layer makes of them is stored as operands are."""
    return net.op("Clip", net.input(np.float32(values), dims), np.float32(-999), np.float32(999))


def _attend(net, queries, keys, values, biases=()):
    rank, depth = len(net.shape(keys)), net.shape(keys)[-1]
    columns = net.op("Transpose", keys, perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = net.op("Mul", net.op("MatMul", queries, columns), depth**-0.5)
    for bias in biases:
        scores = net.op("Add", scores, bias)
    return net.output(net.op("MatMul", net.op("Softmax", scores), values))


def _attention(net, matrices, queries, keys, depth=16, width=None, biases=()):
    shapes = [queries, depth], [keys, depth], [keys, width or depth]
    inputs = [_computed(net, net.random([*matrices, *shape])) for shape in shapes]
    return _attend(net, *inputs, biases)


def _mask(net, queries, keys, lowest):
    mask = net.random([queries, keys])
    mask[:5, :66] = -np.inf  # whole tiles of keys
    mask[5, :66] = -10000
    mask[6] = lowest
    return mask


@pytest.mark.parametrize(
    ("shares", "keys", "depth", "biased"),
    [(4, 197, 64, False), (4, 70, 20, True), (2, 130, 128, True), (1, 70, 8, False)],
)
def test_shares_of_the_keys(device, rng, kernel_of, shares, keys, depth, biased):
    net = Net(rng)
    biases = [_mask(net, 19, keys, np.finfo(np.float32).min)] * biased
    kernel = kernel_of(
        _attention(net, [2], 19, keys, depth, biases=biases), f"attention={shares},32,1"
    )
    if device.precision == "fp16" and device.tier != "portable":
        assert kernel.startswith(f"attention {shares},")


@pytest.mark.parametrize("tier", ["sm_86", "portable"])
@pytest.mark.parametrize(("depth", "width"), [(128, 128), (100, 28), (8, 120)])
def test_wide_heads_fit_a_small_shared_memory(rng, kernel_of, monkeypatch, tier, depth, width):
    monkeypatch.setenv("CONVOLT_GPU_TIER", tier)
    assert "attention" in kernel_of(_attention(Net(rng), [1], 9, 256, depth, width))


@pytest.mark.parametrize("thread_rows", [1, 2, 4])
def test_any_portable_tile(rng, kernel_of, monkeypatch, thread_rows):
    monkeypatch.setenv("CONVOLT_GPU_TIER", "portable")
    net, queries, keys = Net(rng), between(rng, 7, 140), between(rng, 67, 100)
    biases = [_mask(net, queries, keys, -1)]
    _attention(net, [2], queries, keys, pick(rng, 5, 16), pick(rng, 12, 36), biases)
    assert "tiled_attention" in kernel_of(net, f"tiled_attention={thread_rows}")


@pytest.mark.parametrize(
    ("numbers", "queries", "keys", "depth", "width"),
    [
        ((3, 32, 3), 200, 300, 16, 16),  # more tiles than stages, and idle M-tiles
        ((3, 128, 4), 197, 197, 8, 40),  # a team that is larger than the block
        ((2, 64, 2), 70, 81, 72, 128),  # two panels
        ((1, 128, 1), 1, 1, 24, 96),
        ((4, 64, 1), 49, 49, 32, 32),  # a matrix for each warpgroup
    ],
)
@on_hopper
def test_blocks_that_take_several_passes(device, rng, wide, numbers, queries, keys, depth, width):
    passes = (5 if device.emulated else 140) * (4 if numbers[2] == 1 else 1)
    wide(_attention(Net(rng), [passes], queries, keys, depth, width), numbers)


@pytest.mark.parametrize(("warpgroups", "keys"), [(2, 150), (3, 100), (3, 20)])
@on_hopper
def test_warpgroups_that_share_the_keys(rng, wide, warpgroups, keys):
    wide(_attention(Net(rng), [2], 70, keys), (warpgroups, 32, 0))


@pytest.mark.parametrize("growth", [-1, 0.1, 1, 30])
@on_hopper
def test_scores_that_outgrow_their_centre(rng, wide, growth):
    """The products are exact in halves, and later tiles have much larger ones, or smaller."""
    net = Net(rng)
    queries, keys = (rng.integers(-2, 3, [1, rows, 16]) / 2 for rows in (70, 160))
    queries[..., 0] = rng.integers(0, 2, 70) * 4
    keys[..., 0] = np.round(np.arange(160) * growth / 8) * 2
    inputs = (_computed(net, x) for x in (queries, keys, net.random([1, 160, 16])))
    wide(_attend(net, *inputs), (2, 32, 2))


@pytest.mark.parametrize("is_constant", [False, True])
@on_hopper
def test_masks_on_warpgroups(rng, wide, is_constant):
    net = Net(rng)
    mask = _mask(net, 70, 100, -3)
    biases = [mask if is_constant else net.input(mask), net.random([3, 1, 100])]
    wide(_attention(net, [2, 3], 70, 100, biases=biases), (2, 32, 2))


@pytest.mark.parametrize("shapes", [[(3, 1), (2, 1, 1)], [(2, 1, 2)], [(3, 2), ()]])
def test_constant_biases_that_repeat(rng, kernel_of, shapes):
    net = Net(rng)
    biases = [net.random([*shape, pick(rng, 1, 18), 21]) for shape in shapes]
    assert "attention" in kernel_of(_attention(net, [2, 3, 2], 18, 21, biases=biases))


@pytest.mark.parametrize("shared", [(1, 3, 2), (2, 1, 2), (2, 3, 1), ()])
@on_hopper
def test_keys_that_matrices_share(rng, wide, shared):
    net = Net(rng)
    queries = net.op(
        "Transpose", _computed(net, net.random([3, 9, 2, 2, 16])), perm=[3, 0, 2, 1, 4]
    )
    keys, values = (_computed(net, net.random([*shared, 40, 16])) for _ in range(2))
    wide(_attend(net, queries, keys, values), (1, 64, 1))


@on_hopper
def test_a_batch_that_varies(rng, wide):
    """The team and the last tile's length are then arguments."""
    net = Net(rng)
    x = _computed(net, net.random([5, 197, 8]), ["batch", 197, 8])
    _attend(net, x, x, x)
    wide(net, (3, 128, 4))


def test_a_new_length_needs_no_new_kernel(device, rng, monkeypatch, tmp_path):
    if not device.is_gpu:
        pytest.skip("only GPUs compile")
    net = Net(rng)
    x = _computed(net, net.random([2, 70, 16]), [2, "tokens", 16])
    _attend(net, x, x, x)
    session = device.session(net)
    device.check(net, session=session)
    monkeypatch.setenv("CONVOLT_DUMP_KERNELS", str(tmp_path))
    for tokens in (65, 96, 127):
        device.check(net, dict.fromkeys(net.feeds, net.random([2, tokens, 16])), session=session)
    assert not list(tmp_path.iterdir())
