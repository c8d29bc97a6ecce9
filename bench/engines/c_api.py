"""Convolt through its C API, with inputs and outputs that stay in the device's memory.

A call from Python then costs about a microsecond, far less than the shortest run.
"""

import ctypes as c
import functools
import importlib.util
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..cases import Array, Case
from ..results import PRECISIONS
from . import time_calls, time_queued

_TYPES = ["float32", "float16", "float64", "int64", "int32", "int8", "uint8", "bool"]
_HOST, _DEVICE = 0, 1


def build_folder() -> Path:
    """The CMake build that holds the importable package, in its python/ folder."""
    spec = importlib.util.find_spec("convolt")
    if not spec or not spec.origin:
        raise SystemExit("Build Convolt, and add build/python to PYTHONPATH")
    return Path(spec.origin).parents[2]


class _Tensor(c.Structure):
    _fields_ = (
        ("type", c.c_int),
        ("memory", c.c_int),
        ("rank", c.c_int),
        ("dims", c.c_int64 * 8),
        ("data", c.c_void_p),
        ("capacity", c.c_size_t),
    )


class _Options(c.Structure):
    _fields_ = (
        ("device", c.c_char_p),
        ("precision", c.c_int),
        ("threads", c.c_int),
        ("tune", c.c_bool),
        ("reserved", c.c_int64 * 14),
    )


class _DeviceInfo(c.Structure):
    _fields_ = (("name", c.c_char * 32), ("description", c.c_char * 512))


class _ModelInfo(c.Structure):
    _fields_ = (("unused", c.c_void_p * 9), ("output_count", c.c_size_t))


class _Layer(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("operators", c.c_char_p),
        ("kernel", c.c_char_p),
        ("rank", c.c_int),
        ("dims", c.POINTER(c.c_int64)),
        ("arithmetic", c.c_double),
        ("bytes", c.c_double),
        ("microseconds", c.c_double),
    )


@functools.cache
def _library() -> c.CDLL:
    library = c.CDLL(str(build_folder() / "libconvolt.so"))
    library.convolt_error_message.restype = c.c_char_p
    library.convolt_session_device.restype = c.POINTER(_DeviceInfo)
    library.convolt_session_model.restype = c.POINTER(_ModelInfo)
    return library


def _bind(name: str, *arguments: Any) -> Callable[[], None]:
    function = getattr(_library(), f"convolt_{name}")

    def call() -> None:
        if function(*arguments):
            raise RuntimeError(_library().convolt_error_message().decode(errors="replace"))

    return call


def _call(name: str, *arguments: Any) -> None:
    _bind(name, *arguments)()


def _view(array: Array) -> _Tensor:
    dims = (c.c_int64 * 8)(*array.shape)
    kind = _TYPES.index(array.dtype.name)
    return _Tensor(kind, _HOST, array.ndim, dims, array.ctypes.data, array.nbytes)


class Session:
    """Lasts as long as its process."""

    def __init__(
        self, path: Path, inputs: list[Array], device: str, precision: str, threads: int = 0
    ) -> None:
        self._handle = c.c_void_p()
        options = _Options(device.encode(), PRECISIONS.index(precision), threads)
        _call("session_open", bytes(path), c.byref(options), c.byref(self._handle))
        self._info = _library().convolt_session_device(self._handle).contents
        self._memory = _HOST if self._info.name in (b"cpu", b"reference") else _DEVICE
        self._inputs = (_Tensor * len(inputs))(*map(self._upload, inputs))
        count = _library().convolt_session_model(self._handle).contents.output_count
        self._outputs = (_Tensor * count)(*[_Tensor(memory=self._memory)] * count)
        ports = (
            c.byref(self._inputs),
            c.c_size_t(len(inputs)),
            c.byref(self._outputs),
            c.c_size_t(count),
        )
        self._run = _bind("session_run", self._handle, *ports, None)
        self._run()  # allocates the outputs, which later runs reuse
        self._wait()

    def _upload(self, array: Array) -> _Tensor:
        source, target = _view(array), _view(array)
        target.memory, target.data = self._memory, None
        _call("tensor_allocate", self._handle, c.byref(target), None)
        _call("tensor_copy", self._handle, c.byref(target), c.byref(source), None)
        return target

    def _download(self, tensor: _Tensor) -> Array:
        array = np.empty(tensor.dims[: tensor.rank], _TYPES[tensor.type])
        _call("tensor_copy", self._handle, c.byref(_view(array)), c.byref(tensor), None)
        return array

    def _wait(self) -> None:
        if self._memory == _DEVICE:
            event = c.c_void_p()
            _call("event_record", self._handle, None, c.byref(event))
            _call("event_wait", self._handle, event)
            _library().convolt_event_free(self._handle, event)

    def hardware(self) -> str:
        return str(self._info.description.decode())

    def outputs(self) -> list[Array]:
        self._run()
        return [self._download(tensor) for tensor in self._outputs]

    def share_outputs(self) -> None:
        """Sends like outputs to one buffer, as PyTorch does with results that it drops."""
        for tensor in self._outputs:
            tensor.data = self._outputs[0].data

    def time(self, cpu_time: bool = False) -> float:
        if self._memory == _HOST:
            return time_calls(self._run, cpu_time)
        return time_queued(self._run, self._wait)

    def profile(self, timed: bool = True) -> list[dict[str, Any]]:
        layers = []

        def visit(pointer: Any, _: object) -> None:
            layer = pointer.contents
            record = {name: getattr(layer, name) for name, *_ in _Layer._fields_}
            for name in ("name", "operators", "kernel"):
                record[name] = (record[name] or b"").decode(errors="replace")
            layers.append(record | {"dims": layer.dims[: layer.rank]})

        visitor = c.CFUNCTYPE(None, c.POINTER(_Layer), c.c_void_p)(visit)
        inputs = (self._inputs, c.c_size_t(len(self._inputs)))
        _call("session_profile", self._handle, *inputs, c.c_bool(timed), visitor, None, None)
        return layers


class Resident(Session):
    def __init__(self, case: Case, device: str, precision: str, threads: int = 0) -> None:
        super().__init__(case.path, case.inputs(), device, precision, threads)
        self._case = case

    def error(self) -> float:
        return self._case.error(self.outputs())

    def operators_without_kernels(self) -> list[str]:
        layers = self.profile(timed=False)
        slow = [x for x in layers if any(word in x["kernel"] for word in ("plain", "host"))]
        return sorted({layer["operators"] for layer in slow})


class Configured(Resident):
    """With these variables in its process's environment from now on. Tuning is left to another
    session, so this one shows what later ones get."""

    def __init__(
        self,
        case: Case,
        device: str,
        precision: str,
        settings: tuple[tuple[str, str], ...],
        tune: bool = False,
    ) -> None:
        os.environ.update(settings)
        start = time.perf_counter()
        if tune:
            # Its shapes are fixed, so opening it tunes the plan that is timed.
            convolt = importlib.import_module("convolt")
            convolt.InferenceSession(case.path, device=device, precision=precision, tune=True)
        self._tuning_seconds = time.perf_counter() - start
        super().__init__(case, device, precision)

    def tuning_seconds(self) -> float:
        return self._tuning_seconds
