"""The conversation, state and seeds of each group. They depend on its number alone, and on no process or restart."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from riley.calls.forecast import Forecast, stand_in
from riley.config import RunConfig, Sampling
from riley.data.corpus import Dialogue
from riley.data.dialogues import load_dialogues
from riley.draws import draw_state
from riley.engines.protocol import Request
from riley.errors import RileyError
from riley.judges.llm import judging_forecast
from riley.judges.protocol import Case

HELD_OUT_STATES = 4


@dataclass(frozen=True)
class Prompts:
    config: RunConfig
    train: Sequence[Dialogue]
    development: Sequence[Dialogue]

    @classmethod
    def load(cls, config: RunConfig) -> "Prompts":
        settings = config.grpo
        count = settings.eval_conversations
        development = load_dialogues(config.dialogues, "development", count) if count else []
        held_out = [dialogue.messages for dialogue in development]
        train = [
            d for d in load_dialogues(config.dialogues, "train", settings.conversations) if d.messages not in held_out
        ]
        if not train:
            raise RileyError(f"{' and '.join(config.dialogues)} has no dialogues in its train split")
        return cls(config, train, development)

    def group(self, number: int) -> list[Request]:
        settings = self.config.grpo
        # Untruncated, or the replies would not come from the policy whose gradient is taken.
        sampling = Sampling(max_new_tokens=settings.max_new_tokens, temperature=settings.temperature, top_p=1)
        return self._requests(self.train[number % len(self.train)], f"group {number}", sampling, settings.group_size)

    def held_out(self) -> list[list[Request]]:
        """At the sampling that users get by default, and the same at every measurement."""
        sampling = Sampling(max_new_tokens=self.config.grpo.max_new_tokens)
        return [
            [self._requests(dialogue, f"held out {number} {draw}", sampling, 1)[0] for draw in range(HELD_OUT_STATES)]
            for number, dialogue in enumerate(self.development)
        ]

    def _requests(self, dialogue: Dialogue, name: str, sampling: Sampling, count: int) -> list[Request]:
        random = Random(f"{self.config.seed} {name}")
        # The paper's neutral tenth has no gradient, so its rollouts go to the other states.
        state = draw_state(self.config.dials, random, neutral_share=0)
        seeded = sampling.model_copy(update={"seed": random.getrandbits(62)})
        return [Request(dialogue.messages, state, seeded.for_row(row)) for row in range(count)]


def grpo_forecasts(config: RunConfig) -> list[Forecast]:
    """Replies are taken to be half as long as they may be."""
    prompts, settings = Prompts.load(config), config.grpo
    rollouts = -(-settings.max_steps // settings.updates_per_rollout)
    measurements = 1 + -(-settings.max_steps // settings.eval_steps)
    calls = rollouts * settings.groups * settings.group_size + measurements * sum(map(len, prompts.held_out()))
    cases = [Case(dialogue.messages, stand_in(settings.max_new_tokens // 2)) for dialogue in prompts.train[:1000]]
    return [judging_forecast("grpo", "judge", calls, cases, config.dials)]
