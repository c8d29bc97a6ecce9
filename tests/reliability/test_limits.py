"""Input past a limit is refused, and large input within the limits works."""

import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import convolt
from support import Net, assert_close
from support.devices import CPU
from support.plans import parse

from .models import classifier

COMMAND = Path(convolt.__file__).parents[2] / "convolt"
MEMORY_CAP = 2 << 30
PROCESSOR_SECONDS = 10  # only to end a run that was not refused

large = pytest.mark.skipif(
    not os.environ.get("CONVOLT_TEST_LARGE"), reason="needs 8 GB: set CONVOLT_TEST_LARGE"
)


def filled(shape, rest="y = Add(big, x)", inputs="float[1] x"):
    return parse(f"""g ({inputs}) => (float[] y) {{
        shape = Constant<value_ints = {shape}>()
        big = ConstantOfShape<value = float[1] {{1}}>(shape)
        {rest}
    }}""")


def many_large_constants():
    net = Net()
    x = net.input([1])
    for start in range(2000):
        x = net.op("Add", x, net.op("Cast", net.op("Range", start, start + 2**20, 1), to=1))
    return net.output(x).model()


def doubling_constants():
    net = Net()
    value = net.constant(np.ones(1, np.float32))
    for _ in range(36):
        value = net.op("Concat", value, value, axis=0)
    return net.output(net.op("Add", net.input([1]), value)).model()


def field(number, content):
    """One field of a protobuf message, whose library refuses to nest deeply."""
    length = [len(content) >> shift & 127 | 128 for shift in (0, 7, 14)]
    return bytes([number << 3 | 2, *length, 0]) + content


def nested_branches(depth):
    def graph(level):
        port = onnx.helper.make_tensor_value_info(f"y{level}", 1, [1])
        node = onnx.helper.make_node("If" if level else "Relu", "c" if level else "x", [port.name])
        node = node.SerializeToString()
        for name, inner in [("then_branch", level - 1), ("else_branch", 0)] if level else []:
            attribute = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH)
            node += field(5, attribute.SerializeToString() + field(6, graph(inner)))
        return field(1, node) + field(12, port.SerializeToString())

    model = parse("g (bool c, float[1] x) => () {}")
    inputs = model.graph.SerializeToString()
    model.ClearField("graph")
    return model.SerializeToString() + field(7, inputs + graph(depth))


def wide_window():
    net = Net()
    window = {"kernel_shape": [2**40], "pads": [2**40 - 1] * 2}
    return net.output(net.op("MaxPool", net.input([1, 1024, 1]), **window)).model()


GREEDY = {
    "terabyte": (lambda: filled([2**19, 2**19]), "limit"),
    "overflow": (lambda: filled([2**32, 2**32]), "limit"),
    "overflow when empty": (lambda: filled([0, 2**62, 2**62]), "limit"),
    "rank": (lambda: filled([1] * 9), "rank|axes"),
    "output": (lambda: filled([2**17, 2**17]), "bytes"),
    "working memory": (
        lambda: filled([2**17, 2**17], "a = Add(big, x) b = Softmax(a) y = ReduceMax(b)"),
        "bytes",
    ),
    "input": (lambda: filled([1], inputs="float[1048576, 1048576] x"), "limit"),
    "many constants": (many_large_constants, "limit"),
    "doubling": (doubling_constants, "limit|bytes"),
    "nesting": (lambda: nested_branches(33), "deep|nest"),
    "window": (wide_window, "range"),
}


def set_caps():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_SECONDS, PROCESSOR_SECONDS))


@pytest.mark.parametrize("host", ["cpu", "reference"])
@pytest.mark.parametrize("case", GREEDY)
def test_a_small_file_that_asks_too_much_is_refused(case, host, tmp_path):
    make, cause = GREEDY[case]
    model = make()
    content = model if isinstance(model, bytes) else model.SerializeToString()
    (tmp_path / "model.onnx").write_bytes(content)
    command = [COMMAND, "bench", tmp_path / "model.onnx", "--device", host, "--threads", "1"]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=set_caps)
    assert result.returncode == 1
    assert any(word in result.stderr for word in cause.split("|")), result.stderr


def test_branches_may_nest_within_the_limit(device):
    feeds = {"c": np.array(True), "x": np.float32([2])}
    device.check(nested_branches(32), feeds, [feeds["x"]])


