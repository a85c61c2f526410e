"""Files of texts to judge, and of texts that have been judged."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from riley.data.corpus import hashed_split
from riley.data.files import Row, read_rows
from riley.data.prompts import messages_of
from riley.data.sets import named_split
from riley.errors import RileyError, explain, located, quote
from riley.judges.protocol import Case, Judgement
from riley.messages import check_unicode, continues_reply
from riley.store import digest

BUNDLED_LABELS = Path(__file__).parent / "labelled_replies.jsonl.gz"
MAX_CHARACTERS = 100_000


@dataclass(frozen=True)
class Labelled:
    case: Case
    judgement: Judgement
    split: str
    source: str


def read_cases(path: Path) -> list[tuple[Row, Case]]:
    """Each row's `reply` or `text`, after its `prompt` or `messages` if it has any; or a chat's last message."""
    cases = []
    for row in read_rows(path, needs=("text", "reply", "messages"), optional=("prompt", "system", "split", "source")):
        with located(row.place):
            cases.append((row, _case(row)))
    return cases


def read_labelled(path: Path) -> list[Labelled]:
    """What `riley judge` wrote, without the rows that it could not judge."""
    labelled = []
    for row, case in read_cases(path):
        if row.fields.get("emotions", {}) is not None:
            try:
                judgement = Judgement.model_validate(row.fields)
            except ValidationError as error:
                raise RileyError(f"{row.place}: {explain(error)}") from None
            with located(row.place):
                split = named_split(row) or hashed_split(digest(case.messages or case.reply))
            labelled.append(Labelled(case, judgement, split, str(row.fields.get("source", ""))))
    return labelled


def _case(row: Row) -> Case:
    fields = row.fields
    if fields.get("text") and fields.get("reply"):
        raise RileyError("give the text to judge under 'text' or 'reply', not both")
    messages = messages_of(row) if fields.get("prompt") or fields.get("messages") else []
    if "reply" in fields or "text" in fields:
        reply = fields.get("text") or fields.get("reply", fields.get("text"))
    elif messages and continues_reply(messages):
        reply = messages.pop()["content"]
    else:
        raise RileyError("there is no 'reply' or 'text', and the messages do not end with the assistant's")
    if not isinstance(reply, str):
        raise RileyError(f"expected a text to judge, not {quote(reply)}")
    if len(reply) + sum(len(message["content"]) for message in messages) > MAX_CHARACTERS:
        raise RileyError(f"the text and its conversation are longer than {MAX_CHARACTERS:,} characters")
    check_unicode(reply)
    return Case(messages, reply)
