"""Networks that are large enough for the CPU to use threads, bands and Winograd's method."""

from support import Net
from support.devices import CPU
from support.draw import between, pick


def kernels_used(net, device=CPU, threads=1):
    layers = device.session(net, threads=threads).profile(net.feeds, timed=False)
    return [layer.kernel for layer in layers]


def inverted_residuals(rng):
    """Wide, shallow layers, with every kind of window."""
    net = Net(rng)
    x = net.input([between(rng, 1, 2), 3, between(rng, 120, 150), between(rng, 90, 120)])
    x = net.activation(net.conv(x, pick(rng, 16, 24, 35), 3), "Relu6")
    for _ in range(2):
        y = net.activation(net.conv(x, pick(rng, 48, 50, 72)), pick(rng, "SiLU", "HardSwish"))
        kernel, stride, dilation = pick(rng, (3, 1, 1), (3, 2, 1), (5, 1, 1), (3, 1, 2), (1, 3, 1))
        pads = [between(rng, 0, kernel + 1) for _ in range(4)]
        y = net.depthwise(y, kernel, stride, dilations=dilation, pads=pads)
        y = net.conv(net.activation(y, "Relu"), net.shape(x)[1])
        x = net.op("Add", x, y) if net.shape(x) == net.shape(y) else y
    return net.output(net.op(pick(rng, "MaxPool", "AveragePool"), x, kernel_shape=[3, 2]))


def encoder_decoder(rng):
    """One of each of the other kinds of layer."""
    net = Net(rng)
    x = net.input([between(rng, 1, 2), 20, between(rng, 30, 45), between(rng, 30, 45)])
    skip = net.activation(net.conv(x, 72, 3), "Relu")
    x = net.conv(net.activation(net.batch_norm(skip), "Relu"), 136, 3, 2)
    x = net.op("Add", x, net.activation(net.conv(x, 136, 3), "Gelu"))
    gate = net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", x), 136))
    x = net.conv(net.op("Mul", x, gate), 96, 1, group=2)
    x = net.op("InstanceNormalization", x, net.random([96]), net.random([96]))
    x = net.op("ConvTranspose", x, net.random([96, 24, 4, 4], 0.05), strides=[2, 2])
    x = net.op("Resize", x, None, None, [net.shape(x)[0], 24, *net.shape(skip)[2:]], mode="linear")
    x = net.op("Pad", net.op("Concat", x, skip, axis=1), [0, 0, 2, 1] * 2, mode="reflect")
    tokens = net.op("Transpose", x, perm=[0, 2, 3, 1])
    tokens = net.op("LayerNormalization", tokens, net.random([96]))
    return net.output(net.op("Softmax", net.linear(tokens, 70)))
