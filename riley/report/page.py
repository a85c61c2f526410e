"""A report's parts, and the page that shows them. Every string in them is text, and never markup."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from jinja2 import Environment

from riley.store import atomic_write

TEMPLATE = Path(__file__).with_name("page.html.jinja")
# Okabe and Ito's, which colour-blind readers can tell apart, and then a few more.
COLOURS = (
    *("#e69f00", "#cc79a7", "#009e73", "#56b4e9", "#6a3d9a", "#0072b2", "#d55e00", "#333333"),
    *("#999933", "#f0e442", "#e3001b", "#00e5c9"),
)


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # in small print beneath it
    strong: bool = False


@dataclass(frozen=True)
class Table:
    """Each row's first cell is its heading. A row of one cell heads the rows after it."""

    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    prose: bool = False
    folded: bool = False


@dataclass(frozen=True)
class Plot:
    caption: str
    png_base64: str


@dataclass(frozen=True)
class Span:
    text: str
    colour: str  # behind it
    note: str = ""  # under the pointer


@dataclass(frozen=True)
class Passage:
    caption: str
    spans: Sequence[Span]
    key: Sequence[Span]


Part: TypeAlias = Table | Plot | Passage


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    warnings: Sequence[str] = ()
    parts: Sequence[Part] = field(default_factory=list)


def write_page(path: Path, title: str, subtitle: str, sections: Sequence[Section], caution: str = "") -> None:
    template = Environment(autoescape=True, trim_blocks=True).from_string(TEMPLATE.read_text(encoding="utf-8"))
    with atomic_write(path) as file:
        file.write(
            template.render(title=title, subtitle=subtitle, sections=sections, caution=caution).encode(errors="replace")
        )


def number(value: float, percent: bool = False, signed: bool = False) -> str:
    if math.isnan(value):
        return "n/a"
    rounded = round(100 * value, 1) if percent else round(value, 2)
    return f"{rounded + 0.0:{'+' if signed else ''}.{1 if percent else 2}f}"  # adding 0.0 turns -0.0 into 0.0
