"""The tables of a GPU, with inputs and outputs on the card."""

import dataclasses
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from . import floors, report
from .cases import Case, labels
from .export import export, export_each
from .measure import Contestant, ask, own_job, race
from .operators import OPERATORS
from .results import CONVOLT, Entry, Row, Table, versions
from .workers import CORES, Job, Workers

_PEER_PATIENCE = 600


@dataclass(frozen=True)
class Suite:
    title: str
    cases: list[Case]
    precision: str
    # PyTorch with "both layouts" or its "usual layout"; "floats", which is Convolt on the float
    # model of a quantised case; or "none".
    peers: str

    def own_job(self, case: Case, device: str) -> Job:
        return own_job(case, "C", device, self.precision)

    def own_cases(self) -> list[Case]:
        return self.cases + [case.in_floats for case in self.cases if self.peers == "floats"]

    def judged_by_rounding(self) -> list[tuple[Case, str]]:
        cases = self.cases if self.peers == "none" else [c for c in self.cases if c.quantization]
        return [(case, self.precision) for case in cases]

    def pytorch_jobs(self, case: Case) -> dict[str, Job]:
        layouts = ["NHWC", "NCHW"] if self.precision == "fp16" else ["NCHW", "NHWC"]
        layouts = layouts[: 1 if case.model.source == "lone" else 2]  # its result must be NCHW
        compiled = {"both layouts": layouts, "usual layout": layouts[:1]}.get(self.peers, [])
        paths = {"torch.compile": compiled, "cuDNN": layouts if compiled else []}
        return {
            f"{path} {layout}": Job("pytorch.Network", (case, self.precision, path, layout))
            for path, tried in paths.items()
            for layout in tried
        }


def _best_layouts(entries: dict[str, Entry]) -> dict[str, Entry]:
    paths: dict[str, list[Entry]] = {}
    for name, entry in entries.items():
        paths.setdefault(name.removesuffix(" NHWC").removesuffix(" NCHW"), []).append(entry)
    return {
        path: min(layouts, key=lambda entry: (bool(entry.failure), entry.value or math.inf))
        for path, layouts in paths.items()
    }


def _slowest_first(job: Job) -> tuple[bool, bool]:
    case, _, path, _ = job.arguments
    return path != "torch.compile", not case.model.is_heavy


def _pytorch_jobs(suite: Suite) -> list[Job]:
    jobs = (job for case in suite.cases for job in suite.pytorch_jobs(case).values())
    return sorted(jobs, key=_slowest_first)


def _time_suite(
    suite: Suite, device: str, own: Workers, others: Workers, profiled: bool
) -> Iterator[Table | str]:
    table = Table(suite.title, "ms", [], software=versions(*["torch"] * bool(_pytorch_jobs(suite))))
    for case, label in zip(suite.cases, labels(suite.cases), strict=True):
        convolt = (own, suite.own_job(case, device))
        contestants: dict[str, Contestant] = {CONVOLT: convolt}
        contestants |= {name: (others, job) for name, job in suite.pytorch_jobs(case).items()}
        if suite.peers == "floats":
            floats = suite.own_job(case.in_floats, device)
            contestants[f"Convolt in {suite.precision}"] = (own, floats)
        row = Row(label, _best_layouts(race(contestants, suite.precision, 1)))
        table.rows.append(row)
        table.hardware = ask(convolt, "hardware", table.hardware)
        if floors.apply_to(table.hardware) and not case.quantization:
            row.floor = floors.of_model(case, suite.precision)
        if profiled and (layers := ask(convolt, "profile", [])):
            title = f"{row.name}, {suite.title}"
            yield report.profile(title, layers, suite.precision, table.hardware)
    yield table


def files_for(suites: list[Suite]) -> tuple[list[Case], list[tuple[Case, str]]]:
    """The arguments of `export`."""
    cases = [case for suite in suites for case in suite.own_cases()]
    return cases, [run for suite in suites for run in suite.judged_by_rounding()]


def time_models(
    suites: list[Suite], device: str, profiled: bool, patience: float, limit: float = math.inf
) -> Iterator[Table | str]:
    """PyTorch compiles while the models are exported, earlier suites first, and starts no case
    after `limit` seconds. Nothing is timed until all engines are built."""
    deadline = time.monotonic() + limit
    peer_jobs = {job: None for suite in suites for job in _pytorch_jobs(suite)}
    own_jobs = {s.own_job(case, device): case.model for s in suites for case in s.own_cases()}
    with (
        Workers(list(peer_jobs), _PEER_PATIENCE, share=True, deadline=deadline) as others,
        Workers([], patience, share=True) as own,
    ):
        for ready in export_each(*files_for(suites)):
            own.build([job for job, model in own_jobs.items() if model == ready])
        others.wait()
        for suite in suites:
            yield from _time_suite(suite, device, own, others, profiled)


def check_models(cases: list[Case], device: str, precision: str, patience: float) -> Table:
    export(cases, [(case, precision) for case in cases])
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
    chosen = [op for op in OPERATORS if re.search(only, str(op))]
    own_jobs = {op: Job(f"c_api_{op.family}.Single", (op, device, "fp16")) for op in chosen}
    peer_jobs = {
        op: Job(f"pytorch_{op.family}.Single", (op,)) for op in chosen if peers and not op.fed
    }
    table = Table("GPU, single operators, fp16, batch 64", "us", [], software=versions("torch"))
    with (
        Workers(list(own_jobs.values()), patience, share=True) as own,
        Workers(list(peer_jobs.values()), _PEER_PATIENCE, share=True, at_once=1) as others,
    ):
        rows = {}
        others.wait()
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
