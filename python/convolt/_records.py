"""What sessions report about models, layers and devices."""

from dataclasses import dataclass

import numpy as np

from convolt import _core
from convolt._types import BY_NAME, dtype_named


@dataclass(frozen=True)
class NodeArg:
    """An input or output of a model.

    In `shape`, a dynamic size is its name, or None if it has none.
    """

    name: str
    dtype: np.dtype[np.generic]
    shape: list[int | str | None]

    @property
    def type(self) -> str:
        """The type as ONNX Runtime spells it, such as "tensor(float)"."""
        return BY_NAME[self.dtype.name].onnx_text


def node_args(ports: list[tuple[str, str, list[int | str | None]]]) -> list[NodeArg]:
    return [NodeArg(name, dtype_named(type_name), list(shape)) for name, type_name, shape in ports]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model file says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Layer:
    """One kernel of a run: a layer of the model, or several fused ones."""

    name: str
    operators: str
    """Such as "conv+add+relu"."""
    kernel: str
    shape: tuple[int, ...]
    """Of the result."""
    arithmetic: float
    """Floating-point operations."""
    bytes: float
    """The least traffic to and from memory."""
    microseconds: float
    """Zero unless timed."""
    operand_type: str
    """What its first operator multiplies, such as "float16"."""
    sum_type: str
    result_type: str
    estimated_microseconds: float
    """The planner's estimate, or zero if it made none."""
    is_tuned: bool
    """Its kernel was chosen by a measurement."""


@dataclass(frozen=True)
class Device:
    """Somewhere to run. `description` names the hardware, or says why it cannot be used."""

    name: str
    description: str
    usable: bool


def devices() -> list[Device]:
    """Every device, with the reason beside each that cannot be used."""
    return [Device(*fields) for fields in _core.devices()]
