"""vLLM against the transformers engine, wherever its scheduler or its cache could move the boundary."""

import time

import pytest
import vllm

from riley.config import Sampling
from riley.engines.protocol import Request
from tests import reference
from tests.engine_contract import replies_to
from tests.vllm.harness import BLOCK, counter, start, tiny_oracle

pytestmark = pytest.mark.v2
CHUNK = 48


@pytest.fixture(scope="module", params=["smollm2-135m", "tiny-qwen3"])
def oracle(request, oracle, tmp_path_factory):
    return oracle if request.param == "smollm2-135m" else tiny_oracle(tmp_path_factory.mktemp("qwen3"), "qwen3")


@pytest.fixture(scope="module")
def engine(oracle):
    return start(oracle.folder, max_num_batched_tokens=CHUNK, max_num_seqs=8, num_gpu_blocks_override=12)


def request_of(oracle, length, emotion, new_tokens=6, topic="Tell a long story"):
    """A greedy request whose prompt has exactly this many tokens."""
    message = topic
    while len(oracle.prompt(message)) < length:
        message += "1"
    assert len(oracle.prompt(message)) == length
    return Request(message, emotion, Sampling(max_new_tokens=new_tokens, temperature=0))


def test_the_runner_is_the_one_that_this_release_is_here_for(engine):
    [runner] = engine.llm.collective_rpc(lambda worker: worker.model_runner)
    assert hasattr(runner, "model_state") == vllm.__version__.startswith("0.36")


def test_a_mixed_batch_with_chunked_prefill(engine, oracle):
    lengths = {
        CHUNK: "joy=1",
        CHUNK + 1: "sadness=0.5",
        2 * BLOCK: "pride=0.7,calm=0.3",
        70: None,
        2 * CHUNK + 5: "anxiety",
    }
    requests = [request_of(oracle, length, emotion, topic=f"{length}?") for length, emotion in lengths.items()]
    for request, reply in zip(requests, replies_to(engine, requests), strict=True):
        oracle.check_reply(request, reply)


def test_preemption_for_lack_of_blocks(engine, oracle):
    before = counter(engine, "num_preemptions")
    emotions = ["joy=1", "irritation=0.8", "calm=0.4", "sadness=1", "curiosity=0.6", "pride=1"]
    requests = [request_of(oracle, 2 * BLOCK - 4, emotion, 10, topic=f"{emotion}?") for emotion in emotions]
    for request, reply in zip(requests, replies_to(engine, requests), strict=True):
        oracle.check_reply(request, reply)
    assert counter(engine, "num_preemptions") > before


@pytest.mark.parametrize("length", [2 * BLOCK, 2 * BLOCK - 3])
def test_a_preempted_request_does_not_resume_from_its_own_tokens_cached_unsteered(engine, oracle, monkeypatch, length):
    request = request_of(oracle, length, "sadness=1", new_tokens=10)
    [unbroken] = engine.generate([request])
    engine.llm.reset_prefix_cache()
    quoted = {"prompt_token_ids": oracle.prompt(request.conversation) + unbroken.token_ids}
    engine.llm.generate(quoted, vllm.SamplingParams(max_tokens=1, temperature=0), use_tqdm=False)

    scheduler, step, preempted = engine.llm.llm_engine.engine_core.engine_core.scheduler, engine._step, []

    def preempt_midway():
        if not preempted and scheduler.running and scheduler.running[0].num_output_tokens == 5:
            preempted.append(scheduler.running.pop())
            scheduler._preempt_request(preempted[0], time.monotonic())
            getattr(scheduler, "prev_step_scheduled_req_ids", set()).clear()  # as vLLM 0.32 itself does
        step()

    monkeypatch.setattr(engine, "_step", preempt_midway)
    [resumed] = engine.generate([request])
    assert preempted
    assert resumed.token_ids == unbroken.token_ids
    oracle.check_reply(request, resumed)


@pytest.mark.parametrize("length", [2 * BLOCK, 2 * BLOCK - 3])
def test_turn_two_agrees_between_a_warm_cache_and_a_cold_one(engine, oracle, length):
    engine.llm.reset_prefix_cache()
    request = request_of(oracle, length, "irritation=1")
    [first] = engine.generate([request])
    # As tokens, since text need not come back as the same ones, and would then miss the cache by luck.
    prompt = oracle.prompt(request.conversation) + first.token_ids + oracle.chat.encode_text("\nAnd then?")
    params = vllm.SamplingParams(max_tokens=4, temperature=0, logprobs=0, extra_args={"emotion": {"joy": 1}})

    def turn_two():
        [output] = engine.llm.generate({"prompt_token_ids": prompt}, params, use_tqdm=False)
        [reply] = output.outputs
        logprobs = [found[token].logprob for token, found in zip(reply.token_ids, reply.logprobs, strict=True)]
        state = engine.encoder.request(Request("Hi", "joy=1", request.sampling)).state
        reference.assert_agrees(logprobs, oracle.base, oracle.neurons, prompt, state, reply.token_ids)
        return output.num_cached_tokens, logprobs

    cached, warm = turn_two()
    engine.llm.reset_prefix_cache()
    uncached, cold = turn_two()
    assert (cached, uncached) == (BLOCK, 0)
    assert reference.gap(warm, cold) < reference.AGREE


def test_prompt_blocks_are_shared_across_states_and_outlive_a_swap(engine, oracle):
    engine.llm.reset_prefix_cache()
    retrained = oracle.retrained()

    def hits(emotion, neurons=None):
        before, request = counter(engine, "prefix_cache_hits"), request_of(oracle, 3 * BLOCK + 1, emotion, 3)
        oracle.check_reply(request, *engine.generate([request]), neurons)
        return counter(engine, "prefix_cache_hits") - before

    assert [hits("joy=1"), hits("anxiety=0.5"), hits(None)] == [0, 3 * BLOCK, 3 * BLOCK]
    try:
        engine.load_weights(retrained.state_dict())
        assert hits("joy=1", retrained) == 3 * BLOCK
    finally:
        engine.load_weights(oracle.neurons.state_dict())


def test_vllms_own_chat_steers_and_refuses_a_bad_state(engine, oracle):
    messages = [{"role": "user", "content": "I got the job."}]

    def chat(**extra):
        params = vllm.SamplingParams(max_tokens=4, temperature=0, logprobs=0, extra_args=extra)
        return engine.llm.chat(messages, params, use_tqdm=False)[0].outputs[0]

    for bad in ({"emotion": {"joy": 2}}, {"emotion": 0}, {"emotion": "joy=1", "emotion_from": "x"}):
        with pytest.raises(vllm.exceptions.VLLMValidationError):
            chat(**bad)
    reply = chat(emotion={"pride": 0.9})
    logprobs = [found[token].logprob for token, found in zip(reply.token_ids, reply.logprobs, strict=True)]
    oracle.check(messages, "pride=0.9", reply.token_ids, logprobs)
