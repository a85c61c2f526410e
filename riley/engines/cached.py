"""Generation and scoring that carry on where they stopped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from riley.engines.protocol import BadRequest, Continuation, Engine, Reply, Request
from riley.progress import bar, note
from riley.store import Store, cached, digest


def generate_cached(engine: Engine, requests: Sequence[Request], store: Store, description: str) -> list[Reply]:
    """The replies in order. Each goes into the store as it finishes, and is not generated again."""
    seen: Counter[str] = Counter()
    keys = []
    for request, steering in zip(requests, _steerings(engine, requests), strict=True):
        key = digest(*steering, request.conversation, request.sampling.model_dump())
        # Equal requests without a seed are separate samples.
        seen[key] = seen[key] + 1 if request.sampling.seed is None else 1
        keys.append(f"{key}-{seen[key]}")
    kept = {key: store.get(key) for key in keys}
    first_rows = {key: row for row, key in reversed(list(enumerate(keys)))}
    rows = sorted(row for key, row in first_rows.items() if kept[key] is None)
    if 0 < len(rows) < len(kept):
        note(f"{description}: carrying on after {len(kept) - len(rows)} of {len(kept)}")
    try:
        finishing = engine.generate([requests[row] for row in rows])
        with bar(description, total=len(kept), initial=len(kept) - len(rows)) as progress:
            for reply in finishing:
                key = keys[rows[reply.index]]
                kept[key] = asdict(reply)
                store.put(key, kept[key])
                progress.update()
    except BadRequest as error:
        raise BadRequest(rows[error.index], len(requests), error.cause) from None
    return [Reply(**{**kept[key], "index": row}) for row, key in enumerate(keys)]


def score_cached(
    engine: Engine, continuations: Sequence[Continuation], store: Store, description: str
) -> list[list[float]]:
    steerings = _steerings(engine, continuations)
    keys = [digest("score", *s, c.conversation, c.reply) for c, s in zip(continuations, steerings, strict=True)]
    return cached(store, keys, continuations, engine.score, description)


def identity(engine: Engine) -> tuple[str, str]:
    """Hashes of its base and of its module."""
    # The base is known by how it scores a text: hashing gigabytes would outlast most jobs.
    [probe] = engine.score([Continuation("Hello", None, "Hello! How are you?")])
    base = digest([round(logprob, 3) for logprob in probe], engine.template_hash)
    module = digest(engine.weights_hash, engine.config.model_dump(mode="json"))
    return base, module


def _steerings(engine: Engine, given: Sequence[Request] | Sequence[Continuation]) -> list[tuple[str, object]]:
    base, module = identity(engine)
    # A zero state is the base model, so those results hold for every module.
    return [(base, (module, item.emotion) if item.emotion else None) for item in given]
