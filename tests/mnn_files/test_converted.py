"""Files that the converter makes from ONNX."""

import numpy as np
import pytest

import convolt
from devices.test_fusion import PATTERNS
from devices.test_reuse import small_network
from operators.test_models import EXPORTED, _exported
from support import REFERENCE, Net, assert_close
from support.devices import CPU

from .oracle import check_against_mnn, convert, convert_net

IMAGE = [2, 8, 7, 9]


# MNN's results are unreliable after a Pad that crops.
BLOCKS = [build for build in PATTERNS if build.__name__ != "pad_then_window"]


@pytest.mark.parametrize("build", BLOCKS, ids=lambda build: build.__name__)
@pytest.mark.seeds(2)
def test_block_matches_mnn(rng, tmp_path, build):
    net = Net(rng, opset=21)
    net.output(build(net, 1_000_000)[0])
    path = convert_net(net, tmp_path)
    feeds = {port.name: net.feeds[port.name] for port in CPU.session(path).get_inputs()}
    check_against_mnn(path, feeds)


def _resize(net, x, mode, rule, **options):
    settings = {"mode": mode, "coordinate_transformation_mode": rule, **options}
    scaled = net.op("Resize", x, None, [1.0, 1.0, 2.0, 1.5], **settings)
    return [scaled, net.op("Resize", x, None, None, [2, 8, 5, 16], **settings)]


def _transposed(net, x):
    window = {"strides": [2, 3], "pads": [1, 0, 0, 1], "output_padding": [1, 0]}
    return [
        net.op(
            "ConvTranspose",
            x,
            net.random([8, filters, 3, 4], 0.3),
            net.random([filters * group]),
            group=group,
            **window,
        )
        for filters, group in ((5, 1), (3, 2), (1, 8))
    ]


def _lstm(net, x):
    steps = net.op("Reshape", x, [8, 2, 63])
    weights = [net.random(shape, 0.2) for shape in ([2, 20, 63], [2, 20, 5], [2, 40])]
    states = net.random([2, 2, 2, 5])
    settings = {"hidden_size": 5, "direction": "bidirectional"}
    return net.op("LSTM", steps, *weights, None, *states, outputs=3, **settings)


def _top_rows(net, x):
    positions = net.op("TopK", x, [3], outputs=2, axis=2)[1]
    return [net.op("GatherElements", x, positions, axis=2), net.op("Gather", x, [[3, 0]], axis=1)]


def _rms_norm(net, x):
    """In the form that the converter fuses."""
    mean = net.op("ReduceMean", net.op("Pow", x, 2.0), axes=[-1])
    return net.op("Mul", x, net.op("Div", 1.0, net.op("Sqrt", net.op("Add", mean, 1e-6))))


