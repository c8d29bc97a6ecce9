"""The Ray predictor, alone and on a cluster of two nodes that never leaves loopback."""

import importlib
import os
import signal
import sys
import tempfile
from unittest import mock

import numpy as np
import pytest
from onnx import TensorProto, helper

import convolt

from .common import DEMO, ROOT, SHAPES, difference, execute, identity, json_lines, small_model
from .samples import lay_out_files, samples

pytestmark = pytest.mark.xdist_group("ray")

LOCAL_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this binds Ray to loopback
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}


@pytest.fixture(scope="module")
def ray():
    scratch = tempfile.TemporaryDirectory()  # pytest's own paths are too long for sockets
    with scratch as folder, mock.patch.dict(os.environ, LOCAL_ONLY, RAY_TMPDIR=folder):
        module = pytest.importorskip("ray")
        importlib.import_module("convolt.ray")
        yield module


@pytest.fixture(scope="module")
def cluster(ray):
    from ray._private import node, ray_constants
    from ray.cluster_utils import Cluster

    assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it was bound to loopback"
    cluster = Cluster()
    try:
        # Even with the dashboard and usage reporting off, Ray starts a process that asks the
        # clouds' metadata servers where it is, and reports that reporting is off. Never start it.
        with mock.patch.object(node.Node, "start_api_server"):
            for _ in range(2):
                cluster.add_node(num_cpus=2, include_dashboard=False, node_ip_address="127.0.0.1")
        ray.init(address=cluster.address)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.mark.parametrize("rows", ["n", 1, 4])
def test_any_batch_fits_any_model(ray, rows):
    predictor = convolt.ray.Predictor(difference([rows, 4]), columns={"b": "other"})
    a = np.arange(24, dtype=np.float32).reshape(6, 4)
    result = predictor({"id": np.arange(6), "a": a, "other": np.ones_like(a)})
    assert list(result) == ["id", "less", "more"]
    np.testing.assert_array_equal(result["less"], a - 1)


def positions_of_nonzeros(rows):
    """Its output has a row for each find, on an axis that is named like the input's."""
    nodes = [
        helper.make_node("NonZero", ["x"], ["found"]),
        helper.make_node("Transpose", ["found"], ["listed"]),
        helper.make_node("Cast", ["listed"], ["y"], to=TensorProto.FLOAT),
    ]
    return small_model(nodes, {"x": [rows, 3]}, {"y": ["n", 2]})


@pytest.mark.parametrize("rows", ["n", 1, 2])
def test_one_row_s_finds_never_go_to_another(ray, rows):
    predictor = convolt.ray.Predictor(positions_of_nonzeros(rows))
    with pytest.raises(convolt.Error, match=r"not one row for each input.*ragged=\['y'\]"):
        predictor({"x": np.float32([[0, 0, 0], [1, 0, 1]])})


@pytest.mark.parametrize("rows", ["n", 1])
def test_ragged_outputs_are_kept_whole(ray, rows):
    predictor = convolt.ray.Predictor(positions_of_nonzeros(rows), ragged=["y"])
    cells = predictor({"x": np.float32([[0, 0, 0], [1, 0, 1], [0, 1, 0]])})["y"]
    assert [cell.tolist() for cell in cells] == [[], [[0, 0], [0, 2]], [[0, 1]]]


@pytest.mark.parametrize("rows", ["n", 1, 4])
def test_rows_that_a_model_mixes_run_alone(ray, rows):
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["most"]),
        helper.make_node("Div", ["x", "most"], ["y"]),
    ]
    predictor = convolt.ray.Predictor(small_model(nodes, {"x": [rows, 2]}, {"y": [rows, 2]}))
    x = np.arange(1, 13, dtype=np.float32).reshape(6, 2)
    np.testing.assert_allclose(predictor({"x": x})["y"], x / x[:, 1:], 1e-6)


def test_rows_that_stay_apart_run_together(ray):
    predictor = convolt.ray.Predictor(DEMO / "shapes.onnx", preprocess=convolt.Preprocess())
    core = predictor.session._session = mock.Mock(wraps=predictor.session._session)
    result = predictor({"image": np.array([str(DEMO / "images" / f"{s}.png") for s in SHAPES])})
    (scores,) = result.values()
    assert (scores.argmax(1).tolist(), core.run.call_count) == ([0, 1, 2, 3, 4], 1)


def test_wrong_columns_are_refused(ray):
    predictor = convolt.ray.Predictor(identity(["n"]))
    with pytest.raises(convolt.Error, match="needs the column 'x'"):
        predictor({"z": np.ones(2, np.float32)})
    with pytest.raises(convolt.Error, match=r"overwrite the columns \['y'\]"):
        predictor({"x": np.ones(2, np.float32), "y": np.ones(2)})


def test_every_row_comes_out_once_though_a_worker_is_killed(ray, cluster, tmp_path):
    killed = tmp_path / "killed"

    class Mortal(convolt.ray.Predictor):
        def __call__(self, batch):
            result = super().__call__(batch)
            if 100 in batch["id"] and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return result | {"node": [ray.get_runtime_context().get_node_id()] * len(batch["id"])}

    items = [{"id": i, "x": np.full(3, i, np.float32)} for i in range(240)]
    dataset = ray.data.from_items(items, override_num_blocks=12).map_batches(
        Mortal,
        fn_constructor_args=(ray.put(identity(["n", 3])),),
        compute=ray.data.ActorPoolStrategy(size=2),
        num_cpus=2,  # one on each node
        batch_size=8,
    )
    rows = dataset.take_all()
    assert killed.exists()
    assert sorted((row["id"], *row["y"]) for row in rows) == [(i, i, i, i) for i in range(240)]
    assert len({row["node"] for row in rows}) == 2


def test_the_example_labels_a_folder(cluster, tmp_path):
    words = [DEMO / "shapes.onnx", DEMO / "labels.txt", DEMO / "images", tmp_path]
    environment = os.environ | {"RAY_ADDRESS": cluster.address}
    execute(sys.executable, ROOT / "examples" / "label_folder.py", *words, env=environment)
    rows = [row for path in tmp_path.iterdir() for row in json_lines(path.read_text())]
    answers = sorted((os.path.basename(row["path"]), row["label"]) for row in rows)
    assert answers == [(f"{shape}.png", shape) for shape in SHAPES]


def test_the_sample_in_the_docs_builds_its_dataset(cluster, tmp_path, monkeypatch):
    """It asks for eight GPUs, so it is planned and not run."""
    lay_out_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {"model_bytes": (tmp_path / "resnet50.onnx").read_bytes()}
    (sample,) = (sample for sample in samples("python") if sample.uses_ray)
    sample.run(names)
    assert "Predictor" in repr(names["scores"])