def test_a_profile_counts_the_work_of_wide_filters():
    net = Net()
    x = net.input([1, 1, 4096, 4096])
    net.output(net.op("Resize", x, None, None, [1, 1, 2, 2], mode="cubic", antialias=1))
    net.output(net.op("RoiAlign", x, np.float32([[0, 0, 9, 9]]), [0], sampling_ratio=4096))
    layers = CPU.session(net).profile(net.feeds, timed=False)
    heavy = {layer.operators for layer in layers if layer.arithmetic >= 4096**2}
    assert heavy == {"resize", "roi_align"}


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_boxes_far_larger_than_the_image(device, rng, mode):
    """Sampling every part of the second output's boxes would take 10^12 steps."""
    net = Net(rng, opset=16)
    x = net.input(net.random([1, 8, 9, 12]) - 1)
    options = {"mode": mode, "output_height": 2, "output_width": 3}
    large = np.float32([[-90, -70, 80, 100], [2, 3, 300, 7], [-200, -200, -50, 5]])
    device.check(net.output(net.op("RoiAlign", x, net.input(large), [0] * 3, **options)))
    vast = np.tile(np.float32([[1, 1, 1e30, 1e30], [-np.inf, 0, np.inf, 1e9]]), [600, 1])
    net.output(net.op("RoiAlign", x, net.input(vast), [0] * len(vast), **options))
    assert not device.run(net)[1].any()


def test_ten_thousand_nodes(rng):
    net = Net(rng)
    x = net.input([1, 4, 2, 2])
    for _ in range(2000):
        x = net.op("Add", x, net.op("Mul", net.op("Tanh", net.batch_norm(net.conv(x, 4))), 0.01))
    net.output(x)
    assert_close(CPU.run(net)[0], CPU.expect(net, net.feeds)[0], CPU.tolerance)


@pytest.mark.parametrize("external", [False, True])
def test_a_session_needs_nothing_more_from_its_files(device, rng, tmp_path, external):
    net = Net(rng)
    net.output(net.conv(net.input([1, 16, 4, 4], [1, 16, "h", "w"]), 16, 3))
    onnx.save(net.model(), tmp_path / "model.onnx", save_as_external_data=external)
    session = device.session(tmp_path / "model.onnx")
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
        path.unlink()
    device.check(net, session=session)


def test_no_name_in_a_model_reaches_kernel_source(device, rng, tmp_path, monkeypatch):
    if not device.is_gpu:
        pytest.skip("only GPUs compile kernels")
    monkeypatch.setenv("CONVOLT_DUMP_KERNELS", str(tmp_path))
    model = onnx.compose.add_prefix(classifier(), "from_the_model")
    model.graph.name = model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = (
        "from_the_model"
    )
    feeds = {model.graph.input[0].name: np.zeros([1, 3, 8, 8], np.float32)}
    device.session(model).profile(feeds, timed=False)
    dumps = [path.read_bytes() for path in tmp_path.iterdir()]
    assert any(b"__global__" in dump for dump in dumps)
    assert not any(b"from_the_model" in dump for dump in dumps)


@large
def test_a_tensor_of_over_two_billion_elements(device):
    if device.emulated:
        pytest.skip("too slow in emulation")
    x = np.zeros([2**15 + 1, 2**16], np.int8)
    x[-1, -3], x[0, 5] = -7, 3
    net = Net()
    magnitude = net.op("Abs", net.input(x))
    net.output(net.op("ArgMax", net.op("Reshape", magnitude, [-1])))
    net.output(net.op("Slice", magnitude, [-1, -4], [2**16, 2**16]))
    position, corner = device.run(net)
    assert position.item() == x.size - 3
    assert corner.tolist() == [[0, 7, 0, 0]]


def wide_layers(image):
    net = Net(np.random.default_rng(0))
    x = net.op("Relu", net.conv(net.input(image), 64, 3))
    pooled = net.op("MaxPool", net.depthwise(x), kernel_shape=[3, 3], pads=[1] * 4)
    return net.output(
        net.conv(net.op("Softmax", net.op("Add", x, net.conv(pooled, 64)), axis=1), 1)
    )


@large
def test_images_of_over_two_billion_elements(device, rng):
    """The last rows, where a 32-bit index would wrap, are judged by a crop."""
    if device.emulated or not device.is_gpu:
        pytest.skip("needs a card with 40 GB")
    image = rng.standard_normal([1, 3, 5900, 5900], np.float32)
    (result,) = device.run(wide_layers(image))
    crop = wide_layers(image[..., -40:, -40:].copy())
    (expected,) = device.expect(crop, crop.feeds)
    assert_close(result[..., -32:, -32:], expected[..., -32:, -32:], device.tolerance)


@large
def test_a_model_of_over_two_gigabytes(tmp_path):
    rows, columns = 2**14 + 64, 2**15
    weights = np.memmap(tmp_path / "weights", np.float32, "w+", shape=(rows, columns))
    weights[0, 0], weights[-1, -1] = 2, 3
    weights.flush()
    model = parse(f"g (float[1, {rows}] x) => (float[1, {columns}] y) {{ y = MatMul(x, w) }}")
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[rows, columns])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    (y,) = CPU.run(tmp_path / "model.onnx", {"x": np.ones([1, rows], np.float32)})
    assert (y[0, 0], y[0, -1], y.sum()) == (2, 3, 5)
