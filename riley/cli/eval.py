"""`riley eval`: how distinct a module's emotions are, beside the base model and the best prompt."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from riley.cli import options
from riley.config import Sampling
from riley.data.corpus import load_corpus
from riley.errors import require_extra
from riley.state import parse_state

COLUMNS = ("purity", "plain_purity", "relevance", "base_logprob", "names_emotion", "cut_off")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, help="the folder for results (default: runs/eval- and the module's name)")
    add("--overwrite", action="store_true", help="replace results of other settings in --out; its cache is kept")
    add("--corpus", type=Path, help="a .jsonl file or a folder of them (default: the bundled corpus)")
    add("--split", choices=["development", "test"], default="test", help="default: %(default)s")
    add("--conversations", type=int, default=100, help="each is answered under each dial (default: %(default)s)")
    add("--selection-conversations", type=int, default=40, help="for choosing the prompt (default: %(default)s)")
    add("--strength", type=float, default=1.0, help="the value of each dial (default: %(default)s)")
    add("--encoder", help="a sentence-transformers model (default: all-mpnet-base-v2)")
    options.add_sampling_options(parser, Sampling(max_new_tokens=96, seed=0))
    options.add_model_options(parser)


def run(arguments: Namespace) -> None:
    require_extra("eval", "sentence_transformers", "sklearn", "scipy")
    dials, sampling = options.module_dials(arguments), options.sampling_option(arguments)
    parse_state({dials[0].name: arguments.strength}, dials)
    corpus = load_corpus(arguments.corpus, dials)
    from riley.encoders import MPNET, SentenceEncoder
    from riley.evaluation.comparison import Plan, check_folder, compare

    out = arguments.out or Path("runs", f"eval-{Path(arguments.module).name}")
    engine = options.load_model(arguments).engine
    plan = Plan(
        weights_sha256=engine.weights_hash,
        base=arguments.base or engine.config.base_model,
        dtype=str(engine.model.dtype),
        corpus=str(arguments.corpus or "bundled"),
        encoder=arguments.encoder or MPNET,
        split=arguments.split,
        conversations=arguments.conversations,
        selection_conversations=arguments.selection_conversations,
        strength=arguments.strength,
        sampling=sampling,
    )
    if not arguments.overwrite:
        check_folder(out, plan)
    _print_table(compare(engine, SentenceEncoder(plan.encoder, str(engine.model.device)), corpus, plan, out))


def _print_table(results: dict[str, Any]) -> None:
    print(f"{'':16}" + "".join(f"{column:>15}" for column in COLUMNS))
    for name, measures in {**results["methods"], "module - prompt": results["module_minus_prompt"]}.items():
        print(f"{name:16}" + "".join(f"{measures[column]['mean']:15.3f}" for column in COLUMNS))
    lead = results["module_minus_prompt"]["purity"]
    print(f"\nbest prompt: {results['prompt']}; the lead in purity is {lead['low']:.3f} to {lead['high']:.3f} (95%)")
