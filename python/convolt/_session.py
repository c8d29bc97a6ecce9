"""InferenceSession."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from convolt import _core
from convolt._arrays import is_on_gpu
from convolt._errors import Error
from convolt._images import Preprocess, as_pixels, split_images
from convolt._onnxruntime import Provider, RunOptions, SessionOptions, device_for, provider_for
from convolt._records import Layer, ModelMetadata, NodeArg
from convolt._source import ModelSource

Precision = Literal["fp32", "fp16", "bf16"]
_PRECISIONS = ("fp32", "fp16", "bf16")  # in the order of convolt_precision
_PLAIN = Preprocess()


class InferenceSession:
    """A model, ready to run on one device. Any number of threads may share it, and it pickles.

    Args:
        path_or_bytes: An ONNX or .mnn file, or its content.
        device: "auto" (a GPU if one works, else the CPU), "cpu", "cuda[:N]", "musa[:N]" or
            "reference". A named device that cannot be used raises `Error`.
        precision: "fp32", "fp16" (GPUs) or "bf16" (CPUs). Inputs and outputs keep their types.
        threads: CPU threads; by default, one for each CPU that the process may use.
        preprocess: Makes the first input, or those named, take images (see `preprocess`).
        sess_options: As in ONNX Runtime, where it may also stand second.
        providers: As in ONNX Runtime, where it may also stand third. The first that works is used.
        provider_options: As in ONNX Runtime, where it may also stand fourth. `device_id` is read.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        device: str | SessionOptions | None = "auto",
        precision: Precision | Sequence[Provider] | None = "fp32",
        threads: int | Sequence[Mapping[str, Any]] | None = None,
        *,
        preprocess: Preprocess | Mapping[str, Preprocess] | None = None,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        if not isinstance(device, str):
            sess_options, device = device or sess_options, "auto"
        if not isinstance(precision, str):
            providers, precision = precision or providers, "fp32"
        if isinstance(threads, Sequence):
            provider_options, threads = threads, None
        if precision not in _PRECISIONS:
            raise Error(f"precision must be fp32, fp16 or bf16, not {precision!r}")
        if providers and device != "auto":
            raise Error("give either a device or providers, not both")
        if threads is None:
            threads = max(sess_options.intra_op_num_threads, 0) if sess_options else 0

        self._source = ModelSource(path_or_bytes)
        self._precision = _PRECISIONS.index(precision)
        self._threads = threads
        self._open(device_for(providers, provider_options) if providers else device)
        self._input_names = [port.name for port in self.get_inputs()]
        if isinstance(preprocess, Preprocess):
            preprocess = {self._input_names[self._input_index(None)]: preprocess}
        self._image_inputs = dict(preprocess or {})
        for name in self._image_inputs:
            self._input_index(name)

    def _open(self, device: str) -> None:
        self._session = _core.Session(self._source.value, device, self._precision, self._threads)
        self._asked_device = device

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open(self._asked_device)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        stream: Any = None,
    ) -> list[Any]:
        """Runs the model, and returns the named outputs (None: all, in the model's order).

        With inputs on the host, the outputs are NumPy arrays. If an input is on the GPU, the run
        is queued on `stream` (a PyTorch or CuPy stream, or a handle; by default, that input's
        current stream), and the outputs are `DeviceArray`s, returned without waiting for it.
        """
        if not self._image_inputs:
            return self._session.run(output_names, input_feed, stream, False)
        to_host = not any(is_on_gpu(x) for fed in input_feed.values() for x in split_images(fed))
        return self._session.run(output_names, self._prepare(input_feed, stream), stream, to_host)

    def preprocess(
        self,
        images: Any,
        options: Preprocess | None = None,
        *,
        name: str | None = None,
        stream: Any = None,
    ) -> Any:
        """Turns images into a batch for the input `name` (None: the first), on this device.

        Args:
            images: One image, or a list of them in any sizes. An image is a uint8 array on the
                host or the GPU, shaped [H, W], [H, W, C] or [N, H, W, C] with 1, 3 or 4 channels;
                or a Pillow image; or a file's path or bytes, which Pillow then decodes.
            options: By default, those that the session has for this input, or `Preprocess()`.
        """
        index = self._input_index(name)
        chosen = options or self._image_inputs.get(self._input_names[index], _PLAIN)
        pixels = tuple(as_pixels(image, chosen) for image in split_images(images))
        return self._session.preprocess(index, chosen._fields(), pixels, stream)

    def _input_index(self, name: str | None) -> int:
        if name is None and self._input_names:
            return 0
        if name not in self._input_names:
            raise Error(f"the model has no input {name!r}; its inputs are {self._input_names}")
        return self._input_names.index(name)

    def _prepare(self, input_feed: Mapping[str, Any], stream: Any) -> dict[str, Any]:
        feeds = dict(input_feed)
        for name in self._image_inputs.keys() & feeds.keys():
            feeds[name] = self.preprocess(feeds[name], name=name, stream=stream)
        return feeds

    def profile(self, input_feed: Mapping[str, Any], timed: bool = True) -> list[Layer]:
        """The kernels that run for these inputs, in order, each timed by itself if `timed`."""
        layers = self._session.profile(self._prepare(input_feed, None), timed)
        return [Layer(*fields) for fields in layers]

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

    def get_providers(self) -> list[str]:
        """The session's device, by ONNX Runtime's name for it."""
        return [provider_for(self.device)]

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Opens the model again, on the first of `providers` that works."""
        self._open(device_for(providers, provider_options) if providers else "auto")


def _node_args(ports: list[tuple[str, str, list[int | str | None]]]) -> list[NodeArg]:
    return [NodeArg(name, np.dtype(type_name), shape) for name, type_name, shape in ports]
