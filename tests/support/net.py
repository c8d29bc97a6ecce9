"""Builds small ONNX models, together with inputs for them."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    """A model under construction. Values are named by strings, and every method returns a name.

    Random weights are scaled so that activations stay near one in size at any depth.

        net = Net(rng)
        net.output(net.op("Relu", net.conv(net.input([1, 3, 8, 8]), 16, kernel=3)))
        device.check(net)
    """

    def __init__(self, rng=None, opset=22):
        self.rng = np.random.default_rng(0) if rng is None else rng
        self.opset = opset
        self.feeds = {}
        self.nodes = []
        self.outputs = []
        self._inputs = []
        self._constants = {}
        self._types = {}

    def random(self, shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(tuple(shape)) * scale, np.float32)

    def input(self, value, dims=None):
        """An input fed with an array, or with random numbers if `value` is a shape.

        `dims` is the shape that the model declares, with a string for each dynamic size.
        """
        array = value if isinstance(value, np.ndarray) else self.random(value)
        name = self._declare("input", array)
        self.feeds[name] = array
        element = self._types[name].tensor_type.elem_type
        self._inputs.append(helper.make_tensor_value_info(name, element, dims or array.shape))
        return name

    def constant(self, value):
        """An initializer. Python floats become float32, and Python integers int64."""
        array = np.asarray(value)
        if not isinstance(value, np.ndarray) and (array.dtype == np.float64 or array.size == 0):
            array = array.astype(np.float32 if array.size else np.int64)
        name = self._declare("constant", array)
        self._constants[name] = numpy_helper.from_array(array, name)
        return name

    def op(self, op_type, *operands, outputs=1, **attributes):
        """A node. An operand is a name, None if it is left out, or the value of a constant."""
        names = [self._name_of(operand) for operand in operands]
        label = f"{op_type.lower()}{len(self.nodes)}"
        results = [label] if outputs == 1 else [f"{label}_{i}" for i in range(outputs)]
        node = helper.make_node(op_type, names, results, name=label, **attributes)
        self.nodes.append(node)
        self._types.update(self._infer(node))
        return results[0] if outputs == 1 else results

    def output(self, *names):
        self.outputs += [name for name in dict.fromkeys(names) if name not in self.outputs]
        return self

    def shape(self, name):
        """The shape that a value has for this net's feeds."""
        return [dim.dim_value for dim in self._types[name].tensor_type.shape.dim]

    def conv(self, x, channels, kernel=1, stride=1, group=1, bias=True, fed=False, **attributes):
        """A convolution, padded by half its kernel unless told otherwise.

        With `fed`, the weights and bias are inputs of the model.
        """
        _, depth, *extent = self.shape(x)
        kernel, strides = _per_axis(kernel, extent), _per_axis(stride, extent)
        dilations = _per_axis(attributes.pop("dilations", 1), extent)
        if "auto_pad" not in attributes:
            halves = [k // 2 * d for k, d in zip(kernel, dilations, strict=True)]
            attributes.setdefault("pads", halves * 2)
        fan_in = depth // group * math.prod(kernel)
        arrays = [self.random([channels, depth // group, *kernel], fan_in**-0.5)]
        if bias:
            arrays.append(self.random([channels], 0.5))
        operands = map(self.input if fed else self.constant, arrays)
        attributes |= {"strides": strides, "dilations": dilations, "group": group}
        return self.op("Conv", x, *operands, **attributes)

    def depthwise(self, x, kernel=3, stride=1, multiplier=1, **options):
        channels = self.shape(x)[1]
        return self.conv(x, channels * multiplier, kernel, stride, group=channels, **options)

    def linear(self, x, features):
        """A MatMul over the last axis, and its bias."""
        depth = self.shape(x)[-1]
        product = self.op("MatMul", x, self.random([depth, features], depth**-0.5))
        return self.op("Add", product, self.random([features], 0.5))

    def batch_norm(self, x):
        channels = self.shape(x)[1]
        scale, variance = self.rng.uniform(0.5, 1.5, (2, channels)).astype(np.float32)
        scale *= self.rng.choice([1, 1, 1, -1], channels)
        bias, mean = self.random([2, channels], 0.5)
        return self.op("BatchNormalization", x, scale, bias, mean, variance)

    def activation(self, x, kind):
        """One of the operators without attributes, or "Relu6", "SiLU", "PRelu" or None."""
        if kind == "Relu6":
            return self.op("Clip", x, 0.0, 6.0)
        if kind == "SiLU":
            return self.op("Mul", x, self.op("Sigmoid", x))
        if kind == "PRelu":
            _, channels, *extent = self.shape(x)
            return self.op("PRelu", x, self.random([channels] + [1] * len(extent), 0.5))
        return self.op(kind, x) if kind else x

    def model(self):
        outputs = [
            helper.make_tensor_value_info(
                name, self._types[name].tensor_type.elem_type, [None] * len(self.shape(name))
            )
            for name in self.outputs
        ]
        nodes = self._needed_nodes()
        used = {name for node in nodes for name in node.input}.union(self.outputs)
        constants = [tensor for name, tensor in self._constants.items() if name in used]
        graph = helper.make_graph(nodes, "test", self._inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=self._opsets(), ir_version=10)

    def serialize(self):
        return self.model().SerializeToString()

    def __str__(self):
        lines = [f"{name}: {self.shape(name)}" for name in self.feeds]
        for node in self._needed_nodes():
            words = [self._describe(name) for name in node.input]
            words += [f"{a.name}={helper.get_attribute_value(a)}" for a in node.attribute]
            results = ", ".join(f"{name} {self.shape(name)}" for name in node.output)
            lines.append(f"{results} = {node.op_type}({', '.join(words)})")
        return "\n".join([*lines, f"outputs: {', '.join(self.outputs)}"])

    def _needed_nodes(self):
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1]

    def _describe(self, name):
        if name not in self._constants:
            return name
        array = numpy_helper.to_array(self._constants[name])
        exact = array.dtype == np.int64 or array.size == 1
        return str(array.tolist()) if exact else f"constant{list(array.shape)}"

    def _opsets(self):
        return [helper.make_opsetid("", self.opset)]

    def _declare(self, kind, array):
        name = f"{kind}{len(self._types)}"
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self._types[name] = helper.make_tensor_type_proto(element, array.shape)
        return name

    def _name_of(self, operand):
        if operand is None:
            return ""
        return operand if isinstance(operand, str) else self.constant(operand)

    def _infer(self, node):
        operands = [name for name in node.input if name]
        types = {name: self._types[name] for name in operands}
        values = {name: self._constants[name] for name in operands if name in self._constants}
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        return onnx.shape_inference.infer_node_outputs(
            schema, node, types, values, opset_imports=self._opsets()
        )


def _per_axis(value, extent):
    return [int(v) for v in np.broadcast_to(value, len(extent))]
