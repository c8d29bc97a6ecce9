"""Stands in for another library that works on the GPU, or on its double."""

import ctypes
import os

import numpy as np
import pytest

import convolt

SLOW_CYCLES = 400_000_000  # for torch.cuda._sleep
NON_BLOCKING = 1


def import_with_gpu(name):
    if not any(
        d.usable and d.name == "cuda:0" and "Emulated" not in d.description
        for d in convolt.devices()
    ):
        pytest.skip("needs an NVIDIA GPU")
    return pytest.importorskip(name)


def address_of(array):
    """Of a DeviceArray, without ordering any stream."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    content = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    capsule = array.__dlpack__(stream=-1)
    return ctypes.c_void_p.from_address(content(capsule, b"dltensor")).value


class Stream:
    """A stream on a session's card. It lasts as long as the card's context does."""

    def __init__(self, session):
        if not session.device.startswith("cuda"):
            pytest.skip("needs an NVIDIA GPU or its double")
        self._session = session
        self._driver = ctypes.CDLL(os.environ.get("CONVOLT_CUDA_DRIVER", "libcuda.so.1"))
        self._card = int(session.device.partition(":")[2])
        self._handle = ctypes.c_void_p()
        self._call("StreamCreate", ctypes.byref(self._handle), NON_BLOCKING)
        self.ptr = self._handle.value

    def _call(self, name, *arguments):
        driver, context = self._driver, ctypes.c_void_p()
        assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), self._card) == 0
        driver.cuCtxPushCurrent_v2(context)
        result = getattr(driver, f"cu{name}")(*arguments)
        driver.cuCtxPopCurrent_v2(ctypes.byref(context))
        driver.cuDevicePrimaryCtxRelease_v2(self._card)
        assert result == 0, name

    def write(self, array, values):
        """Queues a write to a DeviceArray."""
        values = np.ascontiguousarray(values, array.dtype)
        places = map(ctypes.c_void_p, (address_of(array), values.ctypes.data))
        self._call("MemcpyHtoDAsync_v2", *places, ctypes.c_size_t(values.nbytes), self._handle)

    def synchronize(self):
        self._call("StreamSynchronize", self._handle)


def ready_array(session, values):
    """A DeviceArray on which no work is queued."""
    array = session.to_device(values)
    array.numpy()
    return array
