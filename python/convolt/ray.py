"""A predictor for Ray Data.

dataset.map_batches(
    convolt.ray.Predictor,
    fn_constructor_args=(ray.put(Path("resnet50.onnx").read_bytes()),),
    fn_constructor_kwargs={"columns": {"image": "bytes"}, "preprocess": convolt.IMAGENET},
    compute=ray.data.ActorPoolStrategy(size=8),
    num_gpus=1,
    batch_size=64,
)
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from convolt._errors import Error
from convolt._images import Preprocess
from convolt._session import InferenceSession, Precision

Batch = Mapping[str, NDArray[Any]]


class Predictor:
    """Runs a model on each batch, with one session for each actor.

    The result has a column for each output of the model, beside the columns that it did not read.
    The predictor keeps no state, so Ray can repeat the batches of an actor that dies.

    Args:
        model: A path that every node can read, the model's bytes, or `ray.put` of them.
        columns: The column that feeds each input. By default, the one with the input's name.
        device: By default, the GPU that Ray gave the actor, or else the CPU.
        precision: As for `InferenceSession`.
        threads: By default, as many as the CPUs that Ray gave the actor.
        preprocess: As for `InferenceSession`. A column may then hold pixels, paths or bytes.
    """

    def __init__(
        self,
        model: Any,
        *,
        columns: Mapping[str, str] | None = None,
        device: str | None = None,
        precision: Precision = "fp32",
        threads: int | None = None,
        preprocess: Preprocess | Mapping[str, Preprocess] | None = None,
    ) -> None:
        resources = _assigned_resources()
        self.session = InferenceSession(
            ray.get(model) if isinstance(model, ray.ObjectRef) else model,
            device or ("cuda" if resources.get("GPU") else "cpu"),
            precision,
            threads or max(int(resources.get("CPU", 1)), 1),
            preprocess=preprocess,
        )
        inputs = self.session.get_inputs()
        self._columns = {port.name: port.name for port in inputs} | dict(columns or {})
        self._output_names = [port.name for port in self.session.get_outputs()]
        sizes = (port.shape[0] for port in inputs if port.shape)
        self._fixed_rows = next((size for size in sizes if isinstance(size, int)), None)

    def __call__(self, batch: Batch) -> Batch:
        for name, column in self._columns.items():
            if column not in batch:
                raise Error(f"input {name!r} needs the column {column!r}; there are {list(batch)}")
        kept = {name: batch[name] for name in batch if name not in self._columns.values()}
        if clashes := kept.keys() & self._output_names:
            raise Error(f"the model's outputs would overwrite the columns {sorted(clashes)}")

        feeds = {name: batch[column] for name, column in self._columns.items()}
        count = len(next(iter(batch.values())))
        rows = self._fixed_rows or max(count, 1)
        parts = [self._run(feeds, start, rows) for start in range(0, count, rows)]
        return kept | {
            name: np.concatenate([part[index] for part in parts] or [np.empty(0)])[:count]
            for index, name in enumerate(self._output_names)
        }

    def _run(self, feeds: Batch, start: int, rows: int) -> list[NDArray[Any]]:
        feeds = {name: _take_rows(column, start, rows) for name, column in feeds.items()}
        outputs = self.session.run(None, feeds)
        for name, output in zip(self._output_names, outputs, strict=True):
            if output.shape[:1] != (rows,):
                raise Error(f"output {name!r} has shape {output.shape}, not one row for each input")
        return outputs


def _take_rows(column: NDArray[Any], start: int, rows: int) -> NDArray[Any]:
    """Past the end, the last row repeats: a model with a fixed batch size needs that."""
    if start + rows <= len(column):
        return column[start : start + rows]
    return column.take(range(start, start + rows), axis=0, mode="clip")


def _assigned_resources() -> Mapping[str, float]:
    in_actor = ray.is_initialized() and ray.get_runtime_context().get_actor_id()
    return dict(ray.get_runtime_context().get_assigned_resources()) if in_actor else {}
