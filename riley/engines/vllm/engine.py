"""vLLM in this process, behind the engine protocol."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from riley.checkpoint import encode_weights, find_module, load_module, weights_hash
from riley.config import DEFAULT_PRESET, ModuleConfig
from riley.engines.encoding import RequestEncoder
from riley.engines.protocol import Continuation, Reply, Request, check_each
from riley.engines.vllm import jobs, launch, probe
from riley.neurons import Neurons


class VllmEngine:
    """For one thread. `llm` is vLLM's own object, which steers by `extra_args={"emotion": ...}`."""

    def __init__(self, module: str | Path | Neurons = DEFAULT_PRESET, base: str | None = None, **options: Any) -> None:
        """`options` are those of `vllm.LLM`."""
        launch.switch_on()
        from vllm import LLM

        neurons = module if isinstance(module, Neurons) else load_module(find_module(module))
        self._config = neurons.config
        self._finished: dict[str, Any] = {}
        with launch.apart_from_trainers():
            self.llm = LLM(**{**options, **launch.engine_arguments(self._config, base, options)})
        try:
            chat = launch.chat_format(
                self.llm.model_config, self._config.chat_template_kwargs, options.get("chat_template")
            )
            self.encoder = RequestEncoder(self._config, chat)
            self.load_weights(probe.neurons(self._config).state_dict())
            [reply] = self.generate([probe.request(self._config)])
            probe.check(reply.logprobs, *self.score(probe.continuations(self._config, reply.token_ids)))
            self.load_weights(neurons.state_dict())
        except BaseException:
            self.close()
            raise

    @property
    def config(self) -> ModuleConfig:
        return self._config

    @property
    def template_hash(self) -> str:
        return self.encoder.chat.template_hash

    @property
    def weights_hash(self) -> str:
        return self._hash

    def generate(self, requests: Sequence[Request]) -> Iterator[Reply]:
        work = check_each(requests, lambda request: jobs.generation_job(self.encoder.request(request), self.encoder))
        return (self._reply(index, output.outputs[0]) for index, output in self._run(work))

    def score(self, continuations: Sequence[Continuation]) -> list[list[float]]:
        work = check_each(continuations, lambda given: jobs.scoring_job(self.encoder.continuation(given), self.encoder))
        outputs = dict(self._run(work))
        return [jobs.scores(job, outputs[index]) for index, job in enumerate(work)]

    def load_weights(self, tensors: Mapping[str, Tensor]) -> str:
        weights = Neurons.from_tensors(self._config, tensors).state_dict()
        # Running requests finish under the weights that they started with.
        while self.llm.llm_engine.has_unfinished_requests():
            self._step()
        sha256 = weights_hash(weights)
        self.llm.collective_rpc("riley_load_weights", args=(encode_weights(weights), sha256))
        self._hash = sha256
        return sha256

    def close(self) -> None:
        """Stop vLLM and free its memory. Left to the garbage collector, that could break a later engine."""
        self.llm.llm_engine.engine_core.shutdown()

    def _reply(self, index: int, completion: Any) -> Reply:
        tokens = list(completion.token_ids)
        logprobs = jobs.chosen_logprobs(tokens, completion.logprobs)
        return Reply(index, self.encoder.chat.decode(tokens), tokens, logprobs, completion.finish_reason)

    def _run(self, work: Sequence[jobs.Job]) -> Iterator[tuple[int, Any]]:
        call = uuid.uuid4().hex
        pending: dict[str, int] = {}
        try:
            for index, (prompt, params) in enumerate(work):
                self.llm.llm_engine.add_request(f"{call}-{index}", prompt, params)
                pending[f"{call}-{index}"] = index
            while pending:
                done = [name for name in self._finished if name in pending]
                for name in done:
                    yield pending.pop(name), self._finished.pop(name)
                if not done:
                    self._step()
        finally:
            if unfinished := [name for name in pending if self._finished.pop(name, None) is None]:
                self.llm.llm_engine.abort_request(unfinished)

    def _step(self) -> None:
        self._finished.update((out.request_id, out) for out in self.llm.llm_engine.step() if out.finished)
