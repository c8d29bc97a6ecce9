from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

_Port: TypeAlias = tuple[str, str, list[int | str | None]]
_Device: TypeAlias = tuple[str, str, bool]
_Layer: TypeAlias = tuple[
    str, str, str, tuple[int, ...], float, float, float, str, str, str, float, bool
]
_Metadata: TypeAlias = tuple[str, str, str, str, int]
_Detection = TypeVar("_Detection", bound=tuple[Any, ...])

version: str

def devices() -> list[_Device]: ...
def open_detector(
    source: bytes, is_path: bool, session_options: tuple[Any, ...], options: tuple[Any, ...], /
) -> tuple[object, str, list[str], int, tuple[Any, ...], str, str]: ...
def detect(
    detector: object,
    options: tuple[Any, ...],
    images: tuple[tuple[Any, ...], ...],
    stream: Any,
    detection: type[_Detection],
    labels: list[str],
    /,
) -> list[list[_Detection]]: ...
def offer_jpegs(taker: object, least_decoder: int, /) -> object: ...
def cpu_count() -> int: ...
def place(
    options: tuple[Any, ...], image_size: tuple[int, int], input_size: tuple[int, int], /
) -> tuple[int, int, int, int]: ...

class DeviceArray:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[np.generic]: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def numpy(self) -> NDArray[Any]: ...
    def synchronize(self) -> None: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class Session:
    def __init__(
        self,
        source: str | bytes,
        device: str,
        precision: int,
        threads: int,
        tune: bool,
        sizes: tuple[tuple[str, bool, int], ...],
        max_batch: int = 1,
        open_batch: bool = False,
        /,
    ) -> None: ...
    def run(
        self,
        names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        stream: Any,
        on_device: bool | None,
        stop: bytearray | None,
        /,
    ) -> list[Any]: ...
    def run_into(
        self, feeds: Mapping[str, Any], targets: tuple[Any, ...], stop: bytearray | None, /
    ) -> bool: ...
    def keeps_rows(self, shapes: tuple[tuple[int, ...], ...], /) -> bool: ...
    def preprocess(
        self,
        input: int,
        options: tuple[Any, ...],
        images: tuple[tuple[Any, ...], ...],
        stream: Any,
        /,
    ) -> Any: ...
    def profile(self, feeds: Mapping[str, Any], timed: bool, /) -> list[_Layer]: ...
    def quantize(
        self,
        path: bytes,
        output: bytes,
        count: int,
        read: Callable[[int], list[Any]],
        progress: Callable[[str, int, int], object],
        type: str,
        tolerance: float,
        threads: int,
        /,
    ) -> tuple[Any, ...]: ...
    def to_device(self, array: Any, stream: Any, /) -> Any: ...
    def copy(self, target: Any, source: Any, /) -> None: ...
    def wait(self) -> None: ...
    def names(self) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]: ...
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def initializers(self) -> list[_Port]: ...
    def metadata(self) -> tuple[_Metadata, list[tuple[str, str]]]: ...
    def notice(self) -> str: ...
    def device(self) -> _Device: ...
