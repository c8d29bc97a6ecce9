"""What the extension needs to know about other libraries' arrays and streams."""

import sys
from typing import Any

import numpy as np

from convolt._errors import Error

# NumPy's name for each type that the engine takes, and ONNX's.
ONNX_TYPE_NAMES = {
    "float32": "float",
    "float16": "float16",
    "float64": "double",
    "int64": "int64",
    "int32": "int32",
    "int8": "int8",
    "uint8": "uint8",
    "bool": "bool",
}


def as_dense(value: Any, name: str, model_type: str) -> Any:
    """A dense copy of `value`, on the device where it lies.

    An array keeps its type, so that a wrong one is reported. Lists take the model's type.
    """
    if hasattr(value, "contiguous"):  # PyTorch
        return value.contiguous()
    if hasattr(value, "__cuda_array_interface__"):  # CuPy
        return value.copy()
    if value is None:
        raise Error(f"input {name!r} is None")
    try:
        array = np.asarray(value, dtype=None if hasattr(value, "__array__") else model_type)
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"input {name!r} is not an array of {model_type}: {error}") from None
    if array.dtype.name not in ONNX_TYPE_NAMES:
        raise Error(f"input {name!r} is {array.dtype.name}, but the model takes {model_type}")
    return np.array(array, dtype=array.dtype.name, order="C")


def is_on_gpu(value: Any) -> bool:
    host_kinds = (1, 3)  # DLPack's codes for ordinary and pinned memory
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in host_kinds


def stream_owner(stream: Any) -> Any:
    """What keeps a stream alive.

    DLPack passes a bare handle. PyTorch never destroys its streams, but CuPy does.
    """
    cupy = sys.modules.get("cupy")
    return cupy.cuda.get_current_stream() if cupy and isinstance(stream, int) else stream
