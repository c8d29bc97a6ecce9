"""Draws each table's ratios as a panel of bars."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

_BAR, _INK = "#2a78d6", "#52514e"


def draw(tables: dict[str, dict[str, float]], path: Path) -> None:
    """`tables` has each title's ratios, by the names of their cases."""
    heights = [len(ratios) + 1 for ratios in tables.values()]
    figure = Figure(
        figsize=(8, 0.25 * sum(heights) + 0.4 * len(tables) + 0.5), layout="constrained"
    )
    panels = figure.subplots(len(tables), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for (title, ratios), panel in zip(tables.items(), panels, strict=True):
        bars = panel.barh(list(ratios), list(ratios.values()), height=0.6, color=_BAR)
        panel.bar_label(bars, fmt="%.2fx", padding=3, color=_INK, fontsize=9)
        panel.axvline(1, color=_INK, linewidth=1, linestyle="--")
        panel.set_title(title, loc="left", fontsize=10)
        panel.invert_yaxis()
        panel.margins(x=0.1)
        panel.tick_params(length=0, labelsize=9)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[-1].set_xlabel(
        "Convolt's speed over the faster of cuDNN and torch.compile (dashed: equal)", color=_INK
    )
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "convolt"}):
        figure.savefig(path, metadata={"Date": None})
