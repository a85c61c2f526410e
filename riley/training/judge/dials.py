"""`riley train judge`: a local judge for a config's dials."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from random import Random
from typing import Any

import torch
from transformers import AutoModel

from riley.base.loading import BaseSource, pick_device
from riley.config import RunConfig
from riley.data.corpus import Dialogue, load_corpus
from riley.data.goemotions import LABELS, load_goemotions
from riley.errors import RileyError, suggest
from riley.judges.cases import BUNDLED_LABELS, Labelled, read_labelled
from riley.judges.folder import CONFIG_FILE, OWN_JUDGE, LocalJudgeConfig
from riley.judges.local import LocalJudge
from riley.judges.protocol import FLAGS, Case, Judgement
from riley.judges.reader import Reader, collate, encode
from riley.progress import note
from riley.runs import is_done, locked, write_recipe
from riley.store import atomic_folder, digest, write_json
from riley.training.judge import lessons
from riley.training.judge.agreement import agreement, goemotions_agreement
from riley.training.judge.fitting import Target, fit, load_for_fitting, with_adapter
from riley.training.judge.lessons import Lesson

ENCODER = "cross-encoder/nli-deberta-v3-xsmall"
COMMENTS = 4000
# Beside labelled replies, this many of the corpus's are enough. More would teach the gate to know its writer.
WRITTEN_BESIDE_LABELS = 3000
LAST_LESSONS, LAST_RATE = 1000, 0.2
SPOILT_SHARE = 0.35
AGREEMENT_FILE = "agreement.json"
# Against one dial's. The gate is the hardest to learn, and a flag matters less than whether the reply is sound.
FLAG_WEIGHT, QUALITY_WEIGHT, LABELLED_QUALITY_WEIGHT = 0.5, 2.0, 6.0


def train_judge(config: RunConfig, out: Path) -> Path:
    settings, folder = config.judge_training, out / OWN_JUDGE
    corpus = load_corpus(config.corpus, config.dials)
    labelled = _labelled(config, corpus)
    goemotions = settings.goemotions if _maps_goemotions(config) else None
    rounds = _rounds(config, corpus, labelled, goemotions)
    last = _last_round(config, corpus, rounds)
    source = BaseSource(settings.encoder or ENCODER, role="encoder").pinned()
    recipe = {
        "data": digest([[asdict(lesson) for lesson in part] for part in (*rounds, last)]),
        "encoder": source.fingerprint(),
        "settings": settings.model_dump(include={"rank", "learning_rate", "batch_size"}) | {"seed": config.seed},
    }
    with locked(out):
        if not is_done(folder, recipe):
            with atomic_folder(folder) as staged:
                _fit(config, source, rounds, last, staged)
                write_recipe(staged, recipe)
        write_json(
            folder / AGREEMENT_FILE, _measure(config, folder, labelled or _as_labelled(corpus, config), goemotions)
        )
    note(f"its agreement with held-out labels is in {folder / AGREEMENT_FILE}")
    return folder


def _labelled(config: RunConfig, corpus: Sequence[Dialogue]) -> list[Labelled]:
    path = config.judge_training.labels
    labelled = read_labelled(path or BUNDLED_LABELS)
    unlabelled = [dial.name for dial in config.dials if any(dial.name not in r.judgement.emotions for r in labelled)]
    if unlabelled and path:
        raise RileyError(f"{path} has rows that do not rate {unlabelled[0]!r}")
    if unlabelled:
        note(f"the bundled labels do not rate {unlabelled[0]!r}, so the judge learns from the corpus without them")
    # A conversation that the corpus teaches cannot be held out here.
    splits = {digest(dialogue.messages): dialogue.split for dialogue in corpus}
    return [] if unlabelled else [replace(r, split=splits.get(digest(r.case.messages), r.split)) for r in labelled]


def _as_labelled(corpus: Sequence[Dialogue], config: RunConfig) -> list[Labelled]:
    """Where nothing is labelled, the states that the corpus's replies were written for."""
    return [
        Labelled(lesson.case, Judgement(emotions=dict(lesson.emotions), flags=lessons.SOUND, quality=1.0), d.split, "")
        for d in corpus
        for lesson in lessons.from_corpus([d], config.dials)
    ]


def _maps_goemotions(config: RunConfig) -> bool:
    for dial in config.dials:
        for label in set(dial.goemotions) - set(LABELS):
            raise RileyError(f"dial {dial.name!r}: GoEmotions has no label {label!r}{suggest(label, LABELS)}")
    return any(dial.goemotions for dial in config.dials)


