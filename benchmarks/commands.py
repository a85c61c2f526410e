"""Each command from start to exit, on a small input and on a large one. There is no peer: it shows what grows."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import peak_memory
from riley.config import load_config
from riley.data.corpus import load_corpus


def measure(label: str, *arguments: object) -> None:
    command = [sys.executable, "-m", "riley", *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        with peak_memory(process.pid) as memory:
            failed = process.wait()
            seconds = time.perf_counter() - start
        log.seek(0)
        if failed:
            sys.exit(log.read().decode()[-2000:])
    print(f"{label:44}{seconds:8.2f} s{memory['peak GiB']:8.2f} GiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--module", default="smollm2-135m")
    model = ["--module", parser.parse_args().module, "--max-new-tokens", 32]
    corpus = load_corpus(None, load_config().dials)
    measure("riley --help", "--help")
    measure("riley chat --help", "chat", "--help")
    measure("one short chat", "chat", "Hello!", "--emotion", "joy", *model)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (10, 1000):
            rows = ({"messages": d.messages, "reply": d.replies[-1].text} for d in corpus[:count])
            (file := folder / f"{count}.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
            measure(f"generate, {count} prompts", "generate", file, "--emotion", "calm", *model)
            measure(f"judge, {count} replies", "judge", file, "--run", folder)
        for count in (6, 60):
            options = ["--tasks", "wording", "--eval.baselines", "base", "--eval.conversations", count]
            options += ["--out", folder / f"eval-{count}"]
            measure(f"eval, one task on {count} conversations", "eval", "--quick", *options, *model)
        measure("its report again, from the cache", "eval", "--quick", *options, *model)


if __name__ == "__main__":
    main()
