"""The benchmark notices wrong results and failed engines, and its figures add up."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench import page, report, sweep
from bench.cases import batch_error, fill_batch
from bench.measure import judge
from bench.results import CONVOLT, Entry, Row, Table


def test_every_row_of_a_batch_is_checked():
    samples = np.arange(1.0, 7).reshape(3, 2)
    batch = fill_batch(samples, 8)
    assert batch_error([batch], [samples], 8) == 0
    assert batch_error([np.roll(batch, 4, 0)], [samples], 8) > 0.1
    batch[7, 1] = np.nan
    assert batch_error([batch], [samples], 8) == np.inf


def test_ratios_are_to_the_fastest_peer_that_was_right():
    peers = {"slow": Entry(9.0), "fast": Entry(4.0), "wrong": Entry(0.1, failure="wrong result")}
    rows = [
        Row("first", {CONVOLT: Entry(1.0), **peers}),
        Row("second", {CONVOLT: Entry(4.0), **peers}),
        Row("third", {CONVOLT: Entry(0.5, failure="wrong result"), **peers}),
    ]
    text = report.markdown(Table("Title", "ms", rows))
    assert "2 ratios to the best peer: **2.00x**; the lowest is 1.00x" in text
    assert "- third, Convolt: wrong result" in text


def test_the_sweep_depends_on_its_seed_alone():
    first, again, other = (sweep.draw(seed, 6, sweep.CPU_LIMITS) for seed in (1, 1, 2))
    assert first == again != other
    assert {case.batch for case in first} == {1, 3, 17, 256}
    assert {(3, 8, 8), (3, 2160, 3840)} <= {case.model.shapes[0] for case in first}
    assert {case.quantization for case in first} == {"", "int8"}
    assert {case.route for case in first} == set(sweep.CPU_LIMITS.routes)


def test_it_measures_a_model_and_catches_a_wrong_result(tmp_path):
    pytest.importorskip("torchvision")

    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "bench", *map(str, arguments)],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"CONVOLT_BENCH_CACHE": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    saved = tmp_path / "results.json"
    options = ["--threads=1", "--rounds=1", "--batch=2", "--peers=onnxruntime"]
    done = run("cpu", "squeezenet1_1", *options, "--json", saved)
    assert done.returncode == 0, done.stdout + done.stderr
    entries = json.loads(saved.read_text())[0]["rows"][0]["entries"]
    assert list(entries) == ["Convolt", "ONNX Runtime"]
    assert all(entry["value"] > 0 and entry["error"] < 1e-5 for entry in entries.values())
    assert run("report", saved).stdout == done.stdout

    (truth,) = tmp_path.glob("*/squeezenet1_1/outputs.npz")
    np.savez(truth, np.load(truth)["arr_0"] * 1.001)
    done = run("alone", "squeezenet1_1", "--batch=2", "--device=cpu")
    assert done.returncode == 1
    assert "wrong result" in done.stdout


@pytest.mark.parametrize(
    ("own", "peer", "is_right"),
    [
        (1.4e-3, 1e-3, True),
        (1.6e-3, 1e-3, False),
        (9e-5, 1e-6, True),
        (2e-4, 1e-6, False),
        (float("inf"), 0.1, False),
        # The peer is wrong, and the slower one sets the bound.
        (0.02, 0.9, True),
        (0.04, 0.9, False),
    ],
)
def test_the_bound_is_the_fastest_right_peers_error(own, peer, is_right):
    entries = {CONVOLT: Entry(1, own), "fast": Entry(2, peer), "slow": Entry(3, 0.02)}
    judge(entries, None, "fp16")
    assert ("wrong result" not in entries[CONVOLT].failure) == is_right


@pytest.mark.parametrize(("own", "is_right"), [(5e-4, True), (1e-3, False)])
def test_a_single_operator_may_only_round_its_result(own, is_right):
    entries = {CONVOLT: Entry(1, own), "PyTorch": Entry(2)}
    judge(entries, None, "fp16")
    assert (not entries[CONVOLT].failure) == is_right


def test_the_page_takes_a_table_and_keeps_the_others(tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "docs").mkdir()
    for name in ("README.md", "docs/performance.md"):
        shutil.copy(page.ROOT / name, tmp_path / name)
    before = (tmp_path / "docs/performance.md").read_text()
    list(page.update([], root=tmp_path))
    assert (tmp_path / "docs/performance.md").read_text() == before
    assert (tmp_path / "README.md").read_text() == (page.ROOT / "README.md").read_text()

    def table(batch, own):
        row = Row("newcomer", {CONVOLT: own, "peer": Entry(0.007)})
        return Table(f"GPU, classifiers, fp16, batch {batch}", "ms", [row], "Card", "Convolt 9.1")

    tables = [table(1, Entry(0.001)), table(64, Entry(failure="wrong")), table(5, Entry(0.001))]
    outcomes = list(page.update(tables, root=tmp_path))
    assert ["left out" in outcome for outcome in outcomes] == [False, True, True]
    after = (tmp_path / "docs/performance.md").read_text()
    untouched = "### GPU, classifiers, fp16, batch 64"
    assert after.partition(untouched)[2] == before.partition(untouched)[2] != ""
    assert after.count("newcomer") == 1
    for text in (after, (tmp_path / "README.md").read_text()):
        assert "| Card | 9.1 | peer | 7.00x | 7.00x |" in text
    assert "newcomer" in (tmp_path / "docs/gpu.svg").read_text()
