"""InferenceSession."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from convolt import _core
from convolt._errors import Error
from convolt._records import Device, Layer, ModelMetadata, NodeArg

Precision = Literal["fp32", "fp16", "bf16"]
_PRECISIONS = ("fp32", "fp16", "bf16")  # in the order of convolt_precision


def devices() -> list[Device]:
    """Every device, with the reason beside each that cannot be used."""
    return [Device(*fields) for fields in _core.devices()]


class InferenceSession:
    """A model, ready to run on one device. Any number of threads may share it.

    Args:
        path_or_bytes: An ONNX or .mnn file, or its content.
        device: "auto" (a GPU if one works, else the CPU), "cpu", "cuda[:N]", "musa[:N]" or
            "reference". A named device that cannot be used raises `Error`.
        precision: "fp32", "fp16" (GPUs) or "bf16" (CPUs). Inputs and outputs keep their types.
        threads: CPU threads; by default, one for each CPU that the process may use.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        device: str = "auto",
        precision: Precision = "fp32",
        threads: int | None = None,
    ) -> None:
        if precision not in _PRECISIONS:
            raise Error(f"precision must be fp32, fp16 or bf16, not {precision!r}")
        source = path_or_bytes
        if isinstance(source, os.PathLike):
            source = os.fsdecode(source)
        self._session = _core.Session(source, device, _PRECISIONS.index(precision), threads or 0)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        stream: Any = None,
    ) -> list[Any]:
        """Runs the model, and returns the named outputs (None: all, in the model's order).

        With inputs on the host, the outputs are NumPy arrays. If an input is on the GPU, the run
        is queued on `stream` (a PyTorch or CuPy stream, or a handle; None is the default stream),
        and the outputs are `DeviceArray`s, returned without waiting for it.
        """
        return self._session.run(output_names, input_feed, stream)

    def profile(self, input_feed: Mapping[str, Any], timed: bool = True) -> list[Layer]:
        """The kernels that run for these inputs, in order, each timed by itself if `timed`."""
        return [Layer(*fields) for fields in self._session.profile(input_feed, timed)]

    def to_device(self, array: Any, *, stream: Any = None) -> Any:
        """A copy of `array` on the session's device: a `DeviceArray` on a GPU, else NumPy's."""
        return self._session.to_device(array, stream)

    @property
    def device(self) -> str:
        """Where the session runs, such as "cuda:0" or "cpu"."""
        return self._session.device()[0]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return _node_args(self._session.model()[0])

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order that `run` returns them."""
        return _node_args(self._session.model()[1])

    def get_modelmeta(self) -> ModelMetadata:
        """What the model file says about itself."""
        _, _, fields, properties = self._session.model()
        return ModelMetadata(*fields, dict(properties))


def _node_args(ports: list[tuple[str, str, list[int | str | None]]]) -> list[NodeArg]:
    return [NodeArg(name, np.dtype(type_name), shape) for name, type_name, shape in ports]
