"""The tables of a GPU, with inputs and outputs on the card."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from . import floors, report
from .cases import Case
from .export import export
from .measure import Contestant, ask, own_job, race
from .operators import OPERATORS
from .results import CONVOLT, Entry, Row, Table
from .workers import CORES, Job, Workers

_PEER_PATIENCE = 600
_PORTABLE = (("CONVOLT_GPU_TIER", "portable"),)


@dataclass(frozen=True)
class Suite:
    title: str
    cases: list[Case]
    precision: str
    portable: bool = False  # Convolt uses only the kernels that every GPU has

    def label(self, case: Case) -> str:
        has_own_batch = any(other.batch != case.batch for other in self.cases)
        return case.model.name + f", batch {case.batch}" * has_own_batch

    def own_job(self, case: Case, device: str) -> Job:
        if self.portable:
            return Job("c_api.Configured", (case, device, self.precision, _PORTABLE))
        return own_job(case, "C", device, self.precision)


def _peer_jobs(case: Case, precision: str, peers: str) -> dict[str, Job]:
    layouts = ["NHWC", "NCHW"] if precision == "fp16" else ["NCHW", "NHWC"]
    compiled = {"none": [], "usual-layout": layouts[:1], "all": layouts}[peers]
    paths = {"torch.compile": compiled, "cuDNN": layouts if compiled else []}
    return {
        f"{path} {layout}": Job("pytorch.Network", (case, precision, path, layout))
        for path, tried in paths.items()
        for layout in tried
    }


def _best_layouts(entries: dict[str, Entry]) -> dict[str, Entry]:
    paths: dict[str, list[Entry]] = {}
    for name, entry in entries.items():
        paths.setdefault(name.split()[0], []).append(entry)
    return {
        path: min(layouts, key=lambda entry: (bool(entry.failure), entry.value or math.inf))
        for path, layouts in paths.items()
    }


def _slowest_first(job: Job) -> tuple[bool, int]:
    case, _, path, _ = job.arguments
    return path != "torch.compile", -len(case.layers())


def time_models(
    suites: list[Suite], device: str, peers: str, profiled: bool, patience: float
) -> Iterator[Table | str]:
    """`peers` is "none", "usual-layout" or "all"."""
    runs = [(case, suite.precision) for suite in suites for case in suite.cases]
    export([case for case, _ in runs], {p for _, p in runs} if peers == "none" else [])
    own_jobs = {suite.own_job(case, device): None for suite in suites for case in suite.cases}
    peer_jobs = {job for run in runs for job in _peer_jobs(*run, peers).values()}
    with (
        Workers(list(own_jobs), patience) as own,
        Workers(sorted(peer_jobs, key=_slowest_first), _PEER_PATIENCE, share=True) as others,
    ):
        for suite in suites:
            table = Table(suite.title, "ms", [])
            for case in suite.cases:
                convolt = (own, suite.own_job(case, device))
                contestants: dict[str, Contestant] = {CONVOLT: convolt}
                for name, job in _peer_jobs(case, suite.precision, peers).items():
                    contestants[name] = (others, job)
                row = Row(suite.label(case), _best_layouts(race(contestants, suite.precision, 1)))
                table.rows.append(row)
                table.hardware = ask(convolt, "hardware", table.hardware)
                if floors.apply_to(table.hardware):
                    row.floor = floors.of_model(case, suite.precision)
                if profiled and (layers := ask(convolt, "profile", [])):
                    title = f"{row.name}, {suite.title}"
                    yield report.profile(title, layers, suite.precision, table.hardware)
            yield table


def check_models(cases: list[Case], device: str, precision: str, patience: float) -> Table:
    export(cases, [precision])
    table = Table(f"Results on {device}, {precision}", "ms", [])
    for start in range(0, len(cases), 2 * CORES):
        jobs = {case: own_job(case, "C", device, precision) for case in cases[start:][: 2 * CORES]}
        with Workers(list(jobs.values()), patience) as workers:
            for case, job in jobs.items():
                entries = race({CONVOLT: (workers, job)}, precision, rounds=0)
                slow = ", ".join(ask((workers, job), "operators_without_kernels", []))
                note = slow and f"plain or on the host: {slow}"
                table.rows.append(Row(case.path.stem, entries, note=note))
                table.hardware = ask((workers, job), "hardware", table.hardware)
    return table


def time_operators(device: str, only: str, peers: bool, patience: float) -> Table:
    chosen = [op for op in OPERATORS if only in str(op)]
    own_jobs = {op: Job("c_api_operator.Single", (op, device, "fp16")) for op in chosen}
    peer_jobs = {op: Job("pytorch_operator.Single", (op,)) for op in chosen if peers and not op.fed}
    table = Table("Single operators, fp16, batch 64", "us", [])
    with (
        Workers(list(own_jobs.values()), patience) as own,
        Workers(list(peer_jobs.values()), _PEER_PATIENCE, share=True, at_once=1) as others,
    ):
        rows = {}
        for op in chosen:
            convolt = (own, own_jobs[op])
            peer = {"PyTorch": (others, peer_jobs[op])} if op in peer_jobs else {}
            row = rows[op] = Row(str(op), race({CONVOLT: convolt} | peer, "fp16", 1))
            row.note = ask(convolt, "kernels", "")
            twin = rows.get(dataclasses.replace(op, fed=False))
            if op.fed and twin and twin.own.value and row.own.value:
                row.note += f"; {row.own.value / twin.own.value:.2f}x its twin's time"
            table.hardware = ask(convolt, "hardware", table.hardware)
            if floors.apply_to(table.hardware):
                row.floor = floors.of_kernel(op.arithmetic, op.bytes, "fp16")
            table.rows.append(row)
    return table
