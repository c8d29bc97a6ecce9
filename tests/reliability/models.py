"""Small models that between them reach every stage of the library."""

import onnx

from operators.node_cases import as_array
from support import Net
from support.plans import parse


def tiny():
    net = Net()
    return net.output(net.op("Relu", net.conv(net.input([1, 2, 2, 2]), 2))).model()


def classifier():
    """Takes any height and width."""
    net = Net()
    x = net.input([1, 3, 8, 8], [1, 3, "height", "width"])
    x = net.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1])
    x = net.activation(net.batch_norm(net.conv(x, 8, 3, pads=[0] * 4)), "SiLU")
    branches = [net.op("Relu", net.conv(x, 8)) for _ in range(2)]
    branches[1] = net.op("Add", x, net.conv(net.depthwise(branches[1]), 8))
    x = net.op("MaxPool", net.op("Concat", *branches, axis=1), kernel_shape=[2, 2], strides=[2, 2])
    scores = net.linear(net.op("Flatten", net.op("GlobalAveragePool", x)), 5)
    return net.output(net.op("Softmax", scores), x).model()


def detector():
    """Has several segments, work on the host, a branch and a loop."""
    return parse("""g (float[1, 2, h, w] x) => (float[?, 4] places, float[1, ?, ?, ?] last)
    <float[2, 2, 1, 1] weights = {1, -2, 3, 0.5}, float zero = {0}, int64 steps = {2}> {
        scores = Conv(x, weights)
        good = Greater(scores, zero)
        found = NonZero(good)
        rows = Transpose(found)
        places = Cast<to = 1>(rows)
        total = ReduceSum<keepdims = 0>(scores)
        positive = Greater(total, zero)
        chosen = If(positive) <
            then_branch = a () => (float[1, ?, ?, ?] a_out) { a_out = Conv(scores, weights) },
            else_branch = b () => (float[1, ?, ?, ?] b_out) { b_out = Concat<axis = 2>(x, x) }>
        carried, stacked = Loop(steps, , chosen) <body = c (int64 i, bool on, float[1, ?, ?, ?] v)
            => (bool on, float[1, ?, ?, ?] twice, float[1, ?, ?, ?] v) { twice = Add(v, v) }>
        sum = ReduceSum<keepdims = 0>(stacked)
        last = Add(carried, sum)
    }""")


def heavy():
    """Nearly all weights, of fixed shapes."""
    net = Net()
    x = net.input([1, 256, 1, 1])
    for _ in range(32):
        x = net.batch_norm(net.conv(x, 256))
    return net.output(x).model()


def with_stored_operands(case):
    """One of ONNX's own cases, with all but its first input made constant."""
    model = onnx.load_from_string(case.model.SerializeToString())
    for port, value in zip(model.graph.input[1:], case.data_sets[0][0][1:], strict=False):
        model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), port.name))
    del model.graph.input[1:]
    return model
