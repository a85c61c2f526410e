"""A report's parts, and the page that shows them. Every string in them is text, and never markup."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment

from riley.store import atomic_write

TEMPLATE = Path(__file__).with_name("page.html.jinja")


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
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    warnings: Sequence[str] = ()
    parts: Sequence[Table | Plot] = field(default_factory=list)


def write_page(path: Path, title: str, subtitle: str, sections: Sequence[Section]) -> None:
    template = Environment(autoescape=True, trim_blocks=True).from_string(TEMPLATE.read_text(encoding="utf-8"))
    with atomic_write(path) as file:
        file.write(template.render(title=title, subtitle=subtitle, sections=sections).encode(errors="replace"))
