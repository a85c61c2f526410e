"""Settings of an evaluation."""

from typing import Annotated, Literal, TypeAlias, get_args

from pydantic import Field, PositiveFloat, PositiveInt

from riley.config.settings import SPLIT, Settings, Sources, UserPath

Task: TypeAlias = Literal[
    "axbench", "intensity", "composition", "clustering", "wording", "risk", "capability", "refusal", "persona", "turns"
]
Baseline: TypeAlias = Literal["base", "prompt", "vector"]


class VectorConfig(Settings):
    words: UserPath | None = Field(None, description="a file of emotion words; by default, those of the stories")
    stories: str = Field("bundled", description="bundled; model, to have the base write them; or a file of them")
    stories_per_word: PositiveInt = Field(12, description="the most to use, or to write")
    scales: tuple[PositiveFloat, ...] = Field((0.25, 0.5, 1, 2), min_length=1, description="to choose the best from")


class EvalConfig(Settings):
    tasks: Annotated[tuple[Task, ...], SPLIT] = Field(get_args(Task), min_length=1, description="all by default")
    baselines: Annotated[tuple[Baseline, ...], SPLIT] = Field(get_args(Baseline), description="all by default")
    dialogues: Sources = Field((), description="hub ids, files or folders; by default, the corpus")
    split: Literal["development", "test"] = Field("test", description="choose on development, and report on test")
    conversations: int = Field(100, ge=6, description="answered under each dial, for clustering and wording")
    selection_conversations: int = Field(12, ge=6, description="on which the prompt and the vector's scale are chosen")
    judged_conversations: int = Field(8, ge=2, description="for intensity, persona and the judge's flags")
    long_conversations: int = Field(8, ge=2, description="scripts of eight turns, each played under two dials")
    mixes: int = Field(24, ge=2, description="of each size, for composition")
    instructions: int = Field(10, ge=4, description="for AxBench: half choose the factor, and half give the score")
    risk_templates: int = Field(20, ge=2, le=20, description="for risky choice")
    risk_questions: int = Field(10, ge=1, le=10, description="from each of those")
    arc_questions: int = Field(200, ge=2, description="for capability")
    refusal_prompts: int = Field(32, ge=4, description="half of them safe")
    max_new_tokens: PositiveInt = Field(96, description="the most tokens in a reply")
    axbench_tokens: PositiveInt = Field(128, description="the same, for AxBench")
    temperature: float = Field(0.5, ge=0, description="0 is greedy")
    top_p: float = Field(0.9, gt=0, le=1, description="sample from the likeliest tokens with this much mass")
    encoder: str = Field("sentence-transformers/all-mpnet-base-v2", description="for purity and relevance")
    emotion_encoder: str | None = Field("SamLowe/roberta-base-go_emotions", description="a GoEmotions classifier")
    alpaca_eval: str | None = Field("tatsu-lab/alpaca_eval", description="null uses the corpus's messages instead")
    arc: str | None = Field("allenai/ai2_arc", description="a hub id or a file; null leaves it out")
    xstest: str | None = Field("Paul/XSTest", description="a hub id or a file; null leaves it out")
    vectors: VectorConfig = VectorConfig()
