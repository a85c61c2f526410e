"""Generation that carries on where it stopped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace

from riley.engines.protocol import BadRequest, Continuation, Engine, Reply, Request
from riley.progress import bar, note
from riley.store import Store, digest


def generate_cached(engine: Engine, requests: Sequence[Request], store: Store, description: str) -> list[Reply]:
    """The replies in order. Each goes into the store as it finishes, and is not generated again."""
    keys = _keys(engine, requests)
    replies = {row: Reply(**{**kept, "index": row}) for row, key in enumerate(keys) if (kept := store.get(key))}
    rows = [row for row in range(len(requests)) if row not in replies]
    if replies and rows:
        note(f"{description}: carrying on after {len(replies)} of {len(requests)}")
    try:
        finishing = engine.generate([requests[row] for row in rows])
        with bar(description, total=len(requests), initial=len(replies)) as progress:
            for reply in finishing:
                row = rows[reply.index]
                store.put(keys[row], asdict(reply))
                replies[row] = replace(reply, index=row)
                progress.update()
    except BadRequest as error:
        raise BadRequest(rows[error.index], len(requests), error.cause) from None
    return [replies[row] for row in range(len(requests))]


def _keys(engine: Engine, requests: Sequence[Request]) -> list[str]:
    # The base is known by how it scores a text: hashing gigabytes would outlast most jobs.
    [probe] = engine.score([Continuation("Hello", None, "Hello! How are you?")])
    base = digest([round(logprob, 3) for logprob in probe], engine.template_hash)
    module = digest(engine.weights_hash, engine.config.model_dump(mode="json"))
    seen: Counter[str] = Counter()
    keys = []
    for request in requests:
        # A zero state is the base model, so those replies hold for every module.
        steering = (module, request.emotion) if request.emotion else None
        key = digest(base, steering, request.conversation, request.sampling.model_dump())
        # Equal requests without a seed are separate samples.
        seen[key] += 1
        keys.append(f"{key}-{seen[key]}")
    return keys
