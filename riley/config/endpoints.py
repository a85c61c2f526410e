"""The models that write and judge replies, and what may be spent on them."""

from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from riley.config.settings import Settings, UserPath
from riley.errors import RileyError


class EndpointConfig(Settings):
    model: str | None = Field(None, description="the LLM's name at the endpoint; without one, nothing is sent")
    url: str | None = Field(None, description="an OpenAI-compatible API; by default OPENAI_BASE_URL, or OpenAI's")
    key_variable: str = Field("OPENAI_API_KEY", pattern=r"^\w+$", description="the variable that holds the key")
    batch: UserPath | None = Field(None, description="a folder of Batch files, in place of live calls")
    concurrency: int = Field(8, ge=1, le=1024, description="most calls at once, in each process")
    timeout: PositiveFloat = Field(120, description="seconds to wait for an answer")
    retries: int = Field(3, ge=0, description="further tries after 429, 5xx or a time-out")
    max_tokens: PositiveInt = Field(1024, description="the most tokens in an answer, reasoning included")
    temperature: float | None = Field(0, ge=0, description="null leaves it out, for models that refuse one")
    extra_body: dict[str, Any] = Field({}, description="more fields for each request")
    input_price: float | None = Field(None, ge=0, description="of a million prompt tokens")
    output_price: float | None = Field(None, ge=0, description="of a million answer tokens")

    @model_validator(mode="after")
    def _check_endpoint(self) -> Self:
        if not self.model and (self.url or self.batch):
            raise RileyError("`url` and `batch` need a `model`")
        if fixed := self.extra_body.keys() & {
            "n",
            "stream",
            "max_tokens",
            "max_completion_tokens",
            "model",
            "messages",
        }:
            raise RileyError(f"`extra_body` cannot set {min(fixed)!r}")
        if (self.input_price is None) != (self.output_price is None):
            raise RileyError("give both `input_price` and `output_price`, or neither")
        return self

    def cost(self, input_tokens: float, output_tokens: float) -> float | None:
        if self.input_price is None or self.output_price is None:
            return None
        return (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6


class JudgeConfig(EndpointConfig):
    local: str = Field("emotions", description="the judge when there is no `model`: a shipped name or a folder")


class TeacherConfig(EndpointConfig):
    temperature: float | None = Field(0.7, ge=0, description="null leaves it out, for models that refuse one")
    local: str | None = Field(None, description="the teacher when there is no `model`; the base by default")


class EmbedderConfig(EndpointConfig):
    model: str | None = Field(None, description="the embedding model's name; without one, nothing is sent")
    batch: None = Field(None, description="embeddings are live calls only")


class BudgetConfig(Settings):
    max_cost: float | None = Field(None, ge=0, description="most money for a run's folder, over all endpoints")
    max_tokens: int | None = Field(None, ge=0, description="most tokens, sent and received, likewise")
