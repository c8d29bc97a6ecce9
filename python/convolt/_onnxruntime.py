"""ONNX Runtime's ways of choosing a device, so that its callers need only change their import."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from convolt._errors import Error
from convolt._records import devices

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]

# In order of preference. The first name for each kind of device is the one that we report.
_KINDS = {
    "CUDAExecutionProvider": "cuda",
    "TensorrtExecutionProvider": "cuda",
    "MUSAExecutionProvider": "musa",
    "CPUExecutionProvider": "cpu",
}


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted, and has no effect. Use the "reference" device to run a graph as it was read."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted, and has no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """`intra_op_num_threads` sets the thread count. Other settings have no effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepted, and has no effect."""


class RunOptions:
    """Accepted, and has no effect."""


def set_default_logger_severity(severity: int) -> None:
    """Accepted, and has no effect: Convolt logs nothing."""


def provider_for(device: str) -> str:
    kind = device.partition(":")[0]
    return next((name for name in _KINDS if _KINDS[name] == kind), "CPUExecutionProvider")


def get_available_providers() -> list[str]:
    """The providers that work on this machine, the fastest first."""
    usable = {provider_for(device.name) for device in devices() if device.usable}
    return [name for name in _KINDS if name in usable]


def get_device() -> str:
    """Returns "GPU" if one works, and otherwise "CPU"."""
    return "GPU" if len(get_available_providers()) > 1 else "CPU"


def device_for(
    providers: Sequence[Provider], provider_options: Sequence[Mapping[str, Any]] | None
) -> str:
    """The first device of the list that works, or else the last, so that its failure is raised."""
    candidates = []
    for index, provider in enumerate(providers):
        name, options = (provider, {}) if isinstance(provider, str) else provider
        if provider_options and index < len(provider_options):
            options = provider_options[index]
        if kind := _KINDS.get(name):
            candidates.append(kind if kind == "cpu" else f"{kind}:{options.get('device_id', 0)}")
    if not candidates:
        raise Error(f"none of the providers {providers!r} is one of {', '.join(_KINDS)}")
    for name in candidates[:-1]:
        if name == "cpu" or any(device.usable and device.name == name for device in devices()):
            return name
    return candidates[-1]
