"""`riley atlas`: texts mapped to brain regions, and groups of them compared."""

from argparse import ArgumentParser, Namespace

from riley.calls.forecast import forecast_table
from riley.cli import options
from riley.cli.records import write_records
from riley.errors import RileyError, require_extra
from riley.progress import note

SHOWN = ("atlas", "embedder", "budget", "device", "seed")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="a table or JSON lines; or a preset's file, folder or hub id")
    add("--text", metavar="COLUMN", help="default: text")
    add("--group", metavar="COLUMN", help="what to compare; without it, --map prints each chunk's region")
    add("--subject", metavar="COLUMN", help="who wrote each text, where anyone wrote several")
    add(
        "--preset",
        choices=["goemotions", "schema-guided", "daic-woz", "riley"],
        help="an experiment, in place of columns",
    )
    add("--quote", dest="config.atlas.quote", action="store_const", const="true", help="put texts in the output")
    for name, value in {"map": "FILE", "assignment": "optimal|greedy", "ratings": "FILE", "module": "MODULE"}.items():
        add(f"--{name}", dest=f"config.atlas.{name}", metavar=value, help=f"the same as --atlas.{name}")
    options.add_dry_run_option(parser)
    options.add_run_options(parser, SHOWN)


def run(arguments: Namespace) -> None:
    config, folder = options.run_options(arguments)
    out, columns = arguments.folder or folder.parent / "atlas", (arguments.text, arguments.group, arguments.subject)
    if arguments.preset and any(columns):
        raise RileyError("a preset knows its own columns, so leave out --text, --group and --subject")
    if not arguments.preset and not (arguments.file and (arguments.group or config.atlas.map)):
        raise RileyError("give a FILE and its --group column, or a --preset")
    require_extra("atlas", "nilearn", "sentence_transformers", "matplotlib", "openai")
    from riley.atlas import locate, read_texts, run_atlas
    from riley.atlas.presets import PRESETS, stand_ins
    from riley.atlas.texts import split_texts
    from riley.calls.embeddings import embedding_forecast
    from riley.report.results import REPORT_FILE

    options.hide_loading_bars()
    if arguments.preset == "riley" and arguments.dry_run:
        texts = stand_ins(config)
    elif arguments.preset:
        texts = PRESETS[arguments.preset](arguments.file, config, out)
    else:
        texts = read_texts(arguments.file, arguments.text or "text", arguments.group, arguments.subject)
    if arguments.dry_run:
        print(forecast_table([embedding_forecast(split_texts(texts).texts)], config))
    elif config.atlas.map and not (arguments.preset or arguments.group):
        write_records(None, locate(texts, config.atlas.map, config, arguments.folder))
    else:
        for warning in run_atlas(texts, out, config)["warnings"]:
            note(warning)
        print(out / REPORT_FILE)
