"""`riley atlas`: texts to regions, and groups compared, into one report."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riley.atlas.figures import Mapped, against_ratings, group_figures
from riley.atlas.intensity import intensity
from riley.atlas.mapping import BrainMap
from riley.atlas.regions import NAMES
from riley.atlas.report import CAUTION, write_report
from riley.atlas.texts import Chunks, Text, split_texts
from riley.calls.embeddings import EndpointEncoder
from riley.config import RunConfig
from riley.data.ratings import read_ratings
from riley.encoders import SentenceEncoder
from riley.errors import RileyError
from riley.progress import note
from riley.report.results import REPORT_FILE, check_folder, set_aside, write_results
from riley.runs import CACHE_FILE, locked
from riley.store import Store, open_store, write_json_lines

MAP_FILE, CHUNKS_FILE = OTHER_FILES = ("map.json", "chunks.jsonl")
# Beyond this ratio of chunks a subject, the shorter texts have more regions with a share of 0 for that reason alone.
UNEVEN = 1.25
FEW_SUBJECTS = 10


def run_atlas(texts: Iterable[Text], out: str | Path, config: RunConfig | None = None) -> dict[str, Any]:
    """Write report.html, results.json, map.json and chunks.jsonl into `out`, and return the results."""
    config, out, chunks = config or RunConfig(), Path(out).expanduser(), split_texts(texts)
    settings = config.atlas
    chunks.check_comparable()
    saved = BrainMap.load(settings.map) if settings.map else None
    if saved is None:
        _check_enough(len(set(chunks.texts)))
    ratings = read_ratings(settings.ratings) if settings.ratings else None
    check_folder(out, OTHER_FILES)
    with locked(out), open_store(out / CACHE_FILE) as store:
        brain, mapped = _map(chunks, saved, config, store, out)
        kept = {"kept_under_flips": brain.kept_under_flips(mapped.points)}
        stability = {"flips": float(kept["kept_under_flips"].mean()), "seeds": None, "clusters": None}
        if saved is None:
            kept["kept_under_seeds"], stability["clusters"] = brain.kept_under_seeds(mapped.points)
            stability["seeds"] = float(kept["kept_under_seeds"].mean())
        note("comparing the groups")
        results = {
            "caution": CAUTION,
            "warnings": _warnings(chunks),
            "map": brain.model_dump(include={"encoder", "assignment", "seed", "variance"}),
            "stability": stability,
            **({"ratings": against_ratings(mapped, ratings)} if ratings else {}),
            **group_figures(mapped, config.seed),
        }
        set_aside(out, results, OTHER_FILES)
        brain.save(out / MAP_FILE)
        write_json_lines(out / CHUNKS_FILE, _records(mapped, settings.quote, kept))
        write_report(out / REPORT_FILE, results, mapped, settings.quote)
        write_results(out, results)
    return results


def locate(
    texts: Iterable[Text], saved: str | Path, config: RunConfig | None = None, run: Path | None = None
) -> list[dict[str, Any]]:
    """Each chunk's region under a saved map. Only in a `run` folder are the embeddings kept."""
    config, path, chunks = config or RunConfig(), Path(saved).expanduser(), split_texts(texts)
    brain = BrainMap.load(path)
    if run:
        check_folder(run, OTHER_FILES)
    with open_store(run and run / CACHE_FILE) as store:
        _, mapped = _map(chunks, brain, config, store, run)
    return list(_records(mapped, config.atlas.quote, {"kept_under_flips": brain.kept_under_flips(mapped.points)}))


def _map(
    chunks: Chunks, saved: BrainMap | None, config: RunConfig, store: Store, run: Path | None
) -> tuple[BrainMap, Mapped]:
    local = config.atlas.encoder
    encoder = (
        EndpointEncoder(config, run, store) if config.embedder.model else SentenceEncoder(local, config.device, store)
    )
    if saved is not None and saved.encoder_identity != encoder.identity:
        raise RileyError(
            f"the map was fitted with {saved.encoder}, and this {encoder.name} is another encoder or version"
        )
    embeddings = encoder(chunks.texts)
    if saved is None:  # an encoder may not tell texts apart that differ only in case
        _check_enough(len(np.unique(embeddings[:, :8].round(4), axis=0)))
    brain = saved or BrainMap.fit(embeddings, encoder.name, encoder.identity, config.atlas.assignment, config.seed)
    points = brain.points(embeddings)
    return brain, Mapped(
        chunks, embeddings, points, brain.regions(points), np.array(list(map(intensity, chunks.texts)))
    )


def _check_enough(different: int) -> None:
    if different < len(NAMES):
        raise RileyError(f"the texts make {different} different chunks, which is fewer than the {len(NAMES)} regions")


def _warnings(chunks: Chunks) -> list[str]:
    warnings = [f"{chunks.empty} empty texts were left out."] if chunks.empty else []
    lengths = np.bincount(chunks.chunk_groups) / np.bincount(chunks.unit_groups)
    if lengths.max() > UNEVEN * lengths.min():
        most, least = (f"{lengths[g]:.1f} in {chunks.groups[g]}" for g in (lengths.argmax(), lengths.argmin()))
        warnings.append(f"Subjects' chunks average {most} and {least}. That alone can move the tests of ranks.")
    if (fewest := np.bincount(chunks.unit_groups).min()) < FEW_SUBJECTS:
        warnings.append(
            f"A group has only {fewest} subjects, so even a large difference in one region may not be found."
        )
    return warnings


def _records(mapped: Mapped, quote: bool, kept: dict[str, NDArray]) -> Iterator[dict[str, Any]]:
    chunks, groups = mapped.chunks, mapped.chunks.chunk_groups
    for index, text in enumerate(chunks.texts):
        yield {
            "row": int(chunks.rows[index]) + 1,
            **({"group": name} if (name := chunks.groups[groups[index]]) else {}),
            "region": NAMES[mapped.regions[index]],
            "intensity": float(mapped.intensities[index]),
            **{name: round(float(shares[index]), 2) for name, shares in kept.items()},
            **({"text": text} if quote else {}),
        }
