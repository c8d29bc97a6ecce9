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

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, cast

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
    Rows run together only where the graph proves that each one's results are its own.

    Args:
        model: A path that every node can read, the model's bytes, or `ray.put` of them.
        columns: The column that feeds each input. By default, the one with the input's name.
        device: By default, the GPU that Ray gave the actor, or else the CPU.
        precision: As for `InferenceSession`.
        threads: By default, as many as the CPUs that Ray gave the actor.
        preprocess: As for `InferenceSession`. A column may then hold pixels, paths or bytes.
        ragged: Outputs that have no batch axis, such as a list of detections. Each row then runs
            alone, and its cell holds the whole output.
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
        ragged: Collection[str] = (),
    ) -> None:
        resources = _assigned_resources()
        self.session = InferenceSession(
            ray.get(model) if isinstance(model, ray.ObjectRef) else model,
            device or ("cuda" if resources.get("GPU") else "cpu"),
            precision,
            threads or max(int(resources.get("CPU", 1)), 1),
            preprocess=preprocess and _with_one_decoder(preprocess),
            open_batch=True,
        )
        inputs = self.session.get_inputs()
        self._columns = {port.name: port.name for port in inputs} | dict(columns or {})
        self._output_names = [port.name for port in self.session.get_outputs()]
        sizes = (port.shape[0] for port in inputs if port.shape)
        self._fixed_rows = next((size for size in sizes if isinstance(size, int)), None)
        if self._fixed_rows == 1 and self._opens_batch():
            self._fixed_rows = None
        self._ragged = set(ragged)
        if unknown := self._ragged.difference(self._output_names):
            raise Error(f"the model has no outputs {sorted(unknown)}; it has {self._output_names}")
        if self._ragged and self._fixed_rows not in (None, 1):
            raise Error(f"ragged outputs need a batch of one row, not {self._fixed_rows}")
        self._rows_stay_apart = not self._ragged  # until a batch cannot be proved to keep them so

    def _opens_batch(self) -> bool:
        shapes = tuple((2, *port.shape[1:]) for port in self.session.get_inputs())
        try:
            return self.session._session.keeps_rows(cast(Any, shapes))
        except (Error, TypeError):  # it takes one row only, or has open sizes
            return False

    def __call__(self, batch: Batch) -> Batch:
        for name, column in self._columns.items():
            if column not in batch:
                raise Error(f"input {name!r} needs the column {column!r}; there are {list(batch)}")
        kept = {name: batch[name] for name in batch if name not in self._columns.values()}
        if clashes := kept.keys() & self._output_names:
            raise Error(f"the model's outputs would overwrite the columns {sorted(clashes)}")

        feeds = {name: batch[column] for name, column in self._columns.items()}
        count = len(next(iter(batch.values())))
        step = self._fixed_rows or max(count, 1)
        parts = []
        for start in range(0, count, step):
            parts += self._run_rows(feeds, range(start, min(start + step, count)))
        return kept | {
            name: np.concatenate([part[index] for part in parts] or [np.empty(0)])
            for index, name in enumerate(self._output_names)
        }

    def _run_rows(self, columns: Batch, rows: range) -> list[list[NDArray[Any]]]:
        """The outputs of each run that it takes."""
        if len(rows) > 1 and not self._rows_stay_apart:
            return [self._run_rows(columns, range(row, row + 1))[0] for row in rows]
        size = self._fixed_rows or len(rows)
        taken = {name: _take_rows(column, rows, size) for name, column in columns.items()}
        feeds = self.session._prepare(taken, None)
        shapes = tuple(feeds[name].shape for name in self.session._input_names)
        if len(rows) > 1 and not self.session._session.keeps_rows(shapes):
            self._rows_stay_apart = False
            return self._run_rows(columns, rows)
        outputs = self.session._session.run(None, feeds, None, False, None)
        named = zip(self._output_names, outputs, strict=True)
        return [[self._cells(name, output, size)[: len(rows)] for name, output in named]]

    def _cells(self, name: str, output: NDArray[Any], size: int) -> NDArray[Any]:
        if name in self._ragged:
            return np.fromiter([output], object)
        if output.shape[:1] != (size,):
            raise Error(
                f"output {name!r} has shape {output.shape}, not one row for each input; "
                f"to keep it whole, give ragged=[{name!r}]"
            )
        return output


def _with_one_decoder(options: Any) -> Any:
    """Timing can decide the size of Ray's batches, which therefore must not choose the decoder."""
    if isinstance(options, Mapping):
        return {name: _with_one_decoder(each) for name, each in options.items()}
    return (
        dataclasses.replace(options, decoder="hardware") if options.decoder == "auto" else options
    )


def _take_rows(column: NDArray[Any], rows: range, size: int) -> NDArray[Any]:
    """The last row repeats to fill a model's fixed batch."""
    taken = column[rows.start : rows.stop]
    return taken if len(rows) == size else taken.take(range(size), axis=0, mode="clip")


def _assigned_resources() -> Mapping[str, float]:
    in_actor = ray.is_initialized() and ray.get_runtime_context().get_actor_id()
    return dict(ray.get_runtime_context().get_assigned_resources()) if in_actor else {}
