"""Measurements, as they are kept in JSON."""

import contextlib
import importlib.metadata
import json
import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

CONVOLT = "Convolt"

PRECISIONS = ["fp32", "fp16", "bf16"]


@dataclass
class Entry:
    """One engine's result. Smaller values are better."""

    value: float | None = None
    error: float | None = None
    failure: str = ""


@dataclass
class Row:
    name: str
    entries: dict[str, Entry] = field(default_factory=dict)
    floor: float | None = None
    note: str = ""

    @property
    def own(self) -> Entry:
        return self.entries[CONVOLT]

    @property
    def best_peer(self) -> Entry | None:
        peers = [e for name, e in self.entries.items() if name != CONVOLT and not e.failure]
        return min(peers, key=lambda entry: entry.value or math.inf, default=None)

    @property
    def ratio(self) -> float | None:
        peer = self.best_peer
        if self.own.failure or not self.own.value or not peer or not peer.value:
            return None
        return peer.value / self.own.value


@dataclass
class Table:
    title: str
    unit: str  # "ms", "us" or "MiB"; values are in seconds or bytes
    rows: list[Row]
    hardware: str = ""
    software: str = ""
    seed: int | None = None  # of a sweep, whose worst rows come first

    @property
    def ratios(self) -> list[float]:
        return [row.ratio for row in self.rows if row.ratio]

    @property
    def mean_ratio(self) -> float:
        return statistics.geometric_mean(self.ratios)


def versions(*peers: str) -> str:
    """Of Convolt, and of those packages that are installed."""
    found = [f"{CONVOLT} {importlib.import_module('convolt').__version__}"]
    for package in peers:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{package} {importlib.metadata.version(package)}")
    return ", ".join(found)


def save(tables: list[Table], path: Path) -> None:
    path.write_text(json.dumps([asdict(table) for table in tables], indent=1) + "\n")


def load(path: Path) -> list[Table]:
    tables = json.loads(path.read_text())
    for table in tables:
        for row in table["rows"]:
            row["entries"] = {name: Entry(**entry) for name, entry in row["entries"].items()}
        table["rows"] = [Row(**row) for row in table["rows"]]
    return [Table(**table) for table in tables]
