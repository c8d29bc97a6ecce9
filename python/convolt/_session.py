"""InferenceSession."""

import copy
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from convolt import _core
from convolt._arrays import is_on_gpu
from convolt._errors import DeviceError, InvalidArgument
from convolt._images import Preprocess, as_images, split_images
from convolt._onnxruntime.options import RunOptions, SessionOptions
from convolt._onnxruntime.providers import Choice, Provider, ProviderOptions, choices_for
from convolt._onnxruntime.session import OnnxRuntimeSession, unwrapped
from convolt._onnxruntime.values import OrtValue
from convolt._records import Layer, ModelMetadata, NodeArg, node_args
from convolt._source import ModelSource

Precision = Literal["fp32", "fp16", "bf16"]
_PRECISIONS = ("fp32", "fp16", "bf16")  # in the order of convolt_precision
_PLAIN = Preprocess()
_warned: set[str] = set()


class InferenceSession(OnnxRuntimeSession):
    """A model, ready to run on one device. Any number of threads may share it, and it pickles.

    Args:
        path_or_bytes: An ONNX or .mnn file, or its content.
        device: "auto" (a GPU if one works, else the CPU), "cpu", "cuda[:N]", "musa[:N]" or
            "reference". A named device that cannot be used raises `Error`.
        precision: "fp32", "fp16" (GPUs) or "bf16" (CPUs). Inputs and outputs keep their types.
        threads: CPU threads; by default, one for each CPU that the process may use.
        preprocess: Makes the first input, or those named, take images (see `preprocess`).
        tune: Times each layer's candidate kernels when a shape is first met, and keeps the winners
            in the kernel cache, for later sessions too.
        max_batch: Runs from several threads that would wait for each other are merged into batches
            of up to this many, if the model keeps the items of a batch independent.
        open_batch: On a GPU, a model of fixed shapes that was exported at batch 1 also takes larger
            batches, on the same condition.
        sess_options: As in ONNX Runtime, where it may also stand second.
        providers: As in ONNX Runtime, where it may also stand third. The first that works is used.
        provider_options: As in ONNX Runtime, where it may also stand fourth.
        disabled_optimizers: ONNX Runtime's. Like `enable_fallback`, it has no effect.

    Attributes:
        device: Where the session runs, such as "cuda:0" or "cpu".
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        device: str | SessionOptions | None = "auto",
        precision: Precision | Sequence[Provider] | None = "fp32",
        threads: int | ProviderOptions | None = None,
        *,
        preprocess: Preprocess | Mapping[str, Preprocess] | None = None,
        tune: bool = False,
        max_batch: int = 1,
        open_batch: bool = False,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: ProviderOptions | None = None,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
    ) -> None:
        if isinstance(device, SessionOptions | None):
            sess_options, device = device or sess_options, "auto"
        if isinstance(precision, Sequence | None) and not isinstance(precision, str):
            providers, precision = precision or providers, "fp32"
        if isinstance(threads, Sequence):
            provider_options, threads = threads, None
        precision_code(precision)
        _check_type("device", device, str, 'a name such as "cuda:0"')
        _check_type("sess_options", sess_options, SessionOptions | None, "convolt.SessionOptions")
        _check_type("preprocess", preprocess, Preprocess | Mapping | None, "convolt.Preprocess")
        if providers and device != "auto":
            raise InvalidArgument("give either a device or providers, not both")

        self._source = ModelSource(path_or_bytes)
        self._sess_options = copy.deepcopy(sess_options or SessionOptions())
        self._sess_options._warn_of_unwritten_files()
        self._precision: str = precision
        self._threads = (
            max(self._sess_options.intra_op_num_threads, 0) if threads is None else threads
        )
        self._tune = tune
        self._max_batch = max_batch
        self._open_batch = open_batch
        self._open(choices_for(providers, provider_options) if providers else [Choice(device)])
        if isinstance(preprocess, Preprocess):
            preprocess = {self._input_names[self._input_index(None)]: preprocess}
        self._image_inputs = dict(preprocess or {})
        for name in self._image_inputs:
            self._input_index(name)

    def _open(self, choices: Sequence[Choice]) -> None:
        """On the first of the devices that works."""
        choice, *others = choices
        precision = precision_code(choice.precision(self._precision))
        sizes = tuple((*axis, size) for axis, size in self._sess_options._sizes.items())
        try:
            session = _core.Session(
                self._source.value,
                choice.device,
                precision,
                self._threads,
                self._tune,
                sizes,
                self._max_batch,
                self._open_batch,
            )
        except DeviceError as error:
            if not others:
                raise
            self._open(others)
            cause = str(error).removeprefix(f"{self._model_path}: ")
            warn_once(f"Convolt runs on {self.device}, because it cannot use {cause}")
            return
        self._session, self._choice, self._stream = session, choice, choice.stream()
        self.device = session.device()[0]
        self._input_names, self._output_names, self._feed_names = map(list, session.names())
        if notice := session.notice():
            warn_once(notice)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_session"}
        return state | {"_choice": self._choice.without_stream()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open([self._choice])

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
        for fed in input_feed.values():
            if type(fed) is OrtValue:
                return self._run(output_names, unwrapped(input_feed), stream, False, run_options)
        return self._run(output_names, input_feed, stream, None, run_options)

    def _run(
        self,
        names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        stream: Any,
        on_device: bool | None,
        run_options: RunOptions | None,
    ) -> list[Any]:
        """With `on_device` None, the outputs are on the GPU if an input is."""
        if stream is None:
            stream = self._stream
        if self._image_inputs:
            feeds = {  # an iterator can be read only once
                name: split_images(fed) if name in self._image_inputs else fed
                for name, fed in feeds.items()
            }
            if on_device is None:
                on_device = any(is_on_gpu(x) for fed in feeds.values() for x in split_images(fed))
            feeds = self._prepare(feeds, stream)
        stop = run_options._stop if run_options else None
        return self._session.run(names, feeds, stream, on_device, stop)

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
                or a Pillow image; or a file's path or bytes.
            options: By default, those that the session has for this input, or `Preprocess()`.
        """
        index = self._input_index(name)
        chosen = options or self._image_inputs.get(self._input_names[index], _PLAIN)
        pixels = as_images(images, chosen, self._session, self._threads)
        return self._session.preprocess(index, chosen._fields(), pixels, stream)

    def _input_index(self, name: str | None) -> int:
        if name is None and self._input_names:
            return 0
        if name not in self._input_names:
            raise InvalidArgument(
                f"the model has no input {name!r}; its inputs are {self._input_names}"
            )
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

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return node_args(self._session.inputs())

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order that `run` returns them, with their inferred shapes."""
        return node_args(self._session.outputs())

    def get_modelmeta(self) -> ModelMetadata:
        """What the model file says about itself."""
        fields, properties = self._session.metadata()
        return ModelMetadata(*fields, dict(properties))


def _check_type(name: str, value: object, kinds: Any, wanted: str) -> None:
    if not isinstance(value, kinds):
        raise TypeError(f"{name} must be {wanted}, not {type(value)}")


def precision_code(precision: str) -> int:
    if precision not in _PRECISIONS:
        raise InvalidArgument(f"precision must be fp32, fp16 or bf16, not {precision!r}")
    return _PRECISIONS.index(precision)


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, RuntimeWarning, stacklevel=4)
