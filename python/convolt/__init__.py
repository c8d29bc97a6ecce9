"""An inference engine for convolutional networks, on GPUs and CPUs.

session = convolt.InferenceSession("resnet50.onnx", preprocess=convolt.IMAGENET)
(scores,) = session.run(None, {"image": "cat.jpg"})
"""

from convolt import _core
from convolt._core import DeviceArray
from convolt._errors import Error, Unsupported
from convolt._images import IMAGENET, Preprocess
from convolt._onnxruntime import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from convolt._records import Device, Layer, ModelMetadata, NodeArg, devices
from convolt._session import InferenceSession

__version__ = _core.version

__all__ = [
    "IMAGENET",
    "Device",
    "DeviceArray",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Layer",
    "ModelMetadata",
    "NodeArg",
    "Preprocess",
    "RunOptions",
    "SessionOptions",
    "Unsupported",
    "devices",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
