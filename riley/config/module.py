"""A saved module's config, and the shape of one that is yet to be trained."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from riley.config.settings import Settings
from riley.errors import RileyError
from riley.state import DERIVED_VALUES, Dials

MODULE_FORMAT = 1


class SteeredLayer(Settings):
    """A layer with neurons, and the base model's median norms there, at reply positions."""

    number: PositiveInt  # counted from 1
    input_norm: PositiveFloat
    residual_norm: PositiveFloat


class ModuleConfig(Settings):
    """The contents of riley_config.json."""

    format_version: int = MODULE_FORMAT
    kind: Literal["neurons", "vectors"] = "neurons"
    base_model: str
    base_revision: str | None = None
    model_type: str
    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    layers: tuple[SteeredLayer, ...] = Field(min_length=1)
    neurons: PositiveInt | None
    cap: PositiveFloat | None
    dials: Dials
    chat_template_kwargs: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        numbers = [layer.number for layer in self.layers]
        if numbers != sorted(set(numbers)) or numbers[-1] > self.num_hidden_layers:
            raise RileyError(f"layers must rise, from 1 to at most {self.num_hidden_layers}, not be {numbers}")
        if self.kind == "neurons" and None in (self.neurons, self.cap):
            raise RileyError("a module of neurons needs their number, and a cap")
        return self

    @property
    def state_size(self) -> int:
        return len(self.dials) + DERIVED_VALUES


class ModuleShape(Settings):
    layer_stride: PositiveInt = Field(4, description="neurons go beside every nth layer's MLP, but not the last")
    neurons: PositiveInt = Field(16, description="neurons at each of those layers")
    cap: PositiveFloat = Field(0.5, description="most that a layer adds, as a share of its residual norm")

    def layer_numbers(self, layer_count: int) -> range:
        if layer_count <= self.layer_stride:
            raise RileyError(f"the base has {layer_count} layers, so module.layer_stride must be below that")
        return range(self.layer_stride, layer_count, self.layer_stride)
