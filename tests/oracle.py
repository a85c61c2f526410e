"""What any engine or server must answer for a module."""

from transformers import AutoModelForCausalLM

from riley import Riley
from riley.base.loading import BaseSource
from riley.checkpoint import load_module
from riley.engines.protocol import Continuation
from riley.messages import parse_conversation
from riley.neurons import Neurons
from tests import reference, tiny


class Oracle:
    def __init__(self, folder):
        self.folder = folder
        self.neurons = load_module(folder)
        source = BaseSource.of(self.neurons.config)
        self.base = AutoModelForCausalLM.from_pretrained(
            source.name, revision=source.revision, dtype="float32", attn_implementation="eager"
        )
        # vLLM 0.32 patches transformers' own class when it runs a model through it, and then looks for this.
        self.base.model.do_not_compile = True
        self.engine = Riley.from_pretrained(folder, base=self.base).engine
        self.chat = self.engine.chat

    def prompt(self, conversation):
        return self.chat.encode_prompt(parse_conversation(conversation), 1)

    def check(self, conversation, emotion, tokens, logprobs, neurons=None):
        """Agreement with the plain formula, where a moved boundary would fail, and with the transformers engine."""
        state = tiny.vector(emotion)
        reference.assert_agrees(logprobs, self.base, neurons or self.neurons, self.prompt(conversation), state, tokens)
        if neurons is None:
            [scored] = self.engine.score([Continuation(conversation, emotion, tokens)])
            assert reference.gap(logprobs, scored) < reference.AGREE

    def check_reply(self, request, reply, neurons=None):
        self.check(request.conversation, request.emotion, reply.token_ids, reply.logprobs, neurons)

    def retrained(self):
        """Other weights for the same module: each dial does what its neighbour did."""
        tensors = {name: t.roll(1, 0) if "banks" in name else t for name, t in self.neurons.state_dict().items()}
        return Neurons.from_tensors(self.neurons.config, tensors)
