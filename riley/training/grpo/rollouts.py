"""Sampling replies under the module as it is now, and rewarding them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from riley.engines.opening import Engines
from riley.engines.protocol import Reply, Request
from riley.judges.protocol import Case, Judge
from riley.messages import parse_conversation
from riley.neurons import Neurons
from riley.state import parse_state
from riley.training.grpo.reward import Attempt, RewardFunction, reward_parts


@dataclass(frozen=True)
class Rollout:
    request: Request
    reply: Reply
    parts: dict[str, float] | None  # None if it has no reward

    @property
    def reward(self) -> float | None:
        return self.parts["reward"] if self.parts else None

    def record(self) -> dict[str, Any]:
        request, reply = self.request, self.reply
        fields = {"messages": request.conversation, "emotion": request.emotion, "reply": reply.text}
        return {**fields, "tokens": len(reply.token_ids), "finish_reason": reply.finish_reason, "parts": self.parts}


@dataclass(frozen=True)
class Sampler:
    engines: Engines
    judge: Judge
    extras: dict[str, RewardFunction]

    def roll_out(self, neurons: Neurons, groups: Sequence[Sequence[Request]]) -> list[list[Rollout]]:
        """The engine confirms the weights' hash first. Each reply goes to the judge as it finishes."""
        engine = self.engines.under(neurons)
        requests = [request for group in groups for request in group]
        conversations = [parse_conversation(request.conversation) for request in requests]
        finished: list[Reply] = []

        def cases() -> Iterator[Case]:
            for reply in engine.generate(requests):
                finished.append(reply)
                yield Case(conversations[reply.index], reply.text)

        judgements, rollouts = self.judge.judge(cases()), {}
        for reply, judgement in zip(finished, judgements, strict=True):
            request, parts = requests[reply.index], None
            if judgement is not None:
                state, whole = parse_state(request.emotion, neurons.config.dials), reply.finish_reason == "stop"
                parts = reward_parts(
                    Attempt(conversations[reply.index], state, reply.text, whole, judgement), self.extras
                )
            rollouts[reply.index] = Rollout(request, reply, parts)
        in_order = (rollouts[index] for index in range(len(requests)))
        return [[next(in_order) for _ in group] for group in groups]


def figures(records: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The means over rollouts' records."""
    values = defaultdict(list)
    for record in records:
        values["length"].append(record["tokens"])
        values["unjudged"].append(record["parts"] is None)
        for name, value in (record["parts"] or {}).items():
            values[name].append(value)
        for dial in record["emotion"] if record["parts"] else ():
            values[f"match/{dial}"].append(record["parts"]["match"])
    return {name: fmean(column) for name, column in sorted(values.items())}
