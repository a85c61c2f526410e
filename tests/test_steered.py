import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from riley import RileyError, prefix
from riley.attention import PackedLayout
from riley.base.architecture import MODEL_TYPES, check_steerable
from riley.config import Sampling
from riley.engines.encoding import EncodedRequest
from riley.engines.transformers.batch import Batch
from riley.prefix import SteeredReply, prefill, reply_logprobs, score_replies
from riley.steered import SteeredModel, Steering
from tests import reference, tiny


def tokens(count, seed):
    return tuple(random.Random(seed).choices(range(3, 259), k=count))


def uneven_replies():
    """Prompts shorter and longer than the window, that share beginnings, contain each other or are one token."""
    long = tokens(3 * tiny.WINDOW, 0)
    prompts = [long, long, long[:20] + tokens(4, 1), long[:9], tokens(5, 2), tokens(1, 3)]
    emotions = ["joy=1", "sadness=0.3,pride=0.9", "calm=0.5", "anxiety=0.8", "irritation=0.7", "curiosity=1"]
    lengths = [7, 2 * tiny.WINDOW, 3, 1, 15, 4]
    return [
        SteeredReply(prompt, tiny.vector(emotion), tokens(length, 10 + length))
        for prompt, emotion, length in zip(prompts, emotions, lengths, strict=True)
    ]


def build(model_type, device, dtype=torch.float32):
    base = tiny.make_base(model_type).to(device, dtype)
    return base, SteeredModel(base), tiny.random_neurons(tiny.module_config(base.config)).to(device)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_shared_prompt_loss_and_gradients_match_the_full_sequence(model_type, device):
    base, model, neurons = build(model_type, device)
    replies = uneven_replies()
    shared = reply_logprobs(model, neurons, prefill(model, [r.prompt for r in replies]), replies)
    plain = torch.cat([reference.logprobs(base, neurons, r.prompt, r.state, r.tokens) for r in replies])

    assert reference.gap(shared, plain) < 1e-4
    first = replies[0]
    reference.assert_agrees(shared[: len(first.tokens)], base, neurons, first.prompt, first.state, first.tokens)
    weights = list(neurons.parameters())
    for ours, theirs in zip(*(torch.autograd.grad(x.mean(), weights) for x in (shared, plain)), strict=True):
        assert theirs.norm() > 0
        assert (ours - theirs).norm() / theirs.norm() < 1e-4


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_decoding_agrees_with_the_full_sequence(model_type, device):
    base, model, neurons = build(model_type, device)
    batch = Batch(model, neurons, frozenset(), max_kv_tokens=200)
    rows = [
        batch.add(EncodedRequest(r.prompt, r.state, Sampling(max_new_tokens=len(r.tokens) + 8, seed=0, temperature=3)))
        for r in uneven_replies()
    ]
    while batch.step():
        pass
    for row in rows:
        reference.assert_agrees(row.logprobs, base, neurons, row.request.prompt, row.request.state, row.token_ids)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_bf16_stays_close_to_fp32(model_type, device):
    _, exact, neurons = build(model_type, device)
    _, rounded, _ = build(model_type, device, torch.bfloat16)
    want, got, unsteered = (
        torch.cat(score_replies(model, module, uneven_replies()))
        for model, module in ((exact, neurons), (rounded, neurons), (exact, None))
    )
    # Medians, because rounding can send a token to another expert.
    assert (got - want).abs().median() < 0.25 * (unsteered - want).abs().median()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("model_type", MODEL_TYPES)
@torch.no_grad()
def test_zero_state_changes_no_bit(model_type, dtype, device):
    base, model, neurons = build(model_type, device, dtype)
    inputs = torch.tensor(tokens(tiny.WINDOW - 1, 0), device=device)

    def logits(emotion):
        layout = PackedLayout([range(len(inputs))], [len(inputs)], device)
        states = torch.tensor([tiny.vector(emotion)] * len(inputs), device=device)
        return model.logits(inputs, layout.positions_T, layout, None if emotion is None else Steering(neurons, states))

    assert not logits("joy=0.1").equal(logits(None))
    assert logits("joy=0").equal(logits(None))
    if model_type != "gemma2":  # its soft-capped attention has no shared kernel, and ours rounds in another order
        assert logits("joy=0").equal(base(input_ids=inputs[None]).logits[0])


def test_gemma_3_with_its_vision_tower():
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model("gemma3", text_config={**tiny.SHAPE, **tiny.SLIDING}, vision_config=vision)
    base = AutoModelForCausalLM.from_config(config).eval()
    neurons, reply = tiny.random_neurons(tiny.module_config(config)), uneven_replies()[0]
    [found] = score_replies(SteeredModel(base), neurons, [reply])
    reference.assert_agrees(found, base, neurons, reply.prompt, reply.state, reply.tokens)


def test_a_loaded_base_is_shared_and_left_as_it_was():
    base = tiny.make_base().train()
    inputs = torch.tensor([tokens(9, 0)])
    before = base(input_ids=inputs).logits
    model = SteeredModel(base)
    score_replies(model, tiny.random_neurons(tiny.module_config(base.config)), uneven_replies())

    assert base(input_ids=inputs).logits.equal(before)
    assert base.training
    assert base.config._attn_implementation == "sdpa"
    for theirs, ours in zip(base.parameters(), model.network.parameters(), strict=True):
        assert theirs.requires_grad
        assert not ours.requires_grad
        assert theirs.data_ptr() == ours.data_ptr()


@pytest.mark.parametrize("model_type", ["llama", "gemma3_text"])
def test_long_prompts_go_in_pieces_and_a_long_persona_is_run_once(model_type, device, monkeypatch):
    monkeypatch.setattr(prefix, "TOKENS_PER_PASS", 60)
    monkeypatch.setattr(prefix, "QUERIES_PER_PIECE", 16)
    base, model, neurons = build(model_type, device)
    replies = [SteeredReply(tokens(70, 0) + tokens(6, seed), tiny.vector("joy"), tokens(5, 9)) for seed in (1, 2, 3)]
    read, sizes = model.read, []
    monkeypatch.setattr(model, "read", lambda inputs, *rest: sizes.append(len(inputs)) or read(inputs, *rest))
    for reply, found in zip(replies, score_replies(model, neurons, replies), strict=True):
        reference.assert_agrees(found, base, neurons, reply.prompt, reply.state, reply.tokens)
    assert sum(sizes) == 70 + 3 * 5
    assert max(sizes) <= 32


def test_a_shared_beginning_is_run_once():
    persona = tokens(30, 0)
    prefixes = prefill(SteeredModel(tiny.make_base()), [persona + tokens(6, seed) for seed in (1, 2, 3, 1)])
    assert prefixes.slot_count == 30 + 3 * 5


@pytest.mark.parametrize(
    ("model_type", "named"),
    [
        ("qwen3_next", "qwen3_next has linear_attention layers"),
        ("qwen3_5", "linear_attention layers"),
        ("recurrent_gemma", "recurrent_gemma has .* not recurrent or hybrid"),
        ("jamba", "jamba has"),
        ("mamba", "mamba"),
        ("gpt2", "cannot steer gpt2"),
    ],
)
def test_other_architectures_are_refused_by_name(model_type, named):
    with pytest.raises(RileyError, match=named):
        check_steerable(AutoConfig.for_model(model_type))
