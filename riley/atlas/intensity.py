"""The paper's score of a text's emotional intensity, from its words and punctuation."""

from pathlib import Path

from riley.config.yaml_files import parse_yaml
from riley.text import words

LEXICON = parse_yaml(Path(__file__).with_name("lexicon.yaml").read_bytes())
WORD_SCORES = {word: float(score) for score, listed in LEXICON["words"].items() for word in listed.split()}
# Each counts once, however many of its words there are.
MODIFIERS = {0.3: set(LEXICON["intensifiers"].split()), 0.2: set(LEXICON["absolutists"].split())}
FLOOR, CEILING = 0.1, 2.0


def intensity(text: str) -> float:
    used = words(text)
    score = FLOOR + sum(WORD_SCORES.get(word, 0) for word in used)
    score += sum(bonus for bonus, listed in MODIFIERS.items() if not listed.isdisjoint(used))
    score += 0.25 * min(text.count("!"), 4) + 0.15 * min(text.count("?"), 3) + 0.5 * (text.isupper() and len(text) > 3)
    # Rounded, or equal scores that were summed in another order would not tie in a test of ranks.
    return round(min(score, CEILING), 2)
