"""Failed allocations, threads, forks and long use, through the program in stress.c.

CONVOLT_STRESS names another build of it, such as one with a sanitizer. --scale sets the lengths.
"""

import json
import os
import re
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import pytest
from onnx import parser

import convolt
from operators.node_cases import OPERATORS, cases
from operators.test_exported_forms import FUNCTIONS, LISTS, with_numbers

from . import models
from .test_limits import nested_branches

BUILD = Path(convolt.__file__).parents[2]
STRESS = os.environ.get("CONVOLT_STRESS") or BUILD / "stress"
RESIDENT_SLACK = 1 << 20

on_hosts = pytest.mark.parametrize("host", ["cpu", "reference"])
on_models = pytest.mark.parametrize("model", [models.classifier, models.detector])


@pytest.fixture
def stress(tmp_path):
    def run(trial, model, device, count, max_batch=1):
        path = tmp_path / "model.onnx"
        made = model()
        path.write_bytes(made if isinstance(made, bytes) else made.SerializeToString())
        command = [STRESS, trial, path, device, str(int(count)), str(max_batch)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=1800)
        assert result.returncode == 0, result.stderr
        print(result.stdout)
        return result.stdout

    return run


@pytest.fixture
def scale(request):
    return request.config.getoption("scale")


@on_hosts
@on_models
def test_each_allocation_may_fail(stress, model, host):
    assert int(stress("allocations", model, host, 1).split()[0]) > 50


def test_a_thread_needs_no_more_stack_than_is_stated(stress):
    """The deepest kernel could run within the deepest nesting, so the two are added."""
    page = (Path(__file__).parents[2] / "docs/reliability.md").read_text()
    stated = int(re.search(r"stack.*\| (\d+) KiB", page)[1]) << 10
    uses = [
        int(stress("stack", partial(models.with_stored_operands, case), "cpu", 1))
        for operator in ("LRN", "ReduceLogSumExp", "TopK", "GridSample", "Conv", "Softmax")
        for case in cases()[operator][:1]
    ]
    nested = int(stress("stack", partial(nested_branches, 32), "cpu", 1))
    assert max(uses) + nested < stated


@pytest.mark.parametrize("body", LISTS, ids=range(len(LISTS)))
def test_allocations_may_fail_in_sequences_and_scans(stress, body):
    stress("allocations", partial(with_numbers, body), "cpu", 3)


def test_allocations_may_fail_in_functions(stress):
    stress("allocations", partial(parser.parse_model, FUNCTIONS), "cpu", 1)


def test_allocations_may_fail_in_each_operator(stress):
    for operator in OPERATORS:
        for case in cases()[operator][:1]:
            print(case.name)
            stress("allocations", partial(models.with_stored_operands, case), "cpu", 1)


@pytest.fixture
def gpu(device):
    if not device.is_gpu or device.precision != "fp32":
        pytest.skip("for GPUs, in fp32")
    return device


def test_allocations_may_fail_on_a_gpu(stress, gpu):
    assert int(stress("allocations", models.tiny, gpu.name, 1).split()[0]) > 20


@on_hosts
@on_models
def test_threads_share_a_session(stress, model, host, scale):
    stress("threads", model, host, 100 * scale)


@on_models
def test_a_child_forked_at_any_moment_can_run(stress, model, scale):
    stress("forks", model, "cpu", 20 * scale)


@pytest.mark.parametrize("model", [models.tiny, models.classifier])
def test_threads_have_their_runs_merged(stress, model, scale):
    stress("merges", model, "cpu", 20 * scale, max_batch=6)


def test_a_gpu_merges_runs(stress, gpu):
    stress("merges", models.tiny, gpu.name, 3 if gpu.emulated else 100, max_batch=6)


def test_a_child_forked_among_merged_runs_can_run(stress):
    stress("merges-forks", models.classifier, "cpu", 3000, max_batch=4)


def test_allocations_may_fail_while_batches_are_planned(stress):
    stress("allocations", models.tiny, "cpu", 1, max_batch=3)


@on_hosts
def test_the_floating_point_mode_is_left_as_found(stress, host):
    stress("float-mode", models.classifier, host, 1)


def assert_flat(report):
    growth = json.loads(report)
    assert growth["heap_growth"] <= 4096  # the allocator may round a request differently
    assert growth["resident_growth"] <= RESIDENT_SLACK
    return growth


def test_a_million_runs_allocate_nothing(stress):
    assert assert_flat(stress("runs", models.tiny, "cpu", 1_000_000))["allocations"] == 0


def test_memory_is_flat_over_a_million_merged_runs(stress):
    assert_flat(stress("merges", models.tiny, "cpu", 1000, max_batch=6))


@on_models
def test_memory_is_flat_over_many_runs(stress, model, scale):
    assert_flat(stress("runs", model, "cpu", 10_000 * scale))


@on_models
def test_memory_is_flat_over_many_sizes(stress, model):
    assert_flat(stress("sizes", model, "cpu", 1000))


@on_models
def test_memory_is_flat_over_many_loads(stress, model, scale):
    assert_flat(stress("loads", model, "cpu", 1000 * scale))


@pytest.mark.parametrize(
    ("trial", "model", "on_card", "on_double"),
    [
        ("runs", models.tiny, 100_000, 2000),
        ("loads", models.tiny, 1000, 100),
        ("sizes", models.detector, 1000, 400),
    ],
)
def test_memory_is_flat_on_a_gpu(stress, gpu, scale, trial, model, on_card, on_double):
    """The double's device memory is the host's, so there this watches both."""
    count = (on_double if gpu.emulated else on_card) * scale
    # The warm-up, a tenth of the runs, has to meet every size.
    assert_flat(stress(trial, model, gpu.name, max(count, 400) if trial == "sizes" else count))


def test_a_gpu_session_may_be_shared(stress, gpu, scale):
    stress("threads", models.detector, gpu.name, (25 if gpu.emulated else 200) * scale)


def test_weights_are_never_in_memory_twice(stress):
    assert int(stress("peak", models.heavy, "cpu", 1)) < 1.25 * models.heavy().ByteSize()


def test_compiling_kernels_leaves_the_stack_limit_alone(monkeypatch, tmp_path):
    """NVRTC would lift it, and a child process started meanwhile would inherit that."""
    monkeypatch.setenv("CONVOLT_CUDA_DRIVER", str(BUILD / "double" / "libcuda.so"))
    monkeypatch.setenv("CONVOLT_MUSA_DRIVER", str(tmp_path / "absent"))
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path))
    if any("no usable NVRTC" in device.description for device in convolt.devices()):
        pytest.skip("NVRTC is not installed")
    limits = {resource.getrlimit(resource.RLIMIT_STACK)}
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(convolt.InferenceSession, models.tiny().SerializeToString(), "cuda")
        while wait([opening], timeout=0.001).not_done:
            limits.add(resource.getrlimit(resource.RLIMIT_STACK))
    opening.result()
    assert len(limits) == 1
