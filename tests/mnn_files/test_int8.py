"""Both generations of int8 file run on the integer kernels."""

import numpy as np
import pytest

from support import REFERENCE, Net, relative_error
from support.devices import CPU
from support.plans import steps_of

from .oracle import Script, check_against_mnn, convert_net, rewrite


def calibrate(net):
    """Gives every tensor a range, and every convolution the marks of an int8 one."""
    scale, zero = 0.05, -9
    rounding = {"scale": scale, "zero": zero, "min": -127, "max": 127, "type": "DT_INT8"}
    tensors = range(len(net["tensorName"]))
    net["extraTensorDescribe"] = [{"index": index, "quantInfo": rounding} for index in tensors]
    for op in net["oplists"]:
        if op["type"].startswith("Convolution"):
            op["main"]["quanParameter"] |= {"scaleIn": scale, "scaleOut": scale}
            zeros = {"zeroPoint": zero, "outputZeroPoint": zero}
            op["main"]["symmetricQuan"] = {"nbits": 8, "clampMin": -127, "clampMax": 127} | zeros


def test_a_calibrated_file(rng, tmp_path):
    net = Net(rng, opset=17)
    x = net.input([1, 3, 32, 32])
    x = net.op("Relu", net.conv(x, 16, 3, 2))
    y = net.activation(net.depthwise(net.op("Relu", net.conv(x, 48))), "Relu6")
    net.output(net.conv(net.op("Add", x, net.conv(y, 16)), 24, 3))
    options = ["--weightQuantBits", 8, "--weightQuantAsymmetric=0"]
    path = rewrite(convert_net(net, tmp_path, *options), calibrate)

    assert [step for step in steps_of(path, net.feeds) if "conv" in step] == ["quantized_conv"] * 5
    assert relative_error(CPU.run(path, net.feeds)[0], REFERENCE.run(net)[0]) < 0.1
    check_against_mnn(path, net.feeds, tolerance=0.03)


@pytest.mark.parametrize("kind", ["ConvInt8", "DepthwiseConvInt8"])
def test_the_old_operators_are_exact(rng, tmp_path, kind):
    script = Script(rng)
    weights = rng.integers(-127, 128, [8, 1 if "Depthwise" in kind else 8])
    bias, scales = rng.integers(-999, 999, 8), np.float32(2.0 ** rng.integers(-9, -7, 8))
    x = script.input([1, 8, 5, 7])
    x = script.op("FloatToInt8", [x], "QuantizedFloatParam", tensorScale=[64] * 8)
    integers = {"weight": weights.ravel().tolist(), "bias": bias.tolist(), "scale": scales.tolist()}
    common = {"inputCount": 8, "outputCount": 8, "relu": True}
    x = script.op(kind, [x], "Convolution2D", common=common, symmetricQuan=integers)
    script.op("Int8ToFloat", [x], "QuantizedFloatParam", tensorScale=[0.5] * 8)
    path = script.save(tmp_path)

    image = np.clip(np.round(script.feeds["t0"][0] * 64), -128, 127).reshape(8, -1)
    sums = (weights * image if "Depthwise" in kind else weights @ image) + bias[:, None]
    expected = np.clip(np.round(sums * scales[:, None]), 0, 127) / 2
    assert "quantized_conv" in steps_of(path, script.feeds)
    for device in (REFERENCE, CPU):
        np.testing.assert_array_equal(device.run(path, script.feeds)[0].reshape(8, -1), expected)
