"""The method that all tables share: check each engine's result, then time the engines in turn."""

import contextlib
import math
from typing import Any

from .cases import Case
from .export import rounding_error
from .results import CONVOLT, Entry, Row
from .workers import Failure, Job, Workers

Contestant = tuple[Workers, Job]

# Convolt's error may be this many times the peer's, or the least limit if that is more.
_ERROR_RATIO, _LEAST_LIMIT = 1.5, 1e-4
# A peer that is merely inexact still sets the time to beat.
_PEER_LIMIT = 0.5
_QUANTIZED_PEER_LIMIT = 1.5  # the file itself may be far from the float model
_ONE_ROUNDING = {"fp32": 2**-24, "fp16": 2**-11, "bf16": 2**-8}


def own_job(case: Case, route: str, device: str, precision: str, threads: int = 0) -> Job:
    """Convolt, called by `route` unless the case has its own."""
    route = case.route or route
    if route in ("Python", "io_binding") and device == "cpu":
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


def _measure_error(contestant: Contestant) -> Entry:
    try:
        return Entry(error=contestant[0].call(contestant[1], "error"))
    except Failure as failure:
        return Entry(failure=str(failure))


def _bound_error(entry: Entry, limit: float) -> None:
    if entry.error is not None and not entry.error <= limit:
        entry.failure = f"wrong result, error {entry.error:.1e} where {limit:.1e} is allowed"


def judge(entries: dict[str, Entry], case: Case | None, precision: str) -> None:
    """Fails the entries that are wrong. A single operator has no `case`."""
    is_quantized = case and case.quantization
    for name in entries.keys() - {CONVOLT}:
        _bound_error(entries[name], _QUANTIZED_PEER_LIMIT if is_quantized else _PEER_LIMIT)
    if entries[CONVOLT].error is None:
        return
    peer = Row("", entries).best_peer
    if peer and peer.error is not None and not is_quantized:
        usual = peer.error
    else:
        usual = rounding_error(case, precision) if case else _ONE_ROUNDING[precision]
    _bound_error(entries[CONVOLT], max(_ERROR_RATIO * usual, _LEAST_LIMIT))


def race(
    contestants: dict[str, Contestant], precision: str, rounds: int, *time_arguments: Any
) -> dict[str, Entry]:
    """Each engine's best round. Taking turns exposes all to the same drift of the machine."""
    entries = {name: _measure_error(contestant) for name, contestant in contestants.items()}
    for _ in range(rounds):
        for name, (workers, job) in contestants.items():
            entry = entries[name]
            try:
                seconds = workers.call(job, "time", *time_arguments)
                entry.value = min(entry.value or math.inf, seconds)
            except Failure as failure:
                entry.failure = entry.failure or str(failure)
    cases = (part for part in contestants[CONVOLT][1].arguments if isinstance(part, Case))
    judge(entries, next(cases, None), precision)
    return entries
