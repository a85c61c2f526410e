"""The texts of the paper's three experiments, and of one on Riley's own replies."""

import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from riley.atlas.suite import OTHER_FILES
from riley.atlas.texts import Text
from riley.base.loading import BaseSource
from riley.calls.forecast import stand_in
from riley.checkpoint import find_module, load_module, read_config
from riley.config import RunConfig, Sampling
from riley.data.dialogues import NAMED, OPTIONAL
from riley.data.files import MAX_FILE_BYTES, Row, read_rows
from riley.data.goemotions import load_goemotions
from riley.data.layouts import NEEDS, dialogue_of
from riley.data.sets import SPLIT_NAMES, is_local, is_named, read_set
from riley.engines.cached import generate_cached
from riley.engines.opening import open_engines
from riley.engines.protocol import Request
from riley.errors import RileyError, located, quote
from riley.messages import Message
from riley.progress import note
from riley.report.results import check_folder
from riley.runs import CACHE_FILE, locked
from riley.state import State
from riley.store import digest, open_store

SCHEMA_GUIDED = "google-research-datasets/schema_guided_dstc8"
TRANSCRIPT = re.compile(r"(\d+)_TRANSCRIPT\.csv", re.IGNORECASE)
DEPRESSED_FROM = 10
REPLY_TOKENS = 64


def goemotions(source: str | None, config: RunConfig, out: Path) -> list[Text]:
    """Comments that have one label, from all splits."""
    source = source or "google-research-datasets/go_emotions"
    files = list(Path(source).expanduser().rglob("*")) if is_local(source) else None
    splits = [split for split in SPLIT_NAMES if files is None or any(is_named(file, split) for file in files)]
    comments = (comment for split in splits or ["test"] for comment in load_goemotions(source, split))
    return [Text(comment.text, min(comment.labels)) for comment in comments if len(comment.labels) == 1]


def schema_guided(source: str | None, config: RunConfig, out: Path) -> list[Text]:
    """Users' turns against the system's. People wrote both."""
    sides = {"user": "user", "assistant": "system"}
    dialogues = _dialogues(source or SCHEMA_GUIDED, subset="dialogues")
    return [
        Text(t["content"], sides[t["role"]], str(n))
        for n, turns in enumerate(dialogues)
        for t in turns
        if t["role"] in sides
    ]


def daic_woz(source: str | None, config: RunConfig, out: Path) -> list[Text]:
    """Participants' own words, grouped by their PHQ-8 score. The binary label beside it has a known error."""
    if source is None or not (folder := Path(source).expanduser()).is_dir():
        raise RileyError("the daic-woz preset needs the folder of your own licensed copy")
    groups = {}
    for path in sorted(folder.rglob("[dt]*_split_Depression_AVEC2017.csv")):
        if not path.name.startswith("test"):  # it has no scores
            for row in read_rows(path, ("Participant_ID",), ("PHQ8_Score",)):
                if not (score := row.fields.get("PHQ8_Score", "")).isdecimal():
                    raise RileyError(f"{row.place}: PHQ8_Score must be a whole number, not {quote(score)}")
                groups[row.fields["Participant_ID"]] = "depressed" if int(score) >= DEPRESSED_FROM else "healthy"
    if not groups:
        raise RileyError(f"{folder} has no train_split_Depression_AVEC2017.csv or dev_split_Depression_AVEC2017.csv")
    spoken = {}
    for participant, path in _transcripts(folder):
        if participant in groups:
            rows = read_rows(path, ("value",), ("speaker",))
            lines = (row.fields["value"] for row in rows if row.fields.get("speaker", "").casefold() == "participant")
            spoken[participant] = "\n".join(
                filter(None, (" ".join(re.sub(r"<[^>]*>|\[[^]]*]|\bxxx\b", " ", line).split()) for line in lines))
            )
    if not spoken:
        raise RileyError(f"{folder} has no transcript of a labelled participant, as ID_TRANSCRIPT.csv or in ID_P.zip")
    if missing := len(groups) - len(spoken):
        note(f"{missing} labelled participants have no transcript")
    texts = (Text(text, groups[participant], participant) for participant, text in spoken.items())
    return sorted(texts, key=lambda text: text.group == "depressed")


def riley(source: str | None, config: RunConfig, out: Path) -> list[Text]:
    """What a person, the base model and the module under each dial say at the same point of a dialogue."""
    settings, neurons = config.atlas, load_module(find_module(config.atlas.module))
    every = ([t for t in turns if t["role"] != "system"] for turns in _dialogues(source or NAMED["blended_skill_talk"]))
    # A set's first pair of turns is often a seed that neither speaker wrote.
    cut = (turns[:4] if len(turns) >= 4 else turns[:2] for turns in every if len(turns) >= 2)
    dialogues = sorted(cut, key=digest)[: settings.conversations]
    if not dialogues:
        raise RileyError(f"{source} has no dialogue with a reply in it")
    states: dict[str, State] = {"base model": {}} | {dial.name: {dial.name: 1.0} for dial in neurons.config.dials}
    sampling = Sampling(max_new_tokens=REPLY_TOKENS, seed=config.seed)
    jobs = [(str(number), turns[:-1], name) for number, turns in enumerate(dialogues) for name in states]
    requests = [Request(turns, states[name], sampling.for_row(row)) for row, (_, turns, name) in enumerate(jobs)]
    check_folder(out, OTHER_FILES)
    with (
        locked(out),
        open_store(out / CACHE_FILE) as store,
        open_engines(config, BaseSource.of(neurons.config)) as engines,
    ):
        replies = generate_cached(engines.under(neurons), requests, store, "replies")
    people = [Text(turns[-1]["content"], "people", str(number)) for number, turns in enumerate(dialogues)]
    return people + [Text(reply.text, name, subject) for reply, (subject, _, name) in zip(replies, jobs, strict=True)]


def stand_ins(config: RunConfig) -> list[Text]:
    """As many and as long as the riley preset's texts, for a forecast."""
    count = config.atlas.conversations * (2 + len(read_config(find_module(config.atlas.module)).dials))
    return [Text(f"{number} {stand_in(REPLY_TOKENS // 2)}") for number in range(count)]


def _dialogues(source: str, subset: str | None = None) -> list[list[Message]]:
    def turns(row: Row) -> list[Message]:
        with located(row.place):
            return dialogue_of(row)

    if not (rows := read_set(source, "test", NEEDS, OPTIONAL, subset)):
        raise RileyError(f"{source} has no test split; name one of its files instead")
    return list(map(turns, rows))


def _transcripts(folder: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.rglob("[0-9]*")):
        if match := TRANSCRIPT.fullmatch(path.name):
            yield match[1], path
        elif path.name.lower().endswith("_p.zip"):
            try:
                with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as unpacked:
                    for member in archive.infolist():
                        if (
                            match := TRANSCRIPT.fullmatch(Path(member.filename).name)
                        ) and member.file_size <= MAX_FILE_BYTES:
                            yield match[1], Path(archive.extract(member, unpacked))
            except zipfile.BadZipFile as error:
                raise RileyError(f"{path} is damaged: {error}") from None


PRESETS = {"goemotions": goemotions, "schema-guided": schema_guided, "daic-woz": daic_woz, "riley": riley}
