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

from riley.report.page import COLOURS, Plot

COLUMNS = 4
PANEL_WIDTH, WIDE = 2.6, 6.5  # inches
MAX_NUMBERED = 12
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names are text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
}


def lines(
    caption: str,
    x: Sequence[float],
    panels: Mapping[str, Mapping[str, ArrayLike]],
    labels: tuple[str, str],
    marks: Sequence[float] = (),
) -> Plot:
    with _panels(panels, width=max(PANEL_WIDTH, WIDE / len(panels))) as (figure, axes):
        for axis, series in zip(axes, panels.values(), strict=True):
            for name, values in series.items():
                axis.plot(x, values, marker="o", markersize=3 if len(x) < 50 else 0, label=name)
            for mark in marks:
                axis.axvline(mark, color="grey", linestyle="--", linewidth=1)
        figure.supxlabel(labels[0])
        figure.supylabel(labels[1])
        return finished(caption, figure, legend=True)


def scatter(caption: str, panels: Mapping[str, NDArray], labels: NDArray, names: Sequence[str]) -> Plot:
    """Each panel has a point for each label, which indexes `names`."""
    with _panels(panels, *((WIDE, 5) if len(panels) == 1 else ())) as (figure, axes):
        for axis, points in zip(axes, panels.values(), strict=True):
            for number, name in enumerate(names):
                axis.scatter(*points[labels == number].T, s=7, alpha=0.7, linewidths=0, label=name)
            axis.set(xticks=[], yticks=[])
        return finished(caption, figure, legend=True)


def bars(caption: str, names: Sequence[str], series: Mapping[str, ArrayLike], label: str, errors: Any = None) -> Plot:
    """A row for each name. `errors` go with the first series: how far below it, and how far above."""
    with _panels({"": None}, WIDE, max(2.8, 0.16 * len(names) * (len(series) + 0.4))) as (figure, [axis]):
        height = 0.8 / len(series)
        for number, (name, values) in enumerate(series.items()):
            places = np.arange(len(names)) + (number + 0.5) * height - 0.4
            axis.barh(places, values, height, label=name, xerr=None if number else errors, error_kw={"lw": 0.8})
        axis.set_yticks(range(len(names)), names)
        axis.set(xlabel=label, ylim=(len(names) - 0.4, -0.6))
        return finished(caption, figure, legend=len(series) > 1)


def word_map(caption: str, points: NDArray, words: Sequence[str], values: Sequence[float]) -> Plot:
    """Red for the lowest values, blue for the highest, and grey for none."""
    with _panels({"": None}, 9.5, 7.5) as (figure, [axis]):
        colours = matplotlib.colormaps["coolwarm_r"].with_extremes(bad="#999999")
        axis.scatter(*points.T, c=values, cmap=colours, plotnonfinite=True, s=30)
        for word, point in zip(words, points, strict=True):
            axis.annotate(word, point, (4, -2), textcoords="offset points", size=6.5)
        axis.set(xticks=[], yticks=[])
        return finished(caption, figure, legend=False)


def heatmaps(caption: str, panels: Mapping[str, NDArray], names: Sequence[str]) -> Plot:
    """Square matrices of shares, from 0 to 1."""
    with _panels(panels) as (figure, axes):
        for axis, shares in zip(axes, panels.values(), strict=True):
            axis.imshow(shares, vmin=0, vmax=1, cmap="Blues")
            ticks = range(0, len(names), -(-len(names) // MAX_NUMBERED))
            axis.set_xticks(ticks, names[:: ticks.step], rotation=60, ha="right", rotation_mode="anchor")
            axis.set_yticks(ticks, names[:: ticks.step])
            axis.tick_params(labelbottom=True)
            for (row, column), share in np.ndenumerate(shares) if len(names) <= MAX_NUMBERED else ():
                colour = "white" if share > 0.55 else "black"
                axis.text(column, row, f"{100 * share:.0f}", ha="center", va="center", color=colour, size=7)
        return finished(caption, figure, legend=False)


@contextmanager
def _panels(
    titles: Mapping[str, Any], width: float = PANEL_WIDTH, height: float = 2.8
) -> Iterator[tuple[Figure, list[Any]]]:
    columns = min(COLUMNS, len(titles))
    rows = -(-len(titles) // columns)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(width * columns + 1.6, height * rows + 0.3), layout="constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).flat)
        for axis, title in zip(axes, titles, strict=False):
            axis.set_title(title)
        for spare in axes[len(titles) :]:
            spare.remove()
        yield figure, axes[: len(titles)]


def finished(caption: str, figure: Figure, legend: bool) -> Plot:
    if legend:
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside right upper", markerscale=2, frameon=False
        )
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return Plot(caption, base64.b64encode(image.getvalue()).decode())
