"""The tables of the CPU."""

import importlib.util
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from .cases import Case, labels
from .convert import convert
from .export import export
from .measure import own_job, race
from .results import CONVOLT, Entry, Row, Table, versions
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
    jobs = {CONVOLT: own_job(case, "Python", "cpu", precision, threads)}
    for peer in peers:
        title, module = PEERS[peer]
        has_precision = peer in _PEERS_BY_PRECISION.get(case.quantization or precision, ())
        has_format = peer not in ("ncnn", "pytorch") or case.model.source != "file"
        if has_precision and has_format and importlib.util.find_spec(module):
            convert(case, peer)
            jobs[title] = Job("host.Engine", (peer, case, precision, threads, "cpu"))
    return jobs


def _table(title: str, unit: str, rows: list[Row]) -> Table:
    peers = (module for name, module in PEERS.values() if any(name in row.entries for row in rows))
    return Table(title, unit, rows, _hardware(), versions(*peers))


@dataclass(frozen=True)
class Method:
    peers: list[str]
    precision: str
    threads: int
    rounds: int
    patience: float

    def title(self, subject: str) -> str:
        return f"CPU, {subject}, {self.threads} thread{'s' * (self.threads > 1)}"


def time_models(subject: str, cases: list[Case], method: Method, cpu_time: bool) -> Table:
    export(cases)
    rows = []
    for case, label in zip(cases, labels(cases), strict=True):
        jobs = _jobs(case, method.peers, method.precision, method.threads)
        with Workers(list(jobs.values()), method.patience) as workers:
            contestants = {name: (workers, job) for name, job in jobs.items()}
            rows.append(Row(label, race(contestants, method.precision, method.rounds, cpu_time)))
    table = _table(method.title(subject), "ms", rows)
    table.hardware += ", in processor time" * cpu_time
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


def time_startup(subject: str, cases: list[Case], method: Method) -> list[Table]:
    """Each engine starts in a new Python process that has loaded NumPy and the input."""
    export(cases)
    times, peaks = ([Row(label) for label in labels(cases)] for _ in range(2))
    for case, time, peak in zip(cases, times, peaks, strict=True):
        for name, job in _jobs(case, method.peers, method.precision, method.threads).items():
            time.entries[name], peak.entries[name] = _start(job, method.rounds, method.patience)
    title = method.title(subject)
    return [
        _table(f"{title}: import to first result", "ms", times),
        _table(f"{title}: peak memory, Python and NumPy included", "MiB", peaks),
    ]