OPERATORS = {
    "weights_as_inputs": lambda net, x: [
        net.conv(x, 5, 3, fed=True),
        net.depthwise(x, 3, 2, fed=True),
        net.depthwise(x, fed=True, bias=False),
    ],
    "windows": lambda net, x: [
        net.conv(x, 5, [1, 3], [2, 1], dilations=[1, 2], pads=[0, 2, 1, 1]),
        net.conv(x, 6, 4, 2, group=2, auto_pad="SAME_UPPER"),
        net.depthwise(x, multiplier=2),
    ],
    "transposed": _transposed,
    "pad": lambda net, x: [
        net.op("Pad", x, [0, 0, 2, 1, 0, 0, 0, 3], mode="reflect"),
        net.op("Pad", x, [0, 0, 2, 1, 0, 0, 0, 3], mode="edge"),
        net.op("Pad", x, [0, 0, 0, 1, 0, 0, 3, 0], 1.5),
    ],
    "nearest": lambda net, x: _resize(net, x, "nearest", "asymmetric", nearest_mode="floor"),
    "rounded": lambda net, x: _resize(net, x, "nearest", "half_pixel"),
    "linear": lambda net, x: _resize(net, x, "linear", "half_pixel"),
    "cubic": lambda net, x: _resize(net, x, "cubic", "align_corners"),
    "grid_sample": lambda net, x: [
        net.op(
            "GridSample",
            x,
            net.input([2, 4, 5, 2]),
            mode=mode,
            padding_mode=border,
            align_corners=corners,
        )
        for mode, border, corners in (("bilinear", "zeros", 0), ("nearest", "border", 1))
    ],
    "activations": lambda net, x: [
        net.activation(x, kind)
        for kind in (
            "PRelu",
            "LeakyRelu",
            "Elu",
            "Selu",
            "Tanh",
            "HardSigmoid",
            "HardSwish",
            "SiLU",
            "Softplus",
        )
    ],
    "norms": lambda net, x: [
        net.batch_norm(x),
        net.op("InstanceNormalization", x, *net.random([2, 8])),
        net.op("LayerNormalization", x, *net.random([2, 9])),
        net.op("LRN", x, size=3, alpha=0.5),
        net.op("Softmax", x, axis=1),
    ],
    "rms_norms": lambda net, x: [
        _rms_norm(net, x),
        net.op("Mul", _rms_norm(net, net.op("Relu", x)), net.random([9])),
    ],
    "reductions": lambda net, x: [
        *(
            net.op(f"Reduce{kind}", x, axes=[1, -1], keepdims=0)
            for kind in ("Mean", "Max", "Min", "L2")
        ),
        net.op("ArgMax", x, axis=1),
        net.op("GlobalMaxPool", x),
    ],
    "products": lambda net, x: [
        net.linear(x, 5),
        net.op("MatMul", x, net.op("Transpose", x, perm=[0, 1, 3, 2])),
        net.op("Gemm", net.op("Flatten", x), net.input([2, 3]), transA=1),
    ],
    "choices": lambda net, x: [
        net.op("Where", net.op("Greater", x, 0.5), x, net.op("Neg", x)),
        net.op(
            "Cast", net.op("And", net.op("Less", x, 1.0), net.op("GreaterOrEqual", x, -1.0)), to=1
        ),
    ],
    "movement": lambda net, x: [
        net.op("Slice", x, [-8, 1], [-1, 6], [3, 2], [2, 2]),
        *net.op("Split", x, [1, 7], outputs=2, axis=1),
        net.op("DepthToSpace", x, blocksize=2, mode="CRD"),
        net.op("Tile", x, [1, 2, 1, 2]),
        net.op("Expand", x, [3, 1, 1, 1, 1]),
        net.op("GatherND", x, [[1, 2], [0, 5]]),
    ],
    "top_rows": _top_rows,
    "lstm": _lstm,
}


def test_a_reversed_slice_matches_its_source(rng, tmp_path):
    """MNN's runtime corrupts its own heap on this model, so it cannot be the judge."""
    net = Net(rng, opset=17)
    net.output(net.op("Slice", net.input(IMAGE), [-1, 1], [-9, 6], [3, 2], [-2, 2]))
    path = convert_net(net, tmp_path)
    for device in (REFERENCE, CPU):
        np.testing.assert_array_equal(device.run(path, net.feeds), REFERENCE.run(net))


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_match_mnn(rng, tmp_path, name):
    net = Net(rng, opset=17)
    net.output(*OPERATORS[name](net, net.input(IMAGE)))
    path = convert_net(net, tmp_path)
    for result, wanted in zip(
        CPU.session(path).run(net.outputs, net.feeds), REFERENCE.run(net), strict=True
    ):
        assert_close(result, wanted.astype(result.dtype), 1e-4)
    check_against_mnn(path, net.feeds)


ENCODINGS = [
    "--fp16",
    *(f"--weightQuantBits {bits}" for bits in range(2, 9)),
    "--weightQuantBits 8 --weightQuantAsymmetric=0",
    "--weightQuantBits 4 --weightQuantAsymmetric=1 --weightQuantBlock 32",
    "--saveExternalData",
    "--saveExternalData --fp16",
    "--saveExternalData --weightQuantBits 4",
]


@pytest.mark.parametrize("options", ENCODINGS)
def test_weight_encodings(rng, tmp_path, options):
    net = Net(rng, opset=17)
    x = net.batch_norm(net.op("Relu", net.conv(net.input([1, 64, 6, 40]), 32, 3)))
    x = net.op("Mul", net.conv(net.depthwise(x), 64), net.random([1, 64, 6, 40]))
    net.output(net.op("LayerNormalization", x, *net.random([2, 40])))
    check_against_mnn(convert_net(net, tmp_path, *options.split()), net.feeds)


