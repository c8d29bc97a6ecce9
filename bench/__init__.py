"""Checks Convolt's results, then times it beside other engines. Run `python -m bench --help`."""

import os

# ONNX Runtime's wheel reports to its makers unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
