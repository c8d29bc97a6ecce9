"""The method that all tables share: check each engine's result, then time the engines in turn."""

import contextlib
import math
from typing import Any

from .cases import Case
from .results import CONVOLT, ERROR_LIMITS, Entry
from .workers import Failure, Job, Workers

Contestant = tuple[Workers, Job]


def own_job(case: Case, route: str, device: str, precision: str, threads: int = 0) -> Job:
    """Convolt, called by `route` unless the case has its own."""
    route = case.route or route
    if route == "Python" and device == "cpu":
        return Job("host.Engine", ("convolt", case, precision, threads or None, device))
    engines = {
        "C": "c_api.Resident",
        "Python": "device_arrays.Engine",
        "command": "command.Command",
    }
    return Job(engines[route], (case, device, precision, threads))


def ask(contestant: Contestant, method: str, otherwise: Any) -> Any:
    """For details, whose failure the engine's entry reports already."""
    with contextlib.suppress(Failure):
        return contestant[0].call(contestant[1], method)
    return otherwise


def check(name: str, contestant: Contestant, precision: str) -> Entry:
    workers, job = contestant
    try:
        error = workers.call(job, "error")
    except Failure as failure:
        return Entry(failure=str(failure))
    # A peer that is merely less exact than Convolt must be still sets the time to beat.
    limit = ERROR_LIMITS[precision] if name == CONVOLT else max(ERROR_LIMITS[precision], 0.5)
    wrong = error is not None and not error <= limit
    return Entry(error=error, failure=f"wrong result, error {error:.1e}" if wrong else "")


def race(
    contestants: dict[str, Contestant], precision: str, rounds: int, *time_arguments: Any
) -> dict[str, Entry]:
    """Each engine's best round. Taking turns exposes all to the same drift of the machine."""
    entries = {name: check(name, contestant, precision) for name, contestant in contestants.items()}
    for _ in range(rounds):
        for name, (workers, job) in contestants.items():
            entry = entries[name]
            try:
                seconds = workers.call(job, "time", *time_arguments)
                entry.value = min(entry.value or math.inf, seconds)
            except Failure as failure:
                entry.failure = entry.failure or str(failure)
    return entries
