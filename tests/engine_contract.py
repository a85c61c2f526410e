"""What every engine must do. A subclass supplies the fixtures `engine` and `oracle`."""

import pytest
import torch

from riley import RileyError
from riley.checkpoint import weights_hash
from riley.config import Sampling
from riley.engines.protocol import BadRequest, Continuation, Request

GREEDY = Sampling(max_new_tokens=5, temperature=0)
TURNS = [
    {"role": "system", "content": "You run a small bakery."},
    {"role": "user", "content": "Any rye today?"},
    {"role": "assistant", "content": "Two loaves left."},
    {"role": "user", "content": "I'll take both."},
]


def replies_to(engine, requests):
    return sorted(engine.generate(requests), key=lambda reply: reply.index)


class EngineContract:
    def test_it_knows_its_module(self, engine, oracle):
        assert engine.config == oracle.neurons.config
        assert engine.weights_hash == weights_hash(oracle.neurons.state_dict())
        assert engine.template_hash == oracle.chat.template_hash

    def test_each_request_gets_its_own_state(self, engine, oracle):
        requests = [
            Request("I got the job.", {"joy": 0.8, "pride": 0.3}, GREEDY),
            Request("I got the job.", "sadness=1", GREEDY),
            Request("I got the job.", None, GREEDY),
            Request(TURNS, {"Irritation": 0.6}, Sampling(max_new_tokens=7, temperature=0.6, top_p=1, seed=1)),
            Request([*TURNS, {"role": "assistant", "content": "Well,"}], {"anxiety": 1}, GREEDY),
        ]
        replies = replies_to(engine, requests)
        assert [reply.index for reply in replies] == [0, 1, 2, 3, 4]
        for request, reply in zip(requests, replies, strict=True):
            oracle.check_reply(request, reply)
            assert reply.text == oracle.chat.decode(reply.token_ids)
            stopped = reply.token_ids[-1] in oracle.chat.stop_ids
            assert reply.finish_reason == ("stop" if stopped else "length")
            assert stopped or len(reply.token_ids) == request.sampling.max_new_tokens

    def test_a_seed_belongs_to_its_request(self, engine):
        first, other = (
            Request("Hi", "joy=1", Sampling(max_new_tokens=6, temperature=2, top_p=1, seed=s)) for s in (1, 2)
        )
        [alone], batch = replies_to(engine, [first]), replies_to(engine, [other, first])
        assert alone.token_ids == batch[1].token_ids != batch[0].token_ids

    def test_replies_come_as_they_finish(self, engine):
        requests = [Request("Tell me a story.", None, Sampling(max_new_tokens=n, temperature=0)) for n in (24, 1)]
        assert [reply.index for reply in engine.generate(requests)] == [1, 0]

    def test_scores_are_steered_as_replies_are(self, engine, oracle):
        tokens = oracle.chat.encode_text("Oh, that is a lot.")
        cases = [Continuation(TURNS, emotion, tokens) for emotion in ("calm=0.7", None)]
        cases.append(Continuation("Hi", "pride=1", "Oh, that is a lot."))
        for case, logprobs in zip(cases, engine.score(cases), strict=True):
            oracle.check(case.conversation, case.emotion, tokens, logprobs)

    def test_new_weights_take_effect_and_bad_ones_change_nothing(self, engine, oracle):
        request, retrained = Request(TURNS, "joy=1", GREEDY), oracle.retrained()
        good = retrained.state_dict()
        name = next(iter(good))
        try:
            assert engine.load_weights(good) == weights_hash(good) == engine.weights_hash
            for bad, message in ((good[name][1:], "has shape"), (good[name] * torch.nan, "NaN")):
                with pytest.raises(RileyError, match=message):
                    engine.load_weights({**oracle.neurons.state_dict(), name: bad})
            oracle.check_reply(request, *engine.generate([request]), retrained)
        finally:
            engine.load_weights(oracle.neurons.state_dict())
        oracle.check_reply(request, *engine.generate([request]))

    @pytest.mark.parametrize(
        ("bad", "message"),
        [
            (Request("Hi", {"joy": 2}, GREEDY), "from 0 to 1"),
            (Request([], None, GREEDY), "empty"),
            (Request("word " * 9000, None, GREEDY), "context"),
        ],
    )
    def test_a_bad_request_is_named(self, engine, bad, message):
        with pytest.raises(BadRequest, match=f"conversation 2 of 2: .*{message}"):
            list(engine.generate([Request("Hi", None, GREEDY), bad]))

    @pytest.mark.parametrize(("reply", "message"), [("", "empty"), ([10**6], "token ids run"), ([-1], "token ids run")])
    def test_a_bad_continuation_is_refused(self, engine, reply, message):
        with pytest.raises(BadRequest, match=message):
            engine.score([Continuation("Hi", None, reply)])
