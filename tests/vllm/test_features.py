"""The plugin with vLLM's other models and features, on tiny random bases."""

import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from riley import RileyError
from riley.base.architecture import MODEL_TYPES
from riley.checkpoint import save_module
from riley.config import Sampling
from riley.engines.protocol import Continuation, Request
from riley.engines.vllm import launch
from riley.engines.vllm.router import Router
from riley.engines.vllm.support import UNSUPPORTED_MODEL_TYPES, check_version
from tests import reference, tiny
from tests.engine_contract import GREEDY, replies_to
from tests.oracle import Oracle
from tests.vllm.harness import OPTIONS, SPAWNED, start, tiny_oracle

REQUESTS = [Request("A message longer than a sliding window.", e, GREEDY) for e in ("joy=1", None, "calm=0.4,pride=1")]


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    return tiny_oracle(tmp_path_factory.mktemp("qwen3"), "qwen3")


def assert_steers(engine, oracle, neurons=None):
    for request, reply in zip(REQUESTS, replies_to(engine, REQUESTS), strict=True):
        oracle.check_reply(request, reply, neurons)


def assert_near(engine, oracle):
    """For a rounded base: measurably off fp32, yet much nearer to it than steering moves it."""
    cases = [Continuation("Hello", emotion, "A reply of some length.") for emotion in ("joy=1", None)]
    [found], (steered, unsteered) = engine.score(cases[:1]), oracle.engine.score(cases)
    assert reference.AGREE < reference.gap(found, steered) < reference.gap(found, unsteered) / 3


@pytest.mark.v2
@pytest.mark.parametrize("model_type", [name for name in MODEL_TYPES if name not in UNSUPPORTED_MODEL_TYPES])
def test_each_architecture_agrees(tmp_path, model_type):
    oracle = tiny_oracle(tmp_path, model_type)
    assert_steers(start(oracle.folder), oracle)


def test_a_module_of_vectors_agrees(tmp_path):
    save_module(tiny.random_vectors(tiny_oracle(tmp_path, "llama").neurons.config), tmp_path / "vectors")
    assert_steers(start(tmp_path / "vectors"), Oracle(tmp_path / "vectors"))


@pytest.mark.v2
@pytest.mark.parametrize("model_type", ["qwen3", "llama", "gemma3_text"])
def test_a_compiled_model_steers_and_takes_new_weights(tmp_path, model_type):
    oracle = tiny_oracle(tmp_path, model_type)
    # One of the kernels that it would warm up does not run in Triton's interpreter.
    engine = start(oracle.folder, enforce_eager=False, kernel_config={"enable_jit_warmup": False})
    retrained = oracle.retrained()
    assert engine.llm.llm_engine.vllm_config.compilation_config.mode > 0
    assert_steers(engine, oracle)
    engine.load_weights(retrained.state_dict())
    assert_steers(engine, oracle, retrained)


@pytest.mark.v2
def test_the_module_is_in_the_compile_caches_key(oracle):
    """A CPU never loads a cached graph, so this reads the key that a GPU would."""
    from vllm.compilation.caching import aot_compile_hash_factors
    from vllm.engine.arg_utils import EngineArgs

    def key(config):
        arguments = launch.engine_arguments(config, None, {}) if config else {"model": oracle.neurons.config.base_model}
        return str(aot_compile_hash_factors(EngineArgs(**arguments, **OPTIONS).create_engine_config()))

    config = oracle.neurons.config
    assert key(config) == key(config.model_copy())
    others = [config.model_copy(update=change) for change in ({"cap": 9.0}, {"layers": config.layers[:1]})]
    assert len({key(config) for config in (None, config, *others)}) == 4


def test_tensor_parallelism(oracle, monkeypatch):
    for name, value in SPAWNED.items():
        monkeypatch.setenv(name, value)
    engine, retrained = start(oracle.folder, tensor_parallel_size=2), oracle.retrained()
    assert_steers(engine, oracle)
    engine.load_weights(retrained.state_dict())
    assert_steers(engine, oracle, retrained)


def test_a_bf16_base(oracle):
    assert_near(start(oracle.folder, dtype="bfloat16"), oracle)


def test_an_int8_base(tmp_path):
    oracle, folder = tiny_oracle(tmp_path, "qwen3"), tmp_path / "base"
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        tensors[f"{name}_scale"] = tensors[name].abs().amax(dim=1, keepdim=True) / 127
        tensors[name] = (tensors[name] / tensors[f"{name}_scale"]).round().to(torch.int8)
    (folder / "model.safetensors").unlink()
    save_file(tensors, folder / "model.safetensors")
    int8 = {"num_bits": 8, "type": "int", "symmetric": True}
    group = {
        "targets": ["Linear"],
        "weights": {**int8, "strategy": "channel"},
        "input_activations": {**int8, "strategy": "token", "dynamic": True},
    }
    scheme = {"quant_method": "compressed-tensors", "format": "int-quantized", "ignore": ["lm_head"]}
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {**scheme, "config_groups": {"all": group}}
    (folder / "config.json").write_text(json.dumps(config))

    assert_near(start(oracle.folder), oracle)


