"""What is particular to the transformers engine: its batch, its cache and its sampler."""

import random
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

from riley import Riley
from riley.config import Sampling
from riley.engines.protocol import Request
from riley.engines.transformers import batch as batch_module
from riley.engines.transformers.sampler import sample
from riley.messages import parse_conversation
from tests import reference, tiny


def mixed_requests(count):
    rng = random.Random(0)
    return [
        Request(
            "word " * rng.randint(1, 12),
            {rng.choice(tiny.DIALS).name: rng.uniform(0.3, 1)} if row % 5 else None,
            Sampling(max_new_tokens=rng.randint(1, 30), temperature=rng.choice([0, 1]), seed=row),
        )
        for row in range(count)
    ]


def in_order(replies):
    return sorted(replies, key=lambda reply: reply.index)


def test_a_row_agrees_alone_and_among_other_states(module_folder, device):
    engine = Riley.from_pretrained(module_folder, device=device, dtype="float32", max_kv_tokens=600).engine
    base, requests = tiny.make_base().to(device), mixed_requests(24)
    for request, together in zip(requests, in_order(engine.generate(requests)), strict=True):
        [alone] = engine.generate([request])
        assert alone.token_ids == together.token_ids
        assert reference.gap(alone.logprobs, together.logprobs) < reference.AGREE
        prompt = engine.chat.encode_prompt(parse_conversation(request.conversation), 1)
        state = tiny.vector(request.emotion)
        reference.assert_agrees(together.logprobs, base, engine.neurons, prompt, state, together.token_ids)


def test_each_conversation_is_prefilled_once_even_when_its_rows_do_not_fit_together(module_folder, monkeypatch):
    engine = Riley.from_pretrained(module_folder, max_kv_tokens=300).engine
    prefilled = Counter()
    real = batch_module.prefill

    def counting(model, prompts):
        prompts = set(prompts)
        prefilled.update(prompts)
        return real(model, prompts)

    monkeypatch.setattr(batch_module, "prefill", counting)
    requests = [Request(text, {"joy": n / 40}, Sampling(max_new_tokens=4)) for n in range(40) for text in "abc"]
    assert len(list(engine.generate(requests))) == 120
    assert sorted(prefilled.values()) == [1, 1, 1]


def test_finished_rows_leave_and_the_cache_stays_within_its_budget(module_folder):
    engine = Riley.from_pretrained(module_folder, max_kv_tokens=1000).engine
    batch = engine.new_batch()
    rows = [batch.add(engine.encoder.request(request)) for request in mixed_requests(200)]
    sizes, room = [], []
    while stepped := batch.step():
        sizes.append(len(stepped))
        keys, _ = batch._cache._buffers[0]
        room.append(keys.shape[0] * keys.shape[2])

    assert all(row.finish_reason for row in rows)
    assert sum(sizes) == sum(len(row.token_ids) for row in rows)
    assert 1 < max(sizes) < len(rows)
    assert max(room) <= 1000


def test_a_request_beyond_the_budget_runs_alone(module_folder):
    model = Riley.from_pretrained(module_folder, max_kv_tokens=10)
    assert len(model.generate(["first", "second"], max_new_tokens=20)) == 2


def test_a_stopped_row_takes_no_more_steps(model):
    batch = model.engine.new_batch()
    request = model.engine.encoder.request(Request("Hello", None, Sampling(max_new_tokens=9, temperature=0)))
    running, kept, waiting = batch.add(request), batch.add(request), batch.add(request)
    waiting.stop()
    batch.step()
    running.stop()
    while batch.step():
        pass
    assert [len(row.token_ids) for row in (running, kept, waiting)] == [1, 9, 0]


@pytest.mark.parametrize(("temperature", "top_p", "kept"), [(1, 1, 5), (1, 0.8, 3), (0.5, 0.8, 2), (2, 0.9, 5)])
def test_samples_follow_the_nucleus(temperature, top_p, kept, device):
    probabilities = torch.tensor([0.08, 0.4, 0.05, 0.3, 0.17, 0.0])
    draws, rng = 6000, random.Random(0)
    settings = [Sampling(temperature=temperature, top_p=top_p)] * draws
    counts = Counter(sample(probabilities.log().expand(draws, -1).to(device), settings, [rng] * draws))

    weights, nucleus = (probabilities.double() ** (1 / temperature)).topk(kept)
    assert set(counts) == set(nucleus.tolist())
    assert chisquare([counts[token] for token in nucleus.tolist()], weights / weights.sum() * draws).pvalue > 0.001


def test_extreme_settings_give_the_likeliest_token():
    settings = [Sampling(temperature=0), Sampling(temperature=1e-300), Sampling(temperature=5, top_p=1e-300)]
    assert sample(torch.tensor([[0.0, 2, 1]] * 3), settings, [random.Random(0)] * 3) == [1, 1, 1]
