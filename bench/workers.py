"""Keeps engines in processes of their own: built in parallel, then called one at a time.

An engine that crashes or hangs costs only the results of its own process.
"""

import importlib
import multiprocessing
import os
import queue
from concurrent.futures import ThreadPoolExecutor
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
    """Builds `jobs`, `at_once` at a time. With `share`, a process takes several in turn."""

    def __init__(
        self, jobs: list[Job], patience: float, share: bool = False, at_once: int = CORES
    ) -> None:
        self._patience = patience
        self._share = share
        self._workers: list[_Worker] = []
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        with ThreadPoolExecutor(at_once) as threads:
            self._homes = dict(zip(jobs, threads.map(self._build, jobs), strict=True))

    def _build(self, job: Job) -> _Worker | Failure:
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
        home = self._homes[job]
        if isinstance(home, Failure):
            raise home
        return home.ask(job, method, arguments, self._patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.pipe.close()
        for worker in self._workers:
            worker.process.join(_SECONDS_TO_LEAVE)
            worker.process.kill()
