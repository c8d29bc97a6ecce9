"""Starts the convolt command, which a wheel keeps beside the library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    os.execv(Path(__file__).with_name("bin") / "convolt", ["convolt", *sys.argv[1:]])


if __name__ == "__main__":
    main()
