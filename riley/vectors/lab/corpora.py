"""How much each corpus repeats itself, and how much of it is long enough to read."""

from typing import Any

from riley.report.page import Table, number
from riley.vectors.extraction import encode_stories
from riley.vectors.lab.study import Outcome, Study
from riley.vectors.stories import Stories, repetition_figures

TITLE = "Stories"


def run(study: Study) -> Outcome:
    settings, origin = study.settings, study.sums.origin
    figures = {name: _figures(study, stories) for name, stories in every_source(study).items()}
    rows = [
        [
            name,
            *(str(own[key]) for key in ("stories", "words", "too_short")),
            f"{own['commonest_name'] or 'none'}: {number(own['commonest_name_share'], percent=True)}",
            f"{own['commonest_5_gram']}: {number(own['commonest_5_gram_share'], percent=True)}",
            number(own["recurring_5_grams"], percent=True),
        ]
        for name, own in figures.items()
    ]
    columns = ["", "stories", "words", "too short", "commonest name, %", "commonest 5-gram, %", "recurring 5-grams, %"]
    missing = [word for word in study.words if word not in origin.pool]
    about = (
        f"The vectors are from {sum(origin.stories)} stories for {len(origin.pool)} words ({min(origin.stories)} to "
        f"{max(origin.stories)} each), taken in turn from {study.name(settings.stories)}, and read from token "
        f"{origin.first_token} on. {origin.too_short} shorter stories for these words were left out."
    )
    return Outcome(
        [about, "Whatever a corpus's stories share is averaged into its vectors, so one that repeats itself is worse."],
        {"sources": figures, "too_short": origin.too_short, "words_without_stories": missing},
        [Table("Each source, whole. A name's or a phrase's share is of the stories", columns, rows)],
        [f"No story is long enough for: {', '.join(missing)}."] if missing else [],
    )


def every_source(study: Study) -> dict[str, Stories]:
    settings = study.settings
    needs = dict.fromkeys(settings.rival_stories, (study.emotions, settings.detection_stories))
    needs |= dict.fromkeys(settings.stories, (study.words, settings.stories_per_word))
    return {study.name([s]): study.given.get(s) or study.stories([s], *need) for s, need in needs.items()}


def _figures(study: Study, stories: Stories) -> dict[str, Any]:
    return {
        **repetition_figures(stories),
        "too_short": encode_stories(study.subject, stories, study.settings.first_token)[1],
    }
