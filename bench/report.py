"""Results as Markdown, which reads well in a terminal too."""

from typing import Any

from . import floors
from .results import CONVOLT, Entry, Row, Table

_UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "MiB": 2**-20}


def _number(value: float | None, unit: str) -> str:
    if not value:
        return ""
    value *= _UNITS[unit]
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def grid(rows: list[dict[str, str]], aligned: bool = True) -> list[str]:
    """Leaves out the columns that are empty."""
    titles = dict.fromkeys(title for row in rows for title in row)
    columns = [[title, *(row.get(title, "") for row in rows)] for title in titles]
    padded = []
    for title, *cells in (column for column in columns if any(column[1:])):
        width = max(len(text) for text in [title, *cells]) if aligned else 0
        padded.append([text.ljust(width) for text in [title, "-" * max(width, 3), *cells]])
    return ["| " + " | ".join(line) + " |" for line in zip(*padded, strict=True)]


def listing(title: str, rows: list[dict[str, str]]) -> str:
    return "\n".join([f"### {title}", "", *grid(rows), ""])


def _error(entry: Entry | None) -> str:
    return "" if not entry or entry.error is None else f"{entry.error:.1e}"


def _cells(row: Row, engines: list[str], unit: str) -> dict[str, str]:
    cells = {"Case": row.name}
    for engine in engines:
        entry = row.entries.get(engine, Entry())
        cells[engine] = (_number(entry.value, unit) + " failed" * bool(entry.failure)).strip()
    return cells | {
        "Ratio": f"{row.ratio:.2f}x" if row.ratio else "",
        "Floor": _number(row.floor, unit),
        "Error": _error(row.own),
        "Peer's error": _error(row.best_peer),
        "Note": row.note,
    }


def markdown(table: Table, most_rows: int | None = None, aligned: bool = True) -> str:
    engines = list(dict.fromkeys([CONVOLT, *(name for row in table.rows for name in row.entries)]))
    lines = [f"### {table.title} ({table.unit})", ""]
    lines += [*grid([_cells(r, engines, table.unit) for r in table.rows[:most_rows]], aligned), ""]
    setting = [table.hardware, table.software, "" if table.seed is None else f"seed {table.seed}"]
    summary = [f"{'; '.join(filter(None, setting))}."] if any(setting) else []
    if table.ratios:
        summary.append(
            f"Geometric mean of {len(table.ratios)} ratios to the best peer: "
            f"**{table.mean_ratio:.2f}x**; the lowest is {min(table.ratios):.2f}x."
        )
    lines += [" ".join(summary), ""] if summary else []
    for row in table.rows:
        failed = {name: entry.failure for name, entry in row.entries.items() if entry.failure}
        lines += [f"- {row.name}, {name}: {' '.join(why.split())}" for name, why in failed.items()]
    return "\n".join(lines).rstrip() + "\n"


def profile(title: str, layers: list[dict[str, Any]], precision: str, hardware: str) -> str:
    """Layers that do the same work share a line. The costliest come first."""
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for layer in layers:
        key = (layer["operators"], layer["kernel"], tuple(layer["dims"]), layer["arithmetic"])
        groups.setdefault(key, []).append(layer)
    rows = []
    for group in sorted(groups.values(), key=lambda g: -sum(x["microseconds"] for x in g)):
        layer = group[0]
        seconds = max(sum(x["microseconds"] for x in group) / len(group) * 1e-6, 1e-9)
        work = (layer["arithmetic"], layer["bytes"], precision)
        rows.append(
            {
                "Operators": layer["operators"],
                "Kernel": layer["kernel"],
                "Result": "x".join(map(str, layer["dims"])),
                "Count": str(len(group)),
                "us each": _number(seconds, "us"),
                "Floor": _number(floors.of_kernel(*work), "us")
                if floors.apply_to(hardware)
                else "",
                "GFLOP/s": f"{layer['arithmetic'] / seconds / 1e9:.0f}",
                "GB/s": f"{layer['bytes'] / seconds / 1e9:.0f}",
            }
        )
    total = sum(layer["microseconds"] for layer in layers)
    return listing(f"{title}: {len(layers)} layers, {total:.0f} us", rows)
