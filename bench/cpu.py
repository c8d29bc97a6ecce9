"""The tables of the CPU."""

import importlib.util
import platform
import re
from pathlib import Path

from .cases import Case
from .convert import convert
from .export import export
from .measure import own_job, race
from .quantized import quantize
from .results import CONVOLT, Entry, Row, Table
from .workers import Failure, Job, Workers

# By the name that selects each: its title, and the module that it needs.
PEERS = {
    "onnxruntime": ("ONNX Runtime", "onnxruntime"),
    "openvino": ("OpenVINO", "openvino"),
    "mnn": ("MNN", "MNN"),
    "ncnn": ("ncnn", "ncnn"),
    "pytorch": ("PyTorch", "torch"),
}
_PEERS_BY_PRECISION = {
    "fp32": {"onnxruntime", "openvino", "mnn", "ncnn"},
    "bf16": {"openvino", "pytorch"},
    "int8": {"onnxruntime", "openvino"},
}


def _hardware() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return str(names[0]) if names else platform.machine()


def _jobs(case: Case, peers: list[str], precision: str, threads: int) -> dict[str, Job]:
    """Convolt, and those of `peers` that are installed and can take this case."""
    export([case])
    if precision == "int8":
        (case,) = quantize([case])
        peers = peers or ["onnxruntime"]  # its error is what bounds Convolt's
    jobs = {CONVOLT: own_job(case, "Python", "cpu", precision, threads)}
    for peer in peers:
        title, module = PEERS[peer]
        has_precision = peer in _PEERS_BY_PRECISION.get(precision, ())
        has_format = peer not in ("ncnn", "pytorch") or case.model.source != "file"
        if has_precision and has_format and importlib.util.find_spec(module):
            convert(case, peer)
            jobs[title] = Job("host.Engine", (peer, case, precision, threads, "cpu"))
    return jobs


def _title(cases: list[Case], precision: str, threads: int) -> str:
    batches = {case.batch for case in cases}
    batch = f", batch {batches.pop()}" if len(batches) == 1 else ""
    return f"CPU, {precision}{batch}, {threads} thread{'s' * (threads > 1)}"


def time_models(
    cases: list[Case],
    peers: list[str],
    precision: str,
    threads: int,
    rounds: int,
    cpu_time: bool,
    patience: float,
) -> Table:
    export(cases)
    table = Table(_title(cases, precision, threads), "ms", [], _hardware())
    for case in cases:
        jobs = _jobs(case, peers, precision, threads)
        with Workers(list(jobs.values()), patience) as workers:
            contestants = {name: (workers, job) for name, job in jobs.items()}
            table.rows.append(Row(case.model.name, race(contestants, precision, rounds, cpu_time)))
    return table


def _start(job: Job, rounds: int, patience: float) -> tuple[Entry, Entry]:
    starts = []
    try:
        for _ in range(rounds):
            with Workers([job], patience) as workers:
                starts.append(workers.call(job, "startup"))
    except Failure as failure:
        return Entry(failure=str(failure)), Entry(failure=str(failure))
    seconds, peaks = zip(*starts, strict=True)
    return Entry(min(seconds)), Entry(min(peaks))


def time_startup(
    cases: list[Case], peers: list[str], precision: str, threads: int, rounds: int, patience: float
) -> list[Table]:
    """Each engine starts in a new Python process that has loaded NumPy and the input."""
    title = _title(cases, precision, threads)
    times = Table(f"{title}: import to first result", "ms", [], _hardware())
    peaks = Table(f"{title}: peak memory, Python and NumPy included", "MiB", [], _hardware())
    for case in cases:
        times.rows.append(Row(case.model.name))
        peaks.rows.append(Row(case.model.name))
        for name, job in _jobs(case, peers, precision, threads).items():
            times.rows[-1].entries[name], peaks.rows[-1].entries[name] = _start(
                job, rounds, patience
            )
    return [times, peaks]
