"""Operators as files from TensorFlow, TFLite and Caffe hold them, and damaged files."""

import numpy as np
import pytest

import convolt
from support import REFERENCE
from support.draw import between, chance, pick

from .oracle import Script


@pytest.mark.seeds(100)
def test_pooling(rng, tmp_path):
    script, mode = Script(rng), pick(rng, "CAFFE", "CAFFE", "SAME", "VALID")
    x = script.input([2, 5, between(rng, 4, 9), between(rng, 4, 9)])
    window = {
        f"{field}{axis}": between(rng, 1, 4) for field in ("kernel", "stride") for axis in "XY"
    }
    if mode == "CAFFE":
        pads = [between(rng, 0, window[f"kernel{axis}"] // 2) for axis in "YXYX"]
        window |= {"pads": pads} if chance(rng) else {"padY": pads[0], "padX": pads[1]}
    counting = pick(rng, "DEFAULT", "INCLUDE_PADDING", "EXCLUDE_PADDING")
    kinds = {"type": pick(rng, "MAXPOOL", "AVEPOOL"), "padType": mode, "countType": counting}
    script.op("Pooling", [x], "Pool", ceilModel=chance(rng), **kinds, **window)
    script.check(tmp_path)


@pytest.mark.seeds(30)
def test_channels_last_convolution(rng, tmp_path):
    script = Script(rng)
    kind = pick(rng, "Convolution", "Deconvolution") + pick(rng, "", "Depthwise")
    x = script.convert(script.input([2, between(rng, 5, 9), 7, 6], "NHWC"), "NC4HW4")
    common = {
        "strideX": pick(rng, 1, 2),
        "strideY": pick(rng, 1, 2),
        "padMode": pick(rng, "SAME", "VALID", "CAFFE"),
    }
    common |= {pick(rng, "relu", "relu6"): chance(rng), "group": 6 if "Depthwise" in kind else 1}
    if common["padMode"] == "CAFFE":
        common |= {"padX": pick(rng, 0, 1), "dilateY": pick(rng, 1, 2)}
    kernel = [between(rng, 2, 3), between(rng, 1, 4)]
    script.convert(script.conv(x, 6, 6, kernel, kind, **common), "NHWC")
    script.check(tmp_path)


@pytest.mark.seeds(20)
def test_interp(rng, tmp_path):
    script = Script(rng)
    x, method = script.input([1, 5, 7, 6]), pick(rng, 1, 2, 2, 4)
    rule = pick(
        rng, {}, {"alignCorners": True}, {"halfPixelCenters": True}, {"ctm": "TensorflowHalfPixels"}
    )
    sizes, size_inputs = pick(
        rng,
        ({"outputHeight": 14, "outputWidth": 5}, []),
        ({"heightScale": 2.0, "widthScale": 1.5}, []),
        ({}, [[11, 12]]),
    )
    script.op("Interp", [x, *size_inputs], "Interp", resizeType=method, **rule, **sizes)
    script.check(tmp_path)


CASES = []


def case(build):
    """`build(script, packed, last)` has the same image in both layouts, [2, 6, 4, 8] as NCHW."""
    CASES.append(build)
    return build


@case
def padding(script, packed, last):
    for mode in ("CONSTANT", "REFLECT", "SYMMETRIC", "EDGE"):
        script.op("Padding", [last, [[0, 0], [2, 1], [0, 3], [0, 0]]], "PadParam", mode=mode)
    script.op("Padding", [packed, [0, 0, 1, 0, 0, 2, 1, 1]])


@case
def transposed_convolution_to_a_shape(script, packed, last):
    common = {"strideX": 2, "strideY": 2, "hasOutputShape": True}
    script.conv(packed, 6, 3, [3, 3], "Deconvolution", [[2, 7, 16, 3]], padMode="SAME", **common)
    script.conv(packed, 6, 3, [3, 3], "Deconvolution", [[2, 10, 17, 3]], padMode="VALID", **common)


@case
def caffe_layers(script, packed, last):
    vectors = {"scaleData": script.random(6).tolist(), "biasData": script.random(6).tolist()}
    scaled = script.op("Scale", [packed], "Scale", channels=6, **vectors)
    for kind in ("PROD", "SUM", "MAXIMUM", "SUB"):
        script.op("Eltwise", [packed, scaled, packed], "Eltwise", type=kind)
    script.op("PReLU", [packed], "PRelu", slopeCount=1, slope=[0.25])
    script.op("Resize", [packed], "Resize", xScale=2.0, yScale=1.5)
    script.op("Crop", [packed, script.input([2, 6, 2, 5])], "Crop", axis=2, offset=[1, 3])
    script.op("Slice", [packed], "Slice", outputs=3, axis=1, slicePoints=[1, 4], sourceType="CAFFE")
    script.op("Pooling", [packed], "Pool", isGlobal=True, type="AVEPOOL")
    script.op("TanH", [script.op("Sigmoid", [packed])])


@case
def shapes_follow_the_layout(script, packed, last):
    for layout in ("NHWC", "NCHW"):
        script.op("Shape", [packed], default_layout=layout)
    script.op("Rank", [last])
    script.op("Size", [last])
    script.op("Reshape", [last, [-1, 12]], "Reshape", dimType="NHWC")
    script.op("Reshape", [packed], "Reshape", dims=[2, 3, 8, 8], dimType="NHWC")
    script.op("Reshape", [packed, [2, 8, 8, 3]], "Reshape", dimType="NHWC")
    script.op("Reshape", [packed], "Reshape", dims=[0, -1, 2, 2], dimType="NCHW")
    script.op("SpaceToDepth", [last], "DepthSpaceParam", blockSize=2)
    script.op("Transpose", [last, [2, 0, 3, 1]], "Transpose", Tperm="DT_INT32")


@case
def strided_slices(script, packed, last):
    def take(starts, ends, steps, **masks):
        script.op(
            "StridedSlice", [last, starts, ends, steps], "StridedSliceParam", T="DT_FLOAT", **masks
        )

    take([0, 1, -5], [2, 9, -1], [1, 2, 3])
    take([0, 0, 0, 0], [0, 0, 0, 0], [1, 3, 2, 1], beginMask=15, endMask=15)
    take([-1, 1], [0, 3], [1, 1], shrinkAxisMask=1)
    take([0, 2], [0, 5], [1, 1], ellipsisMask=1)
    take([0, 0, 1], [2, 0, 3], [1, 1, 1], newAxisMask=2)
    script.op("SliceTf", [last, [0, 1, 2, 0], [-1, 2, 3, -1]])


@case
def stacking(script, packed, last):
    parts = script.op("Unpack", [last], "Axis", outputs=4, axis=1)
    script.op("Pack", parts[::-1], "PackParam", axis=-1)
    script.op("ExpandDims", [last, np.int32(1)], "ExpandDims")
    script.op(
        "Slice", [last], "Slice", outputs=3, axis=3, slicePoints=[1, -1, 2], sourceType="TENSORFLOW"
    )
    script.op("Slice", [last], "Slice", outputs=2, axis=2, slicePoints=[4], sourceType="TORCH")
    script.op("BatchMatMul", [last, last], "BatchMatMulParam", adjX=True)


@case
def unary_operations(script, packed, last):
    positive = script.op("UnaryOp", [last], "UnaryOp", opType="EXP")
    for kind in [
        "ABS",
        "NEG",
        "FLOOR",
        "CEIL",
        "SQUARE",
        "SIN",
        "COS",
        "ATAN",
        "SIGN",
        "ROUND",
        "EXPM1",
        "SINH",
        "COSH",
        "ASINH",
        "BNLL",
    ]:
        script.op("UnaryOp", [last], "UnaryOp", opType=kind)
    for kind in ("SQRT", "RSQRT", "LOG", "LOG1P", "RECIPROCAL"):
        script.op("UnaryOp", [positive], "UnaryOp", opType=kind)


@case
def binary_operations(script, packed, last):
    for kind in ("ADD", "SUB", "MUL", "REALDIV", "MINIMUM", "MAXIMUM", "SquaredDifference"):
        script.op("BinaryOp", [last, script.random(6)], "BinaryOp", opType=kind)
    for kind in ("FLOORDIV", "FLOORMOD", "MOD"):
        script.op("BinaryOp", [last, np.float32(-0.75)], "BinaryOp", opType=kind)
    script.op("BinaryOp", [last, last], "BinaryOp", opType="ADD", activationType=1)


@pytest.mark.parametrize("build", CASES, ids=lambda build: build.__name__)
def test_operators_match_mnn(rng, tmp_path, build):
    script = Script(rng)
    packed = script.convert(script.input([2, 6, 4, 8], "NCHW"), "NC4HW4")
    last = script.convert(packed, "NHWC")
    script.op("ReLU", [last])
    build(script, packed, last)
    script.check(tmp_path)


def test_operators_that_mnn_fails_on(rng, tmp_path):
    """NumPy judges these, since MNN 3.6 gives errors or stray values, or writes out of bounds."""
    script = Script(rng)
    x = script.input([2, 4, 6, 3], "NHWC")
    spread = script.op("SpaceToBatchND", [x, [2, 3], [[1, 1], [0, 3]]])
    script.op("Identity", [spread])
    script.op("BatchToSpaceND", [spread, [2, 3], [[1, 1], [0, 3]]])
    script.op("Flatten", [x], "Flatten", axis=1, endAxis=2)
    masks = {"beginMask": 3, "endMask": 3}
    script.op("StridedSlice", [x, [0, 0], [0, 0], [1, -1]], "StridedSliceParam", **masks)
    script.op("ScatterNd", [[[2], [0]], x, [3, 4, 6, 3]])
    script.op("ScatterNd", [[[1], [0]], x, [2, 4, 6, 3], x])

    image = script.feeds["t0"]
    padded = np.pad(image, [(0, 0), (1, 1), (0, 3), (0, 0)])
    expected = [
        np.concatenate([padded[:, row::2, column::3] for row in range(2) for column in range(3)]),
        image,
        image.reshape(2, 24, 3),
        image[:, ::-1],
        np.stack([image[1], 0 * image[0], image[0]]),
        image[::-1],
    ]
    REFERENCE.check(script.save(tmp_path), script.feeds, expected)


INTEGER_OPERATIONS = {
    "REALDIV": lambda a, b: np.trunc(a / b),
    "FLOORDIV": np.floor_divide,
    "FLOORMOD": np.mod,
    "MOD": np.mod,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "EQUAL": np.equal,
    "NOTEQUAL": np.not_equal,
    "LOGICALOR": np.logical_or,
    "LOGICALXOR": np.logical_xor,
}


def test_integer_operations(rng, tmp_path):
    """NumPy judges these too: MNN gets some of them wrong for negative numbers."""
    script, divisors = Script(rng), [1, -2, 3]
    integers = script.op("Cast", [script.input([15, 1], "NHWC")], "CastParam", dstT="DT_INT32")
    for kind in INTEGER_OPERATIONS:
        script.op("BinaryOp", [integers, divisors], "BinaryOp", opType=kind)
    values = np.arange(-7, 8).reshape(15, 1)
    expected = [
        operation(values, divisors).astype(np.int32) for operation in INTEGER_OPERATIONS.values()
    ]
    REFERENCE.check(script.save(tmp_path), {"t0": values.astype(np.float32)}, expected)


def _signed(hexadecimal):
    return np.frombuffer(bytes.fromhex(hexadecimal), np.int8).tolist()


def _stored_weights(rng, tmp_path, count, **storage):
    """A 1x1 convolution to one channel, of the identity matrix, gives its weights."""
    script = Script(rng)
    x = script.input([count, count, 1, 1])
    script.op("Convolution", [x], "Convolution2D", common={"outputCount": 1}, bias=[0], **storage)
    identity = np.eye(count, dtype=np.float32).reshape(count, count, 1, 1)
    return REFERENCE.run(script.save(tmp_path), {"t0": identity})[0].ravel().tolist()


@pytest.mark.parametrize(
    ("storage", "expected"),
    [
        (
            {
                "type": 2,
                "buffer": _signed("02 0100 0600 02000000 02 70 04 FEFF0001 C0"),
                "alpha": [0.5],
                "quantScale": 1,
            },
            [0, 0.5, 0, 0, -1, 0],
        ),
        ({"type": 4, "buffer": [-128, -126, 0], "alpha": [-1, 0.5]}, [-1, 0, 63]),
        ({"type": 4, "buffer": [-3, 2], "alpha": [0.5], "quantScale": 2}, [-3, 2]),
        ({"index": [3, 1], "alpha": [0.25, -2], "weightSize": 4}, [0, -2, 0, 0.25]),
    ],
)
def test_encodings_of_older_converters(rng, tmp_path, storage, expected):
    assert _stored_weights(rng, tmp_path, len(expected), quanParameter=storage) == expected


@pytest.mark.parametrize(
    ("storage", "cause"),
    [
        ({}, "no weights"),
        ({"quanParameter": {"index": [4], "alpha": [1], "weightSize": 4}}, "outside its tensor"),
        ({"quanParameter": {"index": [0], "alpha": [1], "weightSize": 2**32 - 1}}, "damaged"),
        (
            {"quanParameter": {"type": 1, "buffer": _signed("02 FFFF FFFF 02 0001"), "alpha": [1]}},
            "damaged",
        ),
        (
            {"quanParameter": {"type": 4, "buffer": [1] * 4, "alpha": [1] * 3, "quantScale": 1}},
            "scales",
        ),
        ({"external": [0, 16, 4]}, r"model\.mnn\.weight"),
    ],
)
def test_bad_weights_name_the_cause(rng, tmp_path, storage, cause):
    with pytest.raises(convolt.Error, match=cause):
        _stored_weights(rng, tmp_path, 4, **storage)


def test_side_file_that_is_too_short(rng, tmp_path):
    (tmp_path / "model.mnn.weight").write_bytes(bytes(19))
    with pytest.raises(convolt.Error, match="beyond the end"):
        _stored_weights(rng, tmp_path, 4, external=[0, 16, 4])


def test_file_that_is_cut_short(rng, tmp_path):
    script = Script(rng)
    script.conv(script.input([1, 2, 4, 4]), 2, 2, [3, 3])
    whole = script.save(tmp_path).read_bytes()
    for size in range(8, len(whole) - 8):
        with pytest.raises(convolt.Error, match="damaged"):
            REFERENCE.session(whole[:size])
