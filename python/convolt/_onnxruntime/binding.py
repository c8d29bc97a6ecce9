"""IOBinding."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from convolt._errors import InvalidArgument
from convolt._onnxruntime.options import RunOptions
from convolt._onnxruntime.values import OrtValue, device_named

if TYPE_CHECKING:
    from convolt._onnxruntime.session import OnnxRuntimeSession


class IOBinding:
    """Inputs and places for outputs, which stay bound from one run to the next.

    A buffer that is bound to an output may also be an input's.
    """

    def __init__(self, session: "OnnxRuntimeSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | str] = {}  # a buffer, or a device to allocate on
        self._results: dict[str, OrtValue] = {}
        self._feeds: dict[str, Any] = {}  # the inputs' arrays
        self._targets: tuple[Any, ...] = ()  # once a run has shown that they suit the outputs

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The caller keeps the memory alive while it is bound."""
        device = device_named(device_type, device_id)
        self.bind_ortvalue_input(name, OrtValue._at(buffer_ptr, shape, element_type, device))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """As in ONNX Runtime, a value on the host goes to the session's GPU now."""
        session = self._session
        _check_name("input", name, session._feed_names)
        self._check_reach(name, ortvalue._device)
        if session._is_on_gpu and ortvalue._device == "cpu":
            ortvalue = OrtValue(session._session.to_device(ortvalue._array, None), session.device)
        self._inputs[name], self._feeds[name] = ortvalue, ortvalue._array

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output on that device."""
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            self._bind_output(name, device, device)
        elif element_type is None or shape is None:
            raise InvalidArgument(
                f"output {name!r} has a buffer_ptr, so it needs a type and a shape"
            )
        else:
            self.bind_ortvalue_output(name, OrtValue._at(buffer_ptr, shape, element_type, device))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue, ortvalue._device)
        self._results[name] = ortvalue

    def _bind_output(self, name: str, place: OrtValue | str, device: str) -> None:
        _check_name("output", name, self._session._output_names)
        self._check_reach(name, device)
        self._outputs[name] = place
        self._results.pop(name, None)
        self._targets = ()

    def _check_reach(self, name: str, device: str) -> None:
        if device not in ("cpu", self._session.device):
            raise InvalidArgument(
                f"{name!r} is on {device}, but the session is on {self._session.device}"
            )

    def _run(self, run_options: RunOptions | None) -> None:
        stop = run_options._stop if run_options else None
        if self._targets and self._session._session.run_into(self._feeds, self._targets, stop):
            return
        if not self._outputs:
            raise InvalidArgument("no output is bound")
        places = self._outputs.values()
        on_device = any(getattr(place, "_device", place) != "cpu" for place in places)
        values = self._session._run_values(
            list(self._outputs), self._inputs, on_device, run_options
        )
        for (name, place), value in zip(self._outputs.items(), values, strict=True):
            if isinstance(place, OrtValue):
                place._fill(value, self._session._session, f"the buffer for output {name!r}")
            elif place == "cpu":
                self._results[name] = OrtValue(value.numpy())
            else:
                self._results[name] = value._finished()
        self._targets = self._host_buffers()

    def _host_buffers(self) -> tuple[Any, ...]:
        """Every output's, if a run can write them with no copy."""
        session = self._session
        places = [self._outputs.get(name) for name in session._output_names]
        buffers = tuple(place._array for place in places if isinstance(place, OrtValue))
        is_direct = not session._is_on_gpu and not session._image_inputs
        return buffers if is_direct and len(buffers) == len(places) else ()

    def get_outputs(self) -> list[OrtValue]:
        """In the order that they were bound."""
        if missing := [name for name in self._outputs if name not in self._results]:
            raise InvalidArgument(f"no run has made the outputs {missing}")
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [v.numpy().copy() if v._device == "cpu" else v.numpy() for v in self.get_outputs()]

    def synchronize_inputs(self) -> None:
        """Waits for all the work on the session's GPU."""
        self._session._session.wait()

    def synchronize_outputs(self) -> None:
        """Has nothing to do: a run with a binding returns once its outputs are written."""

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()
        self._feeds.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()
        self._targets = ()


def _check_name(kind: str, name: str, known: list[str]) -> None:
    if name not in known:
        raise InvalidArgument(f"the model has no {kind} {name!r}; its {kind}s are {known}")
