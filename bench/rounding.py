"""The error that a narrow precision brings by itself, for where no peer has that precision."""

from typing import Any

from .cases import Array

_PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN"}
_FIRST_OPSET_WITH_BFLOAT16 = 13


def _with_rounding(model: Any, precision: str) -> Any:
    import onnx
    from onnx import TensorProto, helper

    narrow = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}[precision]
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < _FIRST_OPSET_WITH_BFLOAT16:
        model = onnx.version_converter.convert_version(model, _FIRST_OPSET_WITH_BFLOAT16)
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    # What an engine keeps in memory: the ends of each product, and the sums of branches.
    stored = {name for node in graph.node if node.op_type in _PRODUCTS for name in node.input}
    stored |= {node.output[0] for node in graph.node if node.op_type in (*_PRODUCTS, "Add")}
    stored = {name for name in stored if types.get(name) == TensorProto.FLOAT}

    nodes = []
    rounded: set[str] = set()
    for node in graph.node:
        for index, name in enumerate(node.input):
            if name in stored - rounded:
                rounded.add(name)
                nodes += [
                    helper.make_node("Cast", [name], [f"{name} narrow"], to=narrow),
                    helper.make_node(
                        "Cast", [f"{name} narrow"], [f"{name} rounded"], to=types[name]
                    ),
                ]
            if name in rounded:
                node.input[index] = f"{name} rounded"
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(nodes)
    return model


def run_rounded(
    model: bytes, precision: str | None, batches: list[list[Array]]
) -> list[list[Array]]:
    """ONNX Runtime's results for each list of inputs, with weights and the values between layers
    rounded to "fp16" or "bf16", or only as the model itself says."""
    import onnx
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if precision:
        model = _with_rounding(onnx.load_from_string(model), precision).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return [session.run(None, dict(zip(names, inputs, strict=True))) for inputs in batches]
