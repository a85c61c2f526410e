"""What a synthesis will write, and what that will ask of its endpoints."""

from pathlib import Path
from random import Random
from typing import Any

from riley.calls.forecast import Forecast, forecast, stand_in
from riley.config import RunConfig
from riley.data.corpus import SPLITS, Dialogue
from riley.data.dialogues import load_dialogues
from riley.draws import draw_state
from riley.errors import RileyError
from riley.judges.llm import judging_forecast
from riley.judges.protocol import Case
from riley.state import State
from riley.store import digest
from riley.training.synthesis.review import read_reviews
from riley.training.synthesis.teachers import rewriting_task

HELD_OUT_SHARE = 1 / 12  # for each of development and test


def dialogues_for(config: RunConfig) -> list[Dialogue]:
    count = config.synthesis.conversations
    taken: dict[str, Dialogue] = {}
    for split in reversed(SPLITS):
        wanted = count - len(taken) if split == "train" else int(count * HELD_OUT_SHARE)
        for dialogue in load_dialogues(config.dialogues, split, wanted) if wanted else ():
            taken.setdefault(digest(dialogue.messages), dialogue)
    if not any(dialogue.split == "train" for dialogue in taken.values()):
        raise RileyError(f"{' and '.join(config.dialogues)} has no dialogues in its train split")
    return list(taken.values())


def states_for(dialogue: Dialogue, config: RunConfig) -> list[State]:
    """They depend on nothing but the seed and the conversation, so a larger run reuses a smaller one's answers."""
    random = Random(digest(config.seed, dialogue.messages))
    states = (draw_state(config.dials, random, neutral_share=0) for _ in range(config.synthesis.states))
    return list({digest(state): state for state in states}.values())


def synthesis_recipe(config: RunConfig, folder: Path) -> dict[str, Any]:
    """All that decides the corpus in the folder, but for calls that fail."""
    models = {"model", "local", "temperature"}
    return {
        "dialogues": digest([(dialogue.split, dialogue.messages) for dialogue in dialogues_for(config)]),
        "decisions": digest(
            {k: (r.accepted, r.text) for k, r in read_reviews(folder).items() if r.accepted is not None}
        ),
        **config.model_dump(mode="json", include={"base", "chat_template_kwargs", "dials", "seed", "synthesis"}),
        **config.model_dump(mode="json", include={"teacher": models, "judge": models}),
    }


def synthesis_forecasts(config: RunConfig) -> list[Forecast]:
    """Replies are taken to be half as long as they may be."""
    tokens = config.synthesis.max_new_tokens // 2
    pairs = [(dialogue.messages, state) for dialogue in dialogues_for(config) for state in states_for(dialogue, config)]
    tasks = [{"messages": rewriting_task(messages, stand_in(tokens), state, config.dials)} for messages, state in pairs]
    cases = [Case(messages, stand_in(tokens)) for messages, _ in pairs]
    return [
        forecast("synthesis", "teacher", len(pairs), tasks, tokens),
        judging_forecast("synthesis", "judge", len(pairs), cases, config.dials),
    ]
