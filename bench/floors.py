"""The least time that an H100 SXM could take, from its measured ceilings."""

from .cases import Case

_BYTES_PER_SECOND = 3.01e12
_OPERATIONS_PER_SECOND = {"fp16": 746e12, "fp32": 746e12 / 6}  # fp32 as three TF32 products
_SECONDS_PER_STEP = 0.83e-6  # a dependent launch inside a graph
_VALUE_BYTES = {"fp16": 2, "fp32": 4}


def apply_to(hardware: str) -> bool:
    return "H100" in hardware


def of_kernel(operations: float, traffic: float, precision: str) -> float:
    return max(operations / _OPERATIONS_PER_SECOND[precision], traffic / _BYTES_PER_SECOND)


def of_model(case: Case, precision: str) -> float:
    """If each layer is one kernel that reads and writes device memory once."""
    total = 0.0
    for operations, moved, weights in case.layers():
        traffic = (moved * case.batch + weights) * _VALUE_BYTES[precision]
        total += max(of_kernel(operations * case.batch, traffic, precision), _SECONDS_PER_STEP)
    return total
