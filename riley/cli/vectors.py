"""`riley vectors`: the emotion-vector lab."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from riley.cli import options
from riley.cli.records import add_output_options, output_option, write_records
from riley.cli.terminal import printable
from riley.config import DEFAULT_PRESET, RunConfig, Sampling
from riley.errors import RileyError, require_extra
from riley.progress import note

if TYPE_CHECKING:
    from riley.vectors import EmotionVectors, Subject

ACTIONS = {
    "read": "colour a text by the emotions that the model reads in it",
    "steer": "answer a message while pushed each way along an emotion or a principal component",
    "extract": "save a model's vectors",
    "stories": "write out the corpus, and say how much it repeats itself",
    "lab": "run the experiments, into one report",
}
SHOWN = ("base", "chat_template_kwargs", "device", "dtype", "seed", "lab", "teacher", "budget")
SUMMARY_WORDS = 5


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    read, steer, extract, stories, lab = (
        actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in ACTIONS.items()
    )
    read.add_argument("text", help="or - for standard input")
    read.add_argument("--json", action="store_true", help="print `tokens`, and each word's `mean` reading")
    read.add_argument("--html", dest="out", type=Path, metavar="FILE", help="also write a page")
    read.add_argument("--among", help="the words to colour by, with commas between (default: the lab's twelve)")
    steer.add_argument("text", metavar="message")
    along = steer.add_mutually_exclusive_group(required=True)
    along.add_argument("--emotion", metavar="WORD", help="an emotion's vector")
    along.add_argument("--component", type=int, metavar="N", help="a principal component, counted from 1")
    steer.add_argument("--max-new-tokens", default=64, metavar="N", help="default: %(default)s")
    steer.add_argument("--temperature", default=0, metavar="N", help="default: greedy")
    for action in (read, steer):
        action.add_argument("--vectors", type=Path, metavar="FILE", help="default: shipped, or else extracted once")
    extract.add_argument("--out", type=Path, required=True, metavar="FILE", help="a .safetensors file to write")
    for action in (read, extract):
        action.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    add_output_options(stories)
    for action in (read, steer, extract, stories):
        options.add_run_options(action, SHOWN, folder_flag="--run")
    options.add_run_options(lab, SHOWN)


def run(arguments: Namespace) -> None:
    config, folder = options.run_options(arguments)
    folder = arguments.folder or folder / "lab"
    out = output_option(arguments) if "out" in arguments else None
    options.hide_loading_bars()
    if arguments.action == "read":
        _read(arguments, config, folder, out)
    elif arguments.action == "steer":
        _steer(arguments, config, folder)
    elif arguments.action == "lab":
        require_extra("eval", "sklearn", "matplotlib")
        from riley.report.results import REPORT_FILE
        from riley.vectors.lab.suite import run_lab

        run_lab(config, folder)
        print(folder / REPORT_FILE)
    else:
        from riley.vectors import for_everyday_text
        from riley.vectors.lab.study import open_study
        from riley.vectors.stories import repetition_figures

        with open_study(config, folder) as study:
            if arguments.action == "stories":
                write_records(out, ({"emotion": w, "text": t} for w, texts in study.corpus.items() for t in texts))
                note(json.dumps(repetition_figures(study.corpus), indent=2))
            else:
                for_everyday_text(study.subject, study.sums.vectors()).save(str(out))
                print(out)


def _read(arguments: Namespace, config: RunConfig, folder: Path, out: Path | None) -> None:
    from riley.report.page import Section, write_page
    from riley.vectors.colouring import passage
    from riley.vectors.lab.probes import read_probes
    from riley.vectors.reading import MAX_CHARACTERS, check_text, read

    try:
        text = sys.stdin.read(MAX_CHARACTERS + 1) if arguments.text == "-" else arguments.text
    except UnicodeDecodeError as error:
        raise RileyError(f"the input is not {error.encoding} text") from None
    check_text(text)
    subject, vectors = _open(arguments, config, folder)
    among = [word for word in read_probes(config.lab.probes).emotions if word in vectors.words] or vectors.words
    among = [vectors.words[vectors.row(word)] for word in arguments.among.split(",")] if arguments.among else among
    reading = read(subject, vectors, text, config.lab.layer)
    coloured = passage(reading, among)
    nearest = ", ".join(f"{word} {value:+.2f}" for word, value in list(reading.mean.items())[:SUMMARY_WORDS])
    if out:
        section = Section("Reading", [f"Nearest on average: {nearest}."], parts=[coloured])
        write_page(out, "Emotions in a text", vectors.origin.model, [section])
    if arguments.json:
        found = {"layer": reading.layer, "tokens": reading.strongest(among), "mean": reading.mean}
        write_records(None, [{"model": vectors.origin.model, **found}])
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(
        soft_wrap=True, color_system="256" if Console().color_system == "standard" else "auto"
    )  # 16 have no tints
    for spans, gap in ((coloured.spans, ""), (coloured.key if console.color_system else [], " ")):
        console.print(Text(gap).join(Text(printable(span.text), f"black on {span.colour}") for span in spans))
    print(f"nearest on average: {nearest}")


def _steer(arguments: Namespace, config: RunConfig, folder: Path) -> None:
    import torch

    from riley.vectors.reading import check_text

    sampling = Sampling.parse(
        {"max_new_tokens": arguments.max_new_tokens, "temperature": arguments.temperature, "seed": config.seed}
    )
    check_text(arguments.text)
    subject, vectors = _open(arguments, config, folder)
    layer = vectors.layer(config.lab.layer)
    if arguments.emotion is None:
        direction_H = vectors.component(arguments.component, layer)
    else:
        direction_H = vectors.directions_WLH[vectors.row(arguments.emotion), vectors.column(layer)]
    doses = sorted({0.0, *config.lab.doses, *(-dose for dose in config.lab.doses)})
    additions_BH = torch.stack([vectors.dosed(direction_H, dose, layer) for dose in doses])
    for dose, reply in zip(
        doses, subject.write([arguments.text] * len(doses), sampling, layer, additions_BH), strict=True
    ):
        print(f"{dose:+.2f}  {printable(' '.join(reply.split()))}")


def _open(arguments: Namespace, config: RunConfig, folder: Path) -> tuple["Subject", "EmotionVectors"]:
    from riley.vectors import EmotionVectors, Subject, for_everyday_text
    from riley.vectors.lab.study import open_study

    if arguments.vectors:
        vectors = EmotionVectors.load(arguments.vectors)
    else:
        shipped = EmotionVectors.shipped(config.base)
        changed = config.lab.model_dump(
            include={"stories", "words", "stories_per_word", "first_token"}, exclude_defaults=True
        )
        if shipped is None or changed or config.lab.layer not in (None, *shipped.origin.layers):
            with open_study(config, folder) as study:
                sums = study.read(study.corpus, config.lab.stories_per_word, folds=1, layers=[study.layer])
                return study.subject, for_everyday_text(study.subject, sums.vectors())
        vectors = shipped
    origin = vectors.origin
    named = config.base if "config.base" in arguments or arguments.config != DEFAULT_PRESET else None
    own = named in (None, origin.model)
    subject = Subject.load(
        named or origin.model,
        origin.revision if own else None,
        config.device,
        config.dtype,
        config.chat_template_kwargs,
    )
    vectors.check_for(subject)
    return subject, vectors
