"""Compares results, and runs the outside oracle."""

import numpy as np

# A sum that cancels can leave a few values far smaller than the terms that were rounded.
_FEW_VALUES = 32


def relative_error(actual, expected):
    """The L2 norm of the difference, over that of `expected`."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return float(np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-300))


def assert_close(actual, expected, tolerance, label="result", least_scale=0.0):
    """Each element is within `tolerance` of the largest one, so that one wrong value shows.

    `least_scale` is the size of the terms that the values come from, where those may cancel.
    Shapes, types, integers, NaNs and infinities must match exactly.
    """
    assert actual.shape == expected.shape, f"{label}: shape {actual.shape}, not {expected.shape}"
    assert actual.dtype == expected.dtype, f"{label}: type {actual.dtype}, not {expected.dtype}"
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, label)
        return
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.abs(expected[np.isfinite(expected)])
    bound = tolerance * finite.max(initial=1.0 if finite.size < _FEW_VALUES else least_scale)
    wrong = np.argwhere(~np.isclose(actual, expected, rtol=0, atol=bound, equal_nan=True))
    if len(wrong):
        first = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{label} {list(expected.shape)}: {len(wrong)} of {expected.size} values are off by "
            f"more than {bound:.2g}, between {wrong.min(0).tolist()} and {wrong.max(0).tolist()}. "
            f"At {first}: {actual[first]:.7g}, not {expected[first]:.7g}"
        )


def run_onnxruntime(model, feeds):
    """Runs a model (bytes or a path) without ONNX Runtime's rewrites, some of which are wrong."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, feeds)