def _rounds(
    config: RunConfig, corpus: Sequence[Dialogue], labelled: Sequence[Labelled], goemotions: str | None
) -> list[list[Lesson]]:
    """Labelled replies come in every round, and a share of all else, of which the last round has the least."""
    settings, dials, random = config.judge_training, config.dials, Random(config.seed)
    written = lessons.from_corpus([d for d in corpus if d.split == "train"], dials)
    if not written:
        raise RileyError("the corpus's train split has no replies")
    own = [lessons.from_label(row) for row in labelled if row.split == "train"]
    spoilt = list(lessons.spoilt(written, dials, round(SPOILT_SHARE * len(written)), random))
    others = [*(random.sample(written, min(len(written), WRITTEN_BESIDE_LABELS)) if own else written), *spoilt]
    if goemotions:
        comments = list(lessons.from_comments(load_goemotions(goemotions, "train"), dials))
        # Most comments are neutral, and teach the least.
        comments.sort(key=lambda lesson: random.random() * (1 if any(lesson.emotions.values()) else 5))
        others += comments[: settings.comments or COMMENTS]
    if not own:
        return [others] * settings.epochs
    rounds = [list(own) for _ in range(settings.epochs)]
    for lesson in others:
        random.choices(rounds, weights=range(len(rounds), 0, -1))[0].append(lesson)
    return rounds


def _last_round(config: RunConfig, corpus: Sequence[Dialogue], rounds: Sequence[Sequence[Lesson]]) -> list[Lesson]:
    """Most labelled replies are faulty, and share their message's mood. A judge that ends on them expects both."""
    random, written = Random(config.seed), lessons.from_corpus([d for d in corpus if d.split == "train"], config.dials)
    if not (own := [lesson for lesson in rounds[0] if lesson.is_labelled]):
        return []
    plain = [lesson for lesson in written if not any(lesson.emotions.values())]
    # With no text that answers nothing, it would learn to pass over whichever text comes first.
    alone = [lesson for part in rounds for lesson in part if not lesson.case.messages]
    alone += [Lesson(Case([], lesson.case.reply), lesson.emotions) for lesson in written[::5]]
    sizes = ((own, 2.5), (written, 0.8), (plain, 1.2), (alone, 1.8))
    drawn = (lesson for part, size in sizes for lesson in random.sample(part, min(len(part), int(size * LAST_LESSONS))))
    count = min(len(written), LAST_LESSONS) // 2
    return [*drawn, *lessons.spoilt(written, config.dials, count, random), *lessons.unmoved(written, 3 * count, random)]


def _fit(
    config: RunConfig, source: BaseSource, rounds: Sequence[Sequence[Lesson]], last: Sequence[Lesson], folder: Path
) -> None:
    names = tuple(dial.name for dial in config.dials)
    judge = LocalJudgeConfig(encoder=source.name, encoder_revision=source.revision, dials=names, flags=tuple(FLAGS))
    device = pick_device(config.device)
    torch.manual_seed(config.seed)
    tokenizer, encoder = load_for_fitting(AutoModel, source)
    model = with_adapter(Reader(encoder, judge.outputs), "head", config.judge_training.rank).to(device)

    def target(lesson: Lesson, text: Any) -> Target:
        gate = LABELLED_QUALITY_WEIGHT if lesson.is_labelled else QUALITY_WEIGHT
        weights = [*[1.0] * len(names), *[FLAG_WEIGHT] * len(FLAGS), gate]
        scores = [*map(lesson.emotions.get, names), *map(lesson.flags.get, FLAGS), lesson.quality]
        known = [weight * (score is not None) for weight, score in zip(weights, scores, strict=True)]
        return Target(text, [float(score or 0) for score in scores], known)

    def learn(parts: Sequence[Sequence[Lesson]], share: float) -> None:
        targets = [list(map(target, part, encode(tokenizer, [lesson.case for lesson in part]))) for part in parts]
        settings = config.judge_training.model_copy(
            update={"learning_rate": share * config.judge_training.learning_rate}
        )
        fit(
            model, lambda texts: model(**collate(texts, tokenizer.pad_token_id, device)), targets, settings, config.seed
        )

    learn(rounds, 1)
    if last:
        learn([last], LAST_RATE)
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # PEFT's blank form
    write_json(folder / CONFIG_FILE, judge.model_dump())


def _measure(config: RunConfig, folder: Path, labelled: Sequence[Labelled], goemotions: str | None) -> dict[str, Any]:
    judge = LocalJudge(folder, config.dials, config.device)
    held_out = [row for row in labelled if row.split != "train"]
    groups = defaultdict(list)
    for row, judgement in zip(held_out, judge.judge(row.case for row in held_out), strict=True):
        for name in dict.fromkeys([row.split, f"{row.split}, {row.source}".removesuffix(", ")]):
            groups[name].append((row.judgement, judgement))
    figures = {name: agreement(pairs, config.dials) for name, pairs in sorted(groups.items())}
    if (named := figures.get("test", {}).get("strongest_named")) is not None:
        note(
            f"the judge names the strongest dial in {named:.0%} of test replies; chance is {1 / len(config.dials):.0%}"
        )
    if goemotions:
        figures["goemotions"] = goemotions_agreement(judge, load_goemotions(goemotions, "test"), config.dials)
    return figures
