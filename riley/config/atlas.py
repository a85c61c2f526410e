"""Settings of the atlas."""

from typing import Literal

from pydantic import Field

from riley.config.settings import Settings, UserPath


class AtlasConfig(Settings):
    encoder: str = Field("sentence-transformers/all-MiniLM-L6-v2", description="used unless embedder.model is set")
    assignment: Literal["optimal", "greedy"] = Field("optimal", description="of clusters to regions; or greedy")
    map: UserPath | None = Field(None, description="a saved map.json, to apply in place of fitting one")
    ratings: UserPath | None = Field(None, description="your copy of Warriner's ratings, to check intensity against")
    quote: bool = Field(False, description="put texts in the report and in chunks.jsonl")
    module: str = Field("smollm2-360m", description="whose replies the riley preset maps")
    conversations: int = Field(100, ge=3, description="that it answers")
