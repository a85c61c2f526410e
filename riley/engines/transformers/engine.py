from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from riley.base.architecture import check_fits
from riley.checkpoint import weights_hash
from riley.config import ModuleConfig
from riley.engines.encoding import EncodedRequest, RequestEncoder
from riley.engines.protocol import Continuation, Reply, Request, check_each
from riley.engines.transformers.batch import Batch, Row
from riley.neurons import Neurons
from riley.prefix import neighbourly, score_replies
from riley.prompts import ChatFormat, TextStream
from riley.steered import SteeredModel

# Without a GPU's own figure for free memory, this much suits a laptop.
HOST_CACHE_BYTES = 2 * 2**30


class TransformersEngine:
    """Each call has its own batch and keeps the weights that it started with, so threads can share an engine."""

    def __init__(
        self, model: SteeredModel, neurons: Neurons, chat: ChatFormat, max_kv_tokens: int | None = None
    ) -> None:
        check_fits(model.config, neurons.config)
        self.model = model
        self.neurons = neurons.to(model.device)
        self.chat = chat
        self.encoder = RequestEncoder(neurons.config, chat)
        self.max_kv_tokens = max_kv_tokens or _affordable_kv_tokens(model)

    @property
    def config(self) -> ModuleConfig:
        return self.neurons.config

    @property
    def template_hash(self) -> str:
        return self.chat.template_hash

    @property
    def weights_hash(self) -> str:
        return weights_hash(self.neurons.state_dict())

    def new_batch(self) -> Batch:
        return Batch(self.model, self.neurons, self.chat.stop_ids, self.max_kv_tokens)

    def generate(self, requests: Sequence[Request]) -> Iterator[Reply]:
        return self._replies(self.new_batch(), check_each(requests, self.encoder.request))

    def stream(self, request: Request) -> Iterator[str | Reply]:
        """One reply's text, piece by piece, and then the whole `Reply`."""
        return self._pieces(self.new_batch(), self.encoder.request(request))

    def score(self, continuations: Sequence[Continuation]) -> list[list[float]]:
        replies = check_each(continuations, self.encoder.continuation)
        return [logprobs.tolist() for logprobs in score_replies(self.model, self.neurons, replies)]

    def load_weights(self, tensors: Mapping[str, Tensor]) -> str:
        self.neurons = Neurons.from_tensors(self.config, tensors).to(self.model.device)
        return self.weights_hash

    def _replies(self, batch: Batch, requests: list[EncodedRequest]) -> Iterator[Reply]:
        order = sorted(range(len(requests)), key=lambda index: neighbourly(requests[index].prompt))
        indices = {batch.add(requests[index]): index for index in order}
        while rows := batch.step():
            for row in rows:
                if row.finish_reason:
                    yield self._reply(indices.pop(row), row)

    def _pieces(self, batch: Batch, request: EncodedRequest) -> Iterator[str | Reply]:
        row, stream = batch.add(request), TextStream(self.chat)
        while row.finish_reason is None:
            batch.step()
            if piece := stream.push(row.token_ids[-1], last=row.finish_reason is not None):
                yield piece
        yield self._reply(0, row)

    def _reply(self, index: int, row: Row) -> Reply:
        assert row.finish_reason is not None
        return Reply(index, self.chat.decode(row.token_ids), row.token_ids, row.logprobs, row.finish_reason)


def _affordable_kv_tokens(model: SteeredModel) -> int:
    width = sum(layer.self_attn.head_dim for layer in model.decoder.layers) * model.config.num_key_value_heads
    budget = torch.cuda.mem_get_info(model.device)[0] // 2 if model.device.type == "cuda" else HOST_CACHE_BYTES
    return budget // (2 * width * model.dtype.itemsize)
