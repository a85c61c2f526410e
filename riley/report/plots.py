"""Plots of a few kinds, each as a row of panels that wraps."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from riley.report.page import Plot

COLUMNS = 4
# Okabe and Ito's, which colour-blind readers can tell apart, and then a few more.
COLOURS = ("#e69f00", "#cc79a7", "#009e73", "#56b4e9", "#6a3d9a", "#0072b2", "#d55e00", "#333333", "#999933", "#999999")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names are text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
}


def lines(
    caption: str, x: Sequence[float], panels: Mapping[str, Mapping[str, ArrayLike]], labels: tuple[str, str]
) -> Plot:
    with _panels(panels) as (figure, axes):
        for axis, series in zip(axes, panels.values(), strict=True):
            for name, values in series.items():
                axis.plot(x, values, marker="o", markersize=3, label=name)
        figure.supxlabel(labels[0])
        figure.supylabel(labels[1])
        return _finished(caption, figure, legend=True)


def scatter(caption: str, panels: Mapping[str, NDArray], labels: NDArray, names: Sequence[str]) -> Plot:
    """Each panel has a point for each label, which indexes `names`."""
    with _panels(panels) as (figure, axes):
        for axis, points in zip(axes, panels.values(), strict=True):
            for number, name in enumerate(names):
                axis.scatter(*points[labels == number].T, s=7, alpha=0.7, linewidths=0, label=name)
            axis.set(xticks=[], yticks=[])
        return _finished(caption, figure, legend=True)


def heatmaps(caption: str, panels: Mapping[str, NDArray], names: Sequence[str]) -> Plot:
    """Square matrices of shares, from 0 to 1."""
    with _panels(panels) as (figure, axes):
        for axis, shares in zip(axes, panels.values(), strict=True):
            axis.imshow(shares, vmin=0, vmax=1, cmap="Blues")
            axis.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor")
            axis.set_yticks(range(len(names)), names)
            axis.tick_params(labelbottom=True)
            for (row, column), share in np.ndenumerate(shares):
                colour = "white" if share > 0.55 else "black"
                axis.text(column, row, f"{100 * share:.0f}", ha="center", va="center", color=colour, size=7)
        return _finished(caption, figure, legend=False)


@contextmanager
def _panels(titles: Mapping[str, Any]) -> Iterator[tuple[Figure, list[Any]]]:
    columns = min(COLUMNS, len(titles))
    rows = -(-len(titles) // columns)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(2.6 * columns + 1.6, 2.8 * rows + 0.3), layout="constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).flat)
        for axis, title in zip(axes, titles, strict=False):
            axis.set_title(title)
        for spare in axes[len(titles) :]:
            spare.remove()
        yield figure, axes[: len(titles)]


def _finished(caption: str, figure: Figure, legend: bool) -> Plot:
    if legend:
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside right upper", markerscale=2, frameon=False
        )
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return Plot(caption, base64.b64encode(image.getvalue()).decode())
