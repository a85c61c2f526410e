"""Sheets in which a person accepts or rejects replies. Riley writes each sheet once, and after that only reads it."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from riley.data.files import read_rows
from riley.errors import RileyError, quote
from riley.messages import Message
from riley.progress import note
from riley.state import State, format_state
from riley.store import atomic_write, digest

COLUMNS = ("id", "decision", "reply", "state", "verdict", "conversation")
DECISIONS = {
    **dict.fromkeys(("accept", "accepted", "keep", "yes", "y", "true", "1"), True),
    **dict.fromkeys(("reject", "rejected", "drop", "no", "n", "false", "0"), False),
}
KEPT = "kept"
# A spreadsheet would run a cell that starts so, or drop its first character.
_FORMULA = r"[=+\-@'\t\r]"


@dataclass(frozen=True)
class Candidate:
    messages: list[Message]
    state: State
    text: str
    verdict: str  # KEPT, or why not

    @property
    def id(self) -> str:
        # The letter keeps a spreadsheet from reading it as a number.
        return "r" + digest(self.messages, self.state, self.text)[:12]


@dataclass(frozen=True)
class Review:
    accepted: bool | None
    text: str
    place: str


def read_reviews(folder: Path) -> dict[str, Review]:
    reviews: dict[str, Review] = {}
    for sheet in sorted(path for path in folder.glob("*") if path.name.lower().startswith("review")):
        if sheet.suffix.lower() not in (".csv", ".tsv"):
            raise RileyError(f"Riley cannot read {sheet}; save it as CSV in UTF-8, or move it away")
        for row in read_rows(sheet, needs=("id",), optional=COLUMNS):
            if missing := {"decision", "reply"} - row.fields.keys():
                raise RileyError(f"{sheet} has lost its column {min(missing)!r}")
            decision = row.fields["decision"].casefold()
            if decision and decision not in DECISIONS:
                raise RileyError(f"{row.place}: a decision is accept, reject or empty, not {quote(decision)}")
            review = Review(DECISIONS.get(decision), re.sub(f"^'(?={_FORMULA})", "", row.fields["reply"]), row.place)
            if review.accepted and not review.text:
                raise RileyError(f"{row.place}: the reply is accepted, but empty")
            earlier = reviews.setdefault(row.fields["id"].casefold(), review)
            if earlier.accepted is None:
                reviews[row.fields["id"].casefold()] = review
            elif decision and (earlier.accepted, earlier.text) != (review.accepted, review.text):
                raise RileyError(f"{row.place}: this reply is decided otherwise at {earlier.place}")
    return reviews


def final_text(candidate: Candidate, review: Review | None) -> str | None:
    """A person's decision overrules the judge's. Only with one does an edit count: spreadsheets make edits too."""
    if review is None or review.accepted is None:
        return candidate.text if candidate.verdict == KEPT else None
    return (review.text if _is_edited(candidate, review) else candidate.text) if review.accepted else None


def _is_edited(candidate: Candidate, review: Review) -> bool:
    return review.text.split() != candidate.text.replace("\0", "").split()


def write_sheet(folder: Path, candidates: Sequence[Candidate], reviews: dict[str, Review]) -> None:
    """A new sheet, of the replies that are in none yet."""
    new = [candidate for candidate in candidates if candidate.id not in reviews]
    if strays := [r for name, r in _without(reviews, candidates).items() if r.accepted is not None]:
        note(f"{len(strays)} decisions are about replies that this corpus does not have, such as {strays[0].place}")
    undecided = ((c, review) for c in candidates if (review := reviews.get(c.id)) and review.accepted is None)
    if edited := [review.place for candidate, review in undecided if _is_edited(candidate, review)]:
        note(f"{len(edited)} edited replies are not used, since their decision is empty, such as {edited[0]}")
    if not new:
        return
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for candidate in new:
        conversation = "\n".join(f"{message['role']}: {message['content']}" for message in candidate.messages)
        cells = (candidate.id, "", candidate.text, format_state(candidate.state), candidate.verdict, conversation)
        writer.writerow(re.sub(f"^(?={_FORMULA})", "'", cell) for cell in cells)
    number = 1
    while (sheet := folder / f"review-{number}.csv").exists():
        number += 1
    with atomic_write(sheet) as file:
        file.write(text.getvalue().replace("\0", "").encode("utf-8-sig"))  # without the mark, Excel misreads UTF-8
    note(f"to overrule the judge, fill in `decision` in {sheet}, and run this again")


def _without(reviews: dict[str, Review], candidates: Sequence[Candidate]) -> dict[str, Review]:
    known = {candidate.id for candidate in candidates}
    return {name: review for name, review in reviews.items() if name not in known}
