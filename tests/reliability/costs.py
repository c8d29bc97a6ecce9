"""Measures what loading and planning cost, in processor time.

python -m reliability.costs                 graphs of 1,000 and 10,000 nodes
python -m reliability.costs MODEL [DEVICE]  1,000 image sizes for a model with one image input
"""

import multiprocessing
import os
import sys
import time
from pathlib import Path

import numpy as np

import convolt
from support import Net


def chain(net, x, nodes):
    for _ in range(nodes // 4):
        x = net.op("Add", x, net.op("Relu", net.batch_norm(net.conv(x, 8))))
    return [x]


def arithmetic(net, x, nodes):
    for _ in range(nodes // 2):
        x = net.op("Mul", x, net.op("Sigmoid", x))
    return [x]


def fan(net, x, nodes):
    return [net.op("Concat", *(net.conv(x, 8) for _ in range(nodes)), axis=1)]


def long_lives(net, x, nodes):
    values = [x]
    for _ in range(nodes // 2):
        values.append(net.op("Softmax", values[-1]))
    for value in reversed(values):
        x = net.op("MatMul", x, value)
    return [x]


def outputs(net, x, nodes):
    return [net.op("Softmax", x) for _ in range(nodes)]


def segments(net, x, nodes):
    for _ in range(nodes // 4):
        count = net.op("Size", net.op("NonZero", x))
        x = net.op("Add", x, net.op("Cast", count, to=1))
    return [x]


def seconds_for(call, *arguments):
    start = time.process_time()
    call(*arguments)
    return time.process_time() - start


def case(build, nodes):
    net = Net()
    return net.output(*build(net, net.input([1, 8, 2, 2]), nodes)).serialize(), net.feeds


def load_and_run(model, feeds):
    convolt.InferenceSession(model, device="cpu", threads=1).run(None, feeds)


def time_loads(small, measured):
    """The first load, and the best of three more, which find some of their memory mapped."""
    load_and_run(*small)
    first, *later = (seconds_for(load_and_run, *measured) for _ in range(4))
    return first, min(later)


def measure_growth():
    print(f"{'':12}{'first load':>28}{'later loads':>28}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
        for build in (chain, arithmetic, fan, long_lives, outputs, segments):
            cases = [(case(build, 8), case(build, nodes)) for nodes in (1000, 10_000)]
            times = 1e3 * np.min([processes.starmap(time_loads, cases, 1) for _ in range(3)], 0)
            cells = (f"{few:8.1f} ms{many:7.1f} ms{many / few:6.1f}x" for few, many in times.T)
            print(f"{build.__name__:12}", *cells, sep="")


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def random_feeds(port):
    rng = np.random.default_rng(0)
    for _ in range(1000):
        sizes = [1, 3, *(32 * rng.integers(1, 17, 2))]
        shape = [d if isinstance(d, int) else n for d, n in zip(port.shape, sizes, strict=True)]
        yield {port.name: np.full(shape, 0.5, port.dtype)}


def measure_sizes(path, device="cpu"):
    session = convolt.InferenceSession(path, device=device, threads=1)
    (port,) = session.get_inputs()
    planning, running = [], []
    for turn, feeds in enumerate(random_feeds(port), 1):
        planning.append(seconds_for(session.profile, feeds, False))
        running.append(seconds_for(session.run, None, feeds))
        if turn in (100, 250, 500, 1000):
            print(f"{resident_megabytes():.1f} MB resident after {turn} sizes")
    median, most = np.percentile(planning[1:], [50, 100]) * 1e3
    print(
        f"planning: {planning[0] * 1e3:.2f} ms at first, then {median:.2f} ms, {most:.2f} at most"
    )

    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    peer = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    theirs = sum(seconds_for(peer.run, None, feeds) for feeds in random_feeds(port))
    print(f"in all: {sum(planning + running):.1f} s; ONNX Runtime on the CPU: {theirs:.1f} s")


if __name__ == "__main__":
    measure_sizes(*sys.argv[1:]) if sys.argv[1:] else measure_growth()
