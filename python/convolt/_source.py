"""Where a session's model came from, in a form that pickles to another machine."""

import os
from pathlib import Path
from typing import Any

from convolt._errors import Error


class ModelSource:
    """A path or a model's bytes. `value` is what the extension opens."""

    def __init__(self, model: str | os.PathLike[str] | bytes) -> None:
        self.value: str | bytes
        if isinstance(model, str | os.PathLike):
            self.value = os.fsdecode(model)
            self._path = Path(self.value).absolute()
            self._stamp = _stamp(self._path)
        elif isinstance(model, bytes | bytearray | memoryview):
            self.value = bytes(model)
        else:
            raise TypeError(f"the model must be a path or bytes, not {type(model).__name__}")

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.value, bytes):
            return ModelSource, (self.value,)
        if _stamp(self._path) != self._stamp:
            raise Error(f"cannot pickle the session: {self._path} has changed since it was opened")
        return _restore, (str(self._path), self._path.read_bytes())


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _restore(path: str, content: bytes) -> ModelSource:
    """Prefers the path if it holds the same model, since external weights lie beside it."""
    same = os.access(path, os.R_OK) and Path(path).read_bytes() == content
    return ModelSource(path if same else content)
