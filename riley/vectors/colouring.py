"""A reading as coloured text."""

from collections.abc import Sequence

from riley.report.page import COLOURS, Passage, Span
from riley.vectors.reading import SMOOTHING, Reading

# Cosines: at the first a token starts to be coloured, and at the second it is in full.
FAINT, FULL = 0.04, 0.2
STRONGEST_TINT = 0.7


def passage(reading: Reading, among: Sequence[str]) -> Passage:
    """Each token takes the colour of the nearest of these words, the deeper the nearer."""
    colours = {word: COLOURS[number % len(COLOURS)] for number, word in enumerate(among)}
    spans = [
        Span(t["text"], _tint(colours[t["emotion"]], t["reading"]), f"{t['emotion']} {t['reading']:+.2f}")
        for t in reading.smoothed().strongest(among)
    ]
    key = [Span(word, _tint(colour, FULL)) for word, colour in colours.items()]
    return Passage(f"The nearest emotion over each {SMOOTHING} tokens, at layer {reading.layer}", spans, key)


def _tint(colour: str, cosine: float) -> str:
    share = STRONGEST_TINT * min(max((cosine - FAINT) / (FULL - FAINT), 0), 1)
    return "#" + bytes(round(255 + (channel - 255) * share) for channel in bytes.fromhex(colour[1:])).hex()
