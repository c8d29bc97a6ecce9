"""Where code written for ONNX Runtime looks for its exceptions."""

from convolt.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
