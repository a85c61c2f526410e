"""People's ratings of words for valence, arousal and dominance: Warriner's table, NRC VAD, or one like them."""

import math
from pathlib import Path
from typing import TypeAlias

from riley.data.files import Row, format_of, read_rows
from riley.errors import RileyError, quote

SCALES = ("valence", "arousal", "dominance")
WARRINER = ("V.Mean.Sum", "A.Mean.Sum", "D.Mean.Sum")

Ratings: TypeAlias = dict[str, tuple[float, ...]]  # under each word, in lower case


def read_ratings(path: Path) -> Ratings:
    rows = read_rows(path, ("word", "term"), (*SCALES, *WARRINER))
    if format_of(path) == ".txt":  # NRC VAD: tabs, and a header in some releases
        rows = [Row(r.place, dict(zip(("word", *SCALES), r.fields["word"].split("\t"), strict=False))) for r in rows]
        rows = rows[rows[0].fields.get("valence", "").strip().isalpha() :]
    spelt: Ratings = {}
    for row in rows:
        word = " ".join(str(row.fields.get("word", row.fields.get("term"))).split())
        if not word:
            raise RileyError(f"{row.place}: it has no word")
        values = tuple(_number(row, name) for name in (WARRINER if WARRINER[0] in row.fields else SCALES))
        if spelt.setdefault(word, values) != values:
            raise RileyError(f"{row.place}: {quote(word)} was rated differently above")
    # Warriner rates both AIDS and aids, and the one in lower case is the ordinary word.
    return {word.casefold(): spelt.get(word.casefold(), values) for word, values in spelt.items()}


def _number(row: Row, name: str) -> float:
    try:
        if math.isfinite(number := float(str(row.fields[name]).replace(",", "."))):
            return number
    except (KeyError, ValueError):
        pass
    raise RileyError(f"{row.place}: expected a number for {name}, not {quote(row.fields.get(name, ''))}")
