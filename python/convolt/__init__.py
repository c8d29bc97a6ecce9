"""An inference engine for vision models, on GPUs and CPUs.

session = convolt.InferenceSession("resnet50.onnx", preprocess=convolt.IMAGENET)
(scores,) = session.run(None, {"image": "cat.jpg"})
"""

from convolt import _core, capi
from convolt._core import DeviceArray
from convolt._detector import Detection, Detector
from convolt._errors import (
    DeviceError,
    Error,
    FileError,
    InvalidArgument,
    InvalidModel,
    Unsupported,
)
from convolt._images import IMAGENET, Preprocess
from convolt._onnxruntime import install_as_onnxruntime
from convolt._onnxruntime.binding import IOBinding
from convolt._onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from convolt._onnxruntime.providers import get_all_providers, get_available_providers, get_device
from convolt._onnxruntime.values import OrtValue
from convolt._quantize import QuantizationReport, quantize
from convolt._records import Device, Layer, ModelMetadata, NodeArg, devices
from convolt._session import InferenceSession

__version__ = _core.version

__all__ = [
    "IMAGENET",
    "Detection",
    "Detector",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FileError",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "Layer",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "Preprocess",
    "QuantizationReport",
    "RunOptions",
    "SessionOptions",
    "Unsupported",
    "capi",
    "devices",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install_as_onnxruntime",
    "preload_dlls",
    "quantize",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
