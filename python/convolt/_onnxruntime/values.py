"""OrtValue."""

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convolt import _core
from convolt._arrays import BareAddress, is_on_gpu, layout_of
from convolt._errors import InvalidArgument, Unsupported
from convolt._types import BY_NAME, ELEMENT_TYPES, dtype_named, element_type

# An ONNX file whose one input, a float called x, is its output.
_IDLE_MODEL = bytes.fromhex("0808 4202100d 3a16 5a09 0a0178 12040a020801 6209 0a0178 12040a020801")


@functools.cache
def _session_on(device: str) -> _core.Session:
    """Values belong to no session, but a card's memory is reached through one."""
    return _core.Session(_IDLE_MODEL, device, 0, 1, False, ())


def device_named(device_type: str, device_id: int | None) -> str:
    if device_type == "cpu":
        return device_type
    kind = "cuda" if device_type == "gpu" else device_type
    if kind not in ("cuda", "musa"):
        raise InvalidArgument(f"device_type must be cpu, cuda or musa, not {device_type!r}")
    return f"{kind}:{device_id or 0}"


def as_dtype(given: Any) -> np.dtype[Any]:
    """Takes a NumPy type, or ONNX's number for one."""
    if not isinstance(given, int):
        return dtype_named(element_type(np.dtype(given).name).name)
    for known in ELEMENT_TYPES:
        if known.onnx_number == given:
            return dtype_named(known.name)
    raise InvalidArgument(f"Convolt does not take ONNX's element type {given}")


class OrtValue:
    """A tensor on the host or on a GPU. Make one with the class's methods."""

    def __init__(self, array: Any, device: str = "cpu") -> None:
        self._array, self._device = array, device
        is_ours = isinstance(array, np.ndarray | _core.DeviceArray)
        self._layout = array if is_ours else layout_of(array)

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """On the CPU it shares a contiguous array's memory."""
        device = device_named(device_type, device_id)
        array = np.asarray(numpy_obj, as_dtype(numpy_obj.dtype), order="C")
        return cls(array if device == "cpu" else _session_on(device).to_device(array, None), device)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """It starts as zeros."""
        zeros = np.zeros(tuple(shape), as_dtype(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Shares the memory of an array, such as PyTorch's or CuPy's."""
        if is_on_gpu(data):
            return cls(data, device_named("cuda", data.__dlpack_device__()[1]))
        return cls(np.from_dlpack(data))

    @classmethod
    def _at(cls, address: int, shape: Sequence[int], element_type: Any, device: str) -> "OrtValue":
        if not address and 0 not in shape:
            raise InvalidArgument("buffer_ptr is null")
        dtype = as_dtype(element_type)
        interface = {
            "data": (address, False),
            "shape": tuple(shape),
            "typestr": dtype.str,
            "version": 3,
        }
        if device == "cpu":
            return cls(np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype))
        if BY_NAME[dtype.name].held_as:
            raise Unsupported(f"{dtype} on a GPU cannot be bound by address: pass the array to run")
        return cls(BareAddress(interface, int(device.partition(":")[2])), device)

    def numpy(self) -> NDArray[Any]:
        """On the CPU, the value's own memory; from a GPU, a copy."""
        if self._layout is self._array:
            return np.asarray(self._array)
        return np.asarray(_session_on(self._device).to_device(self._array, None))

    def update_inplace(self, data: Any) -> None:
        """Overwrites the value with an array or another value, of the same shape and type."""
        source = data if isinstance(data, OrtValue) else OrtValue(np.asarray(data))
        self._fill(source, None, "the value")

    def _fill(self, source: "OrtValue", session: _core.Session | None, what: str) -> None:
        ours, theirs = (f"{value._layout.dtype} {value.shape()}" for value in (self, source))
        if ours != theirs:
            raise InvalidArgument(f"{what} is {ours}, so it cannot hold {theirs}")
        if self._device == "cpu":
            np.copyto(self._array, source.numpy())
        else:
            (session or _session_on(self._device)).copy(self._array, source._array)

    def _finished(self) -> "OrtValue":
        """Waits for the run that makes it, since callers may use its address on any stream."""
        self._array.synchronize()
        return self

    def data_ptr(self) -> int:
        layout = self._array if self._device == "cpu" else layout_of(self._array)
        return int(layout.ctypes.data)

    def device_name(self) -> str:
        return self._device.partition(":")[0]

    def shape(self) -> list[int]:
        return list(self._layout.shape)

    def data_type(self) -> str:
        return element_type(self._layout.dtype.name).onnx_text

    def element_type(self) -> int:
        return element_type(self._layout.dtype.name).onnx_number

    def tensor_size_in_bytes(self) -> int:
        return int(np.prod(self.shape()) * self._layout.dtype.itemsize)

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def __dlpack__(self, **keywords: Any) -> Any:
        if isinstance(self._array, BareAddress):
            raise BufferError("a value that was bound by its address has no DLPack form")
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> Any:
        return self._array.__cuda_array_interface__
