"""Writes results into the performance page, which is the only place that keeps them.

A table replaces the section that has its title for a heading, and other sections stay as they are.
The summaries and the chart are then made from what the page holds.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import report
from .results import Table

ROOT = Path(__file__).parents[1]

_SWEEP_ROWS = 6
_CHARTED = [
    "GPU, classifiers, fp16, batch 1",
    "GPU, classifiers, fp16, batch 64",
    "GPU, transformers, U-Nets and detectors, fp16",
]
_IN_README = [
    *_CHARTED,
    "GPU, int8",
    "CPU, CNNs, fp32, batch 1, 1 thread",
    "CPU, transformers and a 3D U-Net, fp32, batch 1, 1 thread",
    "CPU, classifiers and detectors, int8, batch 1, 1 thread",
]
_SECTION = re.compile(r"^### (.+) \(\w+\)\n(?:(?!#).*\n)*", re.MULTILINE)
_VERDICT = re.compile(
    r"^(?P<hardware>[^,;\n]+).*; Convolt (?P<version>[\d.]*\d)"
    r".*\*\*(?P<mean>.+)\*\*; the lowest is (?P<lowest>.+)\.$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Section:
    """What the page says of a table that has peers."""

    title: str
    heading: str
    peers: list[str]
    ratios: dict[str, float]
    mean: str
    lowest: str
    hardware: str
    version: str

    def summary(self, page: str) -> dict[str, str]:
        anchor = re.sub(r"[^\w\- ]", "", self.heading.lower()).replace(" ", "-")
        return {
            "Table": f"[{self.title}]({page}#{anchor})",
            "On": self.hardware,
            "Version": self.version,
            "Beside": ", ".join(self.peers),
            "Mean": self.mean,
            "Lowest": self.lowest,
        }


def _read_sections(text: str) -> Iterator[Section]:
    for match in _SECTION.finditer(text):
        lines = match[0].splitlines()
        grid = [[cell.strip() for cell in x.split("|")[1:-1]] for x in lines if x.startswith("|")]
        if verdict := _VERDICT.search(match[0]):
            ratio = grid[0].index("Ratio")
            ratios = {row[0]: float(row[ratio][:-1]) for row in grid[2:] if row[ratio]}
            yield Section(match[1], lines[0][4:], grid[0][2:ratio], ratios, **verdict.groupdict())


def _with_summary(text: str, heading: str, rows: list[dict[str, str]]) -> str:
    """Replaces the first table under the heading."""
    table = re.compile(r"(^\|.*\n)+", re.MULTILINE)
    start = text.index(heading)
    grid = "\n".join(report.grid(rows, aligned=False)) + "\n"
    return text[:start] + table.sub(lambda _: grid, text[start:], count=1)


def _with_table(text: str, table: Table, anyway: bool) -> tuple[str, str]:
    """The new text, and what became of the table."""
    old = next((match for match in _SECTION.finditer(text) if match[1] == table.title), None)
    if not old:
        return text, "left out, since the page has no such heading"
    lacking = (r for r in table.rows if r.own.failure or (len(r.entries) > 1 and not r.ratio))
    if (failed := "; ".join(row.name for row in lacking)) and not anyway:
        return text, f"left out, since these cases failed: {failed}"
    new = report.markdown(table, None if table.seed is None else _SWEEP_ROWS, aligned=False)
    after = text[old.end() :]
    return text[: old.start()] + new + "\n" * bool(after) + after, "written"


def update(tables: list[Table], anyway: bool = False, root: Path = ROOT) -> Iterator[str]:
    from . import chart

    page, readme = root / "docs/performance.md", root / "README.md"
    text = page.read_text()
    for table in tables:
        text, outcome = _with_table(text, table, anyway)
        yield f"{table.title}: {outcome}"
    sections = {section.title: section for section in _read_sections(text)}
    page.write_text(_with_summary(text, "## Summary", [s.summary("") for s in sections.values()]))
    headlines = [sections[t].summary("docs/performance.md") for t in _IN_README if t in sections]
    readme.write_text(_with_summary(readme.read_text(), "## Speed", headlines))
    charted = (sections[title] for title in _CHARTED if title in sections)
    panels = {f"{s.title}: {s.mean} ({s.hardware}, Convolt {s.version})": s.ratios for s in charted}
    chart.draw(panels, root / "docs/gpu.svg")
