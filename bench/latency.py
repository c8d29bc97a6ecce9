"""What a GPU user waits for besides the kernels: starting up, and copies from and to the host."""

from .cases import Case, labels
from .export import export
from .measure import Contestant, ask, judge, own_job, race
from .results import CONVOLT, Entry, Row, Table, versions
from .workers import Failure, Job, Workers


def _startup_row(name: str, contestant: Contestant, case: Case, precision: str) -> Row:
    workers, job = contestant
    try:
        cold, warm = (Entry(*workers.call(job, "startup")) for _ in range(2))
    except Failure as failure:
        return Row(name, {CONVOLT: Entry(failure=str(failure))})
    judge({CONVOLT: cold}, case, precision)
    return Row(name, {CONVOLT: cold}, note=f"{warm.value:.2f} s once the kernels are cached")


def time_startup(cases: list[Case], device: str, precision: str, patience: float) -> Table:
    export(cases, [(case, precision) for case in cases])
    title = f"GPU, {precision}: process start to first result, with an empty kernel cache"
    table = Table(title, "s", [], software=versions())
    jobs = [Job("command.Command", (case, device, precision, 0, True)) for case in cases]
    with Workers(jobs, patience, share=True, at_once=1) as workers:
        for case, name, job in zip(cases, labels(cases), jobs, strict=True):
            table.rows.append(_startup_row(name, (workers, job), case, precision))
        table.hardware = ask((workers, jobs[0]), "hardware", "")
    return table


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
