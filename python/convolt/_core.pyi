from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Port: TypeAlias = tuple[str, str, list[int | str | None]]
_Device: TypeAlias = tuple[str, str, bool]
_Layer: TypeAlias = tuple[str, str, str, tuple[int, ...], float, float, float]
_Metadata: TypeAlias = tuple[str, str, str, str, int]

version: str

def devices() -> list[_Device]: ...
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
        self, source: str | bytes, device: str, precision: int, threads: int, /
    ) -> None: ...
    def run(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], stream: Any, to_host: bool, /
    ) -> list[Any]: ...
    def preprocess(
        self,
        input: int,
        options: tuple[Any, ...],
        images: tuple[tuple[Any, bool], ...],
        stream: Any,
        /,
    ) -> Any: ...
    def profile(self, feeds: Mapping[str, Any], timed: bool, /) -> list[_Layer]: ...
    def to_device(self, array: Any, stream: Any, /) -> Any: ...
    def model(self) -> tuple[list[_Port], list[_Port], _Metadata, list[tuple[str, str]]]: ...
    def device(self) -> _Device: ...
