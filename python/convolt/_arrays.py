"""What the extension needs to know about other libraries' arrays and streams."""

import sys
from types import SimpleNamespace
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
    if hasattr(value, "__cuda_array_interface__"):
        return value.copy() if hasattr(value, "copy") else value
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
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in (1, 3)  # ordinary and pinned host memory
    return hasattr(value, "__cuda_array_interface__")


def layout_of(array: Any) -> Any:
    """A NumPy array with the address, type and strides of a GPU array. It must never be read."""
    return np.asarray(SimpleNamespace(__array_interface__=array.__cuda_array_interface__, of=array))


def cuda_interface(array: Any, address: int, stream: int) -> dict[str, Any]:
    """The protocol does not name the taker's stream, so the array is lent to each likely one."""
    for taker in current_streams(array.__dlpack_device__()[1]) or [None]:
        array.__dlpack__(stream=taker)
    layout = {"shape": array.shape, "typestr": array.dtype.str, "strides": None}
    return layout | {"data": (address, False), "stream": stream, "version": 3}


def current_streams(card: int) -> list[Any]:
    """Those of the libraries that are in use."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    streams = [torch.cuda.current_stream(card)] if torch and torch.cuda.is_initialized() else []
    return [*streams, _cupy_stream(cupy, card)] if cupy else streams


def _cupy_stream(cupy: Any, card: int) -> Any:
    with cupy.cuda.Device(card):
        return cupy.cuda.get_current_stream()


def own_stream(array: Any) -> Any:
    """Where a GPU array's library queues its work now, or None if it does not say."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        return getattr(torch, array.device.type).current_stream(array.device)
    if cupy and isinstance(array, cupy.ndarray):
        return _cupy_stream(cupy, array.device.id)
    return getattr(array, "__cuda_array_interface__", {}).get("stream")


def stream_owner(stream: Any) -> Any:
    """What keeps a stream alive.

    DLPack passes a bare handle. PyTorch never destroys its streams, but CuPy does.
    """
    cupy = sys.modules.get("cupy")
    return cupy.cuda.get_current_stream() if cupy and isinstance(stream, int) else stream
