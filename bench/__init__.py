"""Checks Convolt's results, then times it beside other engines. Run `python -m bench --help`."""

import os

# Some packages report to their makers, or fetch files, unless told not to.
os.environ.update(ORT_DISABLE_TELEMETRY="1", YOLO_OFFLINE="true")
