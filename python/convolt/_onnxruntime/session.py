"""The methods that an InferenceSession has for ONNX Runtime's sake."""

import abc
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from convolt import _core
from convolt._errors import InvalidArgument
from convolt._onnxruntime.binding import IOBinding
from convolt._onnxruntime.options import RunOptions, SessionOptions
from convolt._onnxruntime.providers import (
    Choice,
    Provider,
    ProviderOptions,
    choices_for,
    provider_for,
)
from convolt._onnxruntime.values import OrtValue
from convolt._records import NodeArg, node_args
from convolt._source import ModelSource


@functools.cache
def _workers(process: int) -> Any:
    """One for each process, since a forked child has none of its parent's threads."""
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and seldom needed

    return ThreadPoolExecutor(4, "convolt")


class OnnxRuntimeSession(abc.ABC):
    _session: _core.Session
    _source: ModelSource
    _choice: Choice
    _sess_options: SessionOptions
    _feed_names: list[str]
    _output_names: list[str]
    _image_inputs: Mapping[str, Any]
    device: str

    @abc.abstractmethod
    def _open(self, choices: Sequence[Choice]) -> None: ...

    @abc.abstractmethod
    def _run(
        self,
        names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        stream: Any,
        on_device: bool | None,
        run_options: RunOptions | None,
    ) -> list[Any]: ...

    @property
    def _is_on_gpu(self) -> bool:
        return ":" in self.device

    def get_providers(self) -> list[str]:
        """The session's device, by ONNX Runtime's name for it."""
        return [provider_for(self.device)]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options that were given for the session's provider, with a GPU's `device_id`."""
        card = {"device_id": self.device.partition(":")[2]} if self._is_on_gpu else {}
        return {provider_for(self.device): self._choice.options | card}

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: ProviderOptions | None = None,
    ) -> None:
        """Opens the model again, on the first of `providers` that works."""
        self._open(choices_for(providers, provider_options) if providers else [Choice("auto")])

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that the model lists among its inputs. A run may feed them."""
        return node_args(self._session.initializers())

    def disable_fallback(self) -> None:  # noqa: B027
        """Has no effect: a run that fails is never tried on another device."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Names no file, since none is written. See `profile`."""
        return ""

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Returns once the outputs are written."""
        if iobinding._session is not self:
            raise InvalidArgument("the binding belongs to another session")
        iobinding._run(run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with outputs on the host."""
        return self._run_values(output_names, input_dict_ort_values, False, run_options)

    def _run_values(
        self,
        names: Sequence[str] | None,
        values: Mapping[str, OrtValue],
        on_device: bool,
        run_options: RunOptions | None,
    ) -> list[OrtValue]:
        outputs = self._run(names, unwrapped(values), None, on_device, run_options)
        return [OrtValue(output, self.device if on_device else "cpu") for output in outputs]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`.

        `error` is empty, or else the message of a failure, and then there are no outputs.
        """
        feeds = unwrapped(input_feed)

        def run_and_report() -> None:
            try:
                outputs, error = self._run(output_names, feeds, None, False, run_options), ""
            except Exception as failure:
                outputs, error = [], str(failure)
            try:
                callback(outputs, user_data, error)
            except Exception as failure:  # no one reads the worker's result
                sys.excepthook(type(failure), failure, failure.__traceback__)

        _workers(os.getpid()).submit(run_and_report)

    # Packages read these, though they are private in ONNX Runtime too.

    _providers = property(get_providers)
    _provider_options = property(get_provider_options)

    @property
    def _model_path(self) -> str | None:
        return self._source.value if isinstance(self._source.value, str) else None

    @property
    def _model_bytes(self) -> bytes | None:
        return self._source.value if isinstance(self._source.value, bytes) else None


def unwrapped(feeds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: fed._array if isinstance(fed, OrtValue) else fed for name, fed in feeds.items()}