def test_it_runs_the_same_kernels_as_onnx(rng, tmp_path):
    """The converter cuts a grouped convolution into pieces, which are joined again."""
    net = Net(rng, opset=17)
    x = net.op("Relu", net.batch_norm(net.conv(net.input([1, 3, 32, 32]), 32, 3, 2)))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.op("Add", x, net.conv(net.op("Relu", net.conv(x, 64, 3, group=8)), 32))
    x = net.activation(net.depthwise(net.activation(net.conv(x, 96), "Relu6")), "Relu6")
    net.output(net.op("GlobalAveragePool", net.conv(x, 16)))

    def kernels(model):
        return [(layer.operators, layer.kernel) for layer in CPU.session(model).profile(net.feeds)]

    assert kernels(convert_net(net, tmp_path)) == kernels(net)


def test_dynamic_shapes_on_every_device(device, rng, tmp_path):
    net = Net(rng, opset=17)
    x = net.input([1, 3, 8, 8], dims=["batch", 3, "height", "width"])
    path = convert_net(small_network(net, x), tmp_path)
    renamed = path.rename(tmp_path / "told_by_content.onnx")
    session = device.session(renamed.read_bytes())
    for shape in ([1, 3, 8, 8], [2, 3, 13, 6]):
        feeds = {x: net.random(shape)}
        for result, wanted in zip(
            session.run(net.outputs, feeds), REFERENCE.run(net, feeds), strict=True
        ):
            assert_close(result, wanted, device.tolerance)


def test_unsupported_operators_are_all_named(tmp_path):
    net = Net(opset=17)
    x = net.input([1, 2, 4, 4, 4])
    net.output(net.op("CumSum", x, 1), net.op("NonZero", x))
    with pytest.raises(convolt.Unsupported, match=r"(?=.*CumSum)(?=.*Where)"):
        CPU.session(convert_net(net, tmp_path))


@pytest.mark.parametrize("name", EXPORTED)
def test_exported_models_match_mnn(tmp_path, name):
    model, feeds = _exported(name, "torchscript")
    (tmp_path / "model.onnx").write_bytes(model)
    check_against_mnn(convert(tmp_path / "model.onnx", tmp_path), feeds, devices=[CPU])


TRAINED = {
    "mnist.onnx": [[1, 1, 28, 28]],
    "superres_espcn_core.onnx": [[1, 1, 224, 224]],
    "ultraface_rfb320.onnx": [[1, 3, 240, 320]],
    "yunet_n_dynamic.onnx": [[1, 3, 320, 320]],
    "yolox_nano.onnx": [[1, 3, 416, 416]],
    "ppocr_v3_det.onnx": [[1, 3, 160, 448]],
    "ppocr_v2_cls.onnx": [[1, 3, 48, 192]],
    "ppocr_v2_rec_en.onnx": [[1, 3, 32, 100]],
    "nanotrack_v3_backbone.onnx": [[1, 3, 255, 255]],
    "nanotrack_v3_head.onnx": [[1, 96, 8, 8], [1, 96, 16, 16]],
    "ultraface_rfb320.mnn": [[1, 3, 240, 320]],
    "hyperlpr_cls_fp16.mnn": [[1, 3, 96, 96]],
}


@pytest.mark.parametrize("name", TRAINED)
def test_trained_models_match_mnn(rng, tmp_path, test_data, name):
    path = test_data / "models" / name
    path = path if name.endswith(".mnn") else convert(path, tmp_path)
    ports = CPU.session(path).get_inputs()
    arrays = [rng.standard_normal(shape, np.float32) for shape in TRAINED[name]]
    feeds = {port.name: array for port, array in zip(ports, arrays, strict=True)}
    check_against_mnn(path, feeds, devices=[CPU])


@pytest.mark.parametrize("suffix", [".mnn", "_int8.mnn"])
def test_ultraface_finds_the_same_face_as_from_onnx(test_data, suffix):
    image = pytest.importorskip("PIL.Image").open(test_data / "photos/astronaut.png")
    pixels = np.asarray(image.convert("RGB").resize((320, 240)), np.float32)
    feeds = {"input": np.ascontiguousarray((pixels.transpose(2, 0, 1)[None] - 127) / 128)}

    def face_scores(ending):
        session = CPU.session(test_data / f"models/ultraface_rfb320{ending}")
        return session.run(["scores"], feeds)[0][0, :, 1]

    scores, expected = face_scores(suffix), face_scores(".onnx")
    faces = np.flatnonzero(expected > 0.9)
    assert len(faces) > 0
    np.testing.assert_array_equal(np.flatnonzero(scores > 0.9), faces)
