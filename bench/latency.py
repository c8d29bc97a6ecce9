"""What a GPU user waits for besides the kernels: starting up, and copies from and to the host."""

from .cases import Case
from .export import export
from .measure import ask, own_job, race
from .results import CONVOLT, Entry, Row, Table, versions
from .workers import Failure, Job, Workers


def time_startup(case: Case, device: str, precision: str, patience: float) -> Table:
    export([case])
    job = Job("command.Command", (case, device, precision, 0, True))
    with Workers([job], patience) as workers:
        try:
            cold, *warm = (Entry(*workers.call(job, "startup")) for _ in range(3))
        except Failure as failure:
            cold, warm = Entry(failure=str(failure)), [Entry(failure=str(failure))]
        hardware = ask((workers, job), "hardware", "")
    rows = [
        Row("empty kernel cache", {CONVOLT: cold}),
        Row("warm kernel cache", {CONVOLT: min(warm, key=lambda entry: entry.value or 0)}),
    ]
    title = f"GPU, {case.model.name}, {precision}: process start to first result"
    return Table(title, "ms", rows, hardware, versions())


def time_host_arrays(cases: list[Case], device: str, precision: str, patience: float) -> Table:
    export(cases)
    table = Table(f"GPU, {precision}: NumPy arrays in and out", "ms", [], software=versions())
    resident = [own_job(case, "C", device, precision) for case in cases]
    hosted = [Job("host.Engine", ("convolt", case, precision, None, device)) for case in cases]
    with Workers(resident + hosted, patience) as workers:
        for case, *jobs in zip(cases, resident, hosted, strict=True):
            inside, outside = (race({CONVOLT: (workers, job)}, precision, 2) for job in jobs)
            row = Row(f"{case.model.name}, batch {case.batch}", outside)
            if row.own.value and (base := inside[CONVOLT].value):
                row.note = f"{(row.own.value - base) * 1e6:.0f} us more than with data on the card"
            table.rows.append(row)
            table.hardware = ask((workers, jobs[0]), "hardware", table.hardware)
    return table
