"""What the tests share: building small models, the devices under test, and comparing results."""

from .compare import assert_close, relative_error, run_onnxruntime
from .devices import REFERENCE, Device
from .net import Net

__all__ = ["REFERENCE", "Device", "Net", "assert_close", "relative_error", "run_onnxruntime"]
