"""The element types that the engine takes."""

import importlib
from typing import Any, NamedTuple

import numpy as np

from convolt._errors import InvalidArgument, Unsupported


class ElementType(NamedTuple):
    name: str
    """NumPy's, or else that of the ml_dtypes package."""
    onnx_text: str
    onnx_number: int
    held_as: str | None = None
    """For one that NumPy lacks, the type that its elements have in the engine's memory."""


# In the order of convolt_type.
ELEMENT_TYPES = (
    ElementType("float32", "tensor(float)", 1),
    ElementType("float16", "tensor(float16)", 10),
    ElementType("float64", "tensor(double)", 11),
    ElementType("int64", "tensor(int64)", 7),
    ElementType("int32", "tensor(int32)", 6),
    ElementType("int8", "tensor(int8)", 3),
    ElementType("uint8", "tensor(uint8)", 2),
    ElementType("bool", "tensor(bool)", 9),
    ElementType("bfloat16", "tensor(bfloat16)", 16, "uint16"),
    ElementType("int16", "tensor(int16)", 5),
    ElementType("uint16", "tensor(uint16)", 4),
    ElementType("uint32", "tensor(uint32)", 12),
    ElementType("uint64", "tensor(uint64)", 13),
    ElementType("int4", "tensor(int4)", 22, "int8"),
    ElementType("uint4", "tensor(uint4)", 21, "uint8"),
)
BY_NAME = {known.name: known for known in ELEMENT_TYPES}


def element_type(name: str) -> ElementType:
    if name not in BY_NAME:
        raise InvalidArgument(f"Convolt does not take arrays of {name}")
    return BY_NAME[name]


def dtype_named(name: str) -> np.dtype[Any]:
    try:
        if BY_NAME[name].held_as:
            importlib.import_module("ml_dtypes")  # which teaches NumPy the name
    except ImportError:
        raise Unsupported(f"NumPy has no {name} arrays: install ml_dtypes") from None
    return np.dtype(name)


def as_held(array: Any) -> Any:
    """The array as the engine holds it: bfloat16 as its bits, and 4-bit numbers in a byte each."""
    held_as = BY_NAME[array.dtype.name].held_as
    if not held_as:
        return array
    return array.view(held_as) if array.dtype.name == "bfloat16" else array.astype(held_as)


def from_held(memory: Any, name: str) -> Any:
    """Undoes `as_held`."""
    array, dtype = np.asarray(memory), dtype_named(name)
    return array.view(dtype) if name == "bfloat16" else array.astype(dtype)
