"""Settings. One that would change results is honoured or refused; the others have no effect."""

import enum
import warnings
from dataclasses import dataclass, field
from typing import Any, NoReturn

from convolt._errors import InvalidArgument, Unsupported


class GraphOptimizationLevel(enum.IntEnum):
    """Has no effect. Use the "reference" device to run a graph as it was read."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Has no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidArgument(f"no configuration entry {key!r} was added")
    return entries[key]


def _refuse_weights(setting: str) -> NoReturn:
    raise Unsupported(
        f"{setting} is not supported: save the weights in the model or beside it, or list them "
        "among its inputs and feed them"
    )


@dataclass
class SessionOptions:
    """`intra_op_num_threads` and free-dimension overrides are read when a session is made."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    # By name, and whether that is a denotation.
    _sizes: dict[tuple[str, bool], int] = field(default_factory=dict, init=False, repr=False)

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        """Fixes the size of the inputs' dynamic axes that have this name."""
        self._sizes[dim_name, False] = dim_value

    def add_free_dimension_override_by_denotation(self, denotation: str, dim_value: int) -> None:
        """Fixes the size of the inputs' dynamic axes that have this denotation."""
        self._sizes[denotation, True] = dim_value

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key == "session.model_external_initializers_file_folder_path":
            _refuse_weights(key)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def has_providers(self) -> bool:
        return False

    def add_initializer(self, name: str, ort_value: Any) -> NoReturn:
        _refuse_weights("add_initializer")

    def add_external_initializers(self, names: Any, ort_values: Any) -> NoReturn:
        _refuse_weights("add_external_initializers")

    def add_external_initializers_from_files_in_memory(self, *files: Any) -> NoReturn:
        _refuse_weights("add_external_initializers_from_files_in_memory")

    def register_custom_ops_library(self, library_name: str) -> NoReturn:
        raise Unsupported(f"Convolt cannot run the custom operators of {library_name}")

    def _warn_of_unwritten_files(self) -> None:
        if self.optimized_model_filepath:
            message = f"Convolt does not write the optimized model {self.optimized_model_filepath}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        if self.enable_profiling:
            message = "Convolt writes no profile file: call the session's profile()"
            warnings.warn(message, RuntimeWarning, stacklevel=3)


class RunOptions:
    """Setting `terminate`, from any thread, stops the runs that were given these options."""

    log_severity_level = 2
    log_verbosity_level = 0
    logid = ""
    only_execute_path_to_fetches = False

    def __init__(self) -> None:
        self._stop = bytearray(1)  # the library reads it during a run
        self._entries: dict[str, str] = {}

    @property
    def terminate(self) -> bool:
        return bool(self._stop[0])

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop[0] = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        _refuse_weights("add_active_adapter")


def _without_effect(*arguments: Any, **keywords: Any) -> None:
    """Has no effect: Convolt logs nothing, reports to no one, and finds its own libraries."""


set_default_logger_severity = set_default_logger_verbosity = _without_effect
disable_telemetry_events = enable_telemetry_events = preload_dlls = _without_effect
