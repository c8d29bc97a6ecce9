"""Draws each table's ratios as a panel of bars."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .results import Table

_BAR, _INK = "#2a78d6", "#52514e"


def draw(tables: list[Table], path: Path) -> None:
    tables = [table for table in tables if table.ratios]
    heights = [len(table.ratios) + 1 for table in tables]
    figure = Figure(
        figsize=(8, 0.25 * sum(heights) + 0.4 * len(tables) + 0.5), layout="constrained"
    )
    panels = figure.subplots(len(tables), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for table, panel in zip(tables, panels, strict=True):
        names = [row.name for row in table.rows if row.ratio]
        bars = panel.barh(names, table.ratios, height=0.6, color=_BAR)
        panel.bar_label(bars, fmt="%.2fx", padding=3, color=_INK, fontsize=9)
        panel.axvline(1, color=_INK, linewidth=1, linestyle="--")
        title = f"{table.title}: {table.mean_ratio:.2f}x in the geometric mean"
        panel.set_title(title, loc="left", fontsize=10)
        panel.invert_yaxis()
        panel.margins(x=0.1)
        panel.tick_params(length=0, labelsize=9)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[-1].set_xlabel("Convolt's speed over the fastest peer's (dashed: equal)", color=_INK)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "convolt"}):
        figure.savefig(path, metadata={"Date": None})
