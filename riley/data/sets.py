"""Data sets: by hub id through `datasets`, or from a file or a folder."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from riley.data.files import READERS, Row, format_of, read_rows
from riley.errors import RileyError, one_line, quote, require_extra
from riley.progress import note

# What sets and their files call each of Riley's splits.
SPLIT_NAMES = {
    "train": ("train",),
    "development": ("validation", "valid", "val", "dev", "development"),
    "test": ("test",),
}
PARQUET = ".parquet"
# Enough of a hub set to draw a fair sample from, without downloading all of it.
MIN_HUB_ROWS = 10_000


def is_local(source: str) -> bool:
    """A mistyped path is not worth sending to the hub."""
    path = Path(source).expanduser()
    if path.exists():
        return True
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) or path.parent.is_dir() or _is_data(path):
        raise RileyError(f"{source}: no such file or folder")
    return False


def read_set(
    source: str,
    split: str,
    needs: Sequence[str],
    optional: Sequence[str] = (),
    subset: str | None = None,
    rows: int = 0,
    hub_file: str | None = None,
) -> list[Row]:
    """A split of a hub set or of a folder, or all of a file. A hub set is read to at least `rows` rows.

    Where the source has splits, each row gets a field `split`, and a split that it lacks has no rows.
    """
    if hub_file and not is_local(source):
        from huggingface_hub import hf_hub_download

        with opening(source):
            source = hf_hub_download(source, hub_file, repo_type="dataset")
    if not is_local(source):
        with opening(source) as datasets:
            splits = datasets.load_dataset(source, subset, streaming=True)
            name = next((name for name in SPLIT_NAMES[split] if name in splits), None)
            if name is None and len(splits) > 1:
                return []
            read = _rows(source, splits[name or next(iter(splits))].take(max(rows, MIN_HUB_ROWS)), needs)
        divided = len(splits) > 1
    else:
        path = Path(source).expanduser()
        files = split_files(path, split)
        read = [row for file in files for row in read_file(file, needs, optional)]
        divided = path.is_dir() and all(is_named(file, split) for file in files)
    return [Row(row.place, {**row.fields, "split": split}) for row in read] if divided else read


def read_file(path: Path, needs: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    if format_of(path) != PARQUET:
        return read_rows(path, needs, optional)
    with opening(path) as datasets:
        return _rows(path, datasets.IterableDataset.from_parquet(str(path)), needs)


def split_files(path: Path, split: str) -> list[Path]:
    """A file; or a folder's files that have the split in their names; or, if none has any split's, all of them."""
    if not path.is_dir():
        return [path]
    # Schema-Guided Dialogue keeps a schema.json beside each split.
    files = [f for f in sorted(path.rglob("*")) if _is_data(f) and not re.fullmatch(r"\..*|(.*_)?schema\.json", f.name)]
    if not files:
        raise RileyError(f"{path} has no data files")
    unnamed = [file for file in files if not any(is_named(file, name) for name in SPLIT_NAMES)]
    if unnamed == files:
        return files
    if unread := [file.name for file in unnamed if format_of(file) not in (".txt", ".json")]:  # not notes or metadata
        note(f"{path}: left out {', '.join(unread)}, since other files there are named after splits")
    return [file for file in files if is_named(file, split)]


def named_split(row: Row) -> str | None:
    if not (given := str(row.fields.get("split") or "").strip().casefold()):
        return None
    for split, names in SPLIT_NAMES.items():
        if given in names:
            return split
    raise RileyError(f"'split' must be one of {', '.join(SPLIT_NAMES)}, not {quote(row.fields['split'])}")


def is_named(file: Path, split: str) -> bool:
    return not set(SPLIT_NAMES[split]).isdisjoint(re.split(r"[^a-z]", file.name.lower()))


@contextmanager
def opening(source: object) -> Iterator[Any]:
    require_extra("train", "datasets")
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # it would report each use
    try:
        yield datasets
    except Exception as error:  # it lets through those of the hub, Arrow and its HTTP client
        raise RileyError(f"cannot read the data set {source}: {one_line(error)}") from error


def _is_data(path: Path) -> bool:
    return format_of(path) in (*READERS, PARQUET)


def _rows(source: object, dataset: Any, needs: Sequence[str]) -> list[Row]:
    rows = [Row(f"{source}, row {number}", fields) for number, fields in enumerate(dataset, 1)]
    if not rows or not rows[0].fields.keys() & set(needs):
        raise RileyError(f"it has no rows with a column named {' or '.join(needs)}")
    return rows
