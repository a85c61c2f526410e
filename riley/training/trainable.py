"""What TRL's trainers get in place of a model. All that Riley assumes of their private parts is here."""

import copy
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from riley.neurons import Neurons
from riley.prefix import SteeredReply, prefill, reply_logprobs
from riley.steered import SteeredModel


class Trainable(nn.Module):
    """The fp32 neurons are its only registered child, so checkpoints, DDP and DeepSpeed handle megabytes."""

    is_activation_checkpointing = False

    def __init__(self, model: SteeredModel, neurons: Neurons) -> None:
        super().__init__()
        self.neurons = neurons
        self.steered = model
        # Copies, since trainers write to both.
        self.config = copy.deepcopy(model.config)
        self.generation_config = copy.deepcopy(model.network.generation_config)

    def forward(self, replies: Sequence[SteeredReply]) -> Tensor:
        prefixes = prefill(self.steered, (reply.prompt for reply in replies))
        return reply_logprobs(self.steered, self.neurons, prefixes, replies)

    def add_model_tags(self, tags: Any) -> None:
        """TRL calls this for a model card that Riley does not write."""


class Quiet:
    """Keeps a TRL trainer from reporting usage, and from writing a model card into the run."""

    def _send_telemetry(self) -> None:
        pass

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        pass
