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


def _job(case: Case, device: str, precision: str, tune: bool = False, **settings: str) -> Job:
    return Job("c_api.Configured", (case, device, precision, tuple(settings.items()), tune))


def _add_row(table: Table, name: str, contestant: Contestant, precision: str) -> float:
    """Returns the time, which is NaN after a failure."""
    row = Row(name, race({CONVOLT: contestant}, precision, 1))
    table.rows.append(row)
    table.hardware = table.hardware or ask(contestant, "hardware", "")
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
            seconds = _add_row(table, name, (workers, job), precision)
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
    """Each tuning has the card to itself, and starts from an empty kernel cache."""
    export([case], [(case, precision)])
    title = f"Tuning {case.model.name}, {precision}, batch {case.batch}"
    table, times, waits = Table(title, "ms", []), {}, {}
    with tempfile.TemporaryDirectory() as folder:
        forms = {
            "untuned": (False, {}),
            "tuned": (True, {}),
            "misled": (True, {"CONVOLT_GPU_PROFILE": _WRONG_PROFILE}),
        }
        jobs = {
            name: _job(case, device, precision, tune, CONVOLT_CACHE_DIR=f"{folder}/{name}", **more)
            for name, (tune, more) in forms.items()
        }
        with Workers(list(jobs.values()), patience + _MOST_TUNING_SECONDS, at_once=1) as workers:
            for name, job in jobs.items():
                times[name] = _add_row(table, name, (workers, job), precision)
                waits[name] = ask((workers, job), "tuning_seconds", math.nan)
    table.rows[-1].note = f"tuned from the cost profile of {_WRONG_PROFILE}"
    yield table

    verdicts = [_verdict("time to tune", {"Result": waits["tuned"]}, _MOST_TUNING_SECONDS, " s")]
    for own, base, most in [("tuned", "untuned", 1.0), ("misled", "tuned", 1.05)]:
        ratio = {"Result": times[own] / times[base]}
        verdicts.append(_verdict(f"{own} over {base}", ratio, most, "x"))
    yield report.listing(f"{title}, beside its targets", verdicts)
