"""The engines under measurement. Each has `error()`, and `time()` in seconds per run."""

import statistics
import time
from collections.abc import Callable


def time_queued(run: Callable[[], object], wait: Callable[[], object]) -> float:
    """Seconds per run when runs are queued back to back: the median of three bursts of 25 ms."""

    def burst(count: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            run()
        wait()
        return (time.perf_counter() - start) / count

    count = max(int(0.025 / burst(3)), 2)
    burst(count)
    return statistics.median(burst(count) for _ in range(3))


def time_calls(run: Callable[[], object], cpu_time: bool) -> float:
    """The median over about 0.15 s of runs, each of which returns when it is done."""
    clock = time.process_time if cpu_time else time.perf_counter
    run()
    times: list[float] = []
    end = clock() + 0.15
    while len(times) < 3 or clock() < end:
        start = clock()
        run()
        times.append(clock() - start)
    return statistics.median(times)
