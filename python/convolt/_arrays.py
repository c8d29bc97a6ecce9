"""What the extension needs to know about other libraries' arrays and streams."""

import os
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from convolt._errors import InvalidArgument
from convolt._types import BY_NAME, ELEMENT_TYPES, as_held, dtype_named


class BareAddress:
    """Memory on a card. An address says nothing of streams, so it counts as on the current one."""

    def __init__(self, interface: dict[str, Any], card: int) -> None:
        self.__cuda_array_interface__, self.card = interface, card


def as_dense(value: Any, name: str, model_type: str) -> tuple[Any, int]:
    """A dense copy of `value`, on the device where it lies, and its convolt_type or else -1.

    An array keeps its type, so that a wrong one is reported. Lists take the model's type.
    """
    if hasattr(value, "contiguous"):  # PyTorch
        return value.contiguous(), -1
    if hasattr(value, "__cuda_array_interface__"):
        return value.copy() if hasattr(value, "copy") else value, -1
    if value is None:
        raise InvalidArgument(f"input {name!r} is None")
    if isinstance(value, str | os.PathLike):
        raise InvalidArgument(
            f"input {name!r} is not an array; to pass image files, give the session `preprocess=`"
        )
    dtype = None if hasattr(value, "__array__") else dtype_named(model_type)
    try:
        array = np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(f"input {name!r} is not an array of {model_type}: {error}") from None
    kind = array.dtype.name
    if kind not in BY_NAME:
        raise InvalidArgument(f"input {name!r} is {kind}, but the model takes {model_type}")
    copy = np.array(array, dtype_named(kind), order="C")
    return as_held(copy), ELEMENT_TYPES.index(BY_NAME[kind])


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
    if isinstance(array, BareAddress):
        return next(iter(current_streams(array.card)), None)
    return getattr(array, "__cuda_array_interface__", {}).get("stream")


def stream_owner(stream: Any) -> Any:
    """What keeps a stream alive.

    DLPack passes a bare handle. PyTorch never destroys its streams, but CuPy does.
    """
    if not isinstance(stream, int):
        return stream
    cupy = sys.modules.get("cupy")
    return cupy.cuda.get_current_stream() if cupy else None
