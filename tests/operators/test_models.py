"""Whole models, against ONNX Runtime without its rewrites.

In fp16 and bf16, each output's error is bounded by that of ONNX Runtime when its weights and the
values between its layers are rounded to the same precision.
"""

import functools
import io
import warnings

import numpy as np
import onnx
import pytest
from PIL import Image, ImageDraw

from bench.rounding import run_rounded
from support import relative_error, run_onnxruntime

TRAINED = {
    "mnist": [(1, 1, 28, 28)],
    "superres_espcn_core": [(1, 1, 224, 224)],
    "ultraface_rfb320": [(1, 3, 240, 320)],
    "yunet_n_dynamic": [(1, 3, 320, 320)],
    "yolox_nano": [(1, 3, 416, 416)],
    "ppocr_v3_det": [(1, 3, 160, 448)],
    "ppocr_v2_cls": [(1, 3, 48, 192)],
    "ppocr_v2_rec_en": [(1, 3, 32, 100)],
    "nanotrack_v3_backbone": [(1, 3, 255, 255)],
    "nanotrack_v3_head": [(1, 96, 8, 8), (1, 96, 16, 16)],
}
EXPORTED = ["yolo", "rt_detr", "unet", "deeplab", "upscaler", "vit", "swin"]
QUICK_WITH_DYNAMO = {"yolo", "vit"}
QUICK_WHEN_EMULATED = {"mnist", "vit"}
# Two engines that round in different places have errors of the same size, but not the same errors.
ERROR_RATIO = 2


@pytest.fixture(autouse=True)
def _only_quick_models_when_emulated(device, request):
    is_quick = request.node.callspec.params.get("name") in QUICK_WHEN_EMULATED
    if device.emulated and not is_quick and not request.config.getoption("unsampled"):
        pytest.skip("an emulated GPU runs this model with --unsampled")


def _rounding_errors(model, feeds, expected, precision):
    if precision == "fp32":
        return [0] * len(expected)
    (rounded,) = run_rounded(model, precision, [list(feeds.values())])
    return list(map(relative_error, rounded, expected))


def _assert_agrees(results, model, feeds, precision):
    expected = run_onnxruntime(model, feeds)
    usual_errors = _rounding_errors(model, feeds, expected, precision)
    for result, wanted, usual in zip(results, expected, usual_errors, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        assert wanted.std() > 0
        error, bound = relative_error(result, wanted), max(ERROR_RATIO * usual, 1e-4)
        print(f"error: {error:.2g} of {bound:.2g}")
        assert error < bound, f"an error of {error:.2g} is past {bound:.2g}"


def _scene(test_data):
    """Faces of three sizes, and print. Where a detector finds nothing, its scores are smaller than
    the error of ONNX Runtime's own sigmoid."""
    scene = Image.open(test_data / "photos/astronaut.png").convert("RGB")
    face = scene.crop((150, 40, 300, 200))
    scene.paste(face.resize((330, 350)), (182, 162))
    scene.paste(face.resize((45, 48)), (20, 20))
    pen = ImageDraw.Draw(scene)
    pen.rectangle((0, 400, 260, 512), "white")
    pen.text((10, 410), "Exit 42", "black", font_size=72)
    return scene


def _picture(test_data, name, shape):
    pixels = _scene(test_data).convert("RGB" if shape[1] == 3 else "L").resize(shape[:1:-1])
    planes = np.atleast_3d(np.asarray(pixels, np.float32)).transpose(2, 0, 1)[None]
    takes_bytes = name.startswith(("yolox", "yunet", "nanotrack"))
    return np.ascontiguousarray(planes if takes_bytes else planes / 127.5 - 1)


@pytest.mark.parametrize("name", TRAINED)
def test_trained_model(device, test_data, rng, name):
    model = (test_data / "models" / f"{name}.onnx").read_bytes()
    session = device.session(model, threads=2)
    feeds = {
        port.name: _picture(test_data, name, shape)
        if shape[1] <= 3
        else rng.standard_normal(shape, np.float32)
        for port, shape in zip(session.get_inputs(), TRAINED[name], strict=True)
    }
    _assert_agrees(session.run(None, feeds), model, feeds, device.precision)


def _export(network, image, exporter="torchscript"):
    import torch

    with warnings.catch_warnings(action="ignore"):
        if exporter == "dynamo":
            program = torch.onnx.export(network, (image,), input_names=["image"], verbose=False)
            return program.model_proto.SerializeToString()
        file = io.BytesIO()
        torch.onnx.export(
            network, (image,), file, dynamo=False, opset_version=17, input_names=["image"]
        )
        return file.getvalue()


@functools.cache
def _exported(name, exporter):
    from .networks import build

    network, image = build(name)
    # With gradients off, attention takes a fused path that does not export.
    return _export(network.requires_grad_(), image, exporter), {"image": image.numpy()}


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", EXPORTED)
def test_exported_model(device, request, name, exporter):
    if exporter == "dynamo":
        if name not in QUICK_WITH_DYNAMO and request.config.getoption("scale") <= 1:
            pytest.skip("this slow export runs with a --scale above 1")
        pytest.importorskip("onnxscript")
    model, feeds = _exported(name, exporter)
    _assert_agrees(device.run(model, feeds), model, feeds, device.precision)


@pytest.mark.parametrize("name", ["unet", "vit"])
def test_one_lost_channel_in_one_layer_is_past_the_bound(device, name):
    if device.emulated:
        pytest.skip("this tests the bound, and not the device")
    model, feeds = _exported(name, "torchscript")
    damaged = onnx.load_from_string(model)
    matrices = [tensor for tensor in damaged.graph.initializer if len(tensor.dims) > 1]
    tensor = matrices[len(matrices) // 2]
    weights = onnx.numpy_helper.to_array(tensor).copy()
    weights[:, -1] = 0
    tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
    with pytest.raises(AssertionError, match="is past"):
        _assert_agrees(device.run(damaged, feeds), model, feeds, device.precision)


@functools.cache
def _resnet_and_truth():
    from .networks import build

    network, image = build("resnet")
    model = _export(network, image)
    return model, {"image": image.numpy()}, network.double()(image.double()).numpy()


def _in_half(model, feeds, folder):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    converted = convert_float_to_float16(onnx.load_from_string(model), keep_io_types=True)
    return converted.SerializeToString()


def _quantised(model, feeds, folder):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        get_next = functools.partial(next, iter([feeds]), None)

    (folder / "float.onnx").write_bytes(model)
    quantization.quantize_static(
        folder / "float.onnx", folder / "qdq.onnx", Samples(), per_channel=True
    )
    return (folder / "qdq.onnx").read_bytes()


@pytest.mark.parametrize("convert", [_in_half, _quantised], ids=["fp16", "qdq"])
def test_narrow_resnet_is_as_near_the_truth_as_onnx_runtime(device, tmp_path, convert):
    model, feeds, truth = _resnet_and_truth()
    narrow = convert(model, feeds, tmp_path)
    (ours,), (theirs,) = device.run(narrow, feeds), run_onnxruntime(narrow, feeds)
    print(f"errors: {relative_error(ours, truth):.3g}, {relative_error(theirs, truth):.3g}")
    (usual,) = _rounding_errors(model, feeds, [truth], device.precision)
    assert (
        relative_error(ours, truth) <= ERROR_RATIO * max(relative_error(theirs, truth), usual) < 0.5
    )
