"""Settings of the emotion-vector lab."""

from typing import Annotated, Literal, TypeAlias, get_args

from pydantic import Field, PositiveFloat, PositiveInt

from riley.config.settings import SPLIT, Settings, Sources, UserPath

Experiment: TypeAlias = Literal[
    "corpora", "detection", "geometry", "tuning", "preferences", "tracking", "axes", "dials"
]


class LabConfig(Settings):
    experiments: Annotated[tuple[Experiment, ...], SPLIT] = Field(
        get_args(Experiment), min_length=1, description=f"some of {', '.join(get_args(Experiment))}; all by default"
    )
    stories: Sources = Field(
        ("bundled",), min_length=1, description="the corpus, from any of: bundled, model, teacher, or files"
    )
    rival_stories: Sources = Field((), description="more such sources, each a corpus to compare in detection")
    words: UserPath | None = Field(None, description="a file of emotion words; by default, those of the stories")
    stories_per_word: PositiveInt = Field(12, description="the most to use, or to write")
    detection_stories: PositiveInt = Field(32, description="the same, for the twelve emotions of the probes")
    first_token: PositiveInt = Field(50, description="a story is read from this token on")
    layers: Annotated[tuple[PositiveInt, ...], SPLIT] = Field((), description="counted from 1; all by default")
    layer: PositiveInt | None = Field(None, description="where one is read or steered; three fifths deep by default")
    ratings: UserPath | None = Field(None, description="your copy of NRC VAD, or of Warriner's ratings")
    pretrained: str | None = Field(None, description="the model before instruction tuning, to compare with")
    module: str | None = Field(None, description="a module whose dials are read; the shipped one by default")
    probes: UserPath | None = Field(None, description="a YAML file of emotions, scenarios, activities and messages")
    arcs: UserPath | None = Field(None, description="a file of stories in phases; bundled by default")
    doses: Annotated[tuple[PositiveFloat, ...], SPLIT] = Field(
        (0.1, 0.4), min_length=1, description="how much steering adds, as shares of the residual's norm"
    )
    components: Annotated[tuple[PositiveInt, ...], SPLIT] = Field(
        (1, 2, 3), min_length=1, description="the principal components to steer along"
    )
    batch_tokens: PositiveInt = Field(2048, description="tokens in one pass")
