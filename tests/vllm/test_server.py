"""Both servers on SmolLM2-135M, as real processes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from riley.engines.protocol import Continuation
from riley.engines.remote import RemoteEngine
from tests import servers
from tests.reference import AGREE
from tests.server_contract import CHAT, MESSAGE, ServerContract, ask, assert_refused, body, tokens_of
from tests.servers import wait_until
from tests.vllm.harness import BLOCK, FLAGS, SPAWNED, tiny_oracle

SCHEMA = {"type": "object", "properties": {"say": {"type": "string", "maxLength": 30}}, "required": ["say"]}
SCHEMA["additionalProperties"] = False


def vllm_server(folder, module, *flags):
    return servers.serving(
        folder, module, *FLAGS, *servers.guarded(folder), *flags, environment=SPAWNED | {"VLLM_API_KEY": "overridden"}
    )


def ask_under_grammar(server, oracle, **options):
    """A grammar rescales the probabilities that vLLM reports, so this checks the odds between two allowed tokens."""
    extra = {"emotion": "joy=1", "return_tokens_as_token_ids": True}
    [choice] = ask(server.client(), extra=extra, max_tokens=120, top_logprobs=2, **options).choices
    tops = [token.top_logprobs for token in choice.logprobs.content]
    step = min(range(len(tops)), key=lambda step: tops[step][0].logprob - tops[step][1].logprob)
    replies = [[*choice.token_ids[:step], int(top.token.removeprefix("token_id:"))] for top in tops[step]]

    def error(emotion):
        first, second = oracle.engine.score([Continuation(MESSAGE, emotion, reply) for reply in replies])
        return abs(first[-1] - second[-1] - (tops[step][0].logprob - tops[step][1].logprob))

    assert error("joy=1") < AGREE < error(None)
    return choice


class TestVllmServer(ServerContract):
    running_metric, generated_metric = "vllm:num_requests_running", "vllm:generation_tokens_total"

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory):
        tools = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
        # Given the chance, this small model fills its JSON with blank lines.
        tools += ["--structured-outputs-config", '{"backend": "xgrammar", "disable_any_whitespace": true}']
        with vllm_server(tmp_path_factory.mktemp("vllm"), "smollm2-135m", *tools) as server:
            yield server

    def test_the_llm_judge_gets_structured_output(self, server, cli, tmp_path, monkeypatch):
        monkeypatch.setenv("OPENAI_API_KEY", servers.API_KEY)
        (tmp_path / "texts.txt").write_text("Hooray, what a day!\nThe shop opens at nine.")
        options = ["--judge.model", servers.NAME, "--judge.url", f"{server.url}/v1", "--judge.max_tokens", 250]
        status, out, err = cli("judge", tmp_path / "texts.txt", "--run", tmp_path, *options)
        assert status == 0, err
        assert [len(json.loads(line)["emotions"]) for line in out.splitlines()] == [8, 8]

    @pytest.mark.parametrize("stream", [False, True])
    def test_completions(self, server, oracle, stream):
        answer = server.client().completions.create(
            model=servers.NAME,
            prompt=oracle.prompt(MESSAGE),
            max_tokens=5,
            n=2,
            logprobs=0,
            stream=stream,
            extra_body={"emotion": {"irritation": 0.7}, "return_token_ids": True},
        )
        choices = [choice for chunk in answer for choice in chunk.choices] if stream else answer.choices
        for index in (0, 1):
            parts = [choice for choice in choices if choice.index == index]
            logprobs = [logprob for part in parts for logprob in part.logprobs.token_logprobs]
            oracle.check(MESSAGE, "irritation=0.7", [token for part in parts for token in part.token_ids], logprobs)

    @pytest.mark.parametrize(
        "option", [{"use_beam_search": True}, {"echo": True, "logprobs": 0}, {"prompt_logprobs": 0}]
    )
    def test_an_option_that_cannot_steer_takes_no_emotion(self, server, option):
        request = {"model": servers.NAME, "prompt": "Hello there", "max_tokens": 1, **option}
        assert server.request("POST", "/v1/completions", json=request).is_success
        assert_refused(server.request("POST", "/v1/completions", json={**request, "emotion": {"joy": 1}}))

    def test_response_format(self, server, oracle):
        response_format = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}
        choice = ask_under_grammar(server, oracle, response_format=response_format)
        assert list(json.loads(choice.message.content)) == ["say"]

    def test_tools(self, server, oracle):
        tool = {"type": "function", "function": {"name": "speak", "parameters": SCHEMA, "strict": True}}
        # This model's template leaves tools out, so the prompt is the plain one.
        choice = ask_under_grammar(server, oracle, tools=[tool], tool_choice="required")
        assert list(json.loads(choice.message.tool_calls[0].function.arguments)) == ["say"]

    def test_its_counters_show_cache_hits_across_states(self, server, oracle):
        message = "A story that fills some blocks. " * 12
        ask(server.client(), message, {"emotion": "joy=1"})
        before = server.metric("vllm:prefix_cache_hits_total")
        oracle.check(message, "calm=1", *tokens_of(ask(server.client(), message, {"emotion": "calm=1"}).choices))
        shared = (len(oracle.prompt(message)) - 1) // BLOCK * BLOCK
        assert server.metric("vllm:prefix_cache_hits_total") - before == shared > 0

    def test_vllms_other_routes_still_serve_the_base_model(self, server):
        assert server.client().responses.create(model=servers.NAME, input="Hi", max_output_tokens=4).output_text


class TestTransformersServer(ServerContract):
    running_metric, generated_metric = "riley_running_replies", "riley_generated_tokens_total"

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("transformers")
        with servers.serving(folder, "smollm2-135m", "--engine", "transformers", *servers.guarded(folder)) as server:
            yield server


def test_data_parallel_front_ends_all_steer(tmp_path):
    """Without a swap key, vLLM starts an API server process for each replica."""
    oracle = tiny_oracle(tmp_path, "qwen3")
    with servers.serving(tmp_path, oracle.folder, *FLAGS, "--data-parallel-size", 2, environment=SPAWNED) as server:
        wait_until(lambda: server.log.read_text().count("Application startup complete") == 2)
        for _ in range(8):
            oracle.check(MESSAGE, "joy=1", *tokens_of(ask(server.client(), extra={"emotion": "joy=1"}).choices))


@pytest.mark.v2
def test_data_parallel_replicas_all_steer_and_all_swap(tmp_path):
    oracle = tiny_oracle(tmp_path, "qwen3")
    retrained = oracle.retrained()
    with vllm_server(tmp_path, oracle.folder, "--data-parallel-size", 2, "--default-emotion", "calm=0.8") as server:

        def on_replica(rank):
            return tokens_of(ask(server.client(), extra_headers={"X-data-parallel-rank": str(rank)}).choices)

        for neurons in (oracle.neurons, retrained):
            with ThreadPoolExecutor() as pool:
                for answer in pool.map(on_replica, (0, 1)):
                    oracle.check(MESSAGE, "calm=0.8", *answer, neurons)
            RemoteEngine(f"{server.url}/v1", servers.API_KEY, servers.SWAP_KEY).load_weights(retrained.state_dict())
        served = [
            line
            for line in server.request("GET", "/metrics").text.splitlines()
            if line.startswith("vllm:generation_tokens_total")
        ]
        assert [float(line.split()[-1]) >= 10 for line in served] == [True, True]
        assert_refused(server.request("POST", CHAT, json=body(emotion={"joy": 2}, stream=True)))
        assert_refused(server.request("POST", "/v1/responses", json={"input": "Hi"}))


@pytest.mark.v2
@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--grpc"], "gRPC"),
        (["--headless"], "one front end"),
        (["--swap-key", "key", "--api-server-count", 2], "--api-server-count 1"),
        (["--model", "other"], "--base"),
    ],
)
def test_a_server_that_could_not_steer_does_not_start(cli, flags, named):
    status, _, err = cli("serve", "--module", "smollm2-135m", "--port", servers.free_port(), *flags)
    assert status == 1
    assert named in err.splitlines()[-1]
