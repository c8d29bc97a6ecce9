"""Python's search path, as it would be on another machine."""

import sys
from pathlib import Path


def paths_without_onnxruntime(scratch):
    """For PYTHONPATH, with `python -S`. Links in `scratch` stand for the folder that holds it."""
    paths = []
    for index, folder in enumerate(map(Path, sys.path)):
        if not (folder / "onnxruntime").is_dir():
            paths.append(str(folder))
            continue
        links = scratch / f"packages{index}"
        links.mkdir()
        for entry in folder.iterdir():
            if not entry.name.startswith("onnxruntime"):
                (links / entry.name).symlink_to(entry)
        paths.append(str(links))
    return paths
