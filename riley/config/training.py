"""Settings of the stages that make data and train on it."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from riley.config.settings import Settings, Sources, UserPath
from riley.errors import RileyError


class Stage1Config(Settings):
    epochs: PositiveFloat = Field(1, description="passes over the replies with one dial")
    learning_rate: PositiveFloat = Field(0.05, description="peak rate, relative to the base's activations")


class Stage2Config(Settings):
    epochs: PositiveFloat = Field(1, description="passes over the replies with several dials")
    learning_rate: PositiveFloat = Field(0.02, description="peak rate, relative to the base's activations")
    replay: int = Field(2, ge=0, description="one-dial replies kept per conversation, against forgetting")


class SftConfig(Settings):
    stage1: Stage1Config = Stage1Config()
    stage2: Stage2Config = Stage2Config()
    batch_size: PositiveInt = Field(4, description="conversations per update, over all processes")
    micro_batch_size: PositiveInt = Field(4, description="most conversations in one forward pass")
    max_steps: PositiveInt | None = Field(None, description="updates per stage, in place of epochs")
    save_steps: PositiveInt = Field(25, description="updates between checkpoints")
    eval_steps: PositiveInt = Field(340, description="updates between measurements of held-out loss")
    eval_conversations: PositiveInt = Field(120, description="most conversations in that measurement")


class SynthesisConfig(Settings):
    conversations: PositiveInt = Field(1000, description="most dialogues to write replies for")
    states: PositiveInt = Field(6, description="emotional replies to write for each")
    max_new_tokens: PositiveInt = Field(128, description="the most tokens in the base's reply, and a local teacher's")
    min_match: float = Field(0.3, ge=0, le=1, description="how well a reply's judged emotions must match its state")


class JudgeTrainingConfig(Settings):
    task: Literal["dials", "goemotions"] = Field(
        "dials", description="dials trains a judge; goemotions, an encoder for evaluation, on that set alone"
    )
    encoder: str | None = Field(None, description="the model under the adapter; by default, the task's own")
    labels: UserPath | None = Field(None, description="replies that `riley judge` has labelled; bundled by default")
    goemotions: str | None = Field(
        "google-research-datasets/go_emotions", description="a hub id or a folder; null trains without it"
    )
    comments: PositiveInt | None = Field(None, description="most GoEmotions comments; by default, the task's own")
    epochs: PositiveInt = Field(3, description="passes over the labelled replies; other data is read once")
    rank: PositiveInt = Field(32, description="of the adapter")
    learning_rate: PositiveFloat = Field(7e-4, description="peak rate")
    batch_size: PositiveInt = Field(32, description="texts per update")


class GrpoConfig(Settings):
    start: str | None = Field(None, description="the module to start from; the run's SFT module, or the shipped one")
    conversations: PositiveInt = Field(100_000, description="most dialogues to draw on")
    max_steps: PositiveInt = Field(100, description="updates; raise it to carry on with a finished run")
    groups: PositiveInt = Field(4, description="conversations per update, over all processes")
    group_size: int = Field(8, ge=2, description="replies to each")
    micro_batch_size: PositiveInt = Field(2, description="most groups in one forward pass")
    updates_per_rollout: PositiveInt = Field(1, description="above 1, the objective's clipping comes into play")
    max_new_tokens: PositiveInt = Field(64, description="a reply that reaches this fails the quality check")
    temperature: float = Field(0.7, ge=0.01, description="of the rollouts, and so of the policy that is trained")
    learning_rate: PositiveFloat = Field(0.004, description="constant, and relative to the base's activations")
    beta: float = Field(0.05, ge=0, description="weight of the KL penalty towards the starting module")
    epsilon: PositiveFloat = Field(0.2, description="how far the probability ratio may go before it is clipped")
    rewards: Sources = Field((), description="functions whose values are added to the reward, as package.module:name")
    max_unjudged: float = Field(0.5, ge=0, lt=1, description="stop when a larger share of a rollout has no judgement")
    save_steps: PositiveInt = Field(10, description="updates between checkpoints")
    eval_steps: PositiveInt = Field(50, description="updates between measurements of held-out reward")
    eval_conversations: int = Field(64, ge=0, description="most conversations in that, each under four states")

    @model_validator(mode="after")
    def _check_whole_rollouts(self) -> Self:
        """A checkpoint holds no rollout, so it must fall between two."""
        for name in ("max_steps", "save_steps", "eval_steps"):
            if getattr(self, name) % self.updates_per_rollout:
                raise RileyError(f"{name} must be a multiple of updates_per_rollout")
        return self


class WandbConfig(Settings):
    project: str | None = Field(None, description="log to this Weights & Biases project; off by default")
    entity: str | None = Field(None, description="its team")
    offline: bool = Field(False, description="keep the log in the run's folder, for `wandb sync`")
