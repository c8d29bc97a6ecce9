"""Convolt through its command."""

import importlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from ..cases import Case
from .c_api import build_folder

_PATIENCE = 60


class Command:
    """With `own_cache`, the first run starts from an empty cache of kernels."""

    def __init__(
        self, case: Case, device: str, precision: str, threads: int, own_cache: bool = False
    ) -> None:
        self._case, self._device = case, device
        self._scratch = tempfile.TemporaryDirectory(dir=case.model.folder)
        self._folder = Path(self._scratch.name)
        np.save(self._folder / "input.npy", case.inputs()[0])
        self._options = [str(case.path), "input.npy", "--device", device, "--precision", precision]
        self._options += ["--threads", str(threads)] if threads else []
        # The driver keeps a cache of its own for the compiler.
        caches = {"CONVOLT_CACHE_DIR": str(self._folder / "kernels"), "CUDA_CACHE_DISABLE": "1"}
        self._environment = os.environ | (caches if own_cache else {})

    def _call(self, *arguments: str) -> str:
        command = [str(build_folder() / "convolt"), *arguments, *self._options]
        done = subprocess.run(
            command,
            cwd=self._folder,
            env=self._environment,
            timeout=_PATIENCE,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"status {done.returncode}: {done.stderr}")
        return done.stdout

    def startup(self) -> tuple[float, float]:
        """Seconds from starting the process until it has written its result, and the error."""
        start = time.time()
        self._call("run", "-o", "results")
        (result,) = (self._folder / "results").iterdir()
        return result.stat().st_mtime - start, self._case.error([np.load(result)])

    def hardware(self) -> str:
        devices = importlib.import_module("convolt").devices()
        return next(str(d.description) for d in devices if d.usable and self._names(d.name))

    def _names(self, device: str) -> bool:
        return self._device == "auto" or device.startswith(self._device)

    def error(self) -> float:
        return self.startup()[1]

    def time(self, _: bool = False) -> float:
        return (
            float(json.loads(self._call("bench", "--json", "--seconds", "0.15"))["median_ms"]) / 1e3
        )
