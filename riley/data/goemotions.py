"""GoEmotions: Reddit comments that human raters labelled (Demszky et al., 2020)."""

from dataclasses import dataclass
from pathlib import Path

from riley.data.files import format_of
from riley.data.sets import PARQUET, is_local, is_named, opening, read_set, split_files
from riley.errors import RileyError, quote

LABELS = (  # noqa: SIM905
    "admiration amusement anger annoyance approval caring confusion curiosity desire disappointment disapproval "
    "disgust embarrassment excitement fear gratitude grief joy love nervousness optimism pride realization relief "
    "remorse sadness surprise neutral"
).split()
NEUTRAL = LABELS[-1]
COLUMNS = ["text", "labels", "id"]
TRAIN_ROWS = 43_410


@dataclass(frozen=True)
class Comment:
    text: str
    labels: frozenset[str]


def load_goemotions(source: str, split: str) -> list[Comment]:
    """From the hub, or from a folder of the authors' files, which are tab-separated and have no header."""
    files = split_files(Path(source).expanduser(), split) if is_local(source) else []
    if is_local(source) and not any(is_named(file, split) for file in files):
        raise RileyError(f"{source} must be a folder with GoEmotions' {split} split, in a file named after it")
    if not files or format_of(files[0]) == PARQUET:
        rows = read_set(source, split, ("labels",), subset="simplified", rows=TRAIN_ROWS)
        return [_comment(source, row.fields["text"], row.fields["labels"]) for row in rows]
    with opening(source) as datasets:
        features = datasets.Features(dict.fromkeys(COLUMNS, datasets.Value("string")))
        options = {"sep": "\t", "column_names": COLUMNS, "na_filter": False}
        records = list(datasets.IterableDataset.from_csv(list(map(str, files)), features=features, **options))
    return [_comment(source, record["text"], record["labels"].split(",")) for record in records]


def _comment(source: str, text: str, numbers: list[int] | list[str]) -> Comment:
    names = dict(zip(map(str, range(len(LABELS))), LABELS, strict=True))
    if not all(str(number).strip() in names for number in numbers):
        raise RileyError(f"{source}: label ids run from 0 to {len(LABELS) - 1}, unlike {quote(numbers)}")
    return Comment(text, frozenset(names[str(number).strip()] for number in numbers))
