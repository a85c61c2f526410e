"""What both servers must do. A subclass supplies `server`, started with `servers.guarded`, and `oracle`."""

import hashlib
import json
import pickle
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import openai
import psutil
import pytest

from riley import RileyError
from riley.checkpoint import encode_weights
from riley.engines.protocol import Continuation
from riley.engines.remote import RemoteEngine
from tests import reference
from tests.engine_contract import EngineContract
from tests.servers import API_KEY, NAME, SWAP_KEY, wait_until
from tests.tiny import DIALS

CHAT = "/v1/chat/completions"
WEIGHTS = "/v1/riley/weights"
MESSAGE = "My train is late again."
# A reply that goes on and on.
COUNTING = [{"role": "user", "content": "Count to 999."}, {"role": "assistant", "content": "1, 2, 3, 4, 5, 6, 7,"}]
PREFILL = {"continue_final_message": True, "add_generation_prompt": False}
BAD_EMOTIONS = ['{"joy": 1.5}', '{"joy": -1}', '{"joy": NaN}', '{"joy": 1e999}', '{"glee": 1}', '{"joy": "high"}']
BAD_EMOTIONS += ['{"joy": true}', '{"joy": 1, "Joy": 0}', '{"joy": 1, "joy": 0}', "[0.5]", "0", "false", '"joy=2"']


def body(message=MESSAGE, **fields):
    return {"model": NAME, "messages": [{"role": "user", "content": message}], "max_tokens": 5, **fields}


def ask(client, message=MESSAGE, extra=None, **options):
    options = {**body(message), "temperature": 0, "logprobs": True, **options}
    return client.chat.completions.create(**options, extra_body={"return_token_ids": True, **(extra or {})})


def tokens_of(choices):
    """The ids and log-probabilities of one choice, or of its streamed parts."""
    parts = [choice for choice in choices if choice.logprobs]
    return [t for part in parts for t in part.token_ids], [t.logprob for part in parts for t in part.logprobs.content]


def raw_post(server, length):
    """A connection that has sent a chat request's headers."""
    address = urlsplit(server.url)
    connection = socket.create_connection((address.hostname, address.port), timeout=10)
    headers = f"Host: localhost\r\nAuthorization: Bearer {API_KEY}\r\nContent-Type: application/json"
    connection.sendall(f"POST {CHAT} HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n".encode())
    return connection


def assert_refused(response, status=400):
    assert response.status_code == status, response.text
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}


