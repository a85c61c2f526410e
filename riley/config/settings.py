"""What all settings share, and those for sampling."""

import zlib
from pathlib import Path
from typing import Annotated, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from riley.errors import RileyError, explain

UserPath: TypeAlias = Annotated[Path, AfterValidator(Path.expanduser)]
# A list, or its only item.
Sources: TypeAlias = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
# A list, its only item, or text with commas or spaces between the items.
SPLIT = BeforeValidator(lambda v: str(v).replace(",", " ").split() if isinstance(v, str | int | float) else v)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise RileyError(explain(error)) from None


class Sampling(Settings):
    max_new_tokens: PositiveInt = Field(256, description="the most tokens in a reply")
    temperature: float = Field(0.5, ge=0, description="0 is greedy")
    top_p: float = Field(0.9, gt=0, le=1, description="sample from the likeliest tokens with this much mass")
    seed: int | None = Field(None, ge=-(2**63), lt=2**63, description="makes sampling repeatable")

    def for_row(self, index: int) -> "Sampling":
        """Each row of a batch gets its own seed, or equal rows would get equal replies."""
        return self if self.seed is None else self.model_copy(update={"seed": (self.seed + index) % 2**63})

    def for_text(self, text: str) -> "Sampling":
        """A seed that stays with the text, wherever it comes in a batch."""
        return self.for_row(zlib.crc32(text.encode()))
