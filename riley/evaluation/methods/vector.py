"""The vector baseline, matched to a module."""

from collections.abc import Sequence
from pathlib import Path

from riley.base.loading import pick_device, stage_dtype
from riley.base.packing import pack_weights
from riley.checkpoint import load_module, save_module, weights_hash
from riley.config import RunConfig
from riley.engines.cached import generate_cached
from riley.engines.encoding import RequestEncoder
from riley.engines.opening import Engines
from riley.engines.protocol import Continuation, Request
from riley.neurons import Neurons
from riley.progress import note
from riley.prompts import ChatFormat
from riley.runs import is_whole
from riley.steered import SteeredModel
from riley.store import Store, digest, write_json
from riley.vectors.extraction import FIRST_TOKEN
from riley.vectors.steering import added_norms, extract_denoised, vector_module, words_for
from riley.vectors.stories import BUNDLED, NEUTRAL, SAMPLING, Stories, read_stories, read_words, write_stories
from riley.vectors.subject import Subject

ORIGIN_FILE = "origin.json"


def matched_vectors(
    config: RunConfig, engines: Engines, like: Neurons, requests: Sequence[Request], store: Store, out: Path
) -> Neurons:
    """At x1: as large as what the module adds to its own replies to these requests. It is saved under `out`."""
    stories = _stories(config, engines, like, store)
    replies = generate_cached(engines.under(like), requests, store, "module")
    continuations = [
        Continuation(q.conversation, q.emotion, r.token_ids) for q, r in zip(requests, replies, strict=True)
    ]
    source, module = engines.source, [weights_hash(like.state_dict()), like.config.model_dump(mode="json")]
    key = digest(source.fingerprint(), config.dtype, module, stories, [reply.token_ids for reply in replies])
    folder = out / "vectors" / key[:12]
    if not is_whole(folder):
        engines.release()  # extraction needs the base's own forward pass, and two bases may not fit
        device, tokenizer = pick_device(config.device), source.tokenizer()
        base = source.model(device, stage_dtype(config.dtype, device))
        encoder = RequestEncoder(like.config, ChatFormat.for_model(base, tokenizer, like.config.chat_template_kwargs))
        norms = added_norms(SteeredModel(base), like.to(device), list(map(encoder.continuation, continuations)))
        pack_weights(base)
        vectors = extract_denoised(
            Subject(base, tokenizer, source), stories, [layer.number for layer in like.config.layers]
        )
        if vectors.origin.too_short:
            note(f"left out {vectors.origin.too_short} stories of under {FIRST_TOKEN} tokens")
        stand_for = {dial.name: words_for(dial, vectors.words) for dial in like.config.dials}
        origin = {
            "dials": stand_for,
            "centred_on": vectors.words,
            "too_short": vectors.origin.too_short,
            "norms": norms,
        }
        write_json(folder / ORIGIN_FILE, origin)
        save_module(vector_module(vectors, like.config, norms), folder)
    return load_module(folder)


def _stories(config: RunConfig, engines: Engines, like: Neurons, store: Store) -> Stories:
    """The base writes the stories of any word that has none, and of any dial that has no word."""
    settings, bundled = config.eval.vectors, read_stories(BUNDLED)
    from_file = settings.stories not in ("bundled", "model")
    given = {NEUTRAL: bundled[NEUTRAL]} | read_stories(settings.stories) if from_file else bundled
    words = read_words(settings.words) if settings.words else list(given)
    words += [words_for(dial)[0] for dial in like.config.dials if not words_for(dial, words)]
    ready = {} if settings.stories == "model" else given
    stories = {word: ready.get(word, [])[: settings.stories_per_word] for word in words} | {
        NEUTRAL: ready.get(NEUTRAL, [])
    }
    sampling = SAMPLING.model_copy(update={"seed": config.seed})

    def write(tasks: list[str]) -> list[str]:
        requests = [Request(task, None, sampling.for_text(task)) for task in tasks]
        return [reply.text for reply in generate_cached(engines.under(like), requests, store, "stories")]

    if unwritten := [word for word, texts in stories.items() if not texts]:
        stories |= write_stories(write, unwritten, settings.stories_per_word)
    return stories
