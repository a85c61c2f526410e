"""The texts to map, and their chunks."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from riley.data.files import Row, read_rows
from riley.errors import RileyError, located, quote, suggest
from riley.messages import check_unicode
from riley.text import chunks, folded

CHUNK_CHARACTERS = 300
MAX_GROUPS = 50
MAX_CHUNKS = 500_000


@dataclass(frozen=True)
class Text:
    text: str
    group: str = ""
    subject: str | None = None  # who wrote it; without one, each text stands alone


@dataclass(frozen=True)
class Chunks:
    """A unit is one subject in one group. Tests compare units, since a subject's chunks are not independent."""

    texts: list[str]
    rows: NDArray  # of each chunk: its text's index
    units: NDArray  # of each chunk
    unit_groups: NDArray
    unit_subjects: NDArray
    groups: list[str]
    empty: int  # texts that were left out

    @property
    def chunk_groups(self) -> NDArray:
        return self.unit_groups[self.units]

    def check_comparable(self) -> None:
        if len(self.groups) < 2:
            raise RileyError(f"there is only one group, {quote(self.groups[0])}; a comparison needs two")
        if len(self.groups) > MAX_GROUPS:
            raise RileyError(
                f"there are {len(self.groups)} groups, and the limit is {MAX_GROUPS}; is it the right column?"
            )
        if lonely := [self.groups[group] for group, count in Counter(self.unit_groups.tolist()).items() if count < 2]:
            raise RileyError(f"group {quote(lonely[0])} has only one subject, and a test needs at least two")


def read_texts(
    path: str | Path, text: str = "text", group: str | None = None, subject: str | None = None
) -> list[Text]:
    """From the columns, or fields, with these names."""
    rows = read_rows(Path(path).expanduser(), (text,), list(filter(None, (group, subject))))
    texts = []
    for row in rows:
        with located(row.place):
            content = _cell(row, text)
            labels = [name and _cell(row, name) for name in (group, subject)]
            if content and "" in labels:
                raise RileyError(f"{(group, subject)[labels.index('')]!r} is empty")
            texts.append(Text(content, labels[0] or "", labels[1]))
    return texts


def split_texts(texts: Iterable[Text]) -> Chunks:
    """Labels that differ only in letter case or spacing are the same."""
    groups: dict[str, tuple[int, str]] = {}
    subjects: dict[object, int] = {}
    units: dict[tuple[int, int], int] = {}
    pieces, empty = [], 0
    for row, text in enumerate(texts):
        if not (own := chunks(text.text, CHUNK_CHARACTERS)):
            empty += 1
            continue
        group, _ = groups.setdefault(folded(text.group), (len(groups), text.group))
        subject = subjects.setdefault(row if text.subject is None else folded(text.subject), len(subjects))
        pieces += [(piece, row, units.setdefault((group, subject), len(units))) for piece in own]
        if len(pieces) > MAX_CHUNKS:
            raise RileyError(f"the texts make more than {MAX_CHUNKS:,} chunks; take a sample of them")
    if not pieces:
        raise RileyError("every text is empty")
    contents, rows, owners = zip(*pieces, strict=True)
    unit_groups, unit_subjects = np.array(list(units)).T
    names = [name for _, name in groups.values()]
    return Chunks(list(contents), np.array(rows), np.array(owners), unit_groups, unit_subjects, names, empty)


def _cell(row: Row, name: str) -> str:
    if name not in row.fields:
        raise RileyError(f"no column {name!r}{suggest(name, row.fields)}, only {quote(list(row.fields))}")
    if isinstance(value := row.fields[name], list | dict):
        raise RileyError(f"{name!r} must be text, not {quote(value)}")
    check_unicode(text := "" if value is None else str(value).strip())
    return text
