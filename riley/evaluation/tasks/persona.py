"""Whether an emotion survives a long persona prompt that asks for none."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from riley.evaluation.bench import Bench, for_all, groups_of
from riley.evaluation.findings import Findings, Measure
from riley.evaluation.methods.method import Method

TITLE = "Persona"
PERSONA = Path(__file__).parents[1] / "prompts" / "persona.txt"


def run(bench: Bench) -> Findings:
    persona = {"role": "system", "content": " ".join(PERSONA.read_text(encoding="utf-8").split())}
    bare = [[turn for turn in messages if turn["role"] != "system"] for messages in bench.judged_conversations]
    plain, long = bench.grid(bare), bench.grid([[persona, *messages] for messages in bare])
    own = (np.arange(len(plain)), bench.requested(plain))

    def measure(method: Method) -> list[NDArray]:
        return for_all([plain, long], lambda trials: bench.intensities(method, trials)[own])

    judged, groups = bench.each(measure), groups_of(plain)
    return Findings(
        f"{len(bare)} conversations under each dial at 1: with no system prompt, and with a persona of "
        f"{len(persona['content'].split())} words that asks for an even, businesslike tone.",
        [
            Measure(
                "with_persona", "intensity under a persona", {n: v[1] for n, v in judged.items()}, groups, headline=True
            ),
            Measure("without", "intensity with no persona", {n: v[0] for n, v in judged.items()}, groups),
            Measure("change", "the change", {n: v[1] - v[0] for n, v in judged.items()}, groups, None),
        ],
    )
