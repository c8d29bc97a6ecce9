"""Keeps engines in processes of their own: built in parallel, then called one at a time.

An engine that crashes or hangs costs only the results of its own process.
"""

import importlib
import math
import multiprocessing
import os
import queue
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Self

CORES = len(os.sched_getaffinity(0))
_SECONDS_TO_LEAVE = 2


class Failure(Exception):
    """Why an engine gave no result."""


@dataclass(frozen=True)
class Job:
    """A class in bench.engines, as "module.Class", and the arguments of its constructor."""

    engine: str
    arguments: tuple[Any, ...]


def _construct(job: Job) -> Any:
    module, name = job.engine.split(".")
    return getattr(importlib.import_module(f"bench.engines.{module}"), name)(*job.arguments)


def _serve(pipe: Connection) -> None:
    os.dup2(2, 1)  # some engines print, and standard output is for the tables
    engines: dict[Job, Any] = {}
    while True:
        try:
            job, method, arguments = pipe.recv()
        except EOFError:
            return
        try:
            if job not in engines:
                engines[job] = _construct(job)
            pipe.send(getattr(engines[job], method)(*arguments) if method else None)
        except Exception as error:
            pipe.send(Failure(f"{type(error).__name__}: {error}".strip()[:600]))


class _Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,))
        self.process.start()
        theirs.close()

    def ask(self, job: Job, method: str, arguments: tuple[Any, ...], patience: float) -> Any:
        try:
            self.pipe.send((job, method, arguments))
            if not self.pipe.poll(patience):
                self.process.kill()
                self.process.join()
                raise Failure(f"no answer in {patience:.0f} s")
            answer = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            raise Failure(f"the process ended with status {self.process.exitcode}") from None
        if isinstance(answer, Failure):
            raise answer
        return answer


class Workers:
    """Starts to build `jobs`, in their order and `at_once` at a time. With `share`, a process takes
    several in turn. None is started after `deadline`, a time.monotonic()."""

    def __init__(
        self,
        jobs: list[Job],
        patience: float,
        share: bool = False,
        at_once: int = CORES,
        deadline: float = math.inf,
    ) -> None:
        self._patience, self._share, self._deadline = patience, share, deadline
        self._workers: list[_Worker] = []
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(at_once)
        self._homes: dict[Job, Future[_Worker | Failure]] = {}
        self.build(jobs)

    def build(self, jobs: list[Job]) -> None:
        """Starts more, before any is called."""
        self._homes |= {job: self._threads.submit(self._build, job) for job in jobs}

    def wait(self) -> None:
        """Until all are built."""
        self._threads.shutdown()

    def _build(self, job: Job) -> _Worker | Failure:
        if time.monotonic() > self._deadline:
            return Failure("not started within the time limit")
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = _Worker()
            self._workers.append(worker)
        try:
            worker.ask(job, "", (), self._patience)
        except Failure as failure:
            return failure
        finally:
            if self._share and worker.process.is_alive():
                self._idle.put(worker)
        return worker

    def call(self, job: Job, method: str, *arguments: Any) -> Any:
        self.wait()
        home = self._homes[job].result()
        if isinstance(home, Failure):
            raise home
        return home.ask(job, method, arguments, self._patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.pipe.close()
        end = time.monotonic() + _SECONDS_TO_LEAVE
        for worker in self._workers:
            worker.process.join(max(0, end - time.monotonic()))
            worker.process.kill()
