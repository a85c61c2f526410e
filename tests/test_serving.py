"""The transformers engine and its server, on a tiny model. tests/vllm holds vLLM to the same contracts."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient

from riley import Riley
from riley.checkpoint import encode_weights, weights_hash
from riley.config import ServeConfig
from riley.engines.transformers import batch
from riley.serving.errors import ApiError
from riley.serving.settings import ServerSettings, hash_key
from riley.serving.swap import WeightSwap
from riley.serving.transformers_server import create_app
from tests import servers
from tests.engine_contract import EngineContract
from tests.oracle import Oracle
from tests.server_contract import CHAT, MESSAGE, WEIGHTS, ServerContract, ask, assert_refused, body, tokens_of


@pytest.fixture(scope="module")
def oracle(module_folder):
    return Oracle(module_folder)


class TestTransformersEngine(EngineContract):
    @pytest.fixture
    def engine(self, module_folder, device):
        return Riley.from_pretrained(module_folder, device=device, dtype="float32").engine


class TestTransformersServer(ServerContract):
    running_metric, generated_metric = "riley_running_replies", "riley_generated_tokens_total"

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, module_folder, tmp_path_factory):
        folder = tmp_path_factory.mktemp("server")
        flags = ["--engine", "transformers", "--device", "cpu", *servers.guarded(folder)]
        with servers.serving(folder, module_folder, *flags) as server:
            yield server

    @pytest.mark.parametrize(
        "fields",
        [
            {"tools": [{"type": "function"}]},
            {"response_format": {"type": "json_object"}},
            {"presence_penalty": 1},
            {"temprature": 1},
            {"max_tokens": 0},
            {"n": 0},
            {"stop": ""},
            {"continue_final_message": True},
            {"messages": "Hi"},
        ],
    )
    def test_a_field_that_it_cannot_honour_is_refused(self, server, fields):
        assert_refused(server.request("POST", CHAT, json=body(**fields)))

    def test_fields_that_ask_for_nothing_are_accepted(self, server):
        fields = {"presence_penalty": 0, "tools": [], "user": "someone", "stop": None, "max_tokens": None, "top_p": 0}
        fields |= {"modalities": ["text"], "stream_options": {"include_usage": None, "include_obfuscation": False}}
        assert server.request("POST", CHAT, json=body(**fields)).is_success


def test_the_default_engine_and_a_default_emotion(module_folder, oracle, tmp_path):
    with servers.serving(tmp_path, module_folder, "--device", "cpu", "--default-emotion", "calm=0.6") as server:
        for options, state in [
            ({}, "calm=0.6"),
            ({"extra": {"emotion": {}}}, None),
            ({"model": "dials:neutral"}, None),
        ]:
            oracle.check(MESSAGE, state, *tokens_of(ask(server.client(), **options).choices))
        assert_refused(server.request("POST", "/v1/responses", json={"input": "Hi"}))
        assert_refused(server.request("POST", WEIGHTS, content=b""), 403)
    assert "this is the transformers engine" in server.log.read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--default-emotion", "joy=3"], "from 0 to 1"),
        (["--serve.states", "{odd: {glee: 1}}"], "serve.states.odd: unknown dial"),
        (["--api-key", "same", "--swap-key", "same"], "must differ"),
        (["--api-key", ""], "not empty"),
        (["--engine", "transformers", "--tensor-parallel-size", "2"], "need --engine vllm"),
        (["--engine", "vllm"], 'pip install ".[vllm]"'),
    ],
)
def test_a_bad_start_gets_one_line(refusal, module_folder, flags, message):
    assert message in refusal("serve", "--module", module_folder, *flags)


@contextmanager
def in_process(module_folder, **limits):
    """For injecting faults."""
    settings = ServerSettings(
        module=module_folder, name="dials", states={}, swap_key_hashes=[hash_key("key")], limits=ServeConfig(**limits)
    )
    with TestClient(create_app(Riley.from_pretrained(module_folder).engine, settings)) as client:
        yield client


def test_a_stuck_request_fills_the_queue_and_times_a_swap_out(module_folder, oracle, monkeypatch):
    stuck, release, sample = threading.Event(), threading.Event(), batch.sample

    def slow(*arguments):
        stuck.set()
        release.wait(60)
        return sample(*arguments)

    monkeypatch.setattr(batch, "sample", slow)
    with in_process(module_folder, max_queue=2, swap_timeout=0.1) as client, ThreadPoolExecutor() as pool:
        running = pool.submit(client.post, CHAT, json=body(n=2))
        stuck.wait(60)
        full = client.post(CHAT, json=body(stream=True))
        swap = client.post(
            WEIGHTS, content=encode_weights(oracle.retrained().state_dict()), headers={"Authorization": "Bearer key"}
        )
        release.set()

        assert_refused(full, 429)
        assert_refused(swap, 503)
        assert running.result().is_success
        assert client.post(CHAT, json=body()).is_success
        assert client.get("/v1/riley/module").json()["sha256"] == weights_hash(oracle.neurons.state_dict())


def test_a_dead_engine_is_a_503(module_folder, monkeypatch):
    monkeypatch.setattr(batch, "sample", None)
    with in_process(module_folder) as client:
        assert client.get("/health").is_success
        for response in (
            client.post(CHAT, json=body()),
            client.post(CHAT, json=body(stream=True)),
            client.get("/health"),
        ):
            assert_refused(response, 503)


@pytest.mark.parametrize(("failures", "recovers"), [(1, True), (2, False)])
def test_a_swap_that_fails_on_a_replica_is_undone_or_stops_the_server(oracle, failures, recovers):
    loaded = []

    class FlakyBackend:
        async def load(self, neurons):
            loaded.append(neurons)
            if len(loaded) <= failures:
                raise RuntimeError("a replica is gone")
            return weights_hash(neurons.state_dict())

    async def swap_then_admit():
        swap = WeightSwap(FlakyBackend(), oracle.neurons, ServeConfig())
        with pytest.raises(ApiError, match="old weights serve on" if recovers else "could not be undone"):
            await swap.swap(encode_weights(oracle.retrained().state_dict()), None)
        try:
            async with swap.admitted():
                return True
        except ApiError:
            return False

    assert asyncio.run(swap_then_admit()) == recovers
    assert loaded[-1] is oracle.neurons
