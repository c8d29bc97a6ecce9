"""ONNX's own backend tests: those within the documented operators and types pass, and the rest are
refused at load."""

import re

import numpy as np
import onnx
import pytest

import convolt
from convolt import backend
from support import assert_close

from .node_cases import OPERATORS, SPELLED_OUT, as_array, cases

_ONNX = tuple(map(int, onnx.__version__.split(".")[:2]))

# Cases whose recorded outputs are not what their graphs compute. For these ONNX Runtime judges
# `reference`, which judges the other devices.
MISRECORDED = re.compile(
    # Counts cells beyond the padding, which PyTorch, ONNX Runtime and the other cases do not.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    # Recorded from the whole operator. Spelled out, it rounds at each node.
    "|logsoftmax_small_log_probability.*_expanded(_ver18)?$"
    "|attention_4d_causal_fp16_expanded"
    # Before onnx 1.24 these divided by a fractional output size, against the specification.
    + ("|resize_downsample_scales_(linear|cubic)_align_corners" if _ONNX < (1, 24) else "")
    # And this counted positions in another shape than the output's.
    + ("|maxunpool_export_with_output_shape" if _ONNX < (1, 24) else "")
)


def _at_settled_opset(model):
    """ONNX Runtime refuses the newest opsets."""
    copy = onnx.load_from_string(model.SerializeToString())
    for opset in copy.opset_import:
        opset.version = min(opset.version, 23)
    return copy.SerializeToString()


def _check(device, case):
    prepared = backend.prepare(case.model, device.name, precision=device.precision, threads=2)
    for inputs, outputs in case.data_sets:
        names = [port.name for port in prepared.session.get_inputs()]
        feeds = dict(zip(names, map(as_array, inputs), strict=True))
        if "training_dropout" in case.name and feeds["r"] > 0:
            with pytest.raises(convolt.Unsupported, match="training"):
                prepared.run(feeds)
            continue
        results = prepared.run(feeds)
        if MISRECORDED.search(case.name):
            (expected,) = device.expect(_at_settled_opset(case.model), feeds)
            assert_close(results[0], expected, max(device.tolerance, np.finfo(expected.dtype).eps))
            continue
        for result, expected in zip(results, map(as_array, outputs), strict=True):
            if re.search("cast.*FLOAT.*_to_U?INT4", case.name):  # undefined outside the range
                defined = expected.astype(np.float32) == feeds[names[0]]
                np.testing.assert_array_equal(result[defined], expected[defined], strict=True)
            elif expected.dtype.name == "bfloat16":  # the tolerance is ONNX's own for this type
                assert result.dtype == expected.dtype
                wide = result.astype(np.float32), expected.astype(np.float32)
                np.testing.assert_allclose(*wide, 2**-6, case.atol, strict=True)
            elif "dft_inverse" in case.name:  # its zeros were recorded with float32's noise
                assert_close(
                    result, expected, 1e-6 if device.precision == "fp32" else device.tolerance
                )
            elif "qlinearmatmul" in case.name and device.precision == "bf16":
                # Two activations are multiplied at the session's precision, and then rounded.
                assert result.dtype == expected.dtype
                np.testing.assert_allclose(result.astype(int), expected.astype(int), 0, 1)
            elif device.precision != "fp32" or expected.dtype.kind != "f":
                assert_close(result, expected, device.tolerance)
            else:
                np.testing.assert_allclose(result, expected, case.rtol, case.atol, strict=True)


@pytest.mark.parametrize("group", [*OPERATORS, SPELLED_OUT])
def test_listed_cases_pass(device, group, request, record_property):
    chosen = cases()[group]
    if not chosen:
        pytest.skip(f"onnx {onnx.__version__} has no case for {group}")
    if device.emulated and not request.config.getoption("unsampled"):
        chosen = chosen[:1]
    failures = []
    for case in chosen:
        try:
            _check(device, case)
        except (AssertionError, convolt.Error) as error:
            failures.append(f"{case.name}: {str(error)[:600]}")
    record_property("cases", len(chosen))
    assert not failures, f"{len(failures)} of {len(chosen)} fail:\n" + "\n".join(failures)


def test_other_cases_are_refused_at_load():
    assert cases()[None]
    assert [case.name for case in cases()[None] if backend.is_compatible(case.model)] == []