def test_a_thousand_distinct_strengths_all_apply(tmp_path):
    oracle = tiny_oracle(tmp_path, "qwen3")
    # Weak enough that the cap, which makes strengths alike, never binds.
    oracle.engine.load_weights({name: tensor / 2 for name, tensor in oracle.neurons.state_dict().items()})
    sampling = Sampling(max_new_tokens=2, temperature=0)
    requests = [Request("Hi", {"joy": n / 1000}, sampling) for n in range(1, 1001)]
    replies = replies_to(start(oracle.engine.neurons), requests)
    cases = [Continuation("Hi", r.emotion, reply.token_ids) for r, reply in zip(requests, replies, strict=True)]
    assert len({tuple(reply.logprobs) for reply in replies}) == 1000
    assert max(map(reference.gap, (reply.logprobs for reply in replies), oracle.engine.score(cases))) < 1e-4


def test_reloading_the_bases_weights_keeps_the_module(oracle):
    """What waking from level-2 sleep ends with. Sleep itself needs a GPU."""
    engine = start(oracle.folder)
    engine.llm.collective_rpc("reload_weights")
    assert_steers(engine, oracle)


STOCK = """
import json, sys
from vllm import LLM, SamplingParams
llm = LLM(sys.argv[1], **json.loads(sys.argv[2]))
params = SamplingParams(max_tokens=5, temperature=0, logprobs=0, extra_args={"emotion": {"joy": 1}})
reply = llm.generate({"prompt_token_ids": json.loads(sys.argv[3])}, params)[0].outputs[0]
logprobs = [found[token].logprob for token, found in zip(reply.token_ids, reply.logprobs)]
print("\\n" + json.dumps([logprobs, sorted(name for name in sys.modules if name.startswith("riley"))]), flush=True)
"""


def test_installed_but_not_asked_for_it_changes_nothing_and_a_zero_state_is_stock(oracle):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RILEY")}
    arguments = [oracle.neurons.config.base_model, json.dumps(OPTIONS), json.dumps(oracle.prompt("Hi"))]
    printed = subprocess.check_output([sys.executable, "-c", STOCK, *arguments], env=environment, text=True)
    logprobs, imported = json.loads(next(line for line in printed.splitlines() if line.startswith("[[")))

    assert imported == ["riley", "riley.engines", "riley.engines.vllm", "riley.engines.vllm.plugin", "riley.errors"]
    engine = start(oracle.folder)
    list(engine.generate([Request("Other", "joy=1", GREEDY)]))
    assert next(engine.generate([Request("Hi", "joy=0", GREEDY)])).logprobs == logprobs


@pytest.mark.v2
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"speculative_config": {"method": "ngram", "num_speculative_tokens": 2}}, "speculative decoding"),
        ({"pipeline_parallel_size": 2}, "pipeline parallelism"),
        ({"runner": "pooling"}, "the pooling runner"),
        ({"kv_transfer_config": {"kv_connector": "ExampleConnector", "kv_role": "kv_both"}}, "KV transfer"),
        ({"worker_extension_cls": "mine.Extension"}, "cannot take another"),
        ({"base": "HuggingFaceTB/SmolLM2-135M-Instruct"}, "wrong shape"),
    ],
)
def test_what_it_cannot_steer_is_refused_by_name(oracle, options, named):
    with pytest.raises(RileyError, match=named):
        start(oracle.folder, **options)


def test_it_does_not_start_without_its_plugin_or_on_an_untested_release(oracle, monkeypatch):
    monkeypatch.setenv("VLLM_PLUGINS", "other")
    with pytest.raises(RileyError, match="VLLM_PLUGINS leaves out riley"):
        start(oracle.folder)
    with pytest.raises(RileyError, match=r"not 0\.37\.0"):
        check_version("0.37.0")


@pytest.mark.parametrize("broken", ["always", "in decode steps"])
def test_it_does_not_start_if_the_neurons_have_no_effect(oracle, monkeypatch, broken):
    route = Router.route

    def lose_states(router, rows, token_counts, positions):
        route(router, rows * (broken != "always" and token_counts.max() > 1), token_counts, positions)

    monkeypatch.setattr(Router, "route", lose_states)
    with pytest.raises(RileyError, match="not serving unsteered"):
        start(oracle.folder)
