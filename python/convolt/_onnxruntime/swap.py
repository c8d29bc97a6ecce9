"""Installs Convolt as the `onnxruntime` package."""

import importlib
import importlib.abc
import importlib.metadata
import sys
import warnings
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

# The release whose interface the tests compare with. Packages turn features on by this number.
_VERSION = "1.32.0"
_DISTRIBUTIONS = ("onnxruntime", "onnxruntime-gpu")

_EXCEPTIONS = "convolt.capi.onnxruntime_pybind11_state"

# Each module under `onnxruntime`, and ours whose names it has.
_MODULES = {
    "": ["convolt"],
    ".backend": ["convolt.backend"],
    ".capi": [],
    ".capi._pybind_state": ["convolt", _EXCEPTIONS],
    ".capi.onnxruntime_pybind11_state": ["convolt", _EXCEPTIONS],
    ".capi.onnxruntime_inference_collection": ["convolt"],
}
# Where ONNX Runtime is installed too, its tools are used. They are Python, and then run on Convolt.
_IN_PLACE_OF_TOOLS = {
    ".transformers": [],
    ".transformers.io_binding_helper": ["convolt._onnxruntime.type_helper"],
}


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, name: str) -> None:
        self._metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {_VERSION}\n"

    def read_text(self, filename: str) -> str | None:
        return self._metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _Finder(importlib.metadata.DistributionFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        installed = PathFinder.find_spec("onnxruntime")
        self._tools = (
            installed.submodule_search_locations if installed and installed.origin else None
        )
        modules = _MODULES if self._tools else _MODULES | _IN_PLACE_OF_TOOLS
        self._sources = {f"onnxruntime{name}": sources for name, sources in modules.items()}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in self._sources:
            return None
        return ModuleSpec(fullname, self, origin=__file__, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        names = vars(module)
        for source in map(importlib.import_module, self._sources[module.__name__]):
            public = getattr(source, "__all__", [name for name in vars(source) if name[0] != "_"])
            names.update((name, getattr(source, name)) for name in public)
        names["__file__"] = __file__
        if module.__name__ == "onnxruntime":
            names.update(__version__=_VERSION, __path__=list(self._tools or []))

    def find_distributions(self, context: Any = None) -> Iterable[importlib.metadata.Distribution]:
        """Without these, packages take ONNX Runtime to be missing, and some then install it."""
        name = (getattr(context, "name", None) or "").lower().replace("_", "-")
        return [_Distribution(name)] if name in _DISTRIBUTIONS else []


def install() -> None:
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    imported = [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]
    if imported:
        message = "onnxruntime was imported already, and the modules that imported it keep it"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    for name in imported:
        del sys.modules[name]
    sys.meta_path.insert(0, _Finder())
    for name in _MODULES:
        if name.startswith(".capi"):  # which callers reach as attributes
            importlib.import_module(f"onnxruntime{name}")
