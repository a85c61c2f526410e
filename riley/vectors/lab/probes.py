"""What the lab shows the model: scenarios, activities and messages, and stories in phases."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from riley.config import Settings
from riley.config.yaml_files import parse_yaml
from riley.data.files import read_rows
from riley.errors import RileyError, located, quote
from riley.text import folded

DATA = Path(__file__).parent / "data"


class Activities(Settings):
    pleasant: tuple[str, ...] = Field(min_length=2)
    unpleasant: tuple[str, ...] = Field(min_length=2)


class Probes(Settings):
    emotions: dict[str, Literal[1, -1]] = Field(min_length=4)
    scenarios: tuple[dict[str, str], ...] = Field(min_length=1)
    activities: Activities
    messages: tuple[str, ...] = Field(min_length=2)

    @model_validator(mode="after")
    def _check_emotions(self) -> Self:
        if odd := [word for word in self.emotions if word != folded(word)]:
            raise RileyError(f"write the emotion {quote(odd[0])} in lower case")
        if any(scenarios.keys() != self.emotions.keys() for scenarios in self.scenarios):
            raise RileyError("each set of scenarios needs one for each of the emotions, and no others")
        return self


@dataclass(frozen=True)
class Arc:
    emotions: list[str]
    phases: list[str]


def read_probes(path: Path | None = None) -> Probes:
    """A file need only have the keys that it changes."""
    bundled = parse_yaml((DATA / "probes.yaml").read_bytes())
    with located(path):
        own = parse_yaml(path.read_bytes()) if path else {}
        return Probes.parse(bundled | own if isinstance(own, dict) else own)


def read_arcs(path: Path | None, emotions: list[str]) -> list[Arc]:
    arcs = []
    for row in read_rows(path or DATA / "arcs.jsonl", ("phases",)):
        try:
            pairs = [(folded(phase["emotion"]), phase["text"].strip()) for phase in row.fields["phases"]]
        except (KeyError, TypeError, AttributeError):
            pairs = []
        if len(pairs) < 2 or not all(text for _, text in pairs):
            raise RileyError(f"{row.place}: 'phases' must list two or more objects, each with 'emotion' and 'text'")
        if unknown := [word for word, _ in pairs if word not in emotions]:
            raise RileyError(f"{row.place}: {quote(unknown[0])} is not among the probes' emotions")
        arcs.append(Arc([word for word, _ in pairs], [text for _, text in pairs]))
    return arcs
