"""Two-stage SFT, for `accelerate launch`. It takes the options of `riley train sft`."""

import sys

from riley.cli import main

if __name__ == "__main__":
    main(["train", "sft", *sys.argv[1:]])
