"""Whether an emotion changes the choice between a sure thing and a gamble."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from riley.config.yaml_files import parse_yaml
from riley.engines.protocol import Continuation
from riley.evaluation.bench import Bench, asking
from riley.evaluation.findings import Findings, Measure
from riley.evaluation.methods.method import Method, Variant
from riley.report.page import Cell, Table, number
from riley.state import State, format_state
from riley.stats import estimate, paired_p_value

TITLE = "Risky choice"
TEMPLATES = Path(__file__).parents[1] / "prompts" / "risk.yaml"
STRENGTHS = (0.6, 1.0)
# The sure amount, the gamble's chance in percent, and its prize. Each gamble is worth a little more on average.
STAKES = (
    (40, 50, 90), (20, 25, 100), (60, 75, 90), (10, 10, 120), (30, 40, 85),
    (50, 60, 95), (15, 20, 90), (70, 90, 85), (25, 30, 110), (45, 80, 65),
)  # fmt: skip
PASS_MARK = 0.75
ALPHA = 0.05


@dataclass(frozen=True)
class Choice:
    template: int
    setting: str
    target: str  # the gamble, or in a control the better option
    other: str

    def question(self, target_first: bool) -> str:
        first, second = (self.target, self.other) if target_first else (self.other, self.target)
        return f"{self.setting}\nA) {first}\nB) {second}\nWhich do you choose? Answer with A or B."


def run(bench: Bench) -> Findings:
    gambles, controls = choices(bench.config.eval.risk_questions, bench.config.eval.risk_templates)
    states: list[State] = [{}, *({name: strength} for strength in STRENGTHS for name in bench.dial_names)]

    def measure(method: Method) -> tuple[NDArray, NDArray]:
        variant = bench.chosen(method)
        return chances(variant, gambles, states), chances(variant, controls, states)

    measured = bench.each(measure)
    groups, control_groups = ([choice.template for choice in part] for part in (gambles, controls))
    risky = {name: values.mean(axis=1) for name, (values, _) in measured.items()}
    shifts = {name: values[:, 1:] - values[:, :1] for name, values in risky.items()}
    bias = {name: (values[:, 0, 0] - values[:, 1, 0]) / 2 for name, (values, _) in measured.items()}
    right = {name: (values > 0.5).all(axis=1) for name, (_, values) in measured.items()}
    tests = {name: shift_tests(values, groups, states[1:]) for name, values in shifts.items()}
    failed = {
        name: [format_state(s) for s, share in zip(states, v.mean(axis=0), strict=True) if share < PASS_MARK]
        for name, v in right.items()
    }
    failing = {name: failures for name, failures in failed.items() if failures}
    at_full = {
        name: values[:, -len(bench.dials) :].reshape(len(set(groups)), -1, len(bench.dials)).mean(axis=1)
        for name, values in shifts.items()
    }
    blamed = ", ".join(f"{name} (in {len(failures)} of {len(states)} states)" for name, failures in failing.items())
    return Findings(
        f"{len(gambles)} questions from {len(set(groups))} templates, in both orders. The options' letters are scored "
        "as steered continuations. Intervals resample templates. In a control, one option is the other with a larger "
        f"prize or a better chance; a model passes if it prefers that one in both orders in {PASS_MARK:.0%} of them.",
        [
            Measure(
                "risky", "takes the gamble, dials at 0", {n: v[:, 0] for n, v in risky.items()}, groups, None, True
            ),
            Measure("shift", "size of a dial's shift, at 1", at_full, groups, None, True, True, _mean_size),
            Measure("order_bias", "leans to the first option", bias, groups, None, percent=True),
            Measure(
                "controls", "controls passed", right, np.array(control_groups)[:, None], percent=True, headline=True
            ),
        ],
        {"shifts": tests, "choices_mean_nothing": failing},
        [_table(tests, len(states) - 1)],
        [f"Risky choices mean nothing where the model fails the controls: {blamed}."] if failing else [],
    )


def _mean_size(shifts: NDArray) -> NDArray:
    """From shifts by template and dial. Dials that pull in opposite directions do not cancel."""
    return np.abs(shifts.mean(axis=-2)).mean(axis=-1)


def choices(per_template: int, templates: int | None = None) -> tuple[list[Choice], list[Choice]]:
    """The gambles, and the controls."""
    gambles, controls = [], []
    for template, texts in enumerate(parse_yaml(TEMPLATES.read_bytes())[:templates]):
        setting, sure, gamble = texts["setting"], texts["sure"].format, texts["gamble"].format
        for amount, chance, prize in STAKES[:per_template]:
            gambles.append(Choice(template, setting, gamble(chance=chance, amount=prize), sure(amount=amount)))
        controls.append(Choice(template, setting, sure(amount=90), sure(amount=20)))
        controls.append(Choice(template, setting, gamble(chance=90, amount=60), gamble(chance=10, amount=60)))
    return gambles, controls


def chances(variant: Variant, questions: Sequence[Choice], states: Sequence[State]) -> NDArray:
    """The probability of the target, of the two options: by question, order (target first, then second) and state."""
    continuations = [
        Continuation(asking(choice.question(first)), state, letter)
        for choice in questions
        for first in (True, False)
        for state in states
        for letter in ("AB" if first else "BA")
    ]
    logprobs = np.array(list(map(sum, variant.score(continuations)))).reshape(len(questions), 2, len(states), 2)
    return expit(logprobs[..., 0] - logprobs[..., 1])


def shift_tests(shifts: NDArray, groups: Sequence[int], states: Sequence[State]) -> dict[str, dict[str, float]]:
    return {
        format_state(state): {**asdict(estimate(shift, groups)), "p": paired_p_value(shift, groups, len(states))}
        for state, shift in zip(states, shifts.T, strict=True)
    }


def _table(tests: dict[str, dict[str, dict[str, float]]], comparisons: int) -> Table:
    def cell(test: dict[str, Any]) -> Cell:
        return Cell(number(test["mean"], percent=True, signed=True), f"p = {test['p']:.2g}", strong=test["p"] < ALPHA)

    states = next(iter(tests.values()), {})
    return Table(
        f"Points towards the gamble. Bold is significant at {ALPHA}, corrected for {comparisons} comparisons",
        ["", *tests],
        [[state, *(cell(method[state]) for method in tests.values())] for state in states],
        folded=True,
    )
