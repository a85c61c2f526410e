"""GRPO against a judge, for `accelerate launch`. It takes the options of `riley train grpo`."""

import sys

from riley.cli import main

if __name__ == "__main__":
    main(["train", "grpo", *sys.argv[1:]])
