"""What is written: a standard file that keeps all that was not quantised."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import convolt
from support import Net
from support.plans import parse

from .common import classifier, draw_samples, quantize, save

OLD_FORMS = {
    "clip": (10, lambda net, x: net.op("Clip", x, min=-0.5, max=1.0)),
    "clip_above": (10, lambda net, x: net.op("Clip", x, max=1.0)),
    "pad": (10, lambda net, x: net.op("Pad", x, pads=[0, 0, 1, 2, 0, 0, 2, 1], value=0.5)),
    "slice": (9, lambda net, x: net.op("Slice", x, starts=[1, -4], ends=[3, 99], axes=[1, 3])),
    "split": (11, lambda net, x: net.op("Split", x, split=[1, 3], axis=1, outputs=2)[1]),
    "squeeze": (11, lambda net, x: net.op("Unsqueeze", net.op("Squeeze", x, axes=[0]), axes=[2])),
    "sum": (11, lambda net, x: net.op("ReduceSum", net.op("Abs", x), axes=[1, -1], keepdims=0)),
    "top": (9, lambda net, x: net.op("TopK", x, k=3, outputs=2)[0]),
    "softmax": (11, lambda net, x: net.op("Softmax", x)),
    "log_softmax": (9, lambda net, x: net.op("LogSoftmax", x, axis=2)),
    "dropout": (10, lambda net, x: net.op("Dropout", x, ratio=0.3)),
    "upsample7": (7, lambda net, x: net.op("Upsample", x, scales=[1.0, 1.0, 2.0, 3.0])),
    "upsample9": (9, lambda net, x: net.op("Upsample", x, [1.0, 1.0, 2.0, 2.0], mode="linear")),
    "resize": (10, lambda net, x: net.op("Resize", x, [1.0, 1.0, 1.5, 2.0])),
    "shrink": (10, lambda net, x: net.op("Resize", x, [1.0, 1.0, 0.7, 1.5])),
    "scatter": (
        10,
        lambda net, x: net.op("Scatter", x, [[[[2]]]], np.ones([1] * 4, np.float32), axis=3),
    ),
    "batch_norm": (
        8,
        lambda net, x: net.op(
            "BatchNormalization", net.op("Relu", x), *[[1.0, 2.0, 3.0, 4.0]] * 4, spatial=1
        ),
    ),
}


@pytest.mark.parametrize("form", OLD_FORMS)
def test_old_operators_are_brought_up_to_date(form, rng, tmp_path):
    opset, build = OLD_FORMS[form]
    net = Net(rng, opset)
    result = quantize(net.output(build(net, net.conv(net.input([1, 3, 6, 6]), 4))), tmp_path)
    assert result.model.opset_import[0].version == 13
    assert max(result.errors(net.feeds)) < 0.03


LATER_FORMS = {
    "mean": (17, lambda net, x: net.op("ReduceMean", x, axes=[1, -1], keepdims=0)),
    "largest": (13, lambda net, x: net.op("ReduceMax", x)),
    "norm": (11, lambda net, x: net.op("ReduceL2", x, axes=[2])),
    "even_split": (13, lambda net, x: net.op("Split", x, axis=1, outputs=2)[1]),
    "old_even_split": (11, lambda net, x: net.op("Split", x, axis=1, outputs=2)[1]),
    "sized_split": (13, lambda net, x: net.op("Split", x, [1, 3], axis=1, outputs=2)[1]),
    "roi": (13, lambda net, x: net.op("RoiAlign", x, [[0.5, 1.0, 4.0, 3.0]], [0], output_width=3)),
}


@pytest.mark.parametrize("form", OLD_FORMS | LATER_FORMS)
def test_fp8_brings_them_to_opset_19(form, rng, tmp_path):
    opset, build = (OLD_FORMS | LATER_FORMS)[form]
    net = Net(rng, opset)
    net.output(build(net, net.conv(net.conv(net.input([1, 64, 6, 6]), 32), 4)))
    result = quantize(net, tmp_path, type="fp8")
    assert result.model.opset_import[0].version == 19
    assert max(result.errors(net.feeds)) < 0.08


def test_functions_move_to_the_written_opset(rng, tmp_path):
    net = Net(rng, 17)
    model = net.output(net.op("Identity", net.linear(net.input([5, 64]), 32))).model()
    centre = """<domain: "own", opset_import: ["": 17]>
        Centre <along> (x) => (y) { mean = ReduceMean<axes: ints = @along>(x)  y = Sub(x, mean) }"""
    model.functions.append(onnx.parser.parse_function(centre))
    model.opset_import.append(helper.make_opsetid("own", 1))
    last = model.graph.node[-1]
    last.CopyFrom(helper.make_node("Centre", last.input, last.output, domain="own", along=[0]))
    assert max(quantize(net, tmp_path, model=model, type="fp8").errors(net.feeds)) < 0.08


def test_a_name_inside_a_function_is_not_the_graphs(rng, tmp_path):
    net = Net(rng, 17)
    model = parse("""
        g (float[5, 16] x) => (float[5, 16] y) { t = Neg(x)  u = own.Layer(t, w)  y = Add(u, t) }
        <domain: "own", opset_import: ["": 21]>
        Layer (t, w) => (x) { x = MatMul(t, w) }""")
    model.opset_import.append(helper.make_opsetid("own", 1))
    model.graph.initializer.append(numpy_helper.from_array(net.random([16, 16], 0.25), "w"))
    result = quantize(net, tmp_path, net.random([10, 5, 16]), model)
    assert result.report.quantized_layers == 1
    assert max(result.errors({"x": net.random([5, 16])})) < 0.05


def test_metadata_and_ports_are_kept(rng, tmp_path):
    net = classifier(rng, dims=["batch", 3, 16, 16])
    model = net.model()
    model.producer_name, model.doc_string, model.domain = "trainer", "Finds café", "org.example"
    model.model_version, model.graph.doc_string = 7, "the graph"
    helper.set_model_props(model, {"names": "{0: 'cat'}", "stride": "32"})
    written = quantize(net, tmp_path, model=model).model
    for proto in (model, written):
        del proto.graph.node[:], proto.graph.initializer[:]
        proto.opset_import[0].domain = ""
    assert written == model


def test_the_form_is_plain_qdq_and_the_float_weights_are_gone(rng, tmp_path):
    graph = quantize(classifier(rng), tmp_path, tolerance=1).model.graph
    makers = {node.output[0]: node for node in graph.node}
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    assert len(layers) == 3
    for layer in layers:
        assert [makers[name].op_type for name in layer.input] == ["DequantizeLinear"] * 3
        zero_types = [types[makers[name].input[2]] for name in layer.input]
        assert zero_types == [TensorProto.UINT8, TensorProto.INT8, TensorProto.INT32]
    assert all(len(t.dims) < 2 for t in graph.initializer if t.data_type == TensorProto.FLOAT)


def test_the_same_samples_give_the_same_file(rng, tmp_path):
    net = classifier(rng)
    samples = draw_samples(net)
    first = quantize(net, tmp_path, samples, threads=1).path.read_bytes()
    assert quantize(net, tmp_path, samples, threads=2).path.read_bytes() == first


def test_nodes_out_of_order_weights_as_inputs_and_names_like_ours(rng, tmp_path):
    net = classifier(rng)
    model = net.model()
    model.ir_version = 3
    nodes = list(model.graph.node)[::-1]
    nodes[0].output[0] = model.graph.output[0].name = "input0.quantized"
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    for tensor in model.graph.initializer:
        model.graph.input.append(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
    result = quantize(net, tmp_path, model=model)
    assert [port.name for port in result.model.graph.input] == ["input0"]
    assert max(result.errors(net.feeds)) < 0.05


def test_a_subgraph_keeps_the_outer_values_that_it_reads(rng, tmp_path):
    net = Net(rng, opset=11)
    x = net.op("Relu", net.conv(net.input([1, 3, 6, 6]), 4))
    offset, y = net.op("Neg", net.random([4, 1, 1])), net.conv(x, 4)
    net.output(y, offset)
    model = net.model()

    def branch(*nodes):
        result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
        return helper.make_graph(nodes, "branch", [], [result])

    added = branch(
        helper.make_node("Add", [x, offset], ["sum"]), helper.make_node("Softmax", ["sum"], ["a"])
    )
    other = branch(helper.make_node("Neg", [y], ["b"]))
    model.graph.node.append(
        helper.make_node("If", ["flag"], ["chosen"], then_branch=added, else_branch=other)
    )
    model.graph.input.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
    del model.graph.output[:]
    model.graph.output.append(
        helper.make_tensor_value_info("chosen", TensorProto.FLOAT, [1, 4, 6, 6])
    )
    samples = [sample | {"flag": np.array(True)} for sample in draw_samples(net)]
    result = quantize(net, tmp_path, samples, model)
    for flag in (True, False):
        assert max(result.errors(net.feeds | {"flag": np.array(flag)})) < 0.05


def test_external_weights_move_into_the_file_and_are_never_overwritten(rng, tmp_path):
    net = Net(rng)
    offsets = net.random([4, 6, 6])
    net.output(net.op("Add", net.conv(net.input([1, 3, 6, 6]), 4), offsets))
    source, weights, output = tmp_path / "m.onnx", tmp_path / "m.data", tmp_path / "int8.onnx"
    onnx.save(net.model(), source, save_as_external_data=True, location="m.data", size_threshold=0)
    with pytest.raises(convolt.InvalidArgument, match="holds the model"):
        convolt.quantize(source, draw_samples(net), weights)
    convolt.quantize(source, draw_samples(net), output)
    weights.unlink()
    held = map(numpy_helper.to_array, onnx.load(output).graph.initializer)
    assert any(np.array_equal(array, offsets) for array in held)


@pytest.mark.parametrize("kind", [TensorProto.BFLOAT16, TensorProto.INT4])
def test_external_data_keeps_its_type(kind, rng, tmp_path):
    net = Net(rng)
    offsets = np.arange(-3, 3).astype(helper.tensor_dtype_to_np_dtype(kind))
    y = net.conv(net.input([1, 3, 6, 6]), 4)
    net.output(net.op("Add", y, net.op("Cast", offsets, to=TensorProto.FLOAT)))
    source, output = tmp_path / "m.onnx", tmp_path / "int8.onnx"
    onnx.save(net.model(), source, save_as_external_data=True, location="m.data", size_threshold=0)
    convolt.quantize(source, draw_samples(net), output)
    (held,) = [t for t in onnx.load(output).graph.initializer if t.data_type == kind]
    np.testing.assert_array_equal(numpy_helper.to_array(held), offsets)


@pytest.mark.parametrize("link", [None, "symlink_to", "hardlink_to"])
def test_the_source_is_never_overwritten(link, rng, tmp_path):
    net = classifier(rng)
    source = output = save(net, tmp_path)
    if link:
        getattr(output := tmp_path / "link.onnx", link)(source)
    with pytest.raises(convolt.InvalidArgument, match="holds the model"):
        convolt.quantize(source, draw_samples(net), output)
    assert source.read_bytes() == net.serialize()


@pytest.mark.parametrize("stage", ["calibrating", "rounding", "measuring"])
def test_stopping_leaves_the_old_file(stage, rng, tmp_path):
    def interrupt(now, done, total):
        if now == stage and done == total:
            raise KeyboardInterrupt

    (tmp_path / "int8.onnx").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        quantize(classifier(rng), tmp_path, progress=interrupt)
    assert (tmp_path / "int8.onnx").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"float.onnx", "int8.onnx"}
