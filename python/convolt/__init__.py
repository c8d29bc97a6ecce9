"""An inference engine for convolutional networks, on GPUs and CPUs.

>>> session = convolt.InferenceSession("model.onnx")
>>> (scores,) = session.run(None, {"image": pixels})
"""

from convolt import _core
from convolt._core import DeviceArray
from convolt._errors import Error, Unsupported
from convolt._records import Device, Layer, ModelMetadata, NodeArg
from convolt._session import InferenceSession, devices

__version__ = _core.version

__all__ = [
    "Device",
    "DeviceArray",
    "Error",
    "InferenceSession",
    "Layer",
    "ModelMetadata",
    "NodeArg",
    "Unsupported",
    "devices",
]
