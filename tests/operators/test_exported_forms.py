"""What exporters and ONNX Runtime's optimiser write beside the plain operators."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from PIL import Image

import convolt
from support import REFERENCE, assert_close, relative_error, run_onnxruntime
from support.devices import CPU
from support.plans import parse, steps_of

from .single import MICROSOFT, few_when_emulated, floats, single  # noqa: F401


def fused_forms(rng):
    def f(*shape):
        return floats(rng, *shape, scale=0.5)

    conv = [f(2, 4, 6, 5), f(8, 4, 3, 3), f(8)]
    for name, parameters in [
        *[(name, None) for name in ("Relu", "Tanh", "Sigmoid")],
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ]:
        yield "FusedConv", conv, {"activation": name, "activation_params": parameters}
    yield "FusedConv", [*conv, f(2, 8, 4, 3)], {"activation": "Relu"}
    gemm = [f(3, 9), f(5, 9), f(5)]
    for name, parameters in [
        *[(name, {}) for name in ("Relu", "Softplus", "Softsign")],
        *[(name, {"activation_alpha": 0.3}) for name in ("LeakyRelu", "Elu", "ThresholdedRelu")],
        ("HardSigmoid", {"activation_alpha": 0.3, "activation_beta": 0.4}),
        ("Selu", {"activation_alpha": 1.5, "activation_gamma": 0.9}),
    ]:
        yield "FusedGemm", gemm, {"activation": name, "transB": 1, "alpha": 0.7, **parameters}
    yield "FusedMatMul", [f(2, 5, 3), f(4, 5)], {"transA": 1, "transB": 1, "alpha": 0.3}
    yield (
        "FusedMatMul",
        [f(3, 2, 4, 5), f(6, 2, 4, 5)],
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    )
    x = f(2, 5, 12)
    yield from [(name, [x], {}) for name in ("Gelu", "FastGelu", "QuickGelu")]
    yield from [(name, [x, f(12)], {}) for name in ("BiasGelu", "FastGelu")]
    yield "SkipLayerNormalization", [x, f(1, 5, 12), f(12)], {}
    outputs = {"outputs": ["y", "", "", "sum"], "epsilon": 0.1}
    yield "SkipLayerNormalization", [x, f(2, 5, 12), f(12), f(12), f(12)], outputs
    heads, flags = {"num_heads": 3}, np.int32([[1, 1, 0, 1, 0], [0, 1, 1, 1, 1]])
    layer = [x, f(12, 36), f(36)]
    for padding in (
        None,
        flags,
        np.int32([3, 5]),
        np.int32([4, 5, 1, 2]),
        np.int32(f(2, 5, 5) < 0.5),
    ):
        yield "Attention", [*layer, padding], heads
    yield "Attention", [*layer, None, None, f(1, 3, 5, 5)], heads | {"unidirectional": 1}
    yield "Attention", [x, f(12, 18), f(18)], heads | {"qkv_hidden_sizes": [6, 6, 6], "scale": 0.2}
    query = f(2, 4, 12)
    yield "MultiHeadAttention", [query, x, f(2, 5, 6), f(30), flags, f(2, 1, 4, 5)], heads
    yield "MultiHeadAttention", [query, f(2, 3, 5, 4), f(2, 3, 5, 4)], heads
    past = [None, None, None, f(2, 3, 2, 4), f(2, 3, 2, 4)]
    yield (
        "MultiHeadAttention",
        [x, x, x, *past],
        heads | {"unidirectional": 1, "outputs": list("ykv")},
    )


@pytest.mark.parametrize("index", range(len(list(fused_forms(np.random.default_rng())))))
def test_fused_operators(device, rng, index):
    operator, operands, attributes = list(fused_forms(rng))[index]
    if device.precision != "fp32" and attributes.get("activation") == "ThresholdedRelu":
        pytest.skip("rounding may cross the threshold")
    device.check(*single(operator, operands, domain=MICROSOFT, **attributes))


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_heads(device, rng, packed):
    apart = floats(rng, 3, 2, 5, 3, 4)
    flat = list(apart.reshape(3, 2, 5, 12))
    operands = [*flat[: 3 - packed], np.stack(apart[3 - packed :], 3)]
    plain, model = (
        single("MultiHeadAttention", given, domain=MICROSOFT, num_heads=3)
        for given in (flat, operands)
    )
    device.check(*model, expected=REFERENCE.run(*plain))


def test_attention_runs_on_the_kernels_of_its_spelled_form(device, rng):
    shape = [1, 2, 192, 32]
    ports = ", ".join(f"float{shape} in{i}" for i in range(3))
    spelled = parse(f"""spelled ({ports}) => (float y) <float factor = {{0.4204482}}> {{
        q = Mul(in0, factor)  t = Transpose<perm = [0, 1, 3, 2]>(in1)  k = Mul(t, factor)
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, in2) }}""")
    whole, feeds = single("Attention", floats(rng, 3, *shape), fed=3, version=23)
    kernels = [
        {layer.kernel for layer in device.session(model).profile(feeds, timed=False)}
        for model in (whole, spelled)
    ]
    assert any("attention" in name for name in kernels[0]) == any(
        "attention" in name for name in kernels[1]
    )
    device.check(whole, feeds, expected=REFERENCE.run(spelled, feeds))


@pytest.mark.parametrize("length", [1, 7, 12, 257, 600, 1024])
@pytest.mark.parametrize("name", ["fft", "rfft", "ifft", "irfft"])
def test_fourier_transforms(device, rng, name, length):
    x = floats(rng, 2, int(length * rng.uniform(0.4, 1.3)) + 1, 3, 1 if name == "rfft" else 2)
    signal = x[..., 0].astype(np.float64) + (
        0 if name == "rfft" else 1j * x[..., 1].astype(np.float64)
    )
    exact = getattr(np.fft, name)(signal, length, 1)
    expected = np.stack([exact] if name == "irfft" else [exact.real, exact.imag], -1)
    kind = {"inverse": name[0] == "i", "onesided": "r" in name}
    device.check(*single("DFT", [x, length, 1], **kind), expected=[expected.astype(np.float32)])


FUNCTIONS = """
    <ir_version: 10, opset_import: ["": 18, "local": 1]>
    test (float[2, 3] x, bool c) => (float[2, 3] a, float[2, 3] b, float[2, 3] d) {
        a, unused = local.Outer<slope = 0.25>(x, c)
        b = local.Outer(a, c, x)
        d = local.Old(x)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Outer <slope> (x, c, extra) => (y, z) {
        z = local.Inner<alpha: float = @slope>(x)
        s = local.Sums(z, z, extra)
        y = If(c) <then_branch = t () => (float r) { r = LeakyRelu<alpha: float = @slope>(s) },
                   else_branch = e () => (float r) { r = local.Inner(s) }>
    }
    <domain: "local", opset_import: ["": 18]>
    Inner <alpha: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
    <domain: "local", opset_import: ["": 18]>
    Sums (a, b, c) => (y) { y = Sum(a, b, c) }
    <domain: "local", opset_import: ["": 11]>
    Old (x) => (y) { y = Softmax<axis = 0>(x) }"""


@pytest.mark.parametrize("holds", [False, True])
def test_local_functions(device, rng, holds):
    def leaky(x, slope):
        return np.where(x < 0, np.float32(slope) * x, x)

    x = floats(rng, 2, 3)
    a = leaky(2 * leaky(x, 0.25), 0.25 if holds else 0.5)
    b = leaky(2 * leaky(a, 0.5) + x, 0.01 if holds else 0.5)
    expected = [a, b, np.exp(x) / np.exp(x).sum()]
    device.check(parser.parse_model(FUNCTIONS), {"x": x, "c": np.array(holds)}, expected)


@pytest.mark.parametrize(
    ("callee", "calls", "cause"), [("F{}", 1, "nested more than 32"), ("F{1}", 9, "past the limit")]
)
def test_functions_cannot_expand_without_end(callee, calls, cause):
    text = '<ir_version: 10, opset_import: ["": 18]> test (float x) => (float y) { y = l.F0(x) }'
    for depth in range(20):
        name = callee.format(depth, depth + 1) if depth < 19 else None
        body = [f"v{i} = {f'l.{name}' if name else 'Identity'}(x)" for i in range(calls)]
        text += f'<domain: "l"> F{depth} (x) => (v0) {{ {" ".join(body)} }}'
    with pytest.raises(convolt.Error, match=cause):
        REFERENCE.session(parser.parse_model(text))


def with_numbers(body, ports="float[n, 6, 2] x"):
    numbers = "int64 i0 = {0}, int64 i1 = {1}, int64 i4 = {4}, int64 m1 = {-1}, bool yes = {1}"
    model = parse(
        f"test ({ports}) => (float y) <{numbers}, int64[3] sizes = {{1, 0, 5}}> {{{body}}}"
    )
    model.graph.output[0].ClearField("type")
    return model


STATIC_LISTS = [
    "s = SplitToSequence<axis = 1, keepdims = 0>(x)  y = SequenceAt(s, i4)",
    "s = SplitToSequence<axis = -2>(x, i4)  y = SequenceAt(s, m1)",
    "s = SplitToSequence<axis = 1>(x, sizes)  y = SequenceAt(s, m1)",
    "s = SplitToSequence(x)  y = SequenceLength(s)",
    """e = SequenceEmpty()  a = SequenceInsert(e, x)  r = Relu(x)  s = SequenceInsert(a, r)
       y = ConcatFromSequence<axis = -1, new_axis = 1>(s)""",
    "r = Relu(x)  a = SequenceConstruct(x, r)  s = SequenceInsert(a, x)  y = SequenceAt(s, i1)",
]
LISTS = [
    """s = SplitToSequence<axis = 1>(x, sizes)  t = SequenceInsert(s, x, m1)
       u = SequenceErase(t, i0)  v = SequenceErase(u)  y = ConcatFromSequence<axis = 1>(v)""",
    """s = SplitToSequence<keepdims = 0>(x)  n = SequenceLength(s)  first = SequenceConstruct(x)
       t = Loop(n, yes, first) <body = b (int64 i, bool c, seq(float) l) => (bool c, seq(float) m) {
           row = SequenceAt(s, i)  size = Add(i, i1)  z = Constant<value_ints = [0]>()
           end = Unsqueeze(size, z)  part = Slice(x, z, end)  sum = Add(part, row)
           m = SequenceInsert(l, sum) }>
       y = ConcatFromSequence<axis = 0>(t)""",
    """first = SequenceConstruct(x)
       t = Loop(i4, yes, first) <
         body = b (int64 i, bool c, seq(float) l) => (bool c, seq(float) m) {
           last = SequenceAt(l, m1)  next = Tanh(last)  m = SequenceInsert(l, next) }>
       y = ConcatFromSequence<axis = 1, new_axis = 1>(t)""",
    """zero = Gather(x, i0)  h = Gather(zero, i0)
       last, all = Scan(h, zero, x) <num_scan_inputs = 2, scan_input_axes = [0, -2],
           scan_input_directions = [0, 1], scan_output_axes = [-1], scan_output_directions = [1],
           body = b (float[2] s, float[2] u, float[n, 2] v) => (float[2] t, float[n, 2] w) {
               t = Add(s, u)  p = Mul(v, t)  w = Add(p, h) }>
       y = Add(all, all)""",
]


@pytest.mark.parametrize("index", range(len(STATIC_LISTS + LISTS)))
def test_sequences_and_scans(device, rng, index):
    model = with_numbers((STATIC_LISTS + LISTS)[index])
    for rows in (3, 1):
        device.check(model, {"x": floats(rng, rows, 6, 2)})


@pytest.mark.parametrize("body", STATIC_LISTS)
def test_a_list_that_the_graph_spells_out_is_never_made(rng, body):
    steps = steps_of(with_numbers(body), {"x": floats(rng, 3, 6, 2)})
    assert not [step for step in steps if step.startswith("list")]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("s = SequenceConstruct(x)  y = SequenceAt(s, i4)", "index 4 is out of range"),
        ("s = SequenceEmpty()  y = ConcatFromSequence<axis = 0>(s)", "is empty"),
        ("a = Cast<to = 7>(x)  y = SequenceAt(a, i0)", "no sequence"),
    ],
)
def test_bad_sequences(body, cause):
    with pytest.raises(convolt.Error, match=cause):
        CPU.run(with_numbers(body), {"x": np.full([3, 6, 2], 5, np.float32)})


def old_forms(rng):
    x, c = floats(rng, 2, 3, 4, 3), floats(rng, 3)
    along = c.reshape(3, 1, 1)
    normalised = (x - along) / np.sqrt(along**2 + np.float32(1e-5)) * along + along
    return [
        ("Add", [x, c], {"broadcast": 1, "axis": 1, "consumed_inputs": [0]}, x + along),
        ("Mul", [x, c], {"broadcast": 1}, x * c),
        ("Greater", [x, c], {"broadcast": 1, "axis": 1}, x > along),
        ("PRelu", [x, c], {}, np.where(x < 0, x * along, x)),
        ("Reshape", [x], {"shape": [0, -1]}, x.reshape(2, -1)),
        ("Concat", [x, x], {}, np.concatenate([x, x], 1)),
        ("Upsample", [x], {"height_scale": 2.0, "width_scale": 3.0}, x.repeat(2, 2).repeat(3, 3)),
        ("BatchNormalization", [x, c, c, c, c * c], {"is_test": 1}, normalised),
        ("ImageScaler", [x], {"scale": 0.5, "bias": c.tolist()}, x / 2 + along),
    ]


def test_operators_of_the_first_opsets(device, rng):
    for operator, operands, attributes, expected in old_forms(rng):
        device.check(*single(operator, operands, version=1, **attributes), expected=[expected])


@pytest.mark.seeds(12)
def test_positions_of_maxima(device, rng):
    spatial = rng.integers(1, 4)
    window = {
        name: rng.integers(1, 3 + (spatial < 3), spatial).tolist()
        for name in ("kernel_shape", "strides", "dilations")
    }
    x = rng.integers(0, 5, [2, 3, *rng.integers(7, 10, spatial)]).astype(np.float32)
    window["ceil_mode"] = rng.random() < 0.3
    device.check(*single("MaxPool", [x], outputs=["y", "at"], **window))


def test_unpooling_undoes_pooling_of_odd_sizes(device, rng):
    model = parse("""test (float[2, 3, 5, 7] x) => (float[2, 3, 5, 7] y) {
        p, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  s = Shape(x)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(p, i, s) }""")
    x = floats(rng, 2, 3, 5, 7)
    best = x[..., :4, :6].reshape(2, 3, 2, 2, 3, 2).max((3, 5))
    device.check(model, {"x": x}, [np.where(np.isin(x, best), x, 0)])


@pytest.mark.parametrize("dtype", ["i2", "u2", "u4", "u8"])
def test_integers_use_their_whole_range(device, rng, dtype):
    limits = np.iinfo(dtype)
    a, b = rng.integers(limits.min, limits.max, [2, 40], dtype, endpoint=True)
    a[:2], b[:3] = limits.max, [limits.max, 1, 2]
    exact = {"Add": a + b, "Mul": a * b, "Less": a < b, "Max": np.maximum(a, b), "Mod": a % b}
    for operator, expected in (exact | {"BitwiseXor": a ^ b}).items():
        device.check(*single(operator, [a, b], 2), expected=[expected])
    device.check(*single("Cast", [a], to=11), expected=[a.astype(np.float64)])
    device.check(*single("ArgMin", [a], keepdims=0), expected=[np.array(a.argmin())])
    device.check(*single("Gather", [a, [3, 1]]), expected=[a[[3, 1]]])


REPORTED = """attention_op bfloat16_weights bitwise center_crop_pad compress dft scan
    fp16_spelled_norm image_scaler initializer_fed input_of_16_bits int4_weights local_function
    dynamic_quantisation max_unpool opset_6 ort_fused_conv ort_fused_dense qdq_16_bit qoperator
    qdq_microsoft_domain qdq_power_of_two_ties qlinearconv_alone sequence_in_loop
    split_to_sequence"""


@pytest.mark.parametrize("name", REPORTED.split())
def test_reported_models(device, name, test_data):
    folder = test_data / "reported" / name
    inputs, outputs = (
        [
            numpy_helper.to_array(onnx.load_tensor(path))
            for path in sorted(folder.glob(f"*/{kind}_*"))
        ]
        for kind in ("input", "output")
    )
    model = onnx.load(folder / "model.onnx")
    feeds = dict(zip((port.name for port in model.graph.input), inputs, strict=True))
    if "ties" in name and device.precision != "fp32":
        pytest.skip("only fp32 is exact")
    steps = 0.01 if name[0] == "q" or "quant" in name else 0
    for result, expected in zip(device.run(model, feeds), outputs, strict=True):
        rounding = np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
        assert_close(result, expected, max(device.tolerance, rounding) + steps)


TRAINED = {
    "antispoof_dynamic_int8": 128,
    "retinaface_qdq": 320,
    "openseeface_fused": 224,
    "deimv2_atto": 320,
}


@pytest.mark.parametrize("name", TRAINED)
def test_trained_models(device, name, test_data):
    """One step that rounds the other way changes every quantised layer after it, so the bound is
    how far ONNX Runtime moves when the input changes in its last bits."""
    if device.emulated or device.precision != "fp32":
        pytest.skip("it is slow when emulated, and only fp32 keeps the order of scores")
    side, path = TRAINED[name], test_data / f"models/{name}.onnx"
    photo = Image.open(test_data / "photos/astronaut.png").convert("RGB").resize((side, side))
    pixels = np.asarray(photo, np.float32).transpose(2, 0, 1)[None] / 255
    session = device.session(path, threads=2)
    names = [port.name for port in session.get_inputs()]
    feeds = [
        dict(
            zip(names, [pixels * np.float32(1 + 2e-7 * i), np.array([[side, side]])], strict=False)
        )
        for i in range(6 if "int8" in name else 1)
    ]
    judged = zip(*(run_onnxruntime(path, feed) for feed in feeds), strict=True)
    for result, (expected, *nearby) in zip(session.run(None, feeds[0]), judged, strict=True):
        best = np.s_[:, :10] if "deim" in name else ...  # later scores are too near to order
        bound = max([1e-4, *(2 * relative_error(other, expected) for other in nearby)])
        assert relative_error(result[best], expected[best]) < bound
