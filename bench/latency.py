"""What a GPU user waits for besides the kernels: starting up, and copies from and to the host."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from .cases import Case
from .engines.c_api import build_folder
from .export import export
from .measure import race
from .results import CONVOLT, Entry, Row, Table
from .workers import Job, Workers


def _time_command(case: Case, options: list[str], scratch: Path, patience: float) -> Entry:
    """From starting `convolt run` until it has written the result."""
    command = [build_folder() / "convolt", "run", case.path, "input.npy", "-o", "out", *options]
    # The driver keeps a cache of its own for the compiler.
    environment = os.environ | {"XDG_CACHE_HOME": str(scratch), "CUDA_CACHE_DISABLE": "1"}
    environment.pop("CONVOLT_CACHE_DIR", None)
    start = time.time()
    try:
        done = subprocess.run(
            list(map(str, command)),
            cwd=scratch,
            env=environment,
            capture_output=True,
            text=True,
            timeout=patience,
        )
    except subprocess.TimeoutExpired as error:
        return Entry(failure=str(error))
    if done.returncode:
        return Entry(failure=f"status {done.returncode}: {done.stderr}")
    (result,) = (scratch / "out").iterdir()
    return Entry(result.stat().st_mtime - start, case.error([np.load(result)]))


def time_startup(case: Case, device: str, precision: str, patience: float) -> Table:
    export([case])
    options = ["--device", device, "--precision", precision]
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch, "input.npy"), case.inputs()[0])
        cold, *warm = (_time_command(case, options, Path(scratch), patience) for _ in range(3))
    rows = [
        Row("empty kernel cache", {CONVOLT: cold}),
        Row("warm kernel cache", {CONVOLT: min(warm, key=lambda entry: entry.value or 0)}),
    ]
    return Table(f"{case.model.name}, {precision}: process start to first result", "ms", rows)


def time_host_arrays(cases: list[Case], device: str, precision: str, patience: float) -> Table:
    export(cases)
    table = Table(f"{precision}: NumPy arrays in and out", "ms", [])
    resident = [Job("c_api.Resident", (case, device, precision)) for case in cases]
    hosted = [Job("host.Engine", ("convolt", case, precision, None, device)) for case in cases]
    with Workers(resident + hosted, patience) as workers:
        for case, *jobs in zip(cases, resident, hosted, strict=True):
            inside, outside = (race({CONVOLT: (workers, job)}, precision, 2) for job in jobs)
            row = Row(f"{case.model.name}, batch {case.batch}", outside)
            if row.own.value and (base := inside[CONVOLT].value):
                row.note = f"{(row.own.value - base) * 1e6:.0f} us more than with data on the card"
            table.rows.append(row)
    return table
