"""Stands in for onnxruntime.transformers.io_binding_helper, which Optimum imports."""

import importlib
from typing import Any

from convolt._errors import InvalidArgument
from convolt._types import ELEMENT_TYPES, dtype_named

__all__ = ["TypeHelper"]


def _name_of(ort_type: str) -> str:
    for known in ELEMENT_TYPES:
        if known.onnx_text == ort_type:
            return known.name
    raise InvalidArgument(f"Convolt does not take {ort_type}")


class TypeHelper:
    """Reads types such as "tensor(float)"."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_named(_name_of(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), _name_of(ort_type))
