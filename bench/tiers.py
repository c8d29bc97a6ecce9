"""Convolt alone with each tier of kernels forced, and what tuning gains."""

import itertools
import math
import sys
import tempfile
from collections.abc import Iterator

from . import report
from .cases import Case
from .export import export
from .measure import Contestant, ask, race
from .results import CONVOLT, Row, Table, versions
from .workers import Job, Workers

TIERS = ["sm_90", "sm_80", "sm_75", "portable"]

# A tier's time over another's, at a precision and a batch, and the most that it should be.
_TARGETS = [
    ("sm_80", "sm_90", "fp16", 64, 1.5),
    ("sm_80", "sm_90", "fp16", 1, 2.0),
    ("sm_75", "sm_90", "fp16", 64, 2.0),
    *((tier, "portable", "fp32", batch, 1.0) for tier in ("sm_80", "sm_75") for batch in (1, 64)),
]
_WRONG_PROFILE = "sm_75"
_MOST_TUNING_SECONDS = 60
_TUNING_ROUNDS = 7


def _job(case: Case, device: str, precision: str, tune: bool = False, **settings: str) -> Job:
    return Job("c_api.Configured", (case, device, precision, tuple(settings.items()), tune))


def _measure(name: str, contestant: Contestant, precision: str) -> Row:
    return Row(name, race({CONVOLT: contestant}, precision, 1))


def _time_of(row: Row) -> float:
    return row.own.value if row.own.value and not row.own.failure else math.nan


def _verdict(measure: str, figures: dict[str, float], most: float, unit: str) -> dict[str, str]:
    cells = {name: "failed" if math.isnan(x) else f"{x:.2f}{unit}" for name, x in figures.items()}
    met = all(figure <= most for figure in figures.values())
    return {
        "Measure": measure,
        **cells,
        "At most": f"{most:g}{unit}",
        "Met": "yes" if met else "no",
    }


def time_tiers(
    cases: list[Case],
    precisions: list[str],
    tiers: list[str],
    device: str,
    profiled: bool,
    patience: float,
) -> Iterator[Table | str]:
    export(cases, itertools.product(cases, precisions))
    jobs = {
        (precision, case, tier): _job(case, device, precision, CONVOLT_GPU_TIER=tier)
        for precision in precisions
        for case in cases
        for tier in tiers
    }
    print(f"Compiling {len(jobs)} plans", file=sys.stderr)
    tables: dict[str, Table] = {}
    times: dict[tuple[str, str, int], dict[str, float]] = {}
    with Workers(list(jobs.values()), patience, share=True) as workers:
        for (precision, case, tier), job in jobs.items():
            title, name = (
                f"GPU, tiers, {precision}, batch {case.batch}",
                f"{case.model.name}, {tier}",
            )
            table = tables.setdefault(title, Table(title, "ms", [], software=versions()))
            table.rows.append(_measure(name, (workers, job), precision))
            table.hardware = table.hardware or ask((workers, job), "hardware", "")
            seconds = _time_of(table.rows[-1])
            times.setdefault((tier, precision, case.batch), {})[case.model.name] = seconds
            if profiled and (layers := ask((workers, job), "profile", [])):
                yield report.profile(f"{name}, {title}", layers, precision, table.hardware)
    yield from tables.values()

    verdicts = []
    for tier, base, precision, batch, most in _TARGETS:
        own, others = times.get((tier, precision, batch)), times.get((base, precision, batch))
        if own and others:
            ratios = {model: own[model] / others[model] for model in own}
            measure = f"{tier} over {base}, {precision}, batch {batch}"
            verdicts.append(_verdict(measure, ratios, most, "x"))
    yield report.listing("Tiers beside their targets", verdicts)


def time_tuning(case: Case, device: str, precision: str, patience: float) -> Iterator[Table | str]:
    """Each tuning has the card to itself, and starts from empty caches. The plans then take turns,
    since a card's speed drifts by more than they differ."""
    export([case], [(case, precision)])
    title = f"Tuning {case.model.name}, {precision}, batch {case.batch}"
    table = Table(title, "ms", [])
    with tempfile.TemporaryDirectory() as folder:
        forms = {
            "untuned": (False, {}),
            "tuned": (True, {}),
            "misled": (True, {"CONVOLT_GPU_PROFILE": _WRONG_PROFILE}),
        }
        jobs = {}
        for name, (tune, settings) in forms.items():
            caches = {"CONVOLT_CACHE_DIR": f"{folder}/{name}", "CUDA_CACHE_DISABLE": "1"}
            jobs[name] = _job(case, device, precision, tune, **caches, **settings)
        with Workers(list(jobs.values()), patience + _MOST_TUNING_SECONDS, at_once=1) as workers:
            contestants = {name: (workers, job) for name, job in jobs.items()}
            turns = [
                {name: _measure(name, one, precision) for name, one in contestants.items()}
                for _ in range(_TUNING_ROUNDS)
            ]
            table.hardware = ask(contestants["untuned"], "hardware", "")
            wait = ask(contestants["tuned"], "tuning_seconds", math.nan)
    for name in forms:
        rows = sorted((turn[name] for turn in turns), key=lambda row: row.own.value or math.inf)
        table.rows.append(rows[len(rows) // 2])
    times = {row.name: _time_of(row) for row in table.rows}
    table.rows[-1].note = f"tuned from the cost profile of {_WRONG_PROFILE}"
    yield table

    verdicts = [_verdict("time to tune", {"Result": wait}, _MOST_TUNING_SECONDS, " s")]
    for own, base, most in [("tuned", "untuned", 1.0), ("misled", "tuned", 1.05)]:
        ratio = {"Result": times[own] / times[base]}
        verdicts.append(_verdict(f"{own} over {base}", ratio, most, "x"))
    yield report.listing(f"{title}, beside its targets", verdicts)
