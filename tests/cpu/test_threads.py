"""The thread pool, as a user of sessions sees it."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from support import Device
from support.devices import CPU, select_devices

from .networks import encoder_decoder, inverted_residuals
from .operator_cases import each_operator_case


@pytest.mark.parametrize("cpu", select_devices("cpu"), ids=lambda device: device.label)
@pytest.mark.parametrize("build", [inverted_residuals, encoder_decoder])
@pytest.mark.seeds(3)
def test_the_thread_count_changes_no_bit(cpu, build, rng):
    net = build(rng)
    (alone,) = cpu.check(net, session=cpu.session(net, threads=1))
    for threads in (2, 3, 7, 16):
        (shared,) = cpu.session(net, threads=threads).run(None, net.feeds)
        np.testing.assert_array_equal(shared, alone, f"{threads} threads")


class ManyThreads(Device):
    """Judges a case by running it on other numbers of threads."""

    def check(self, model, feeds=None, **_options):
        feeds = model.feeds if feeds is None else feeds
        alone = self.session(model, threads=1).run(None, feeds)
        for threads in (3, 16):
            shared = self.session(model, threads=threads).run(None, feeds)
            for result, expected in zip(shared, alone, strict=True):
                np.testing.assert_array_equal(result, expected, f"{threads} threads\n{model}")
        return alone


@each_operator_case
@pytest.mark.seeds(2)
def test_no_operator_depends_on_the_thread_count(case, rng):
    case(device=ManyThreads("cpu", "cpu"), rng=rng)


def thread_count():
    return len(os.listdir("/proc/self/task"))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_has_threads_of_its_own(rng):
    net = inverted_residuals(rng)
    session = CPU.session(net, threads=3)
    (expected,) = session.run(None, net.feeds)
    if (child := os.fork()) == 0:
        passed = False
        try:
            signal.alarm(60)
            same = np.array_equal(session.run(None, net.feeds)[0], expected)
            workers = thread_count() - 1
            del session
            passed = same and workers == 2
        finally:
            os._exit(0 if passed else 1)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(session.run(None, net.feeds)[0], expected)


def test_idle_workers_sleep(rng):
    net = inverted_residuals(rng)
    before = set(os.listdir("/proc/self/task"))
    session = CPU.session(net, threads=4)
    session.run(None, net.feeds)
    workers = set(os.listdir("/proc/self/task")) - before
    assert len(workers) == 3

    def is_asleep(worker):
        with open(f"/proc/self/task/{worker}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] == "S"

    deadline = time.monotonic() + 30
    while not all(map(is_asleep, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_default_count_follows_affinity():
    program = (
        "import os, convolt; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "print(next(d.description for d in convolt.devices() if d.name == 'cpu'))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.strip().endswith(", 1 thread")
