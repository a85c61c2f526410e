"""A running `riley serve`, behind the engine protocol."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TYPE_CHECKING, Any, TypeVar

from riley import endpoint
from riley.checkpoint import encode_weights, weights_hash
from riley.config import ModuleConfig
from riley.engines.protocol import BadRequest, Continuation, Reply, Request, check_each
from riley.messages import continues_reply, parse_conversation
from riley.state import parse_state

if TYPE_CHECKING:
    from torch import Tensor

Result = TypeVar("Result")
# A base's generation config may set these, and the other engines never do.
UNFILTERED = {"top_k": 0, "min_p": 0, "repetition_penalty": 1}


class RemoteEngine:
    def __init__(
        self, base_url: str, api_key: str | None = None, swap_key: str | None = None, concurrency: int = 32
    ) -> None:
        """`base_url` ends in /v1, as for any OpenAI client. Only `load_weights` needs `swap_key`."""
        self._client = endpoint.client(base_url, api_key)
        self._swapper = endpoint.client(base_url, swap_key).with_options(max_retries=0)  # each try pauses the server
        self._concurrency = concurrency
        described = self._describe()
        self._model = described["model"]
        self._config = ModuleConfig.parse(described["config"])

    @property
    def config(self) -> ModuleConfig:
        return self._config

    @property
    def template_hash(self) -> str:
        return self._describe()["template_hash"]

    @property
    def weights_hash(self) -> str:
        return self._describe()["sha256"]

    def generate(self, requests: Sequence[Request]) -> Iterator[Reply]:
        """Only the server knows its context, so a prompt that is too long fails when its turn comes."""
        bodies = check_each(requests, self._body)
        answers = self._each(len(requests), lambda index: self._reply(index, requests[index], bodies[index]))
        return (reply for _, reply in answers)

    def score(self, continuations: Sequence[Continuation]) -> list[list[float]]:
        bodies = check_each(continuations, self._body)

        def score_one(index: int) -> Any:
            reply = continuations[index].reply
            body = {**bodies[index], "reply": reply if isinstance(reply, str) else list(reply)}
            return self._client.post("/riley/score", cast_to=object, body=body)

        answers = dict(self._each(len(bodies), score_one))
        return [answers[index]["logprobs"] for index in range(len(bodies))]

    def load_weights(self, tensors: "Mapping[str, Tensor]") -> str:
        with endpoint.calling(self._swapper):
            answer: Any = self._swapper.post(
                "/riley/weights",
                cast_to=object,
                content=encode_weights(tensors),
                options={
                    "params": {"sha256": weights_hash(tensors)},
                    "headers": {"Content-Type": "application/octet-stream"},
                },
            )
        return answer["sha256"]

    def _describe(self) -> Any:
        with endpoint.calling(self._client):
            return self._client.get("/riley/module", cast_to=object)

    def _body(self, given: Request | Continuation) -> dict[str, Any]:
        state = parse_state(given.emotion, self._config.dials)
        return {"messages": parse_conversation(given.conversation), "emotion": state}

    def _reply(self, index: int, request: Request, body: dict[str, Any]) -> Reply:
        continued = continues_reply(body["messages"])
        choice: Any = self._client.chat.completions.create(
            model=self._model,
            messages=body["messages"],
            max_completion_tokens=request.sampling.max_new_tokens,
            temperature=request.sampling.temperature,
            top_p=request.sampling.top_p,
            seed=request.sampling.seed,
            logprobs=True,
            extra_body={
                **UNFILTERED,
                "emotion": body["emotion"],
                "return_token_ids": True,
                "continue_final_message": continued,
                "add_generation_prompt": not continued,
            },
        ).choices[0]
        logprobs = [token.logprob for token in choice.logprobs.content]
        return Reply(index, choice.message.content or "", choice.token_ids, logprobs, choice.finish_reason)

    def _each(self, count: int, call: Callable[[int], Result]) -> Iterator[tuple[int, Result]]:
        pool = ThreadPoolExecutor(self._concurrency)
        try:
            indices = {pool.submit(call, index): index for index in range(count)}
            for future in as_completed(indices):
                index = indices.pop(future)
                try:
                    with endpoint.calling(self._client):
                        result = future.result()
                except endpoint.Rejected as error:
                    raise BadRequest(index, count, str(error)) from None
                yield index, result
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
