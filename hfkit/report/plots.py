"""Rendering of plots as inline SVG."""

import io
import warnings
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.rcsetup import cycler

from hfkit.progress import escape_control_chars
from hfkit.results import Figure

# The largest heatmap dimensions that get tick labels, and values in the cells.
_MAX_LABELED_SIZE, _MAX_ANNOTATED_SIZE = 40, 14
_COLORS = ["#2563a8", "#d9730d", "#3d8b57", "#8c5bb0", "#777777"]
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser shapes the text, so every script works
    "svg.hashsalt": "hfkit",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=_COLORS),
}


def render_svg(figure: Figure) -> str:
    """Return the <svg> element of a figure of any kind except "text"."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        canvas = matplotlib.figure.Figure(figsize=(5.6, 3.2), layout="constrained")
        axes = canvas.add_subplot()
        axes.set(xlabel=figure.data.get("x_axis"), ylabel=figure.data.get("y_axis"))
        _PLOT_FUNCTIONS[figure.kind](axes, figure.data)
        buffer = io.StringIO()
        canvas.savefig(
            buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return buffer.getvalue()[buffer.getvalue().index("<svg") :]


def _format_tick_labels(names: list[str]) -> list[str]:
    return [escape_control_chars(name if len(name) <= 36 else "…" + name[-35:]) for name in names]


def _plot_bars(axes: Any, data: dict[str, Any]) -> None:
    positions = range(len(data["labels"]))
    axes.figure.set_figheight(0.7 + 0.32 * len(positions))
    axes.barh(positions, data["values"], height=0.6, alpha=0.55)
    for position, low, high in zip(positions, data["low"], data["high"], strict=True):
        if low is not None and high is not None:
            axes.plot([low, high], [position, position], color="black", marker="|", linewidth=1)
    axes.set_yticks(positions, _format_tick_labels(data["labels"]))
    axes.invert_yaxis()


def _plot_scatter(axes: Any, data: dict[str, Any]) -> None:
    axes.scatter(data["x"], data["y"], s=9, alpha=0.4, linewidths=0)


def _plot_curve(axes: Any, data: dict[str, Any]) -> None:
    for series in data["series"]:
        axes.plot(
            series["x"],
            series["y"],
            label=series["name"],
            marker="o" if len(series["x"]) < 20 else "",
            markersize=3,
        )
    axes.legend(frameon=False)


def _plot_heatmap(axes: Any, data: dict[str, Any]) -> None:
    values = np.array(data["values"])
    axes.figure.set_figheight(min(8, 1.6 + 0.3 * len(values)))
    axes.imshow(values, cmap="Blues", aspect="auto", interpolation="nearest")
    if max(values.shape) <= _MAX_LABELED_SIZE:
        axes.set_yticks(range(len(values)), _format_tick_labels(data["rows"]))
        axes.set_xticks(
            range(values.shape[1]), _format_tick_labels(data["columns"]), rotation=45, ha="right"
        )
    if max(values.shape) <= _MAX_ANNOTATED_SIZE:
        for (row, column), value in np.ndenumerate(values):
            color = "white" if value > values.min() + 0.6 * np.ptp(values) else "black"
            annotation = f"{value:,}" if values.dtype.kind == "i" else f"{value:.2f}"
            axes.text(column, row, annotation, ha="center", va="center", color=color, fontsize=8)


_PLOT_FUNCTIONS = {
    "bars": _plot_bars,
    "curve": _plot_curve,
    "scatter": _plot_scatter,
    "heatmap": _plot_heatmap,
}