class ServerContract(EngineContract):
    """The engine contract runs here too, on the remote engine."""

    running_metric = generated_metric = None

    @pytest.fixture
    def engine(self, server):
        return RemoteEngine(f"{server.url}/v1", API_KEY, SWAP_KEY)

    @pytest.mark.parametrize(
        ("model", "extra", "state"),
        [
            (NAME, {}, None),
            (NAME, {"emotion": {"JOY": 0.8, "calm": 0.2}}, "joy=0.8,calm=0.2"),
            (NAME, {"emotion": "pride=0.4"}, "pride=0.4"),
            (NAME, {"vllm_xargs": {"emotion": "pride=0.4"}}, "pride=0.4"),
            (NAME, {"emotion": {"joy": 0}}, None),
            (f"{NAME}:anxiety", {}, "anxiety=1"),
            (f"{NAME}:bittersweet", {"emotion": None}, "joy=0.5,sadness=0.7"),
            (f"{NAME}:anxiety", {"emotion": {"calm": 1}}, "calm=1"),
        ],
    )
    def test_the_state_comes_from_the_field_or_the_model(self, server, oracle, model, extra, state):
        oracle.check(MESSAGE, state, *tokens_of(ask(server.client(), extra=extra, model=model).choices))

    def test_named_states_are_listed_as_models(self, server):
        names = [NAME, *(f"{NAME}:{dial.name}" for dial in DIALS), f"{NAME}:bittersweet"]
        assert [model.id for model in server.client().models.list()] == names
        assert server.request("GET", "/v1/models/", follow_redirects=True).is_success
        for unknown in (f"{NAME}:glee", "other"):
            assert_refused(server.request("POST", CHAT, json=body(model=unknown)), 404)

    def test_several_choices_streamed_and_whole(self, server, oracle):
        options = {"extra": {"emotion": {"sadness": 0.9}}, "n": 2, "temperature": 1.5, "top_p": 1, "seed": 5}
        whole = ask(server.client(), **options)
        chunks = list(ask(server.client(), stream=True, stream_options={"include_usage": True}, **options))

        assert whole.choices[0].token_ids != whole.choices[1].token_ids
        assert chunks[-1].usage.total_tokens == whole.usage.total_tokens
        assert whole.usage.prompt_tokens == len(oracle.prompt(MESSAGE))
        for choice in whole.choices:
            parts = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
            assert "".join(part.delta.content or "" for part in parts) == choice.message.content
            assert (parts[0].delta.role, parts[-1].finish_reason) == ("assistant", choice.finish_reason)
            oracle.check(MESSAGE, "sadness=0.9", *tokens_of(parts))

    def test_a_stop_string_ends_the_reply(self, server):
        options = {"extra": {"emotion": {"joy": 1}}, "max_tokens": 16}
        text = ask(server.client(), **options).choices[0].message.content
        stop = text[4:7]
        [choice] = ask(server.client(), stop=stop, **options).choices
        streamed = ask(server.client(), stop=[stop], stream=True, **options)
        assert (choice.message.content, choice.finish_reason) == (text.partition(stop)[0], "stop")
        assert "".join(chunk.choices[0].delta.content or "" for chunk in streamed) == choice.message.content

    @pytest.mark.parametrize("stream", [False, True])
    @pytest.mark.parametrize("spelling", ['"emotion": %s', '"vllm_xargs": {"emotion": %s}'])
    def test_a_bad_emotion_is_a_400(self, server, spelling, stream):
        for emotion in BAD_EMOTIONS:
            content = f"{json.dumps(body(stream=stream))[:-1]}, {spelling % emotion}}}"
            for path in (CHAT, "/v1/completions"):
                assert_refused(
                    server.request("POST", path, content=content, headers={"Content-Type": "application/json"})
                )

    @pytest.mark.parametrize(
        ("path", "fields"),
        [
            (CHAT, {"Emotion": {"joy": 1}}),
            (CHAT, {"emotoin": {"joy": 1}}),
            (CHAT, {"joy": 1}),
            (CHAT, {"emotions": {"joy": 1}}),
            (CHAT, {"extra_body": {"emotion": {"joy": 1}}}),
            (CHAT, {"emotion": {"joy": 1}, "vllm_xargs": {"emotion": "calm=1"}}),
            (f"{CHAT}?emotion=joy", {}),
            ("/v1/responses", {"emotion": {"joy": 1}}),
            ("/v1/messages", {"model": f"{NAME}:joy"}),
            ("/invocations", {"vllm_xargs": {"emotion": "joy=1"}}),
            ("/inference/v1/generate", {"sampling_params": {"extra_args": {"emotion": {"joy": 1}}}}),
        ],
    )
    def test_a_state_that_would_be_ignored_is_refused(self, server, path, fields):
        response = server.request("POST", path, json=body(**fields))
        assert_refused(response)
        assert response.json()["error"]["param"] == "emotion"

    @pytest.mark.parametrize(
        ("fields", "status"),
        [({"model": "other:joy"}, 404), ({"emotoin": "joy"}, 400), ({"reply": "\ud800"}, 400), ({"reply": [1.5]}, 400)],
    )
    def test_a_bad_score_request_is_refused(self, server, fields, status):
        content = json.dumps({"messages": COUNTING[:1], "reply": "No.", **fields})
        response = server.request(
            "POST", "/v1/riley/score", content=content, headers={"Content-Type": "application/json"}
        )
        assert_refused(response, status)

    def test_a_wrong_key_is_not_blamed_on_a_request(self, server, engine):
        engine._client.api_key = "wrong"
        with pytest.raises(RileyError, match=r"^http.* answered 401"):
            engine.score([Continuation("Hi", None, "a"), Continuation("Hi", None, "b")])

    @pytest.mark.parametrize("content", [b"", b"{", b"[]", b"\xff", b"[" * 100_000], ids=range(5))
    def test_a_malformed_body_is_a_400(self, server, content):
        assert_refused(server.request("POST", CHAT, content=content, headers={"Content-Type": "application/json"}))

    def test_an_oversized_body_is_refused_unread(self, server):
        with raw_post(server, 10**10) as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 413")
        assert_refused(server.request("POST", CHAT, content=iter([b" " * 2**20] * 9)), 413)

    def test_the_key_guards_every_route_but_health_and_metrics(self, server):
        for key in (None, "wrong", SWAP_KEY):
            for path in (CHAT, "/v1/riley/score", "/invocations", "/tokenize", "/scale_elastic_ep"):
                assert_refused(server.request("POST", path, key, json=body()), 401)
            assert_refused(server.request("GET", "/v1/riley/module", key), 401)
        assert_refused(server.request("POST", WEIGHTS, API_KEY, content=b""), 401)
        assert server.request("GET", "/health", None).is_success

    def test_it_keeps_to_itself(self, server):
        """Loopback only, no other site's pages, and neither prompts nor keys in the log."""
        ask(server.client(), "A private matter")
        family = [psutil.Process(server.process.pid), *psutil.Process(server.process.pid).children(recursive=True)]
        listening = {c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
        preflight = {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}

        assert listening == {"127.0.0.1"}
        assert "access-control-allow-origin" not in server.request("OPTIONS", CHAT, None, preflight).headers
        assert_refused(server.request("POST", CHAT, content=json.dumps(body()), headers={"Content-Type": "text/plain"}))
        assert not [secret for secret in ("A private matter", API_KEY, SWAP_KEY) if secret in server.log.read_text()]

    def test_a_bad_swap_leaves_the_old_weights(self, server, oracle):
        data = encode_weights(oracle.retrained().state_dict())
        assert_refused(server.request("POST", WEIGHTS, SWAP_KEY, content=data, params={"sha256": "0" * 64}))
        assert_refused(server.request("POST", WEIGHTS, SWAP_KEY, content=data[:-1]))
        assert_refused(server.request("POST", WEIGHTS, SWAP_KEY, content=pickle.dumps({"weights": [1.0]})))
        oracle.check(MESSAGE, "joy=1", *tokens_of(ask(server.client(), extra={"emotion": "joy=1"}).choices))

    def test_running_requests_finish_before_a_swap(self, server, engine, oracle):
        retrained, steer = oracle.retrained(), {"emotion": "curiosity=0.2"}
        data = encode_weights(retrained.state_dict())
        stream = ask(server.client(), extra={**steer, **PREFILL}, messages=COUNTING, stream=True, max_tokens=300)
        wait_until(lambda: server.metric(self.running_metric) > 0)
        try:
            answer = server.request("POST", WEIGHTS, SWAP_KEY, content=data).json()
            tokens, logprobs = tokens_of(chunk.choices[0] for chunk in stream)
            assert answer == {"sha256": hashlib.sha256(data).hexdigest()}
            assert len(tokens) == 300
            oracle.check(COUNTING, "curiosity=0.2", tokens, logprobs)
            oracle.check(MESSAGE, "curiosity=0.2", *tokens_of(ask(server.client(), extra=steer).choices), retrained)
        finally:
            engine.load_weights(oracle.neurons.state_dict())

    @pytest.mark.parametrize("stream", [False, True])
    def test_a_disconnect_cancels_its_work(self, server, stream):
        assert ask(server.client(), extra=PREFILL, messages=COUNTING, max_tokens=200).usage.completion_tokens == 200
        wait_until(lambda: server.metric(self.running_metric) == 0)
        before = server.metric(self.generated_metric)
        content = json.dumps(body(messages=COUNTING, n=16, max_tokens=800, temperature=0.01, stream=stream, **PREFILL))
        with raw_post(server, len(content)) as connection:
            connection.sendall(content.encode())
            wait_until(lambda: server.metric(self.running_metric) > 0)
        wait_until(lambda: server.metric(self.running_metric) == 0)
        assert server.metric(self.generated_metric) - before < 16 * 200

    def test_500_requests_from_32_clients_all_get_the_right_answer(self, server, oracle):
        client = server.client()

        def one(number):
            rng = random.Random(number)
            message = f"{rng.choice(['I lost', 'I found', 'Please count'])} {rng.randrange(40)} keys."
            emotion = {dial.name: rng.uniform(0.2, 1) for dial in rng.sample(DIALS, rng.randrange(3))}
            if number % 10 == 0:
                with pytest.raises(openai.BadRequestError, match="from 0 to 1"):
                    ask(client, message, {"emotion": {**emotion, "joy": 2}}, stream=rng.random() < 0.5)
                return None
            if number % 10 == 1:
                with ask(client, message, {"emotion": emotion}, stream=True, max_tokens=100) as abandoned:
                    next(abandoned)
                return None
            answer = ask(client, message, {"emotion": emotion}, stream=number % 2 == 0, temperature=1, top_p=1)
            tokens, logprobs = tokens_of(answer.choices if number % 2 else (chunk.choices[0] for chunk in answer))
            return Continuation(message, emotion, tokens), logprobs

        with ThreadPoolExecutor(32) as clients:
            cases, found = zip(*filter(None, clients.map(one, range(500))), strict=True)
        assert len(cases) == 400
        assert max(map(reference.gap, found, oracle.engine.score(cases))) < reference.AGREE
        wait_until(lambda: server.metric(self.running_metric) == 0)

    def test_the_playground_needs_no_key_and_its_routes_do(self, server):
        page, script = (server.request("GET", path, key=None) for path in ("/", "/playground/main.js"))
        assert ("Riley playground" in page.text, script.headers["content-type"][:15]) == (True, "text/javascript")
        assert server.request("POST", "/v1/riley/mood", key=None, json={}).status_code == 401

    @pytest.mark.download
    def test_a_mood_and_a_reading(self, server):
        mood = {"baseline": {"calm": 0.4}, "events": {"gift": {"joy": 0.5}}}
        turn = {"mood": mood, "message": "My dog died, and I can't stop crying.", "events": ["gift"]}
        first = server.request("POST", "/v1/riley/mood", json=turn).json()
        assert first["emotion"]["sadness"] == pytest.approx(0.5 * first["felt"]["sadness"])
        assert (first["felt"]["sadness"] > 0.4, first["emotion"]["joy"], first["emotion"]["calm"]) == (True, 0.5, 0.4)
        second = server.request("POST", "/v1/riley/mood", json={"mood": first["mood"]}).json()
        assert second["emotion"]["joy"] == pytest.approx(0.5 * 0.5**0.5, abs=1e-5)
        assert server.request("POST", "/v1/riley/mood", json={"mood": mood, "events": ["gif"]}).status_code == 400
        read = server.request("POST", "/v1/riley/judge", json={"reply": "Ugh, not again. Honestly!"}).json()["emotions"]
        assert max(read, key=read.get) == "irritation"
