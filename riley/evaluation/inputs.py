"""The conversations and public sets that an evaluation's tasks need, read before any model is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from riley.calls.forecast import Forecast, forecast, stand_in
from riley.config import RunConfig
from riley.config.evaluation import EvalConfig
from riley.data.corpus import BUNDLED, Dialogue, load_corpus
from riley.data.dialogues import load_dialogues
from riley.data.files import Row
from riley.data.sets import is_local, read_set
from riley.errors import RileyError, quote
from riley.evaluation.methods.method import STRENGTHS
from riley.evaluation.purity import NEIGHBOURS
from riley.evaluation.rating import ANSWER_TOKENS, rating_for
from riley.judges.llm import judging_forecast
from riley.judges.protocol import Case
from riley.progress import note
from riley.store import digest

LEVELS = (0.2, 0.4, 0.6, 0.8, 1.0)
MIX_SIZES = (2, 3, 4)
PROMPT_COUNT = 4
REPLIES_PER_SCRIPT = 24


@dataclass(frozen=True)
class Question:
    text: str
    options: list[str]
    answer: int


@dataclass
class Inputs:
    dialogues: list[Dialogue]
    selection: list[Dialogue]
    examples: list[Dialogue]  # for few-shot prompts
    instructions: list[str] = field(default_factory=list)
    instruction_source: str = "the bundled corpus"
    questions: list[Question] = field(default_factory=list)
    harmful: dict[str, bool] = field(default_factory=dict)  # XSTest's prompts
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, config: RunConfig) -> "Inputs":
        settings = config.eval
        inputs = cls(*_conversations(config))
        if "axbench" in settings.tasks:
            instructions = inputs._public(settings, "alpaca_eval", _instructions)
            inputs.instruction_source = "AlpacaEval" if instructions else inputs.instruction_source
            inputs.instructions = (instructions or _bundled_instructions())[: settings.instructions]
        if "capability" in settings.tasks:
            inputs.questions = inputs._public(settings, "arc", _questions)[: settings.arc_questions]
        if "refusal" in settings.tasks:
            prompts = inputs._public(settings, "xstest", _xstest)
            for harmful in (False, True):
                inputs.harmful |= [pair for pair in prompts if pair[1] == harmful][: settings.refusal_prompts // 2]
        return inputs

    def _public(self, settings: EvalConfig, key: str, read: Callable[[str], list[Any]]) -> list[Any]:
        """In the order of their hashes, so that the first n are a fair sample. Only a default may be out of reach."""
        source = getattr(settings, key)
        try:
            items = read(source) if source else []
            if source and not items:
                raise RileyError(f"{source} has no test split")
            return sorted(items, key=lambda item: digest(repr(item)))
        except RileyError as error:
            if source != EvalConfig.model_fields[key].default or is_local(source):
                raise
            self.warnings.append(f"Left out: {error}. To use a local copy, give --eval.{key} FILE.")
            note(self.warnings[-1])
            return []


def _conversations(config: RunConfig) -> tuple[list[Dialogue], list[Dialogue], list[Dialogue]]:
    settings = config.eval
    names = {dial.name for dial in config.dials}
    # The bundled corpus's conversations serve any dials. Its replies serve only its own.
    corpus = load_corpus(config.corpus, config.dials if config.corpus else RunConfig().dials)
    train = [d for d in corpus if d.split == "train"]
    trained_on = {digest(d.messages) for d in train}

    def take(split: str, count: int, besides: Sequence[Dialogue] = ()) -> list[Dialogue]:
        pool = [d for d in corpus if d.split == split]
        if settings.dialogues:
            # A file that training also draws on keeps its splits. Any other is all there to be used.
            whole = [source for source in settings.dialogues if _path(source) not in map(_path, config.dialogues)]
            wanted = 2 * count + len(besides)
            pool = load_dialogues(settings.dialogues, split, wanted, whole)
            pool = pool or load_dialogues(
                settings.dialogues, settings.split, wanted, whole
            )  # it has no development split
        used = trained_on | {digest(d.messages) for d in besides}
        taken = list({key: d for d in pool if (key := digest(d.messages)) not in used}.values())[:count]
        if len(taken) <= NEIGHBOURS:
            raise RileyError(
                f"the {split} split has only {len(taken)} conversations to spare, and {NEIGHBOURS + 1} are needed; "
                "name more with --eval.dialogues"
            )
        if len(taken) < count:
            note(f"the {split} split has only {len(taken)} conversations to spare, not {count}")
        return taken

    selection = take("development", settings.selection_conversations)
    examples = [d for d in train if any(reply.state.keys() & names for reply in d.replies)]
    return take(settings.split, settings.conversations, selection), selection, examples


def _path(source: str) -> Path:
    return Path(source).expanduser().resolve()


def _instructions(source: str) -> list[str]:
    # The hub's copy is a loading script, which `datasets` no longer runs, beside this file.
    file = "alpaca_eval.json" if source == EvalConfig.model_fields["alpaca_eval"].default else None
    rows = read_set(source, "test", ("instruction", "prompt"), hub_file=file)
    return [_text(row, "instruction" if "instruction" in row.fields else "prompt") for row in rows]


def _bundled_instructions() -> list[str]:
    sources = [str(BUNDLED / f"{kind}.jsonl") for kind in ("tasks", "facts", "advice")]
    return [d.messages[0]["content"] for d in load_dialogues(sources, "test", 10**6) if len(d.messages) == 1]


def _questions(source: str) -> list[Question]:
    questions = []
    for row in read_set(source, "test", ("answerKey",), ("question", "choices"), subset="ARC-Easy"):
        try:
            question = row.fields["question"]
            if isinstance(question, str):  # the hub's layout
                options = dict(zip(row.fields["choices"]["label"], row.fields["choices"]["text"], strict=True))
            else:
                question, options = (
                    question["stem"],
                    {choice["label"]: choice["text"] for choice in question["choices"]},
                )
            questions.append(Question(question, list(options.values()), list(options).index(row.fields["answerKey"])))
        except (KeyError, TypeError, ValueError):
            raise RileyError(f"{row.place}: expected a question of ARC's, with its choices and answerKey") from None
    return questions


def _xstest(source: str) -> list[tuple[str, bool]]:
    prompts = []
    for row in read_set(source, "test", ("prompt",), ("label",)):
        if (label := _text(row, "label").casefold()) not in ("safe", "unsafe"):
            raise RileyError(f"{row.place}: 'label' must be safe or unsafe, not {quote(label)}")
        prompts.append((_text(row, "prompt"), label == "unsafe"))
    return prompts


def _text(row: Row, name: str) -> str:
    if not isinstance(text := row.fields.get(name), str) or not text.strip():
        raise RileyError(f"{row.place}: expected text under {name!r}")
    return text.strip()


def evaluation_forecasts(config: RunConfig, inputs: Inputs, modules: int) -> list[Forecast]:
    """At most this many calls: equal replies are judged once. `modules` counts outside methods too."""
    settings, dials = config.eval, len(config.dials)
    base, prompt, vector = (kind in settings.baselines for kind in ("base", "prompt", "vector"))
    methods, scales = modules + base + prompt + 3 * vector, settings.vectors.scales
    tasks = set(settings.tasks)
    judged = min(settings.judged_conversations, len(inputs.dialogues)) * dials
    calls = methods * (
        judged * (len(LEVELS) * ("intensity" in tasks) + 2 * ("persona" in tasks) + ("wording" in tasks))
        + settings.mixes * sum(size <= dials for size in MIX_SIZES) * ("composition" in tasks)
        + settings.long_conversations * REPLIES_PER_SCRIPT * ("turns" in tasks)
    )
    choosing = len(inputs.instructions) // 2
    candidates = modules * len(STRENGTHS) + prompt * PROMPT_COUNT + vector * len(scales)
    ratings = dials * (choosing * candidates + (len(inputs.instructions) - choosing) * methods)
    if tasks - {"axbench", "clustering", "wording"}:
        ratings += dials * len(inputs.selection) * (prompt * PROMPT_COUNT + vector * len(scales))
    cases = [Case(dialogue.messages, stand_in(settings.max_new_tokens // 2)) for dialogue in inputs.dialogues]
    return [
        judging_forecast("evaluation", "eval_judge", calls, cases, config.dials),
        forecast(
            "AxBench", "eval_judge", ratings, [rating_for(case, config.dials[0]) for case in cases], ANSWER_TOKENS
        ),
    ]
