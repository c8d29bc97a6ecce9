"""Convolt behind the `onnx.backend` interface. It needs the onnx package.

A device is one of ONNX's ("CPU", "CUDA", "CUDA:1") or one of Convolt's own.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from convolt._errors import Error, Unsupported
from convolt._records import devices
from convolt._session import InferenceSession


class ConvoltRep(BackendRep):
    """A prepared model."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [port.name for port in session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [port.name for port in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a mapping by name, a sequence in order, or one array.

        The outputs can be indexed by position and by name.
        """
        feeds = {name: np.asarray(x) for name, x in _by_name(self._input_names, inputs).items()}
        return self._outputs(*self.session.run(None, feeds))


class ConvoltBackend(Backend):
    """Keyword arguments `precision` and `threads` go to `InferenceSession`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> ConvoltRep:
        options = {key: kwargs[key] for key in ("precision", "threads") if key in kwargs}
        return ConvoltRep(InferenceSession(model.SerializeToString(), device.lower(), **options))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except Unsupported:
            return False
        return True

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, at `opset_version` or else at its operator's latest."""
        given = _by_name([name for name in node.input if name], inputs)
        feeds = {name: np.asarray(x) for name, x in given.items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", ports, outputs),
            opset_imports=[helper.make_opsetid("", opset)],
        )
        return cls.run_model(onnx.shape_inference.infer_shapes(model), feeds, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        wanted = device.lower()
        return any(
            known.usable and wanted in (known.name, known.name.split(":")[0]) for known in devices()
        )


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    arrays = inputs if isinstance(inputs, Sequence) else [inputs]
    if len(arrays) != len(names):
        raise Error(f"the model takes {len(names)} inputs, {list(names)}, not {len(arrays)}")
    return dict(zip(names, arrays, strict=True))


is_compatible = ConvoltBackend.is_compatible
prepare = ConvoltBackend.prepare
run_model = ConvoltBackend.run_model
run_node = ConvoltBackend.run_node
supports_device = ConvoltBackend.supports_device
